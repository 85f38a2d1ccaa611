"""A run: the jobs of one invocation, from tasks to outcomes."""

import logging
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from condorctl_core.condor.submit import RUN_ATTRIBUTE
from condorctl_core.config import Config
from condorctl_core.dag.handover import Handover
from condorctl_core.dag.step import Step
from condorctl_core.errors import LinkError, LoginError, RemoteError, TaskError
from condorctl_core.files.snapshot import StoredFile
from condorctl_core.journal import Journal
from condorctl_core.liveness import SignOfLife
from condorctl_core.outcome import Outcome
from condorctl_core.pipeline.builder import Builder
from condorctl_core.pipeline.context import pool_identity
from condorctl_core.pipeline.dispatcher import Dispatcher
from condorctl_core.pipeline.images import Images
from condorctl_core.pipeline.janitor import Closing, close_tasks
from condorctl_core.pipeline.job import Job, Rebuild, Ticket
from condorctl_core.pipeline.opening import close_context, open_context
from condorctl_core.pipeline.orphans import abandoned_runs
from condorctl_core.pipeline.preparer import Preparer
from condorctl_core.pipeline.watcher import selection
from condorctl_core.pool_files import lending
from condorctl_core.pool_files.facts import look_at
from condorctl_core.task import Software, Task, TaskOutput
from condorctl_core.text import counted, printable

# How long the end of a run waits for a link that is down.
_PATIENCE_SECONDS = 30

_log = logging.getLogger(__name__)


def has_abandoned_jobs(config: Config, project: str) -> bool:
    """Whether a run of this project would find something to adopt. Connects to nothing."""
    with Journal() as journal:
        return bool(abandoned_runs(journal, pool_identity(config), project))


