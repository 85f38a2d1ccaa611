"""Which undeclared files belong to an output. The runner picks them, and the laptop checks."""

import posixpath
from collections.abc import Iterable, Sequence

INDEX_SUFFIXES = (".bai", ".crai", ".csi", ".tbi", ".fai", ".gzi", ".dict", ".idx")


class SideFiles:
    """Knows the companions of some outputs, such as `a.bam.bai` and `a.bai` of `a.bam`."""

    def __init__(self, outputs: Iterable[str]) -> None:
        self._outputs: set[str] = set()
        self._by_stem: dict[str, list[str]] = {}
        for output in outputs:
            self.add(output)

    def add(self, output: str) -> None:
        self._outputs.add(output)
        self._by_stem.setdefault(posixpath.splitext(output)[0], []).append(output)

    def owner(self, path: str) -> str | None:
        return next(reversed(self.owners(path)), None)

    def owners(self, path: str) -> Sequence[str]:
        """The name `a.bai` does not tell whether it goes with `a.bam` or with `a.log`."""
        stem, suffix = posixpath.splitext(path)
        if suffix in INDEX_SUFFIXES and stem in self._by_stem:
            return self._by_stem[stem]
        while suffix and stem not in self._outputs:
            stem, suffix = posixpath.splitext(stem)
        return [stem] if suffix else []
