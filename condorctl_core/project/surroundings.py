"""What the searches for undeclared files share: which files there are, and which may leave."""

import os
from collections.abc import Hashable, Iterator
from itertools import islice

from condorctl_core.laptop import slashed
from condorctl_core.project import names
from condorctl_core.project.layout import Project, is_below
from condorctl_core.project.ledger import Ledger
from condorctl_core.project.makers import Makers
from condorctl_core.project.sharing import Sharing
from condorctl_core.software.texts import credentials
from condorctl_core.text import starting_with


class Surroundings:
    """Paths are absolute ones of the laptop, also for files that are not there."""

    def __init__(self, project: Project, makers: Makers, ledger: Ledger) -> None:
        self._project = project
        self.makers = makers
        self.ledger = ledger
        self.sharing = Sharing(project)
        self.ran_on_the_pool: set[Hashable] = set()
        self._folders: dict[str, list[str]] = {}
        self._listings: dict[str, tuple[int, list[str]]] = {}

    def may_send(self, path: str) -> bool:
        """Nothing hidden, no credential, and nothing that is in flux."""
        both = {path, slashed.realpath(path)}
        is_private = (
            names.is_hidden(one, self._project) or credentials.is_credential(one) for one in both
        )
        return self.makers.is_settled(path) and not any(is_private)

    def is_no_secret(self, path: str) -> bool:
        """Whether it may be sent with no sign that the job reads it."""
        return (
            self.sharing.is_shared(path)
            or path in self.ledger.by_products
            or self.makers.expected(path) is not None
            or self.makers.maker(path) in self.ran_on_the_pool
        )

    def is_result(self, path: str) -> bool:
        """Whether jobs make it, or files below it."""
        by_products = self.ledger.by_products
        return (
            self.makers.holds_outputs(path)
            or self.makers.maker(path) is not None
            or path in by_products
            or (os.path.isdir(path) and any(is_below(one, path) for one in [*by_products]))
        )

    def sources_in(self, top: str, most: int) -> list[str]:
        """The first visible files below a folder, but for by-products, which come and go."""
        if top not in self._folders:
            self._folders[top] = list(islice(self._visible_files(top), most))
        return self._folders[top]

    def forget_folders(self) -> None:
        self._folders.clear()

    def _visible_files(self, top: str) -> Iterator[str]:
        for folder, subfolders, files in os.walk(top):
            subfolders[:] = sorted(n for n in subfolders if n[0] != "." and n != "__pycache__")
            paths = (slashed.join(folder, name) for name in sorted(files) if name[0] != ".")
            yield from (path for path in paths if path not in self.ledger.by_products)

    def with_prefix(self, prefix: str) -> list[str]:
        return [*self._on_laptop_with_prefix(prefix), *self.makers.paths_elsewhere(prefix)]

    def _on_laptop_with_prefix(self, prefix: str) -> list[str]:
        folder, start = os.path.split(prefix)
        try:
            changed = os.stat(folder).st_mtime_ns
            if self._listings.get(folder, (None,))[0] != changed:
                self._listings[folder] = changed, sorted(os.listdir(folder))
        except (OSError, ValueError):
            return []
        names = starting_with(self._listings[folder][1], start)
        return [slashed.join(folder, name) for name in names]
