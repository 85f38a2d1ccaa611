"""The files of a call that must not replace the user's, since it may have meant to add to them."""

import filecmp
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from condorctl_core.functions.calls import Call
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import place_of
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import LaptopFile, StandIn
from condorctl_core.project.learning.appending import is_log
from condorctl_core.project.review.second_try import Lack
from condorctl_core.project.texts.habits import Habit
from condorctl_core.project.view.draft import Draft

_SQLITE = b"SQLite format 3\0"
# Besides text, what programs add to.
_GROWING = re.compile(r"|\.(bin|dat|raw|out|gz|bz2|xz|zst|tar|zip|h5|hdf5?|nc|root|dcd|xtc|trr)")
_FEW_LINES_BYTES = 1024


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
            return Lack(doubt="to see whether it adds to {} or replaces it", doubted=names)
        return None


def find(
    call: Call, draft: CallDraft, outcome: Outcome, files: Iterable[tuple[Path, Path]]
) -> Clashes:
    """`files` are those that it has written, each with its destination."""
    clashes = Clashes()
    assert draft.task.view
    for new, old in files:
        path = slashed.of(old)
        is_left_out = place_of(path) in draft.task.view.absent or draft.clues.is_left_out(path)
        if is_left_out or new.is_symlink() or not (new.is_file() and _has_contents(old)):
            continue
        has_changed = call.moment.has_changed(path, call.submitted)
        is_same = filecmp.cmp(new, old, shallow=False)
        if is_same and not (has_changed and _may_repeat_lines(draft, outcome, new, old)):
            continue
        if has_changed and _is_shared_log(old, draft):
            clashes.logs += _added_lines(draft, outcome, new, old)
        else:
            _sort(clashes, draft, outcome, new, path, has_changed)
    return clashes


def _sort(
    clashes: Clashes, draft: Draft, outcome: Outcome, new: Path, path: str, has_changed: bool
) -> None:
    place, traces, view = place_of(path), outcome.traces, outcome.task.view
    if place in draft.task.inputs:
        is_watched = view is not None and place in view.guessed
        may_have_read = not is_watched or place in traces.used or place in traces.extended
        if has_changed and may_have_read:
            clashes.outdated.append(path)
    elif view is None:
        # A job of 300347a had no stand-ins.
        if _may_be_added_to(new, draft):
            clashes.unseen.append(path)
    elif _has_replaced_a_stand_in(outcome, place):
        pass
    elif not has_changed:
        clashes.unseen.append(path)
    elif _may_be_added_to(new, draft) and not draft.views.probes.is_replaced(draft.task.name, path):
        clashes.newer.append(path)


def _added_lines(draft: CallDraft, outcome: Outcome, new: Path, log: Path) -> Iterator[AddedLines]:
    place = place_of(slashed.of(log))
    given = draft.frozen.inputs.get(place)
    if given is None:
        if not _has_replaced_a_stand_in(outcome, place):
            yield AddedLines(new, 0, log)
    elif isinstance(given, LaptopFile) and given.path != log and place in outcome.traces.extended:
        yield AddedLines(new, given.path.stat().st_size, log)


def _is_shared_log(file: Path, draft: Draft) -> bool:
    """A folder of logs may also hold settings, which each call writes anew."""
    is_likely = Habit.APPENDS in draft.clues.habits or file.suffix in (".log", ".err", ".out")
    return is_likely and is_log(slashed.of(file), draft.task)


def _has_contents(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _has_replaced_a_stand_in(outcome: Outcome, place: str) -> bool:
    """Had it read that or added to it, it would run again with the file."""
    entry = outcome.task.view.find(place) if outcome.task.view else None
    return isinstance(entry, StandIn) and entry.size > 0


def _may_repeat_lines(draft: Draft, outcome: Outcome, new: Path, old: Path) -> bool:
    """Two calls may add the same lines. More often, they have each filled the same cache."""
    place = place_of(slashed.of(old))
    if place in draft.task.inputs:
        return place in outcome.traces.extended
    if Habit.APPENDS in draft.clues.habits:
        return _is_text(new)
    return new.stat().st_size <= _FEW_LINES_BYTES and new.read_bytes().endswith(b"\n")


def _may_be_added_to(file: Path, draft: Draft) -> bool:
    """No text shows what a compiled library or another program does."""
    if Habit.APPENDS in draft.clues.habits or _GROWING.fullmatch(file.suffix) or _is_text(file):
        return True
    with file.open("rb") as stream:
        return stream.read(len(_SQLITE)) == _SQLITE


def _is_text(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(_FEW_LINES_BYTES)
    return bool(start) and b"\0" not in start
