"""What a path in a task's tree holds once its links are followed, worked out from the entries."""

import bisect
import posixpath
from collections.abc import Iterator, Mapping

from condorctl_core.model.results import MadeFolder
from condorctl_core.model.snapshot import StoredFile, fingerprint
from condorctl_core.model.task import ROOT, Link, PoolFile
from condorctl_core.model.task_paths import follow_links

Content = StoredFile | PoolFile | Link | MadeFolder


class Contents:
    """`visited` has the paths of all entries that the answers so far have depended on."""

    def __init__(self, entries: Mapping[str, object]) -> None:
        self._entries = entries
        self._paths = sorted(entries)
        self.visited: set[str] = set()

    def below(self, path: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Content]]:
        """Each with the rest of its path. A link stays one if it leaves the tree or loops."""
        real, entry = self._resolve(path)
        if real in above:
            yield "", Link(posixpath.relpath(real, posixpath.dirname(path)))
        elif isinstance(entry, StoredFile | PoolFile | Link):
            yield "", entry
        elif entry is not None or self._names_in(real):
            yield "", entry if isinstance(entry, MadeFolder) else MadeFolder(0o755)
            for name in self._names_in(real):
                for rest, content in self.below(f"{real}/{name}", (*above, real)):
                    yield f"/{name}{rest}", content

    def fingerprint(self, path: str) -> str:
        found = {}
        for rest, content in self.below(path):
            if isinstance(content, StoredFile):
                found[rest] = content.digest
            elif isinstance(content, PoolFile):
                found[rest] = f"{content.location} {content.version}"
        return fingerprint(found)

    def _names_in(self, folder: str) -> list[str]:
        # "0" is the character after "/".
        first, last = (bisect.bisect_left(self._paths, folder + end) for end in "/0")
        inside = (path[len(folder) + 1 :] for path in self._paths[first:last])
        return list(dict.fromkeys(path.partition("/")[0] for path in inside))

    def _resolve(self, path: str) -> tuple[str, object]:
        real, rest = follow_links(path, self._target_of, self._leaves_the_tree)
        entry = self._entries.get(real[1:])
        if isinstance(entry, PoolFile) and rest:
            entry = PoolFile(entry.location + rest, version=entry.version)
        elif isinstance(entry, Link):
            entry = Link(entry.target + rest)
        return real[1:] + rest, entry

    def _target_of(self, step: str) -> str | None:
        self.visited.add(step[1:])
        entry = self._entries.get(step[1:])
        if not isinstance(entry, Link):
            return None
        return entry.target.removeprefix(ROOT) or "/"

    def _leaves_the_tree(self, step: str) -> bool:
        entry = self._entries.get(step[1:])
        if isinstance(entry, Link):
            return entry.target.startswith("/") and not entry.target.startswith(ROOT)
        return isinstance(entry, PoolFile)
