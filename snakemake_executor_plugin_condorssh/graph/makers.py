"""A workflow's answers to the project's questions."""

import bisect
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

from condorctl_core.errors import TaskError
from condorctl_core.laptop import disks
from condorctl_core.laptop.files import text_of
from condorctl_core.model.task import PoolFile, TaskOutput
from condorctl_core.model.task_paths import top_of
from condorctl_core.node.side_files import SideFiles
from condorctl_core.project.layout import Project
from condorctl_core.project.learning.needs import filled
from condorctl_core.project.learning.refusals import about_loss
from condorctl_core.project.ledger import Ledger, Loss, new_files
from condorctl_core.project.lineage import Lineage
from condorctl_core.project.makers import Makers
from condorctl_core.project.part import Part
from condorctl_core.project.texts.mentions import Use, named_paths, uses_in_shell, uses_in_source
from condorctl_core.remote.pool_files.catalog import Catalog
from condorctl_core.software.texts.commands import CODE
from condorctl_core.text import printable, starting_with
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.graph.lineages import Lineages
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.rules.resources import listed
from snakemake_executor_plugin_condorssh.storage.pool_storage import PoolStorage

_WRITTEN_ANEW = re.compile(r"""(?<!>)>\s*["']?([^\s"'>;&|)]+)|([^\s"'(]+)["'],\s*["']w""")
_READS = re.compile(r"\b(f?read([_.A-Z]\w+)?|load\w*|exists|is_?file|open)\(|\[ -[efs] ")


