"""Keeps the `condorssh://` files of the pool's jobs from passing through the laptop.

Snakemake fetches every storage input, and waits for every output on the laptop, unless the file has
`retrieve=False`. That flag would also put a URL into the command. So our files have it only for the
moments in which Snakemake fetches a pool job's inputs and records its end.
"""

import os
import stat
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import PurePosixPath

from condorctl_core.errors import TaskError
from condorctl_core.model.config import Config
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import PoolFile
from condorctl_core.project.layout import is_below
from condorctl_core.text import printable
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.storage.file_access import accessed_paths
from snakemake_executor_plugin_condorssh.storage.storage_hooks import fetch
from snakemake_storage_plugin_condorssh import StorageObject, StorageProvider
from snakemake_storage_plugin_condorssh.stored import (
    KEEPS_ORIGINALS,
    NEEDS_CHECKSUM,
    STAYING_ON,
    set_for_now,
)


def local_default_prefix(workflow: Workflow, config: Config) -> str | None:
    """If the default provider is this pool."""
    provider, _ = internals.storage.default_storage(workflow)
    if isinstance(provider, StorageProvider) and provider.config.address == config.address:
        return provider.local_default_prefix
    return None


class PoolStorage:
    """Files of another pool, and those with `retrieve=False`, are left to Snakemake."""

    def __init__(self, workflow: Workflow, config: Config) -> None:
        self._workflow = workflow
        self._address = config.address

    def stored(self, file: str) -> StorageObject | None:
        stored = internals.storage.storage_object(file)
        is_ours = isinstance(stored, StorageObject) and stored.retrieve
        return stored if is_ours and stored.provider.config.address == self._address else None

    def source(self, file: str) -> PoolFile | None:
        stored = self.stored(file)
        return stored.catalog.as_input(stored.pool_path) if stored else None

    @contextmanager
    def kept_off_the_laptop(self) -> Iterator[None]:
        contexts = internals.storage.StorageContexts(
            retrieving=lambda members: self._staying(not any(one.is_local for one in members)),
            finishing=self._finishing,
            ensuring=_ensuring,
            dropping_copies=lambda: set_for_now(KEEPS_ORIGINALS, True),
            # Snakemake 9.20 deletes from storage only what it does not retrieve.
            deleting_temp=self._staying,
        )
        with internals.storage.around_storage(contexts, self._protect):
            yield

    def check_replaceable(self, members: Iterable[Job]) -> None:
        for member in members:
            for file in (*member.output, *member.log):
                if stored := self.stored(file):
                    _check_replaceable(file, stored)

    def writes_into_an_input(self, members: list[Job]) -> bool:
        """Such a folder goes to the node as it is, with the job's old outputs."""
        inputs = filter(None, (self.stored(file) for member in members for file in member.input))
        written = [stored.pool_path for member in members for stored in self._written(member)]
        folders = {str(folder) for path in written for folder in PurePosixPath(path).parents}
        return bool(folders) and any(stored.pool_path in folders for stored in inputs)

    def remove(self, files: Iterable[str]) -> None:
        """Those on the pool. In one request, where Snakemake would make one for each."""
        by_provider: dict[StorageProvider, list[StorageObject]] = {}
        for stored in filter(None, map(self.stored, files)):
            by_provider.setdefault(stored.provider, []).append(stored)
        for provider, own in by_provider.items():
            provider.catalog.remove(stored.pool_path for stored in own)
            for stored in own:
                stored.remove()

    def note_outcome(self, members: Iterable[Job], outcome: Outcome) -> None:
        written = [own for member in members for own in self._written(member)]
        for catalog in {stored.catalog for stored in written}:
            # Below `shared_paths`, a node writes in place.
            catalog.forget(stored.pool_path for stored in written)
            catalog.note(outcome.placed)

    def ends_of_logs(self, members: Iterable[Job]) -> Iterator[str]:
        """Snakemake's --show-failed-logs cannot read a file in storage."""
        for stored in (self.stored(file) for member in members for file in member.log):
            if stored and stored.exists():
                end = printable(stored.catalog.apply(stored.pool_path, "tail", "-c", "2000"))
                yield f"{stored.query} ends with:\n{textwrap.indent(end.rstrip(), '  ')}"

    def exists(self, file: str) -> bool:
        stored = self.stored(file)
        return stored.exists() if stored else os.path.exists(file)

    def fetch_what_is_read_here(self, job: Job, members: list[Job]) -> None:
        """A params or resources function may open or list an input."""
        for member in members:
            if any(map(self.stored, member.input)) and internals.rules.computes_from_input(
                member.rule
            ):
                self._fetch_for(job, member)

    def _fetch_for(self, job: Job, member: Job) -> None:
        waiting = {own for file in member.input if (own := self.stored(file)) and own.exists()}
        # Under detach, an unknown value is more likely due to an input that is yet to be made.
        may_guess = all(map(self.exists, member.input))
        while waiting:
            internals.jobs.evaluate_anew(job, job.attempt)
            with accessed_paths() as paths:
                is_unknown = internals.jobs.has_unknown_values(member)
            read = {own for own in waiting if any(is_below(path, _local(own)) for path in paths)}
            if not read and is_unknown and may_guess:
                read = {min(waiting, key=StorageObject.local_footprint)}
            if not read:
                return
            for stored in read:
                fetch(stored, f"params or resources of rule {member.rule.name} may read it")
            waiting -= read
        internals.jobs.evaluate_anew(job, job.attempt)

    def _staying(self, is_for_pool: bool = True) -> AbstractContextManager[None]:
        return set_for_now(STAYING_ON, self._address if is_for_pool else None)

    @contextmanager
    def _finishing(self, job: Job) -> Iterator[None]:
        if job.is_local:
            yield
            return
        with self._staying():
            yield
        # Snakemake has made empty files for touch() and logs, which must not pass for copies.
        for stored in self._written(job):
            stored.remove_local_copy()

    def _written(self, job: Job) -> list[StorageObject]:
        return list(filter(None, map(self.stored, (*job.output, *job.log))))

    def _protect(self, file: str) -> bool:
        stored = internals.storage.storage_object(file)
        if isinstance(stored, StorageObject):
            stored.protect()
        return isinstance(stored, StorageObject) and not stored.retrieve


@contextmanager
def _ensuring() -> Iterator[None]:
    """The access point works out SHA-256. For any other checksum, Snakemake fetches the file."""
    with set_for_now(STAYING_ON, None), set_for_now(NEEDS_CHECKSUM, True):
        yield


def _local(stored: StorageObject) -> str:
    return os.path.abspath(str(stored.local_path()))


def _check_replaceable(file: str, stored: StorageObject) -> None:
    name, facts = printable(stored.query), stored.catalog.facts(stored.pool_path)
    if internals.files.is_flagged(file, "update"):
        raise TaskError(
            f"{name} is an update() output, and a failed job could not put its old version back "
            "on the pool. Keep it on this machine, with local() if storage is the default."
        )
    if facts and not facts.mode & stat.S_IWUSR:
        raise TaskError(
            f"The output {name} is write-protected. To make it anew, delete it on the access point."
        )
