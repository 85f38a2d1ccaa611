"""A job's old outputs and logs stay, with Snakemake's records of them, until a node has begun it.

Meanwhile no task gets them. Nothing is moved, so there is nothing to restore after a kill.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from condorctl_core.files import hiding
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.pending import HIDING_PLACE
from snakemake_executor_plugin_condorssh.render.task import Renderer, members_of
from snakemake_executor_plugin_condorssh.updates import updated_files


class OldOutputs:
    """It takes whole jobs or groups. `note_start` may come from any thread."""

    def __init__(self, workflow: Workflow, renderer: Renderer) -> None:
        self._workflow = workflow
        self._renderer = renderer
        self._pending = renderer.pending
        self._lock = threading.Lock()
        self._unstarted: set[Job] = set()
        self._started: set[Job] = set()
        self._at_stake: set[Job] = set()

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuse to replace what is write-protected."""
        members = _members(jobs)
        self._renderer.storage.check_replaceable(members)
        internals.files.check_unprotected(self._workflow, members)

    def note_submission(self, jobs: Sequence[Job]) -> None:
        self._unstarted.update(jobs)
        for job in jobs:
            members = members_of(job)
            self._renderer.outdated |= self._renderer.replaced_paths(members)
            if any(self._exists(file) for member in members for file in member.output):
                self._at_stake.add(job)
        self.note_pending(jobs)
        # No laptop may be there when a node begins to write these.
        is_exposed = self._renderer.is_written_by_node
        members = [member for member in _members(jobs) if any(map(is_exposed, member.output))]
        outputs = [file for member in members for file in member.output]
        marked = set(internals.files.marked_incomplete(self._workflow, outputs))
        for member in members:
            self._pending.add(member, False, is_marked=marked.isdisjoint(member.output))
            internals.files.mark_incomplete(member)

    def note_pending(self, jobs: Sequence[Job]) -> None:
        workflow = self._workflow
        for member in _members(jobs):
            # Should the user write such a file meanwhile, it would pass for the result.
            is_missing = not all(
                self._exists(file) or internals.files.is_flagged(file, "temp", "pipe", "service")
                for file in member.output
            )
            is_forced = is_missing or internals.dag.has_passing_reason(workflow, member)
            self._pending.add(member, is_forced)

    def note_start(self, jobs: Iterable[Job], spares_shared: bool = True) -> None:
        """What Snakemake does before a local job. By now a node may have written shared files."""
        with self._lock:
            new = [job for job in jobs if job in self._unstarted]
            members = _members(new)
            self._renderer.interrupted_outputs.set_aside(members)
            for member in members:
                internals.files.mark_incomplete(member)
            self._unstarted.difference_update(new)
            self._started.update(members)
            self._renderer.clear_outputs(members, spares_shared)
            self._renderer.prepare_folders(members)

    def is_pending(self, job: Job) -> bool:
        return any(self._pending.since(member) for member in members_of(job))

    def has_started(self, job: Job) -> bool:
        return job not in self._unstarted

    def is_at_stake(self, job: Job) -> bool:
        """Whether it would cost an old output to start the job."""
        return job in self._at_stake and job in self._unstarted

    def note_success(self, job: Job) -> None:
        self._pending.force_those_after(members_of(job))

    def note_end(self, job: Job) -> None:
        """Snakemake is done with this attempt at it."""
        members = members_of(job)
        self._renderer.outdated -= self._renderer.replaced_paths(members)
        self._at_stake.discard(job)
        with self._lock:
            self._unstarted.discard(job)
        self.give_up([job])
        self._started.difference_update(members)

    def give_up(self, jobs: Iterable[Job]) -> None:
        """They are not on the pool, and a later call is to judge them as Snakemake would."""
        for member in _members(jobs):
            self._leave_as_it_was(member)

    @contextmanager
    def out_of_sight(self, jobs: Sequence[Job], makers: Sequence[Job]) -> Iterator[None]:
        """For a DAG. The params and resources of its later jobs are worked out now, by the user's
        own code, which must not find the old outputs of the `makers` among the jobs."""
        renderer = self._renderer
        renderer.outdated |= renderer.replaced_paths(_members(jobs))
        files = [file for member in _members(makers) for file in renderer.replaced_files(member)]
        names = {name for file in files for name in (file, renderer.project.plain(file))}
        with (
            hiding.hidden(names, HIDING_PLACE),
            internals.storage.taken_for_missing(files, _members(jobs)),
        ):
            yield

    def _leave_as_it_was(self, member: Job) -> None:
        if self._pending.is_marked(member) and member not in self._started:
            # A node may have begun it in the last moment.
            if not self._renderer.interrupted_outputs.are_as_recorded(member):
                return
            internals.files.unmark_incomplete(self._workflow, member)
            for file in updated_files([member]):
                internals.files.drop_backup(self._workflow, file)
        self._pending.forget(member)

    def _exists(self, file: str) -> bool:
        return self._renderer.storage.exists(file)


def _members(jobs: Iterable[Job]) -> list[Job]:
    return [member for job in jobs for member in members_of(job)]
