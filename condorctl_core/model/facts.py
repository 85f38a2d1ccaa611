"""What is known of a file or folder on the access point."""

import stat
from dataclasses import dataclass

from condorctl_core.model.task import PoolFile


@dataclass(frozen=True)
class Facts:
    """`mtime` is by the access point's clock. A folder has no `version` until it is measured."""

    size: int
    mtime: float
    mode: int
    version: str | None

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def as_input(self, path: str) -> PoolFile:
        assert self.version, "a folder has not been measured"
        return PoolFile(path, self.size, self.version, is_one_file=not self.is_folder)
