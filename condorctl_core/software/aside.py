"""Software that a job enters only through certain commands, such as `uv run`."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from condorctl_core.model.key import keys_that_will_do, software_keys
from condorctl_core.model.task import ROOT, TMPDIR, Bundle, Ingredient, Software
from condorctl_core.software.builds.cache import fingerprint_of
from condorctl_core.software.installs.editable import sources_of
from condorctl_core.software.texts.secret_variables import secrets_of

# A program that is called by its path does not activate its environment.
_KEEPING_VARIABLES = """_kept=$(export -p)
enter
_path=$PATH
eval "$_kept" 2>/dev/null
PATH=$_path"""


def link_target(path: str) -> str:
    """Where a link in the task's tree leads, in place of the laptop's program at this path."""
    return f"{TMPDIR}/.{_name_of(path)}"


@dataclass(frozen=True)
class Aside:
    """`scripts` come first on PATH, by their names. Each is bash that may call `enter`.

    `entrances` are the laptop's paths of the programs that the job calls by a path.
    """

    layers: tuple[Software, ...]
    scripts: Mapping[str, str]
    entrances: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        return self._around([layer.fingerprint for layer in self.layers])

    @cached_property
    def key(self) -> str:
        return self._around(software_keys(self.layers))

    def earlier_keys(self, of_300347a: bool) -> Iterator[str]:
        return map(self._around, keys_that_will_do(self.layers, of_300347a))

    def _around(self, keys: list[str]) -> str:
        layers = list(filter(None, keys))
        return fingerprint_of("aside", layers, sorted(self.scripts.items()), self.entrances)

    @property
    def sources(self) -> list[Path]:
        return sources_of(self.layers)

    @property
    def secrets(self) -> set[str]:
        return secrets_of(self.layers)

    def describe(self) -> list[Ingredient]:
        return [ingredient for layer in self.layers for ingredient in layer.describe()]

    def build(self, arch: str) -> Bundle:
        bundles = dict(enumerate(layer.build(arch) for layer in self.layers))
        install, enter = ["mkdir -p bin || exit"], ["unset CONDORSSH_FIRST_PATH"]
        activate = ['export PATH="$CONDORSSH_SOFTWARE/bin:$PATH"']
        for number, bundle in bundles.items():
            export = f'export CONDORSSH_SOFTWARE="$_aside"/{number}'
            install.append(f"(_aside=$PWD; mkdir -p {number} && cd {number} && {export} || exit")
            install.append(f"{bundle.install}\n) || exit")
            enter += [export, bundle.activate]
        install.append("printf '%s\\n' " + shlex.quote("\n".join(enter)) + " >enter || exit")
        install += [_writing(name, script) for name, script in self.scripts.items()]
        for path in self.entrances:
            # The rules of a group share the link, so a variable leads to each one's software.
            name = _name_of(path)
            install.append(_writing(name, f"_aside=${{{name}:-$_aside}}\n{_entering(path)}"))
            # The tasks of a pack share the software, and the runner has each one's tree in $_root.
            link = link_target(path).replace(ROOT, '"$_root"')
            activate.append(f'export {name}="$CONDORSSH_SOFTWARE"')
            activate.append(f'ln -sn "$CONDORSSH_SOFTWARE/bin/{name}" {link} 2>/dev/null || true')
        return Bundle(
            {f"{n}/{name}": file for n, one in bundles.items() for name, file in one.files.items()},
            "\n".join(install),
            "\n".join([*activate, ""]),
            sum(bundle.unpacked_bytes for bundle in bundles.values()),
            "\n".join(filter(None, (bundle.remarks for bundle in bundles.values()))),
            tuple(each for bundle in bundles.values() for each in bundle.prerequisites),
        )


def _name_of(path: str) -> str:
    return f"CONDORSSH_ENTRANCE_{fingerprint_of(path)[:16]}"


def _entering(path: str) -> str:
    program = os.path.basename(path)
    if program == "activate":
        return "enter\ndeactivate() { :; }"
    return f'{_KEEPING_VARIABLES}\nexec {shlex.quote(program)} "$@"'


def _writing(name: str, script: str) -> str:
    text = shlex.quote(f'enter() {{ . "$_aside/enter"; }}\n{script}')
    file = shlex.quote(f"bin/{name}")
    writing = f"""printf '#!%s\\n_aside=%q\\n%s\\n' "$BASH" "$PWD" {text} >{file}"""
    return f"{writing} && chmod +x {file} || exit"
