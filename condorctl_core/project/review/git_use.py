"""Judges what a job has asked of git."""

import json
from contextlib import suppress
from dataclasses import replace

from condorctl_core.model.outcome import Outcome
from condorctl_core.node.git_answers import gist
from condorctl_core.project.wording import Wording


def has_old_answer(outcome: Outcome) -> bool:
    """An adopted job was told what git said when it was queued."""
    view = outcome.task.view
    checkouts = {one.top: one for one in view.git.checkouts} if view and view.git else {}
    for asked, told in outcome.traces.told.items():
        with suppress(ValueError, TypeError, AttributeError, KeyError):
            top, *question = json.loads(asked)
            if gist(checkouts[top], question) == told:
                continue
        return True
    return False


def was_refused(outcome: Outcome) -> bool:
    """With the files that it lacked, a job may take another way."""
    return bool(outcome.traces.refused) and not outcome.traces.needed


def refusal(outcome: Outcome, wording: Wording) -> Outcome:
    """What it has printed since would only mislead."""
    failure = (
        f"called `{outcome.traces.refused[0]}` (job {outcome.job_id}), which needs your "
        "repository. That stays on this machine."
    )
    advice = (
        "A job can name the commit, as by `git rev-parse HEAD`, `git describe --dirty` or "
        "`git log -1 --format=%H`, if its text has those words. Work out anything else here, and "
        f"give it to the job. To let it go on without git, {wording.to_leave_out('.git')}."
    )
    if outcome.traces.refused[0] == "git":
        advice = "It has reached another git, by a full path or by changing PATH. Call plain `git`."
    return replace(outcome, failure=failure, advice=advice, stderr=None, exit_code=None)