class Run:
    """Logs in when it is made. As a context manager it waits for all tasks, or cancels on error.

    A run with a `project` adopts the jobs that earlier runs of that project left, if their tasks
    are unchanged. When it completes, it removes the rest of those that had the same `goal`.
    Jobs' stdout and stderr are saved below `folder`. With `keep_results`, each result stays on the
    access point until `release`, so that a crash before the caller has recorded it loses nothing.
    """

    def __init__(
        self,
        config: Config,
        *,
        project: str = "",
        goal: str = "",
        folder: Path | None = None,
        keep_results: bool = False,
    ) -> None:
        access_point = lending.borrow(config)
        try:
            self._context = open_context(access_point, "workflow", project, goal, folder)
        except BaseException:
            lending.give_back(access_point)
            raise
        access_point.be_patient()
        self._keep_results = keep_results
        self._sign_of_life = SignOfLife(self.id)
        self._context.journal.save([self._context.run])
        self._builder = Builder(self._context.arch, self._run_own)
        self._own_tasks: set[Task] = set()
        self._preparer = Preparer(
            config,
            self._context.digests,
            self._builder,
            partial(look_at, access_point),
            Images(self._context, self._make),
        )
        self._dispatcher = Dispatcher(self._context, self._preparer, self._end_task)
        self._unreleased: dict[Task, dict[Path, tuple[StoredFile, int]]] = {}
        self._is_closed = False

    @property
    def id(self) -> str:
        return self._context.run.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                wait([ticket.future for ticket in list(self._preparer.tickets.values())])
                self.close(completed=self._dispatcher.error is None)
        finally:
            if self._dispatcher.error:
                self.close()
            self.cancel()

    def build_software(self, software: Iterable[Software]) -> None:
        """Build now what tasks will need, so that a failure shows before any job is queued."""
        self._builder.build(software)

    def submit(self, task: Task, rebuild: Rebuild | None = None) -> Future[Outcome]:
        """Start a task, without waiting for the network.

        `rebuild` renders it again when it is to get more memory or disk. The future holds an
        exception only if the whole run cannot go on; its jobs then stay for the next run.
        """
        return self.submit_all([(task, rebuild)])[0]

    def submit_all(self, tasks: Sequence[tuple[Task, Rebuild | None]]) -> list[Future[Outcome]]:
        """Like `submit`, and the tasks are sure to be handled as one batch."""
        tickets, ready = [Ticket(task, rebuild) for task, rebuild in tasks], []
        for ticket in tickets:
            producers = self._producers(ticket.task)
            self._preparer.tickets[ticket.task] = ticket
            if error := self._dispatcher.error:
                with suppress(InvalidStateError):
                    ticket.future.set_exception(error)
            elif producers:
                self._start_after(ticket, producers)
            else:
                ready.append(ticket)
        self._dispatcher.intake.put(ready)
        return [ticket.future for ticket in tickets]

    def detach(
        self, steps: Sequence[Step], max_jobs: int | None = None, keep_going: bool = False
    ) -> str:
        """Hand tasks to DAGMan, makers first, and give its job id. Once for each run.

        A later run of the project adopts each of them when it is submitted there.
        """
        handover = Handover(self._context, self._preparer, self._dispatcher.keeper, steps)
        return handover.hand_over(max_jobs, keep_going)

    def look_back(self) -> None:
        """Learn now what has become of the jobs that earlier runs of the project left."""
        self._dispatcher.look_back()

    @property
    def has_adoptable_dag(self) -> bool:
        return any(job.dagman for job in self._dispatcher.orphans.jobs)

    @property
    def running_dags(self) -> list[str]:
        """The ids of the project's earlier runs whose DAG was not seen to end."""
        jobs = self._dispatcher.orphans.jobs
        return sorted({job.record.run for job in jobs if job.dagman and job.is_queued})

    def has_job_for(self, name: str, label: str) -> bool:
        """Whether an earlier run left a job for a task so named. Much quicker than `can_adopt`."""
        return self._dispatcher.orphans.has_job_for(name, label)

    def can_adopt(self, task: Task, only_ended: bool = False) -> bool:
        """Whether `submit` would find the task's work done, or else under way."""
        self._dispatcher.look_back()
        ticket = Ticket(task)
        self._preparer.prepare(ticket)
        with self._context.lock:
            return self._dispatcher.orphans.would_adopt(ticket, only_ended)

    def replace(self, task: Task, cause: str) -> None:
        """Like `release`, for a result that another task is to take the place of."""
        if record := self._preparer.tickets[task].record:
            # At once, so that after a crash it is the other task's job that is adopted.
            record.is_open, record.replaced_because = False, cause
            self._context.journal.save([record])
        self.release(task)

    def release(self, task: Task) -> None:
        """Let the access point forget a task's result. Only needed with `keep_results`."""
        for path, (file, inode) in self._unreleased.pop(task, {}).items():
            # The caller may have touched the file, which must not make us read it again.
            with suppress(OSError):
                status = path.stat()
                if (status.st_size, status.st_ino) == (file.size, inode):
                    self._context.digests.remember(path, status, file.digest)
        ticket = self._preparer.tickets[task]
        if ticket.job and ticket.record:
            self._dispatcher.tidy.put([(ticket.job, [ticket.record])])
        ticket.snapshot = ticket.job = ticket.record = ticket.rebuild = None

    def close(self, completed: bool = False) -> None:
        """End the run and leave unfinished jobs in the queue, for the next run to adopt."""
        if self._is_closed:
            return
        for task in list(self._unreleased):
            if not self._keeps_result(task):
                self.release(task)
        self._dispatcher.tidy.drain(_PATIENCE_SECONDS)
        closings = self._stop()
        try:
            if completed:
                closings += self._dispatcher.orphans.give_up_unclaimed(closings)
            if closings and close_tasks(self._context, closings):
                self._dispatcher.keeper.make_room()
            self._context.store.drop(self._context.expendable)
        except (LinkError, LoginError, RemoteError) as error:
            _log.debug("The next run will tidy up: %s", error)
        finally:
            self._end()

    def cancel(self) -> None:
        """End the run and remove its jobs, those that it could have adopted included.

        A DAG goes on: it was detached on purpose.
        """
        if self._is_closed:
            return
        self._stop()
        jobs = {job for job in self._dispatcher.open_jobs if job.record.owner == self.id}
        jobs = {job for job in jobs if not (job.dagman or job.is_dagman)}
        try:
            self._remove(jobs)
            close_tasks(self._context, [(job, job.tasks) for job in jobs])
        except (LinkError, LoginError, RemoteError) as error:
            if queued := [job for job in jobs if job.is_queued]:
                _log.warning(
                    "%s may still be in the queue. %s\nRun the same command to go on with them. "
                    "To remove them, run `condorctl-core rm %s`, or on the access point: "
                    "condor_rm -constraint '%s'",
                    *(counted(len(queued), "job"), error, self.id, selection(queued)),
                )
        finally:
            self._end()

    def _run_own(self, tasks: Sequence[Task]) -> list[Outcome]:
        """Tasks that make software for the caller's."""
        self._own_tasks.update(tasks)
        return [future.result() for future in self.submit_all([(task, None) for task in tasks])]

    def _make(self, task: Task, path: str) -> tuple[Outcome, object]:
        (outcome,) = self._run_own([task])
        return outcome, self._preparer.tickets[task].made.get(path)

    def _keeps_result(self, task: Task) -> bool:
        return self._keep_results and task not in self._own_tasks

    def _remove(self, jobs: set[Job]) -> None:
        """One removal by the run's tag, which also finds jobs whose receipt never arrived."""
        own = [job for job in jobs if job.record.run == self.id and job.record.batch]
        for batch in {job.record.batch for job in own if job.record.job_id is None}:
            self._context.schedd.settle(batch)
        self._dispatcher.orphans.settle()
        if any(job.is_queued or job.record.job_id is None for job in own):
            tagged = f'{RUN_ATTRIBUTE} == "{self.id}"'
            self._context.schedd.remove(tagged)
            self._context.schedd.await_departure(tagged)
        for job in own:
            job.left_the_queue = True

    def _producers(self, task: Task) -> list[Ticket]:
        sources = [source for source in task.inputs.values() if isinstance(source, TaskOutput)]
        for source in sources:
            if source.task not in self._preparer.tickets:
                raise TaskError(
                    f"{printable(task.title)} needs an output of {printable(source.task.title)}. "
                    "Submit that task to this run first."
                )
        return list({self._preparer.tickets[source.task] for source in sources})

    def _start_after(self, ticket: Ticket, producers: list[Ticket]) -> None:
        waiting = {producer.future for producer in producers}

        def note_end(future: Future[Outcome]) -> None:
            with self._context.lock:
                waiting.remove(future)
                if not waiting:
                    self._dispatcher.intake.put([ticket])

        for producer in producers:
            producer.future.add_done_callback(note_end)

    def _end_task(self, ticket: Ticket, outcome: Outcome, files: dict[Path, StoredFile]) -> None:
        task = ticket.task
        self._dispatcher.orphans.note_delivery(ticket)
        self._unreleased[task] = {
            path: (file, os.stat(path).st_ino) for path, file in files.items()
        }
        # An output with no copy on the laptop must stay needed, since a later task may use it.
        is_ours = not self._keeps_result(task)
        if is_ours and all(one.destination or one.pool_path for one in task.outputs):
            self.release(task)
        elif is_ours and ticket.job:
            ticket.job.is_kept = True
            self._dispatcher.resume()
        with suppress(InvalidStateError):
            ticket.future.set_result(outcome)

    def _stop(self) -> list[Closing]:
        self._is_closed = True
        return self._dispatcher.stop(_PATIENCE_SECONDS)

    def _end(self) -> None:
        for ticket in list(self._preparer.tickets.values()):
            ticket.future.cancel()
        lending.give_back(self._context.access_point)
        close_context(self._context)
        self._sign_of_life.end()
