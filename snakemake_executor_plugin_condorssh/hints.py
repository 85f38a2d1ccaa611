"""Reads a failed job's last words for the causes that only we can know."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from condorctl_core.laptop.tails import tail
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import ROOT, LaptopFile
from condorctl_core.text import printable
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh.mentions import named_paths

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


def hints(outcome: Outcome, secrets: Sequence[str]) -> list[str]:
    """`secrets` are the variables that it names and was not given."""
    task, text = outcome.task, last_words(outcome)
    found = [_missing_command(name) for name in programs_not_found(text)]
    found = found[:1] if outcome.exit_code in (0, 1, 127) else []
    unset = [name for name in _variables_set_here(text) if name not in secrets]
    found += map(_unset_variable, unset)
    sent = {
        os.path.realpath(own.path) for own in task.inputs.values() if isinstance(own, LaptopFile)
    }
    own_outputs = {str(output.destination) for output in task.outputs}
    for line in filter(_ABOUT_A_FILE.search, text.splitlines()):
        for name in dict.fromkeys(name.rstrip(".") for name in named_paths(line)):
            if os.path.realpath(name) not in own_outputs:
                found += _about_file(name, sent, is_redirected=f"{ROOT}{name}" in line)
    if outcome.exit_code:
        found += [_not_sent(f"/{path}") for path in outcome.traces.skipped]
    return [*list(dict.fromkeys(found))[:_MOST_HINTS], *map(secret_stays, secrets)]


def secret_stays(name: str) -> str:
    return f"The variable {name} looks like a secret, so it stays on this machine. {_to_send(name)}"


def missed_names(outcome: Outcome) -> list[str]:
    """Whatever could be a path in the job's complaints about files."""
    return _names_in(filter(_ABOUT_A_FILE.search, last_words(outcome).splitlines()))


def unreadable_names(outcome: Outcome) -> list[str]:
    """A job that has gone on may have printed much since. One that failed may not say why."""
    lines = last_words(outcome, size=8 * MB, lines=100_000).splitlines()
    names = _names_in(filter(_NOT_PERMITTED.search, lines))
    return names or (missed_names(outcome) if outcome.failure else [])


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


def _unset_variable(name: str) -> str:
    return f"{name} is set here, but the job was not given it. {_to_send(name)}"


def _to_send(name: str) -> str:
    return f'Add `envvars: "{name}"` to the Snakefile to send it, or pass `--envvars {name}`.'


def _about_file(name: str, sent: set[str], is_redirected: bool) -> list[str]:
    is_program = os.path.isabs(name) and Path(name).parent.name in ("bin", "sbin")
    if is_program or not (os.path.isfile(name) or ("/" in name and os.path.isdir(name))):
        return []
    is_sent = os.path.realpath(name) in sent
    if os.path.isabs(name) and not is_redirected:
        step = "" if is_sent else "Add it to the rule's input. "
        return [
            f"{printable(name)} is a path on this machine, which the job read from a script or a "
            f"file such as a sample sheet. {step}Pass it through `input:` or `params:`, or make it "
            "relative, so that the job is told where it is on the node."
        ]
    return [] if is_sent else [_not_sent(name)]


def _not_sent(name: str) -> str:
    shown = os.path.relpath(name) if Path(name).is_relative_to(Path.cwd()) else name
    return f"{printable(shown)} exists here but was not sent. Add it to the rule's input."


def programs_not_found(text: str) -> list[str]:
    return [name for match in _NOT_FOUND.findall(text) for name in match if name]


def _missing_command(name: str) -> str:
    return (
        f"Command not found on the node: {name}. Install it in a conda environment and activate "
        "that, or give the rule `conda:` (with `--sdm conda`) or `container:` (with `--sdm "
        "apptainer`). For the site's own programs, set `job_setup` in the pool's config; "
        "`default_conda` and `default_container` there serve all rules."
    )
