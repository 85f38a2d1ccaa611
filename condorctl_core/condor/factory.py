"""With `max_idle`, HTCondor makes a cluster's jobs one by one. These events befall the rest."""

import re

from condorctl_core.model.events import Event
from condorctl_core.model.holds import Hold
from condorctl_core.model.progress import Progress, State
from condorctl_core.text import printable

CLUSTER_EVENTS = _REMOVED, _PAUSED, _RESUMED = 36, 37, 38

_MADE = re.compile(r"Materialized (\d{1,12}) jobs")
# Other pause codes mean that no job is left to make.
_PAUSE = re.compile(r"\n\t(.*)\n\tPauseCode -?1\b(?:\n\tHoldCode (\d{1,6}))?", re.DOTALL)


def apply_to_unmade(event: Event, proc: int, progress: Progress) -> None:
    """Leaves a job alone that has reached the queue."""
    if progress.moments or progress.state.is_final:
        return
    if event.code == _REMOVED and (made := _MADE.search(event.text)) and proc >= int(made[1]):
        progress.state, progress.reason = State.REMOVED, "its cluster was removed before its turn"
    elif event.code == _PAUSED and (pause := _PAUSE.search(event.text)):
        reason = printable(" ".join(pause[1].split()))
        progress.state = State.HELD
        progress.hold = Hold(f"its cluster is paused: {reason}", int(pause[2] or 0))
    elif event.code == _RESUMED and progress.state is State.HELD:
        progress.state, progress.hold = State.IDLE, None
