"""Reads a conda environment file."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from condorctl_core.errors import SoftwareError
from condorctl_core.software.registries.condarc import Condarc
from condorctl_core.text import VARIABLE_NAME

MAX_DEFINITION_BYTES = 1 << 20

_USUAL_CHANNEL = "conda-forge"
# What `conda env export` lists only on another system.
_OF_ANOTHER_SYSTEM = re.compile(
    r"(vc|vc14_runtime|vs\d+_runtime|ucrt|pywin32|libcxx|appnope)\b(?!-)"
)


@dataclass(frozen=True)
class Definition:
    channels: tuple[str, ...]
    specs: tuple[str, ...]
    pip: tuple[str, ...]
    variables: dict[str, str]

    @property
    def advice_for_an_export(self) -> str:
        """For a file that cannot be solved, if it seems to list another system's packages."""
        foreign = [found[1] for found in map(_OF_ANOTHER_SYSTEM.match, self.specs) if found]
        if (
            not foreign
            and sum(bool(re.fullmatch(r"[^=]+=[^=]+=.+", one)) for one in self.specs) < 3
        ):
            return ""
        return (
            "The file seems to be exported on another platform, and the nodes run Linux. Export it "
            "with `conda env export --from-history`, or remove each build after a second `=`"
            + (f" and the lines of {', '.join(foreign)}. " if foreign else ". ")
        )


def parse_definition(
    text: bytes, folder: Path | None = None, settings: Condarc | None = None
) -> Definition:
    if len(text) > MAX_DEFINITION_BYTES:
        raise SoftwareError("The file is larger than 1 MB. Name a conda environment file.")
    try:
        # This loader keeps every value as text, so that 1.10 does not become 1.1.
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise SoftwareError(f"The file is not valid YAML. Correct it.\n{error}") from error
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise SoftwareError("The file has no `dependencies` list. Add one.")
    specs, pip = [], []
    for item in document["dependencies"]:
        if isinstance(item, dict) and list(item) == ["pip"]:
            pip += _texts(item["pip"], "pip")
        else:
            specs += _texts([item], "dependencies")
    settings = settings or Condarc()
    channels = _channels(_texts(document.get("channels"), "channels"), specs, folder, settings)
    specs = [_with_place(spec, settings) for spec in specs]
    if pip and not any(re.match(r"(.*::)?python(?![\w.-])", spec) for spec in specs):
        specs.append("python")
    return Definition(channels, tuple(specs), tuple(pip), _variables(document.get("variables")))


def _texts(value: object, key: str) -> list[str]:
    items = value or []
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise SoftwareError(f"`{key}` must be a list of plain lines, each after a dash.")
    return [item.strip() for item in items if item.strip()]


def _channels(
    listed: list[str], specs: list[str], folder: Path | None, settings: Condarc
) -> tuple[str, ...]:
    """conda-forge takes the place of the channels that conda would add by itself."""
    names = [name for name in listed if name != "nodefaults"]
    if "nodefaults" not in listed or not names:
        names += [*(name for name in settings.channels if name != "nodefaults"), _USUAL_CHANNEL]
    in_specs = (spec.rpartition("::")[0] for spec in specs if "::" in spec)
    names += [re.sub(r"/(noarch|linux-\w+)$", "", name) for name in in_specs]
    channels: list[str] = []
    for name in names:
        if name.startswith(("/", "./", "../")):
            channels.append(((folder or Path()) / name).resolve().as_uri())
        else:
            channels += settings.places(name)
    return tuple(dict.fromkeys(channels))


def _with_place(spec: str, settings: Condarc) -> str:
    channel, _, package = spec.rpartition("::")
    return f"{settings.places(channel)[0]}::{package}" if channel else spec


def _variables(value: object) -> dict[str, str]:
    variables = value or {}
    if not isinstance(variables, dict) or not all(
        VARIABLE_NAME.fullmatch(name) and isinstance(text, str) and "\0" not in text
        for name, text in variables.items()
    ):
        raise SoftwareError("`variables` must hold lines of the form `NAME: value`.")
    return variables
