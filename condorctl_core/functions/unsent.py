"""Which files a call has looked for in vain on its node, and would have found on the laptop."""

import glob
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.text import some_of

# Libraries search these for what any machine may or may not have.
_SYSTEM_FOLDERS = (
    *("/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/proc", "/run", "/sbin", "/sys", "/tmp"),
    *(
        "/usr",
        "/var",
        "/Applications",
        "/Library",
        "/System",
        "/private",
        sys.prefix,
        sys.base_prefix,
    ),
)


class UnsentFileError(TaskError):
    """A call went on without a file. `value` is what it then returned."""

    value: object = None


class Unsent:
    """For calls that are made in `folder`. They may do without the paths in `left_out`."""

    def __init__(self, folder: Path, left_out: Sequence[str]) -> None:
        self._folder = folder
        self._left_out = [self._absolute(name) for name in left_out]

    def names(
        self, patterns: Iterable[str], submitted: float, import_folders: Sequence[Path]
    ) -> list[str]:
        """A folder stands for all in it."""
        names: dict[Path, str] = {}
        for pattern in map(os.path.expanduser, patterns):
            for name in sorted(glob.glob(pattern, root_dir=self._folder, recursive=True)):
                path = self._absolute(name)
                is_near = any(map(path.is_relative_to, (self._folder, *import_folders)))
                is_users = is_near or not _is_machines(name)
                if is_users and self._counts(path, submitted) and not names.keys() & path.parents:
                    names[path] = name
        return list(names.values())

    def is_left_out(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._left_out))

    def _absolute(self, name: str) -> Path:
        return Path(os.path.normpath(self._folder / os.path.expanduser(name)))

    def _counts(self, path: Path, submitted: float) -> bool:
        """A newer file may be the result of another call, which this one cannot rely on."""
        is_old = path.is_dir() or (path.exists() and path.stat().st_ctime <= submitted)
        return is_old and not self.is_left_out(path)


def _is_machines(name: str) -> bool:
    is_systems = any(map(Path(name).is_relative_to, _SYSTEM_FOLDERS))
    return is_systems or (os.path.isabs(name) and is_hidden(name))


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") and part != ".." for part in Path(name).parts)


def advice(names: list[str]) -> str:
    """A path that the function spells out, or that starts with `~`, leads elsewhere on a node."""
    step = f"The node lacks {some_of(names)}, which you have. Add that to the executor's `inputs`"
    is_absolute = any(map(os.path.isabs, names))
    return f"{step}, and pass the path as an argument." if is_absolute else f"{step}."
