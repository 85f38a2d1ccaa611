"""The programs and Python modules that a job says it lacked, and that the laptop has."""

import re
from contextlib import suppress
from dataclasses import replace

from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import LaptopFile, Task, Text
from condorctl_core.project.learning.needs import Needed
from condorctl_core.project.review.hints import last_words, programs_not_found
from condorctl_core.project.view.draft import Draft
from condorctl_core.software.commands import CODE
from condorctl_core.software.laptop import find_program
from condorctl_core.units import MB

_MOST_NAMES = 20
# Libraries that start a program say in many ways that there is none.
_COMPLAINT = re.compile(
    r"FileNotFoundError|ExecutableNotFound|not (be )?found|(cannot|could ?n.t|unable to) find"
    r"|not installed|(on|in) (your |the )?\$?PATH|No such file",
    re.IGNORECASE,
)
# A tool's own "id: not found" is no sign of a missing program.
_SAID_BY_A_SHELL = re.compile(
    r": ([\w.+-]+): command not found$|: \d+: ([\w.+-]+): not found$"
    r"|^\S*\bsh: ([\w.+-]+): not found$|\benv: .?([\w.+-]+).?: No such file",
    re.MULTILINE,
)
# Scripts call these for their logs. What they print is never the same on a node.
_ONLY_INFORMS = ("free", "git", "hostname", "lscpu", "nvidia-smi", "ps", "tput")
_NO_MODULE = re.compile(r"(?:No module named|Missing optional dependency) ['`]?(\w+)")
_IMPORT_ERROR = re.compile(r"(?:Import|ModuleNotFound)Error: (.*(?:\n .*){0,5})")


def named_by(outcome: Outcome) -> Needed:
    """A job may also go on without a command, as in `echo $(tool)`, and end well."""
    text = last_words(outcome, size=MB, lines=10_000)
    programs = [name for match in _SAID_BY_A_SHELL.findall(text) for name in match if name]
    modules = []
    if outcome.failure:
        complaints = filter(_COMPLAINT.search, last_words(outcome).splitlines())
        words = (word for line in complaints for word in re.findall(r"\w[\w.+-]*\w", line))
        programs += filter(find_program, [*programs_not_found(text), *words])
        text = last_words(outcome)
        modules = _NO_MODULE.findall(text) or re.findall(
            r"\w+", "".join(_IMPORT_ERROR.findall(text))
        )
    return Needed(
        programs=list(dict.fromkeys(programs))[:_MOST_NAMES],
        modules=list(dict.fromkeys(modules))[:_MOST_NAMES],
    )


def sendable(draft: Draft, lacked: Needed) -> Needed:
    """The part that would give the job more than it had."""

    def fingerprints(more: Needed) -> list[str]:
        return [recipe.fingerprint for recipe in draft.software_with(more.software)]

    had = fingerprints(Needed())
    return Needed(
        programs=[name for name in lacked.programs if fingerprints(Needed(programs=[name])) != had],
        modules=[name for name in lacked.modules if fingerprints(Needed(modules=[name])) != had],
    )


def without(outcome: Outcome, lacked: Needed, sendable: Needed) -> Outcome:
    """A job that ended well has failed after all, unless its text allows for the lack."""
    if outcome.failure:
        return outcome
    for name in lacked.programs:
        is_here = name in sendable.programs or find_program(name)
        if is_here and name not in _ONLY_INFORMS and not _allows_for(outcome.task, name):
            failure = (
                f"went on without the command {name} on {outcome.node} (job {outcome.job_id}). "
                "This machine has it, so a local run would give another result. If that does not "
                "matter, write `|| true` after it."
            )
            return replace(outcome, failure=failure)
    return outcome


def _allows_for(task: Task, program: str) -> bool:
    texts = [command.script for command in task.commands()]
    for path, source in task.inputs.items():
        if isinstance(source, Text):
            texts.append(source.text)
        elif isinstance(source, LaptopFile) and CODE.fullmatch(path):
            with suppress(OSError):
                texts.append(source.path.read_text(errors="replace"))
    return any(re.search(rf"\b{re.escape(program)}\b[^\n;]*\|\|", text) for text in texts)
