"""The files of a call that must not replace the user's, since it may have meant to add to them."""

import filecmp
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from condorctl_core.functions.template import WORKDIR
from condorctl_core.model.task import LaptopFile, Task
from condorctl_core.project.placing import COMPANIONS, MOST_NAMED
from condorctl_core.text import some_of


class Clash(NamedTuple):
    """`is_newer` if the laptop's file has come or changed since the call was submitted."""

    name: str
    is_newer: bool

    def with_companions(self) -> list[str]:
        return [self.name + suffix for suffix in ("", *COMPANIONS)]


def find_clash(
    name: str, mine: Path, task: Task, submitted: float, overwritten: Mapping[str, bool]
) -> Clash | None:
    """The call has written `name`, and the laptop has `mine` there."""
    paths = [name, *map(str, PurePosixPath(name).parents)]
    sources = (task.inputs.get(str(PurePosixPath(WORKDIR, path))) for path in paths)
    given = next((source for source in sources if isinstance(source, LaptopFile)), None)
    is_newer = mine.stat().st_ctime > submitted
    if given is None:
        return None if any(map(overwritten.get, paths)) else Clash(name, is_newer)
    is_a_copy = given.path != mine and given.path.is_file()
    if is_a_copy:
        is_newer = not filecmp.cmp(given.path, mine, shallow=False)
    if is_newer and overwritten.keys().isdisjoint(paths):
        return Clash(name, is_newer)
    return None


def explain(clashes: Sequence[Clash]) -> str:
    """To follow the call's title."""
    text = (
        f"wrote {some_of([clash.name for clash in clashes], MOST_NAMED)} without having what you "
        "have there, so its result may be wrong."
    )
    if not all(clash.is_newer for clash in clashes):
        text += " If it reads or adds to such a file, add that to the executor's `inputs`."
    if any(clash.is_newer for clash in clashes):
        text += (
            " Calls cannot add to a file that changes while they run, so give each call a file of "
            "its own."
        )
    return f"{text} If it only overwrites one, add that to `leave_out`. Your files are untouched."
