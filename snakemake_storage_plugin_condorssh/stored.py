"""One file or folder on the access point, as Snakemake sees it."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_storage_plugins.storage_object import (
    StorageObjectGlob,
    StorageObjectRead,
    StorageObjectTouch,
    StorageObjectWrite,
)

from snakemake_storage_plugin_condorssh import queries

if TYPE_CHECKING:
    from condorctl_core.model.facts import Facts
    from condorctl_core.remote.pool_files.catalog import Catalog

T = TypeVar("T")

# While Snakemake deals with a job of the pool at this address, that pool's files count as
# `retrieve=False`. It then neither fetches them nor waits for them here.
STAYING_ON: ContextVar[str | None] = ContextVar("staying_on", default=None)
# Snakemake asks for the checksum of every input, but only ensure() is worth reading a file for.
NEEDS_CHECKSUM = ContextVar("needs_checksum", default=False)
# While Snakemake drops local copies. Version 9.20 would delete a `retrieve=False` file itself.
KEEPS_ORIGINALS = ContextVar("keeps_originals", default=False)


@contextmanager
def set_for_now(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class StorageObject(StorageObjectRead, StorageObjectWrite, StorageObjectGlob, StorageObjectTouch):
    @property
    def retrieve(self) -> bool:
        staying_on = STAYING_ON.get()
        return self._retrieve and not (staying_on and staying_on == self.provider.config.address)

    @retrieve.setter
    def retrieve(self, value: bool) -> None:
        self._retrieve = value

    @property
    def catalog(self) -> "Catalog":
        catalog: Catalog = self.provider.catalog
        return catalog

    @property
    def pool_path(self) -> str:
        if (name := self._name_in_project) is None:
            return self.catalog.absolute(queries.path_of(self.query))
        if name.startswith("/") and self.provider.config.is_shared(name):
            return self.catalog.absolute(name)
        return self.catalog.absolute(queries.path_of(self.provider.default_prefix + name))

    @property
    def laptop_file(self) -> str | None:
        """Under the default prefix, the workflow's own data need not be on the pool."""
        return None if self.catalog.facts(self.pool_path) else self._source_file()

    def local_suffix(self) -> str:
        return queries.local_name(self.query)

    async def inventory(self, cache: Any) -> None:
        """The catalog lists folders by itself, and goes on doing so once the DAG is built."""

    def get_inventory_parent(self) -> None:
        return None

    def cleanup(self) -> None:
        """Snakemake deletes the local copy, and there is nothing else."""

    def exists(self) -> bool:
        return bool(self.catalog.facts(self.pool_path) or self.laptop_file)

    def mtime(self) -> float:
        if file := self.laptop_file:
            return os.path.getmtime(file)
        mtime = self.catalog.on_laptop_clock(self._facts().mtime)
        hidden = self._source_file()
        if hidden and os.path.getmtime(hidden) > mtime and hidden not in self.provider.warned:
            self.provider.warned.add(hidden)
            self.provider.logger.warning(
                f"{hidden!r} is newer here than on the pool, whose copy is the one that is used. "
                "Replace or delete that copy if it is out of date."
            )
        return mtime

    def size(self) -> int:
        if file := self.laptop_file:
            return os.path.getsize(file)
        self.catalog.as_input(self.pool_path)
        return self._facts().size

    def local_footprint(self) -> int:
        return 0 if self.laptop_file else self.size()

    def checksum(self) -> str | None:
        if not NEEDS_CHECKSUM.get() or self._facts().is_folder:
            return None
        digest = self.catalog.apply(self.pool_path, "sha256sum").lstrip(b"\\")[:64]
        return f"sha256:{digest.decode()}"

    def retrieve_object(self) -> None:
        from condorctl_core.project import copying

        self.remove_local_copy()
        if file := self.laptop_file:
            self.local_path().symlink_to(os.path.abspath(file))
            return
        copying.fetch(self.catalog.access_point, self.pool_path, self._facts(), self.local_path())
        os.utime(self.local_path(), (self.mtime(), self.mtime()))

    def store_object(self) -> None:
        from condorctl_core.project import copying

        self.catalog.note(copying.put(self.catalog.access_point, self.local_path(), self.pool_path))

    def remove(self) -> None:
        """A file of the laptop is never deleted, and no longer counts."""
        if not KEEPS_ORIGINALS.get():
            if self._source_file():
                self._superseded.parent.mkdir(exist_ok=True)
                self._superseded.touch()
            self.catalog.remove([self.pool_path])
        self.remove_local_copy()

    def remove_local_copy(self) -> None:
        path = self.local_path()
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def touch(self) -> None:
        self.catalog.apply(self.pool_path, "touch", "-ch")

    def protect(self) -> None:
        self.catalog.apply(self.pool_path, "chmod", "-R", "a-w")

    def list_candidate_matches(self) -> list[str]:
        from condorctl_core.errors import CondorctlError

        fixed = re.split(r"\{(?!\{)", self.query, maxsplit=1)[0]
        start = fixed[: fixed.rindex("/") + 1]
        try:
            paths = self.catalog.walk(self.catalog.absolute(queries.path_of(start)))
        except CondorctlError as error:
            raise WorkflowError(str(error)) from None
        return sorted(start + path for path in paths)

    @property
    def _name_in_project(self) -> str | None:
        prefix = self.provider.default_prefix
        if not prefix or not self.query.startswith(prefix):
            return None
        # An input function may build a path from a local copy's, such as a checkpoint's.
        return queries.without_prefix(self.query[len(prefix) :], self.provider.local_default_prefix)

    @property
    def _superseded(self) -> Path:
        """Exists if a job was to replace the laptop's file, which must then never pass for new."""
        name = hashlib.sha256(os.fsencode(self.query)).hexdigest()
        return Path(self.provider.local_prefix, "__superseded__", name)

    def _source_file(self) -> str | None:
        name = self._name_in_project
        if not name or not os.path.exists(name) or self._superseded.exists():
            return None
        return name if self.provider.is_source_file(name, self.cache_key()) else None

    def _facts(self) -> "Facts":
        if facts := self.catalog.facts(self.pool_path):
            return facts
        raise FileNotFoundError(f"{self.pool_path} does not exist on the access point.")
