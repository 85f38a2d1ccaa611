"""`uv run`, `pixi run` and `conda run`: the environment that each enters, and what it runs there.

The laptop's own uv or pixi names the environment, and brings it up to date, as a local job would.
"""

import json
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import filterfalse
from pathlib import Path

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop.files import text_of
from condorctl_core.software.builds.programs import checked
from condorctl_core.software.environments import (
    CondaInstallation,
    Environment,
    VirtualEnvironment,
    installation_named,
    prefix_at,
)
from condorctl_core.software.installs.installation import python_started_by
from condorctl_core.software.installs.pixi import PixiEnvironment
from condorctl_core.software.texts.commands import Call, calls_in

_CONDA_OPTIONS = r"-[np]|--(name|prefix)"
# For each launcher, its options that are followed by a value.
_WITH_A_VALUE = {
    "uv": r"-[pwifPC]|--(with(-\w+)?|(no-|only-)?(extra|group)|python|project|directory|package"
    r"|env-file|(default-|extra-)?index(-url|-strategy)?|find-links|cache-dir|config-file"
    r"|link-mode|resolution|prerelease|exclude-newer|color|\w+-package)",
    "pixi": r"-[emp]|--(environment|manifest-path|platform|color|auth-file|concurrent-\w+)",
    **dict.fromkeys(("conda", "mamba", "micromamba"), _CONDA_OPTIONS),
}
_NO_PART_OF_THE_ENVIRONMENT = re.compile(r"run|--|-[qv]+|--(quiet|verbose)")
_KINDS_OF_UV_TARGET = ("-m", "--module", "-s", "--script")
# A node would have to do these itself.
_UNSUPPORTED = re.compile(r"--(env-file|directory|cwd|clean-env)(=.*)?|.*[$`].*")
_INLINE_METADATA = re.compile(r"^# /// script\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Launch:
    """A call that starts with `words`, and goes on with `first`, runs `script` in the environment.

    That gets all after `words` as "$@". `calls` are what it calls, and `modules` what it runs with
    `python -m`.
    """

    environment: Environment
    words: Call
    first: str
    script: str
    calls: Sequence[Call]
    modules: frozenset[str] = frozenset()

    @property
    def branch(self) -> str:
        """For the script that stands in for the launcher."""
        patterns = [*map(_pattern, self.words[1:]), _pattern(self.first)]
        tests = " && ".join(f"${{{n}-}} == {pattern}" for n, pattern in enumerate(patterns, 1))
        return (
            f"if [[ {tests} ]]; then\nshift {len(self.words) - 1}\nenter\n{self.script}\nexit\nfi"
        )


def _pattern(word: str) -> str:
    """On the node, variables are expanded, and an absolute path has the tree's root in front."""
    if re.search(r"[$~*\s]", word):
        return "[!-]*"
    return f"*{shlex.quote(word)}" if word.startswith("/") else shlex.quote(word)


def is_launch(call: Call) -> bool:
    return call[0] in _WITH_A_VALUE and "run" in call[1:3]


def stand_in_script(launcher: str, launches: Sequence[Launch]) -> str:
    """Another environment of the job may have a script of the same name."""
    message = f"On a node, only the `{launcher} run` calls that are written out in the rule work."
    return "\n".join(
        [
            *dict.fromkeys(launch.branch for launch in launches),
            f'PATH=${{PATH#*"$_aside/bin:"}} && next=$(type -P {launcher}) && exec "$next" "$@"',
            f"echo {shlex.quote(message)} >&2",
            "exit 2",
        ]
    )


def launch_of(call: Call, folder: Path) -> Launch:
    """`folder` is where it is called."""
    launcher, end = call[0], call.index("run") + 1
    while end < len(call) and call[end].startswith("-") and call[end - 1] != "--":
        end += 2 if re.fullmatch(_WITH_A_VALUE[launcher], call[end]) else 1
    words, command = call[:end], call[end:]
    options = tuple(filterfalse(_NO_PART_OF_THE_ENVIRONMENT.fullmatch, words[1:]))
    if unsupported := next(filter(_UNSUPPORTED.fullmatch, options), None):
        raise SoftwareError(
            f"`{launcher} run` cannot be given {unsupported} on a node. Leave that out, or add "
            "`localrule: True`."
        )
    if launcher == "uv":
        return _of_uv(words, options, command, folder)
    if launcher == "pixi":
        return _of_pixi(words, options, command, folder)
    return _plain(_named_by(options), words, command)


def _plain(environment: Environment, words: Call, command: Call, before: str = "") -> Launch:
    calls = list(calls_in(f"{before} {shlex.join(command)}"))
    return Launch(environment, words, "".join(command[:1]), f'exec {before} "$@"', calls)


def _of_uv(words: Call, options: Call, command: Call, folder: Path) -> Launch:
    first = "".join(command[:1])
    options = tuple(word for word in options if word not in _KINDS_OF_UV_TARGET)
    start = "uv", "run", "--quiet", f"--directory={folder}", *options, "python"
    if first.endswith(".py") and _INLINE_METADATA.search(text_of(folder / first)):
        start = (_python_of_script(folder / first),)
    environment = VirtualEnvironment(python_started_by(*start))
    if {"-m", "--module"} & {*words}:
        launch = _plain(environment, words, command, "python -m")
        return replace(launch, modules=frozenset([first.partition(".")[0]]))
    is_script = first.endswith(".py") or {"-s", "--script"} & {*words}
    return _plain(environment, words, command, "python" if is_script else "")


@cache
def _python_of_script(script: Path) -> str:
    checked(["uv", "sync", "--quiet", "--script", str(script)])
    return checked(["uv", "python", "find", "--script", str(script)]).stdout.strip()


def _of_pixi(words: Call, options: Call, command: Call, folder: Path) -> Launch:
    prefix = _pixi_prefix(options, folder)
    environment, pixi = CondaInstallation(prefix_at(prefix)), PixiEnvironment.at(prefix)
    if pixi and command and (task := pixi.task(command[0])):
        return Launch(environment, words, command[0], f"shift\n{task}", list(calls_in(task)))
    if len(command) == 1 and " " in command[0]:
        return Launch(environment, words, command[0], 'eval "$*"', list(calls_in(command[0])))
    return _plain(environment, words, command)


@cache
def _pixi_prefix(options: Call, folder: Path) -> Path:
    options = tuple(word for word in options if word not in ("-x", "--executable", "--skip-deps"))
    hook = json.loads(checked(["pixi", "shell-hook", "--json", *options], folder).stdout)
    # It lists only the variables that would change.
    return Path({**os.environ, **hook["environment_variables"]}["CONDA_PREFIX"]).resolve()


def _named_by(options: Call) -> Environment:
    found = re.search(rf"(?:^|\0)(?:{_CONDA_OPTIONS})[=\0](?P<name>[^\0]+)", "\0".join(options))
    if not found:
        raise SoftwareError("On a node, `conda run` needs an environment. Add `-n NAME`.")
    return installation_named(found["name"], is_alone=False)
