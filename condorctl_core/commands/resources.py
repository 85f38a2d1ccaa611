"""From the resources and variables that a user typed to a request and an environment."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from condorctl_core.commands.placeholders import Values, fill, names_in
from condorctl_core.condor.submit_commands import merge, user_commands
from condorctl_core.errors import TaskError
from condorctl_core.model.task import GpuRequest, Request
from condorctl_core.text import VARIABLE_NAME
from condorctl_core.units import requested_megabytes, requested_seconds

_EMAIL = re.compile(r"[\w.+%-]+@[\w.-]+", re.ASCII)
_MOST_OF_A_COUNT = 10**6
_OF_THE_CARD = ("gpu_model", "gpu_memory", "gpu_capability")
# The others are expressions, in which a cell would not stay text.
_SET_BY_ROWS = ("cpus", "memory", "disk", "runtime", "gpus", *_OF_THE_CARD, "platform")
# With this machine's values, a job would miss its programs, its folders or its GPU.
_NODES_OWN = re.compile(
    r"(|PYTHON|(DY)?LD_LIBRARY_)PATH|(|PYTHON|CUDA_)HOME|(OLD)?PWD|TE?MP(DIR)?|VIRTUAL_ENV|_"
    r"|(CUDA|NVIDIA)_VISIBLE_DEVICES|(_?CONDA|_CONDOR|CONDORSSH|XDG|SSH)_.*"
)

Spelling = Callable[[str], str]


def as_flag(field: str) -> str:
    return "--set" if field == "settings" else "--" + field.replace("_", "-")


@dataclass(frozen=True)
class Resources:
    """The resource flags of `submit`, as text or as numbers. None means that it was not given.

    A bare size is MB, and a bare `runtime` minutes. `settings` are KEY=VALUE, or a mapping.
    """

    cpus: int | str | None = None
    memory: str | float | None = None
    disk: str | float | None = None
    runtime: str | float | None = None
    gpus: int | str | None = None
    gpu_model: str | Sequence[str] | None = None
    gpu_memory: str | float | None = None
    gpu_capability: float | str | None = None
    platform: str | None = None
    no_auto_target: bool = False
    ignore_software_needs: bool = False
    requirements: str | Sequence[str] | None = None
    rank: str | None = None
    notify: str | None = None
    settings: Sequence[str] | Mapping[str, object] | None = None

    def request(self, base: Request | None = None, spell: Spelling = as_flag) -> Request:
        """`base` with what is given here. `spell` makes a field's name into the user's for it."""
        base, read = base or Request(), partial(self._read, spell)
        return replace(
            base,
            cpus=read("cpus", partial(_count, least=1), base.cpus),
            memory_mb=read("memory", requested_megabytes, base.memory_mb),
            disk_mb=read("disk", requested_megabytes, base.disk_mb),
            runtime_seconds=read("runtime", requested_seconds, base.runtime_seconds),
            gpus=self._gpus(base.gpus, spell),
            machine=self.platform or base.machine,
            submit_commands=self._submit_commands(base.submit_commands, spell),
            ignore_software_needs=bool(self.ignore_software_needs) or base.ignore_software_needs,
        )

    def texts(self) -> list[str]:
        """Those in which a sweep's rows fill in names in braces."""
        return [text for field in _SET_BY_ROWS for text in self._texts_of(field)]

    def for_row(self, values: Values) -> "Resources":
        """A flag whose cell is empty counts as not given."""
        filled: dict[str, Any] = {}
        for field in _SET_BY_ROWS:
            texts = self._texts_of(field)
            if names := names_in(texts):
                is_empty = any(values.get(name) == "" for name in names)
                filled[field] = None if is_empty else fill(",".join(texts), values)
        if re.fullmatch(r"0(\.0*)?", filled.get("gpus") or ""):
            filled |= dict.fromkeys(_OF_THE_CARD)
        return replace(self, **filled)

    def _texts_of(self, field: str) -> Sequence[str]:
        value = getattr(self, field)
        if isinstance(value, int | float):
            return ()
        return _texts(value)

    def _read(self, spell: Spelling, field: str, parse: Callable[[Any], Any], default: Any) -> Any:
        value = getattr(self, field)
        try:
            return default if value is None else parse(value)
        except ValueError as error:
            raise TaskError(f"Invalid value for {spell(field)}: {error}.") from None

    def _gpus(self, base: GpuRequest, spell: Spelling) -> GpuRequest:
        read = partial(self._read, spell)
        names_a_card = bool(self.gpu_model or self.gpu_memory or self.gpu_capability)
        count = read("gpus", partial(_count, least=0), base.count or int(names_a_card))
        if names_a_card and not count:
            raise TaskError(f"{spell('gpus')} 0 contradicts the other GPU options. Remove it.")
        models = (model.strip() for text in _texts(self.gpu_model) for model in text.split(","))
        wanted = GpuRequest(
            count=count,
            models=tuple(filter(None, models)) or base.models,
            memory_mb=read("gpu_memory", requested_megabytes, base.memory_mb),
            capability=read("gpu_capability", _capability, base.capability),
            auto_target=base.auto_target and not self.no_auto_target,
        )
        return wanted if count else GpuRequest(auto_target=wanted.auto_target)

    def _submit_commands(self, base: Mapping[str, str], spell: Spelling) -> dict[str, str]:
        layers = [{"requirements": condition} for condition in _texts(self.requirements)]
        layers.append({"rank": self.rank} if self.rank else {})
        layers.append(self._read(spell, "notify", _notification, {}))
        layers += self._read(spell, "settings", _settings, [])
        given = merge(*(user_commands({}, layer) for layer in layers))
        # A new condition takes the place of the old one, which may be why the job never started.
        kept = {name: value for name, value in base.items() if name not in given}
        return merge(kept, given)


