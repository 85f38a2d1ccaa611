"""Gives the files of a script or a call their places among the user's, none of which is lost.

The front end names the folder, and says what becomes of a file that is in the way. A node's word
is never taken for a safe path.
"""

import filecmp
import logging
import os
import posixpath
import shutil
from collections.abc import Callable, Container, Sequence
from enum import Enum, auto
from functools import cache
from pathlib import Path

from condorctl_core.laptop import disks, system
from condorctl_core.text import in_both_forms, printable

# Below the user's working folder, for the files that results have taken the place of.
REPLACED = "replaced-files"
# SQLite would apply these to the user's database, so they are held back with the job's.
COMPANIONS = ("-journal", "-wal", "-shm")
MOST_NAMED = 50

_log = logging.getLogger(__name__)


class OldFile(Enum):
    """What becomes of a file that has the name of a result, and other contents."""

    # To the folder for replaced files.
    MOVED = auto()
    # It gets a longer name.
    RENAMED = auto()
    # It stays, and the result gets a longer name.
    NEWER = auto()
    # The same, but the job may have meant to add to it, so its result is in doubt.
    UNSEEN = auto()


class Placer:
    """For the files of one `job`, which ran in `workdir`, a path of its tree.

    `judge` is given the name and the place of each file that is in the way. `given` has the paths
    in the tree of the files that the job has had from the user.
    `unseen` are the names that were held back, and `moved` those whose old files are in `replaced`.
    """

    def __init__(
        self,
        job: str,
        workdir: str,
        replaced: Path,
        judge: Callable[[str, Path], OldFile],
        given: Container[str] = (),
    ) -> None:
        self.unseen: list[str] = []
        self.moved: list[str] = []
        self.replaced = replaced
        self._job = job
        self._workdir = posixpath.join("/", workdir)
        self._judge = judge
        self._given = given
        self._names_in = cache(_names_in)
        # Of the results whose names the disk cannot hold.
        self._other_names: dict[str, str] = {}

    def put_all(self, staged: Path, top: Path) -> bool:
        """Move what is in the folder `staged` to the same names below `top`. False if some stay."""
        found = {new.relative_to(staged).as_posix(): new for new in sorted(staged.rglob("*"))}
        folders = {name for name, new in found.items() if new.is_dir() and not new.is_symlink()}
        files = [name for name in found if name not in folders]
        self._other_names = disks.other_names(files, top, folders)
        if self._other_names:
            _log.warning(disks.about_other_names(self._other_names))
        for name in sorted(folders):
            name = self._other_names.get(name, name)
            if not os.path.lexists(top / name) and (place := free_place(top, name)):
                place.mkdir(parents=True)
        files.sort(key=lambda name: found[name].is_symlink())
        placed = [self.put(found[name], top, name) for name in files]
        return all(placed)

    def put(self, new: Path, top: Path, name: str) -> bool:
        """Move a verified file or link to `name` below `top`. False if that place is not free.

        Links must come last, since they follow a file that has got another name.
        """
        if new.is_symlink() and not self._make_relative(new, top, name):
            new.unlink()
            return True
        place = free_place(top, self._other_names.get(name, name))
        if place is None:
            return False
        place = self._make_way(new, name, place)
        place.parent.mkdir(parents=True, exist_ok=True)
        if place.is_symlink() or new.is_symlink():
            place.unlink(missing_ok=True)
        shutil.move(new, place)
        return True

    def _make_way(self, new: Path, made_as: str, place: Path) -> Path:
        """Gives where the result goes."""
        name = self._other_names.get(made_as, made_as)
        if name.endswith(COMPANIONS) and name.rpartition("-")[0] in self.unseen:
            old = OldFile.UNSEEN
        elif _is_free_for(new, place):
            return place
        elif self._is_of_another_name(name, place):
            numbered = map(place.with_name, disks.numbered_names(place.name))
            other = next(path for path in numbered if _is_free_for(new, path))
            self._other_names[made_as] = posixpath.join(posixpath.dirname(name), other.name)
            _log.warning(disks.about_other_names({made_as: self._other_names[made_as]}))
            return other
        elif not place.lstat().st_size:
            return place
        else:
            old = self._judge(name, place)

        if old is OldFile.MOVED:
            (self.replaced / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(place, unused(self.replaced / name))
            self.moved.append(name)
        elif old is OldFile.RENAMED:
            other = place.replace(unused(Path(f"{place}.before-job-{self._job}")))
            notice = "%s was written after the job was submitted. That version is kept as %s."
            _log.warning(notice, printable(str(place)), printable(other.name))
        elif old is OldFile.NEWER:
            other = unused(Path(f"{place}.job-{self._job}"), like=new)
            notice = "%s is newer than the job's version, and stays. The job's is %s."
            _log.warning(notice, printable(str(place)), printable(other.name))
            return other
        elif old is OldFile.UNSEEN:
            self.unseen.append(name)
            return unused(Path(f"{place}.job-{self._job}"), like=new)
        return place

    def _is_of_another_name(self, name: str, place: Path) -> bool:
        """As a.txt leads to another job's A.txt, on a disk that folds case."""
        steps = [place, *place.parents][: name.count("/") + 1]
        # Listing a folder is slow, and most disks fail this test.
        if not os.path.lexists(Path(steps[-1].parent, name.swapcase())):
            return False
        if f"{self._workdir[1:]}/{name}" in self._given:
            return False
        return any(in_both_forms(step.name)[0] not in self._names_in(step.parent) for step in steps)

    def _make_relative(self, link: Path, top: Path, name: str) -> bool:
        """Whether it then stays below `top`, whatever other links are made later."""
        target, folder = os.readlink(link), posixpath.dirname(name)
        if target.startswith(f"{self._workdir}/"):
            target = posixpath.relpath(target, posixpath.dirname(f"{self._workdir}/{name}"))
        if other := self._other_names.get(posixpath.normpath(posixpath.join(folder, target))):
            target = posixpath.relpath(f"/{other}", f"/{folder}")
        if not _stays_inside(top, self._other_names.get(name, name), target.split("/")):
            notice = "Skipped %s: it is a link to %s, outside the results."
            _log.warning(notice, printable(name), printable(target))
            return False
        link.unlink()
        link.symlink_to(target)
        return True


def free_place(top: Path, name: str) -> Path | None:
    """The path of `name` below `top`. None, with a warning, if something is in the way."""
    parts = name.split("/")
    path, obstacle = top, None
    for depth, part in enumerate(parts, 1):
        path = path / part
        if path.name != part:
            obstacle = "no file name on this system"
        elif depth == len(parts):
            obstacle = "a folder" if path.is_dir() and not path.is_symlink() else None
        elif path.is_symlink():
            obstacle = "a link"
        elif path.exists() and not path.is_dir():
            obstacle = "a file"
        if obstacle:
            _log.warning(
                "Skipped %s, because %s is %s. Move that away, or pull to another folder.",
                *(printable(name), printable(str(path)), obstacle),
            )
            return None
    if system.is_held_open(path):
        _log.warning("Skipped %s, because another program has it open.", printable(str(path)))
        return None
    return path


def unused(wanted: Path, like: Path | None = None) -> Path:
    """A path that starts as `wanted` does, and is free or has the same contents as `like`."""
    path, number = wanted, 1
    while not _is_free_for(like, path):
        number += 1
        path = Path(f"{wanted}-{number}")
    return path


def _names_in(folder: Path) -> set[str]:
    return {in_both_forms(name)[0] for name in os.listdir(folder)}


def _is_free_for(new: Path | None, place: Path) -> bool:
    if not os.path.lexists(place):
        return True
    if new is None:
        return False
    if new.is_symlink() or place.is_symlink():
        return new.is_symlink() and place.is_symlink() and new.readlink() == place.readlink()
    return filecmp.cmp(new, place, shallow=False)


def _stays_inside(top: Path, name: str, steps: Sequence[str]) -> bool:
    # After a step that may be a link, `..` could lead anywhere.
    ups = steps.count("..")
    is_plain = bool(steps[0]) and all(step == ".." for step in steps[:ups])
    real = Path(os.path.realpath(top.joinpath(posixpath.dirname(name), *steps)))
    return is_plain and ups <= name.count("/") and real.is_relative_to(os.path.realpath(top))
