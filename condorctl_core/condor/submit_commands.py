"""Submit commands that users give: checked, and merged with each other and with ours."""

import re
from collections.abc import Mapping

from condorctl_core.condor.classad import all_of, literal
from condorctl_core.errors import TaskError
from condorctl_core.model.config import Config

_NAME = re.compile(r"(?P<attribute>\+|MY\.)?(?P<name>[A-Za-z_][A-Za-z0-9_.]*)", re.IGNORECASE)
_CONDITIONS = ("requirements", "require_gpus")
_ON_THE_ACCESS_POINT = ("local", "12", "scheduler", "7")
_NEEDED_BY_RUNNER = frozenset(
    {
        *("executable", "arguments", "args", "shell", "transfer_executable", "queue"),
        *("initialdir", "initial_dir", "iwd", "remote_initialdir", "preserve_relative_paths"),
        *("log", "log_xml", "output", "error", "transfer_output", "transfer_error"),
        *("should_transfer_files", "transfer_output_files", "transfer_output_remaps"),
        "output_destination",
    }
)


def merge(*layers: Mapping[str, str]) -> dict[str, str]:
    """Later layers win, except that conditions and input lists add up."""
    merged: dict[str, tuple[str, str]] = {}
    for layer in layers:
        for name, value in layer.items():
            _, earlier = merged.get(name.lower(), ("", ""))
            if earlier and name in _CONDITIONS:
                value = all_of([earlier, value])
            elif earlier and name == "transfer_input_files":
                value = f"{earlier},{value}"
            merged[name.lower()] = name, value
    return dict(merged.values())


def site_commands(config: Config) -> dict[str, str]:
    return user_commands(config.extra_submit_attributes, config.submit_commands)


def user_commands(attributes: Mapping[str, object], commands: Mapping[str, str]) -> dict[str, str]:
    typed = {_name(f"+{name}"): literal(value) for name, value in attributes.items()}
    merged = merge(typed, {_name(name): _one_line(name, value) for name, value in commands.items()})
    for name, value in merged.items():
        if name.startswith("+") and not value:
            raise TaskError(f"The attribute `{name[1:]}` has no value. Give it one, or remove it.")
        if name.lower() in ("universe", "+jobuniverse") and value.lower() in _ON_THE_ACCESS_POINT:
            raise TaskError(
                f"`{name} = {value}` would run the job on the access point, where HTCondor brings "
                "it no files. Remove it, or run your own submit file with `condorctl-core "
                "submit-existing`."
            )
    return merged


def _name(name: str) -> str:
    match = _NAME.fullmatch(name.strip())
    if not match:
        raise TaskError(f"{name!r} is not a submit command. Use letters, digits and underscores.")
    if match["attribute"]:
        return f"+{match['name']}"
    if match["name"].lower() in _NEEDED_BY_RUNNER:
        raise TaskError(
            f"The submit command `{name}` cannot be changed, since jobs and their results travel "
            "by it. Remove it, or run your own submit file with `condorctl-core submit-existing`."
        )
    return match["name"].lower()


def _one_line(name: str, value: str) -> str:
    """A line end would start another command, and a last backslash would swallow the next."""
    line = " ".join(part.strip() for part in value.strip().splitlines())
    if line.endswith("\\") or re.search(r"[\0\ud800-\udfff]", line):
        raise TaskError(
            f"The value of `{name}` ends in a backslash or is not text. Correct it: {value!r}"
        )
    return line
