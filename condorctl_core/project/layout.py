"""Where a project lies on the laptop."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.model.config import Config
from condorctl_core.project.wording import Wording
from condorctl_core.text import some_of

_DEVICE = re.compile(r"/(dev(?!/shm/)|proc|sys)(/|$)")


@dataclass(frozen=True)
class Project:
    """Tasks run in `cwd`, which need not be this process's working folder. It is the first of the
    `roots`, whose files they see. What they have shown is kept below `records`.

    `moved` maps folders whose name changes from run to run to a fixed place in the tree.
    """

    cwd: str
    roots: tuple[str, ...]
    config: Config
    wording: Wording
    records: Path
    moved: Mapping[str, str] = field(default_factory=dict)

    def plain(self, text: str) -> str:
        """With paths as the user wrote them, for a front end that puts something before them."""
        return text

    def absolute(self, name: str) -> str:
        return slashed.normpath(self.joined(self.plain(name)))

    def joined(self, name: str) -> str:
        """As a `join` with `cwd`, which is too slow for every word of every job."""
        if slashed.root_of(name):
            return slashed.from_node(name)
        return self.cwd.rstrip("/") + "/" + name

    def relative(self, path: str) -> str:
        return slashed.relpath(slashed.join(self.cwd, path), self.cwd)

    def shown(self, path: str) -> str:
        relative = self.relative(path)
        return path if relative.startswith("../../") else relative

    def some_paths(self, paths: Iterable[str]) -> str:
        return some_of(list(map(self.shown, paths)))

    def contains(self, path: str) -> bool:
        return any(is_below(path, root) for root in self.roots)

    def is_in_place(self, path: str) -> bool:
        """Whether nodes use this absolute path where it is."""
        if is_device(path):
            return True
        # On a laptop, a project that happens to lie below a shared path is still not the pool's.
        config = self.config
        return config.is_shared(path) and (config.transport == "local" or not self.contains(path))


def spellings_of(folder: str) -> list[str]:
    """The user's shell may know the working folder by another name, through a link."""
    logical = os.environ.get("PWD", folder)
    if logical != folder and slashed.realpath(logical) == folder:
        return [folder, logical]
    return [folder]


def is_device(path: str) -> bool:
    return bool(_DEVICE.match(path))


def is_below(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
