"""Which files a call has looked for in vain on its node, and would have found on the laptop."""

import glob
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.text import printable

# Libraries search these for what any machine may or may not have.
_SYSTEM_FOLDERS = (
    *("/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/proc", "/run", "/sbin", "/sys", "/tmp"),
    *("/usr", "/var", "/Applications", "/Library", "/System", "/private"),
)


class UnsentFileError(TaskError):
    """A call went on without a file. `value` is what it then returned."""

    value: object = None


class Unsent:
    """For calls that are made in `folder`. They may do without the paths in `left_out`."""

    def __init__(self, folder: Path, left_out: Sequence[str]) -> None:
        self._folder = folder
        self._left_out = [self._absolute(name) for name in left_out]
        self._left_out += [Path(sys.prefix), Path(sys.base_prefix)]

    def names(self, patterns: Iterable[str], submitted: float) -> Iterator[str]:
        """A newer file may be the result of another call, which this one cannot count on."""
        for pattern in map(os.path.expanduser, patterns):
            for name in glob.iglob(pattern, root_dir=self._folder, recursive=True):
                path = self._absolute(name)
                is_old = path.is_dir() or (path.exists() and path.stat().st_ctime <= submitted)
                if is_old and self._is_users(name):
                    yield name
                    break

    def _absolute(self, name: str) -> Path:
        return Path(os.path.normpath(self._folder / os.path.expanduser(name)))

    def _is_users(self, name: str) -> bool:
        path = self._absolute(name)
        left_out = (top for top in self._left_out if not self._folder.is_relative_to(top))
        if any(map(path.is_relative_to, left_out)):
            return False
        if not os.path.isabs(name) or path.is_relative_to(self._folder):
            return True
        return not (is_hidden(name) or any(map(path.is_relative_to, _SYSTEM_FOLDERS)))


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") and part != ".." for part in Path(name).parts)


def advice(name: str) -> str:
    """A path that the function spells out, or that starts with `~`, leads elsewhere on a node."""
    step = f"{printable(name)} exists here, but not on the node. Add it to the executor's `inputs`"
    return f"{step}, and pass its path as an argument." if os.path.isabs(name) else f"{step}."
