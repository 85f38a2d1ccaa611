"""The laptop's programs and packages that a job has lacked."""

import re
from dataclasses import replace

from condorctl_core.model.outcome import Outcome
from condorctl_core.project.learning.needs import Needed
from condorctl_core.project.review.hints import last_words, programs_not_found
from condorctl_core.project.view.draft import Draft
from condorctl_core.project.wording import Wording
from condorctl_core.software.laptop import find_program
from condorctl_core.units import MB

_MOST_NAMES = 20
_NOT_FOUND_CODE = 127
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


def named_by(outcome: Outcome) -> Needed:
    """The runner sees no call by `sh` under a computed name, so a job may yet end well."""
    text = last_words(outcome, size=MB, lines=10_000)
    programs = list(outcome.traces.lacked)
    programs += [name for match in _SAID_BY_A_SHELL.findall(text) for name in match if name]
    if outcome.failure:
        complaints = filter(_COMPLAINT.search, last_words(outcome).splitlines())
        words = (word for line in complaints for word in re.findall(r"\w[\w.+-]*\w", line))
        programs += filter(find_program, [*programs_not_found(text), *words])
    return Needed(
        programs=list(dict.fromkeys(programs))[:_MOST_NAMES],
        packages=outcome.traces.packages,
    )


def sendable(draft: Draft, outcome: Outcome, lacked: Needed) -> Needed:
    """The part that would give the job more than it had."""

    def fingerprints(more: Needed) -> list[str]:
        return [recipe.fingerprint for recipe in draft.software_with(more.software)]

    had = fingerprints(Needed())
    # An earlier run's job is adopted even if it had fewer packages than the draft has.
    is_adopted = 0 < outcome.created < draft.views.started
    gains = is_adopted or fingerprints(Needed(packages=lacked.packages)) != had
    return Needed(
        programs=[name for name in lacked.programs if fingerprints(Needed(programs=[name])) != had],
        packages=lacked.packages if gains else [],
    )


def without(outcome: Outcome, lacked: Needed, wording: Wording) -> Outcome:
    """A job that has gone on without one of the laptop's programs has failed after all."""
    programs = outcome.task.view and outcome.task.view.programs
    if not programs or outcome.exit_code == _NOT_FOUND_CODE:
        return outcome
    names = outcome.traces.lacked if outcome.failure else lacked.programs
    for name in names:
        if name in programs.named or (name in programs.names and name not in programs.spared):
            failure = (
                f"went on without the command {name} on {outcome.node} (job {outcome.job_id}). "
                "This machine has it, so a local run would give another result."
            )
            folder, _, program = name.rpartition("/")
            by_name = ", and call it by its name alone" if folder else ""
            advice = (
                "To send it, install it from conda-forge in an environment that you activate"
                f"{by_name}. To run without it, {wording.to_leave_out(program)}."
            )
            return replace(outcome, failure=failure, advice=advice)
    return outcome
