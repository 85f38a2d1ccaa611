"""A job's old outputs and logs stay, with Snakemake's records of them, until a node has begun it.

Meanwhile no task gets them. Nothing is moved, so there is nothing to restore after a kill.
"""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from condorctl_core import Outcome
from condorctl_core.project import hiding
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.outputs.pending import HIDING_PLACE
from snakemake_executor_plugin_condorssh.outputs.updates import updated_files
from snakemake_executor_plugin_condorssh.render.task import Renderer, identity, members_of


class OldOutputs:
    """A job may be a group, whose members start one after another. `note_start` may come from any
    thread."""

    def __init__(self, workflow: Workflow, renderer: Renderer) -> None:
        self._workflow = workflow
        self._renderer = renderer
        self._pending = renderer.pending
        self._lock = threading.Lock()
        self._unstarted = renderer.unstarted
        self._started: set[Job] = set()
        self._start_times: dict[str, float] = {}
        internals.files.record_starts_from(workflow, self._start_times)

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuse to replace what is write-protected."""
        members = _members(jobs)
        self._renderer.storage.check_replaceable(members)
        internals.files.check_unprotected(self._workflow, members)

    def note_submission(self, jobs: Sequence[Job]) -> None:
        self._unstarted.update(_members(jobs))
        self._renderer.outdated |= self._renderer.replaced_paths(_members(jobs))
        self.note_pending(jobs)
        # No laptop may be there when a node begins to write these.
        is_exposed = self._renderer.is_written_by_node
        exposed = [member for member in _members(jobs) if any(map(is_exposed, member.output))]
        outputs = [file for member in exposed for file in member.output]
        marked = set(internals.files.marked_incomplete(self._workflow, outputs))
        for member in exposed:
            if marked.isdisjoint(member.output):
                self._pending.note_mark(member)
            internals.files.mark_incomplete(member)

    def note_pending(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            task = identity(job)
            for member in members_of(job):
                is_forced = internals.dag.has_passing_reason(self._workflow, member)
                self._pending.add(member, task, is_forced)

    def note_start(self, members: Iterable[Job]) -> None:
        """By now their node may have written those files that it writes in place."""
        self._clear(members, spares_shared=True)

    def clear_now(self, jobs: Iterable[Job]) -> None:
        """For jobs that no node has yet, and that cannot wait until one does."""
        self._clear(_members(jobs), spares_shared=False)

    def is_pending(self, job: Job) -> bool:
        return any(self._pending.since(member) for member in members_of(job))

    def has_started(self, member: Job) -> bool:
        return member not in self._unstarted

    def has_any(self, job: Job) -> bool:
        """Whether it has an old output. One in another kind of storage is taken to be there."""
        storage = self._renderer.storage
        for file in (file for member in members_of(job) for file in member.output):
            is_elsewhere = internals.storage.storage_object(file) and not storage.stored(file)
            if is_elsewhere or storage.exists(file):
                return True
        return False

    def note_success(self, job: Job, outcome: Outcome) -> None:
        """We learn late that a packed job has started, so its record is dated back. But not to
        before this call: files of that time beside its outputs would pass for its own."""
        members = members_of(job)
        self._pending.force_those_after(members)
        for number, member in enumerate(members):
            seconds = sum(usage.seconds for usage in outcome.usage.get(number, ()))
            start = max(time.time() - seconds, self._renderer.views.started)
            for file in member.output:
                self._start_times[internals.files.record_key(self._workflow, file)] = start

    def note_end(self, job: Job) -> None:
        """Snakemake is done with this attempt at it."""
        members = members_of(job)
        self._renderer.outdated -= self._renderer.replaced_paths(members)
        with self._lock:
            self._unstarted.difference_update(members)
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

    def _clear(self, starting: Iterable[Job], spares_shared: bool) -> None:
        """What Snakemake does before a local job."""
        with self._lock:
            members = [member for member in starting if member in self._unstarted]
            self._renderer.interrupted_outputs.set_aside(members)
            for member in members:
                internals.files.mark_incomplete(member)
            self._unstarted.difference_update(members)
            self._started.update(members)
            self._renderer.clear_outputs(members, spares_shared)
            self._renderer.prepare_folders(members)

    def _leave_as_it_was(self, member: Job) -> None:
        if self._pending.is_marked(member) and member not in self._started:
            # A node may have begun it in the last moment.
            if not self._renderer.interrupted_outputs.are_as_recorded(member):
                return
            internals.files.unmark_incomplete(self._workflow, member)
            for file in updated_files([member]):
                internals.files.drop_backup(self._workflow, file)
        self._pending.forget(member)


def _members(jobs: Iterable[Job]) -> list[Job]:
    return [member for job in jobs for member in members_of(job)]