def variables(wanted: Iterable[str], option: str = "--env") -> dict[str, str]:
    """Each of `wanted` is NAME=VALUE, or the name of a variable here, or a pattern for some."""
    matched: dict[str, str] = {}
    named: dict[str, str] = {}
    for text in wanted:
        name, has_value, value = text.partition("=")
        if has_value or name in os.environ:
            named[name] = value if has_value else os.environ[name]
        elif matches := _variables_matching(name):
            matched |= matches
        elif VARIABLE_NAME.fullmatch(name):
            raise TaskError(
                f"{option} {name!r} is not set here. Set it, or write {option} NAME=VALUE."
            )
        else:
            raise TaskError(
                f"{option} {name!r} matches no variable here that a job can use. Export one, or "
                "leave the pattern out."
            )
    return matched | named


def _variables_matching(pattern: str) -> dict[str, str]:
    names = (name for name in sorted(os.environ) if fnmatchcase(name, pattern))
    valid = (name for name in names if VARIABLE_NAME.fullmatch(name))
    return {name: os.environ[name] for name in valid if not _NODES_OWN.fullmatch(name)}


def _texts(value: str | Sequence[str] | None) -> Sequence[str]:
    return [value] if isinstance(value, str) else value or ()


def _count(value: int | str, least: int) -> int:
    # A spreadsheet may save 2 as 2.0.
    match = re.fullmatch(r"([0-9]{1,9})(\.0*)?", str(value).strip())
    if not match or not least <= int(match[1]) <= _MOST_OF_A_COUNT:
        raise ValueError(f"{value!r} is no whole number from {least} to {_MOST_OF_A_COUNT:,}")
    return int(match[1])


def _capability(value: str | float) -> float:
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]*)?", str(value).strip()):
        raise ValueError(f"{value!r} is no number such as 8.0")
    return float(value)


def _notification(address: str) -> dict[str, str]:
    if not _EMAIL.fullmatch(address):
        raise ValueError(f"{address!r} is no address")
    return {"notify_user": address, "notification": "Complete"}


def _settings(settings: Sequence[str] | Mapping[str, object]) -> list[dict[str, str]]:
    if isinstance(settings, Mapping):
        if blank := [key for key, value in settings.items() if value is None]:
            raise ValueError(f"{blank[0]!r} has no value. Give it one, or remove it")
        return [{key: str(value)} for key, value in settings.items()]
    layers = []
    for setting in _texts(settings):
        key, has_value, value = setting.partition("=")
        if not has_value:
            raise ValueError(f"write {setting!r} as KEY=VALUE")
        layers.append({key: value})
    return layers
