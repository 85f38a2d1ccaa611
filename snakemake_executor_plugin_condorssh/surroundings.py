"""What the searches for undeclared files share: who makes which file, and where it is."""

import bisect
import os
from collections.abc import Container, Iterator
from itertools import islice
from pathlib import PurePath

from condorctl_core.errors import TaskError
from condorctl_core.model.task import PoolFile, TaskOutput
from condorctl_core.node.side_files import SideFiles
from condorctl_core.project import credentials
from condorctl_core.remote.pool_files.catalog import Catalog
from condorctl_core.text import starting_with
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.paths import Project, is_below
from snakemake_executor_plugin_condorssh.pool_storage import PoolStorage
from snakemake_executor_plugin_condorssh.view import names
from snakemake_executor_plugin_condorssh.view.ledger import Ledger
from snakemake_executor_plugin_condorssh.view.sharing import Sharing


class Surroundings:
    """Paths are absolute ones of the laptop, also for files that are not there."""

    def __init__(self, workflow: Workflow, project: Project, storage: PoolStorage) -> None:
        self._storage = storage
        self._workflow = workflow
        self._project = project
        self.config: object = workflow.config
        self.ledger = Ledger()
        self.sharing = Sharing(project)
        self.ran_on_the_pool: set[Job] = set()
        self._version: object = None
        self._folders: dict[str, list[str]] = {}
        self._makers: dict[str, tuple[Job, bool]] = {}
        self._side_files = SideFiles(())
        self._output_folders: set[str] = set()
        self._listings: dict[str, tuple[int, list[str]]] = {}
        self._pool_folders: dict[str, tuple[Catalog, str]] = {}
        self._expected: dict[str, TaskOutput] = {}
        self._withheld: set[str] = set()
        self._spent: dict[str, TaskOutput] = {}
        self._expected_paths: list[str] = []
        self._expected_side_files = SideFiles(())

    def refresh(self) -> None:
        if self._version == (version := internals.dag.dag_version(self._workflow)):
            return
        self._version = version
        self._makers = {
            self.absolute(file): (job, internals.files.is_temporary(self._workflow, file))
            for job in internals.dag.all_jobs(self._workflow)
            for file in (*job.output, *job.log, *filter(None, [job.benchmark]))
        }
        self._side_files = SideFiles(self._makers)
        self._pool_folders = {
            os.path.dirname(self.absolute(file)): (
                stored.catalog,
                os.path.dirname(stored.pool_path),
            )
            for job in internals.dag.all_jobs(self._workflow)
            for file in (*job.input, *job.output)
            if (stored := self._storage.stored(file))
        }
        self._output_folders = set()
        for path in self._makers:
            while (path := os.path.dirname(path)) not in self._output_folders:
                self._output_folders.add(path)

    def absolute(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._project.cwd, self._project.plain(name)))

    def expect(self, name: str, source: TaskOutput) -> None:
        """From now on, this file and its side files come from an earlier job of the DAG."""
        path = self.absolute(name)
        if path not in self._expected:
            bisect.insort(self._expected_paths, path)
            self._expected_side_files.add(path)
        self._expected[path] = source

    def withhold(self, name: str) -> None:
        """An earlier job of the DAG will write this file, and no later job can get it."""
        self._withheld.add(self.absolute(name))

    def note_spent(self, name: str, source: TaskOutput | None) -> None:
        """A DAG has deleted this file, and only its task knows what it held. None undoes that."""
        self._spent.pop(self.absolute(name), None)
        self._spent |= {self.absolute(name): source} if source else {}

    def is_spent(self, name: str) -> bool:
        return bool(self._spent) and self.absolute(name) in self._spent

    def expected(self, name: str) -> TaskOutput | None:
        path = self.absolute(name)
        return self._expected.get(path) or self._spent.get(path)

    def elsewhere(self, path: str, job: Job) -> TaskOutput | PoolFile | None:
        """A file that is not on the laptop, and that the job may get without declaring it."""
        if path in self._withheld and internals.dag.is_upstream(
            self._workflow, self._makers[path][0], job
        ):
            raise TaskError(f"it names {os.path.relpath(path)}, which another job is yet to write")
        if output := self._expected.get(path):
            maker, is_temp = self._makers[path]
            is_sure = not is_temp and internals.dag.is_upstream(self._workflow, maker, job)
            return output if is_sure else None
        folder, name = os.path.split(path)
        if folder not in self._pool_folders or name[:1] == "." or not self.is_settled(path):
            return None
        catalog, pool_folder = self._pool_folders[folder]
        if name not in catalog.names_in(pool_folder, name):
            return None
        facts = catalog.facts(f"{pool_folder}/{name}")
        return facts.as_input(f"{pool_folder}/{name}") if facts and not facts.is_folder else None

    def has_files_elsewhere(self, folder: str, but_for: Container[str]) -> bool:
        """Whether a job would find more there than the laptop has, and those paths in its tree."""
        expected = starting_with(self._expected_paths, f"{folder}/")
        return folder in self._pool_folders or any(path[1:] not in but_for for path in expected)

    def outputs(self) -> list[str]:
        """With the logs and benchmarks."""
        return list(self._makers)

    def is_output(self, path: str) -> bool:
        return path in self._makers

    def maker(self, path: str) -> Job | None:
        """The job that writes this file: as an output, inside one, or as a side file."""
        for output in (path, *map(str, PurePath(path).parents), self._side_files.owner(path)):
            if output in self._makers:
                return self._makers[output][0]
        return None

    def holds_outputs(self, folder: str) -> bool:
        return folder in self._output_folders

    def is_in_flux(self, path: str) -> bool:
        """Whether it is an output that a job is still to write, or Snakemake to delete."""
        maker, is_temp = self._makers.get(path, (None, False))
        return maker is not None and (is_temp or internals.dag.is_unfinished(self._workflow, maker))

    def may_send(self, path: str) -> bool:
        """Nothing hidden, no credential, and nothing that is in flux."""
        both = {path, os.path.realpath(path)}
        is_private = (
            names.is_hidden(one, self._project) or credentials.is_credential(one) for one in both
        )
        return self.is_settled(path) and not any(is_private)

    def is_no_secret(self, path: str) -> bool:
        """Whether it may be sent with no sign that the job reads it."""
        return (
            self.sharing.is_shared(path)
            or path in self.ledger.by_products
            or path in self._expected
            or self.maker(path) in self.ran_on_the_pool
        )

    def is_result(self, path: str) -> bool:
        """Whether jobs make it, or files below it."""
        by_products = self.ledger.by_products
        return (
            self.holds_outputs(path)
            or self.maker(path) is not None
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
            paths = (os.path.join(folder, name) for name in sorted(files) if name[0] != ".")
            yield from (path for path in paths if path not in self.ledger.by_products)

    def is_settled(self, path: str) -> bool:
        if self._expected_side_files.owner(path) and path not in self._makers:
            return False
        while path.strip("/"):
            if self.is_in_flux(path):
                return False
            path = os.path.dirname(path)
        return True

    def with_prefix(self, prefix: str) -> list[str]:
        folder, start = os.path.split(prefix)
        paths = [*self._on_laptop_with_prefix(prefix), *starting_with(self._expected_paths, prefix)]
        if folder in self._pool_folders:
            catalog, pool_folder = self._pool_folders[folder]
            paths += (f"{folder}/{name}" for name in catalog.names_in(pool_folder, start))
        return paths

    def _on_laptop_with_prefix(self, prefix: str) -> list[str]:
        folder, start = os.path.split(prefix)
        try:
            changed = os.stat(folder).st_mtime_ns
            if self._listings.get(folder, (None,))[0] != changed:
                self._listings[folder] = changed, sorted(os.listdir(folder))
        except (OSError, ValueError):
            return []
        names = starting_with(self._listings[folder][1], start)
        return [os.path.join(folder, name) for name in names]