class WorkflowMakers(Makers):
    """`local_jobs` are those that were yet to run when the project was last read."""

    def __init__(
        self, workflow: Workflow, project: Project, storage: PoolStorage, ledger: Ledger
    ) -> None:
        self._storage = storage
        self._workflow = workflow
        self._project = project
        self._lineages = Lineages(workflow, project, storage, ledger)
        self.local_jobs: list[Job] = []
        self._read_locally: dict[Job, set[str]] = {}
        self._makers: dict[str, tuple[Job, bool]] = {}
        self._side_files = SideFiles(())
        self._twins: dict[str, str] = {}
        self._output_folders: set[str] = set()
        self._pool_folders: dict[str, tuple[Catalog, str]] = {}
        self._expected: dict[str, TaskOutput] = {}
        self._withheld: set[str] = set()
        self._deleted_temps: dict[str, TaskOutput] = {}
        self._expected_paths: list[str] = []
        self._expected_side_files = SideFiles(())

    def read_graph(self) -> None:
        self._makers = {
            self._project.absolute(file): (job, internals.files.is_temporary(self._workflow, file))
            for job in internals.dag.all_jobs(self._workflow)
            for file in (*job.output, *job.log, *filter(None, [job.benchmark]))
        }
        self._side_files = SideFiles(self._makers)
        on_this_disk = list(filter(self._is_delivered, self._makers))
        self._twins = disks.twins(on_this_disk, Path(self._project.cwd))
        self._pool_folders = {
            os.path.dirname(self._project.absolute(file)): (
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

    def _is_delivered(self, path: str) -> bool:
        return not self._project.is_in_place(path)

    def refuse_twins(self, files: Iterable[str]) -> None:
        """One result would replace the other, or be deleted as its old version."""
        for path in map(self._project.absolute, files) if self._twins else ():
            if path in self._twins:
                both = " and ".join(sorted(map(self._project.shown, (path, self._twins[path]))))
                raise TaskError(
                    f"{printable(both)} are one file on this machine's disk, which ignores case "
                    "or how accents are encoded. Give them names that differ in more."
                )

    def expect(self, name: str, source: TaskOutput) -> None:
        """From now on, this file and its side files come from an earlier job of the DAG."""
        path = self._project.absolute(name)
        if path not in self._expected:
            bisect.insort(self._expected_paths, path)
            self._expected_side_files.add(path)
        self._expected[path] = source

    def withhold(self, name: str) -> None:
        """An earlier job of the DAG will write this file, and no later job can get it."""
        self._withheld.add(self._project.absolute(name))

    def note_deleted_temps(self, name: str, source: TaskOutput | None) -> None:
        """A DAG has deleted this file, and only its task knows what it held. None undoes that."""
        if source:
            self._deleted_temps[self._project.absolute(name)] = source
        else:
            self._deleted_temps.pop(self._project.absolute(name), None)

    def is_deleted_temp(self, name: str) -> bool:
        return bool(self._deleted_temps) and self._project.absolute(name) in self._deleted_temps

    def expected(self, path: str) -> TaskOutput | None:
        return self._expected.get(path) or self._deleted_temps.get(path)

    def elsewhere(self, path: str, part: Part) -> TaskOutput | PoolFile | None:
        job = _job(part)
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
        expected = starting_with(self._expected_paths, f"{folder}/")
        return folder in self._pool_folders or any(path[1:] not in but_for for path in expected)

    def outputs(self) -> list[str]:
        return list(self._makers)

    def is_output(self, path: str) -> bool:
        return path in self._makers

    def maker(self, path: str) -> Job | None:
        output = top_of(path, self._makers) or self._side_files.owner(path)
        return self._makers[output][0] if output in self._makers else None

    def holds_outputs(self, folder: str) -> bool:
        return folder in self._output_folders

    def is_in_flux(self, path: str) -> bool:
        maker, is_temp = self._makers.get(path, (None, False))
        return maker is not None and (is_temp or internals.dag.is_unfinished(self._workflow, maker))

    def is_settled(self, path: str) -> bool:
        if self._expected_side_files.owner(path) and path not in self._makers:
            return False
        while path.strip("/"):
            if self.is_in_flux(path):
                return False
            path = os.path.dirname(path)
        return True

    def paths_elsewhere(self, prefix: str) -> list[str]:
        folder, start = os.path.split(prefix)
        paths = starting_with(self._expected_paths, prefix)
        if folder in self._pool_folders:
            catalog, pool_folder = self._pool_folders[folder]
            paths += (f"{folder}/{name}" for name in catalog.names_in(pool_folder, start))
        return paths

    def note_changed_files(self) -> None:
        self._lineages.is_outdated = True

    def lineage(self, parts: Sequence[Part]) -> Lineage:
        return self._lineages.before(list(map(_job, parts)))

    def last_run(self, part: Part) -> tuple[float, float]:
        if not part.outputs:
            return 0, 0
        return internals.files.recorded_span(self._workflow, part.outputs[0])

    def misses(self, parts: Sequence[Part], losses: Mapping[str, Loss]) -> str:
        """Local jobs and input functions have no stand-ins that could tell."""
        members = list(map(_job, parts))
        for job in self.local_jobs:
            for path in losses.keys() & self._read_by(job):
                if internals.dag.upstream_among(self._workflow, members, [job]):
                    advice = about_loss(path, losses[path], self._project)
                    return f"For the local rule {job.rule.name}: {advice}"
        new = new_files(losses)
        for job in (member for member in members if new and member.rule.is_checkpoint):
            if all(internals.files.is_flagged(file, "touch") for file in job.output):
                return (
                    f"The checkpoint wrote {self._project.some_paths(new)}. Let it write into a "
                    "`directory()` output, or delete what is not needed."
                )
        return ""

    def _read_by(self, job: Job) -> set[str]:
        """A local job's inputs, and the files that its command, `run:` or scripts surely read."""
        if job not in self._read_locally:
            self._read_locally[job] = set(map(os.path.realpath, _names_to_read(job)))
        return self._read_locally[job] | set(map(os.path.realpath, job.input))


def _names_to_read(job: Job) -> set[str]:
    """From the rule's text. Snakemake would keep params that were computed before their inputs."""
    rule = job.rule
    if internals.rules.kind(rule) == "run":
        text = internals.rules.run_source(rule)
        uses = uses_in_source(text)
    else:
        text = (rule.shellcmd or "").replace("{wildcards.", "{")
        for name, value in rule.params.items():
            if isinstance(value, str):
                text = text.replace(f"{{params.{name}}}", value)
        text = filled(text, dict(job.wildcards.items()))
        uses = uses_in_shell(text)
    read = {name for name, use in uses.items() if use is Use.SURE}
    scripts = list(filter(CODE.fullmatch, read))
    if rule.script:
        scripts.append(os.path.join(str(rule.basedir), str(rule.script)))
    read.update(*map(_read_by_script, scripts))
    unread = _written_anew(text)
    left_out = listed(internals.rules.declared_resources(rule).get("leave_out"))
    unread.update(job.output, job.log, left_out)
    return read - unread


def _read_by_script(path: str) -> set[str]:
    """Only the names that it does nothing else with, since a pool job may run the same script."""
    source = text_of(path, MB)
    other_lines = "\n".join(line for line in source.splitlines() if not _READS.search(line))
    sure = {name for name, use in uses_in_source(source).items() if use is Use.SURE}
    return sure.difference(named_paths(other_lines), _written_anew(source))


def _written_anew(text: str) -> set[str]:
    return {"".join(found) for found in _WRITTEN_ANEW.findall(text)}


def _job(part: Part) -> Job:
    return cast(Job, part.job)
