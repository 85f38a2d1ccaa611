"""Reads a failed job's last words for the causes that only we can know."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of
from condorctl_core.laptop.tails import tail
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import ROOT, LaptopFile
from condorctl_core.project.layout import Project
from condorctl_core.project.texts.mentions import named_paths
from condorctl_core.text import printable
from condorctl_core.units import MB

_MOST_HINTS = 3
_NOT_FOUND = re.compile(
    r"(?<![^\s:])([^\s:]+): (?:command )?not found|command not found: (\S+)"
    r"|env: .?([\w.+-]+).?: No such file"
)
_UNSET_VARIABLE = re.compile(r"(\w+): (?:unbound variable|parameter not set)|KeyError: '(\w+)'")
_ABOUT_A_FILE = re.compile(
    r"no such|not (be )?found|not exist|n't exist|(cannot|can't|could ?n.t|unable to|fail(ed)? to) "
    r"(open|read|find|locate|load|stat|access)|missing",
    re.IGNORECASE,
)
_NOT_PERMITTED = re.compile(r"permission denied|EACCES|not readable", re.IGNORECASE)


def hints(outcome: Outcome, secrets: Sequence[str], project: Project) -> list[str]:
    """`secrets` are the variables that it names and was not given."""
    task, text = outcome.task, last_words(outcome)
    found = [_missing_command(name, project) for name in programs_not_found(text)]
    found = found[:1] if outcome.exit_code in (0, 1, 127) else []
    unset = [name for name in _variables_set_here(text) if name not in secrets]
    found += (_unset_variable(name, project) for name in unset)
    sent = {
        slashed.realpath(own.path) for own in task.inputs.values() if isinstance(own, LaptopFile)
    }
    own_outputs = {slashed.of(one.destination) for one in task.outputs if one.destination}
    for line in filter(_ABOUT_A_FILE.search, text.splitlines()):
        for name in dict.fromkeys(name.rstrip(".") for name in named_paths(line)):
            if slashed.realpath(project.absolute(name)) not in own_outputs:
                found += _about_file(name, sent, project)
    if outcome.exit_code:
        found += [_not_sent(path_of(path), project) for path in outcome.traces.skipped]
    return [
        *list(dict.fromkeys(found))[:_MOST_HINTS],
        *(secret_stays(name, project) for name in secrets),
    ]


def secret_stays(name: str, project: Project) -> str:
    return (
        f"The variable {name} looks like a secret, so it stays on this machine. To send it, "
        f"{project.wording.to_pass(name)}."
    )


def missed_names(outcome: Outcome) -> list[str]:
    """Whatever could be a path in the job's complaints about files."""
    return _names_in(filter(_ABOUT_A_FILE.search, last_words(outcome).splitlines()))


def could_not_read(outcome: Outcome) -> bool:
    """A job that has gone on may have printed much since. One that failed may not say why."""
    is_refused = _NOT_PERMITTED.search(last_words(outcome, size=8 * MB, lines=100_000))
    return bool(is_refused or (outcome.failure and missed_names(outcome)))


def _names_in(lines: Iterable[str]) -> list[str]:
    names = []
    for line in lines:
        # Most tools do not quote a name with spaces.
        names += [*named_paths(line), *line.replace(ROOT, "").split(": ")]
    return [name for name in dict.fromkeys(name.rstrip(".") for name in names) if name]


def last_words(outcome: Outcome, size: int = 4096, lines: int = 40) -> str:
    logs = [own.destination for own in outcome.task.outputs if own.is_log and own.destination]
    files = [outcome.stderr, outcome.stdout, *(log for log in logs[:10] if log.is_file())]
    text = "\n".join(tail(file, size, lines) for file in files)
    return text.replace(outcome.node_root, ROOT) if outcome.node_root else text


def _variables_set_here(text: str) -> list[str]:
    """A KeyError is about a variable only if it comes from `os.environ`."""
    names = (
        unbound or (key if "environ" in text else "")
        for unbound, key in _UNSET_VARIABLE.findall(text)
    )
    return [name for name in names if name in os.environ]


def _unset_variable(name: str, project: Project) -> str:
    step = project.wording.to_pass(name)
    return f"{name} is set here, but the job was not given it. To send it, {step}."


def _about_file(name: str, sent: set[str], project: Project) -> list[str]:
    path = project.absolute(name)
    is_program = slashed.isabs(name) and Path(name).parent.name in ("bin", "sbin")
    if is_program or not (os.path.isfile(path) or ("/" in name and os.path.isdir(path))):
        return []
    return [] if slashed.realpath(path) in sent else [_not_sent(path, project)]


def _not_sent(path: str, project: Project) -> str:
    name = project.shown(path)
    step = project.wording.to_send(name)
    return printable(f"{name} exists here but was not sent. To send it, {step}.")


def programs_not_found(text: str) -> list[str]:
    return [name for match in _NOT_FOUND.findall(text) for name in match if name]


def _missing_command(name: str, project: Project) -> str:
    return (
        f"Command not found on the node: {name}. Install it in a conda environment and activate "
        f"that, or {project.wording.to_bring_software()}. For the site's own programs, set "
        "`job_setup` in the pool's config."
    )
