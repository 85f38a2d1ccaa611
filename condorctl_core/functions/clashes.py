"""The files of a call that must not replace the user's, since it may have meant to add to them."""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from condorctl_core.functions.calls import Call
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import LaptopFile, StandIn
from condorctl_core.project.learning.appending import is_log
from condorctl_core.project.review.second_try import Lack
from condorctl_core.project.texts.habits import Habit
from condorctl_core.project.view.draft import Draft

_SQLITE = b"SQLite format 3\0"


class AddedLines(NamedTuple):
    """What the call's `file` has from `start` on belongs at the end of the `log`."""

    file: Path
    start: int
    log: Path

    def move(self) -> None:
        with self.file.open("rb") as lines, self.log.open("ab") as log:
            lines.seek(self.start)
            shutil.copyfileobj(lines, log)
        self.file.unlink()


@dataclass
class Clashes:
    """By paths of the laptop, which has other contents there than the call has written.

    It has read or added to an older version of the `outdated` ones. It had nothing in place of the
    `unseen` ones, nor of the `newer` ones, which came after its submission. `logs` need no
    version in common.
    """

    outdated: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    newer: list[str] = field(default_factory=list)
    logs: list[AddedLines] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        return [*self.outdated, *self.unseen, *self.newer]

    def second_try(self, draft: Draft) -> Lack | None:
        """One that could do better, or else show that the call only overwrites them."""
        if self.outdated:
            return None
        if self.unseen:
            return Lack(files=self.unseen, replaced=set(self.unseen))
        if paths := draft.views.probes.begin(draft.identity, self.newer):
            names = draft.views.project.some_paths(paths)
            return Lack(doubt=f"to see whether it adds to {names} or replaces it")
        return None


def find(
    call: Call, draft: CallDraft, outcome: Outcome, files: Iterable[tuple[Path, Path]]
) -> Clashes:
    """`files` are those that it has written, each with its destination."""
    clashes = Clashes()
    assert draft.task.view
    for new, old in files:
        is_left_out = str(old)[1:] in draft.task.view.absent or draft.clues.is_left_out(str(old))
        if is_left_out or not _differ(new, old):
            continue
        has_changed = call.moment.has_changed(str(old), call.submitted)
        if has_changed and is_log(str(old), draft.task):
            clashes.logs += _added_lines(draft, outcome, new, old)
        else:
            _sort(clashes, draft, outcome, new, str(old), has_changed)
    return clashes


def _sort(
    clashes: Clashes, draft: Draft, outcome: Outcome, new: Path, path: str, has_changed: bool
) -> None:
    place, traces, view = path[1:], outcome.traces, outcome.task.view
    if place in draft.task.inputs:
        is_watched = view is not None and place in view.guessed
        may_have_read = not is_watched or place in traces.used or place in traces.extended
        if has_changed and may_have_read:
            clashes.outdated.append(path)
    elif view is None:
        # A job of 300347a had no stand-ins.
        if _may_be_added_to(new, draft):
            clashes.unseen.append(path)
    elif isinstance(entry := view.find(place), StandIn) and entry.size:
        pass  # It has replaced the stand-in without a look.
    elif not has_changed:
        clashes.unseen.append(path)
    elif _may_be_added_to(new, draft) and not draft.views.probes.is_replaced(draft.task.name, path):
        clashes.newer.append(path)


def _added_lines(draft: CallDraft, outcome: Outcome, new: Path, log: Path) -> Iterator[AddedLines]:
    place = str(log)[1:]
    given = draft.frozen.inputs.get(place)
    if given is None and _may_be_added_to(new, draft):
        yield AddedLines(new, 0, log)
    elif isinstance(given, LaptopFile) and given.path != log and place in outcome.traces.extended:
        yield AddedLines(new, given.path.stat().st_size, log)


def _differ(new: Path, old: Path) -> bool:
    if new.is_symlink() or not (new.is_file() and old.is_file() and os.path.getsize(old)):
        return False
    return not filecmp.cmp(new, old, shallow=False)


def _may_be_added_to(file: Path, draft: Draft) -> bool:
    with file.open("rb") as stream:
        return Habit.APPENDS in draft.clues.habits or stream.read(len(_SQLITE)) == _SQLITE
