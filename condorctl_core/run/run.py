"""A run: the jobs of one invocation, from tasks to outcomes."""

import copy
import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, Self

from condorctl_core.condor.watcher import selection
from condorctl_core.errors import LinkError, LoginError, RemoteError, TaskError
from condorctl_core.laptop.journal import Journal
from condorctl_core.laptop.liveness import SignOfLife
from condorctl_core.model.config import Config
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.prepared import Maker, Predecessor, PreparedTask, Rebuild
from condorctl_core.model.records import Record, RuleRecord
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import Software, Task, TaskOutput
from condorctl_core.remote import lending
from condorctl_core.remote.pool_files.describing import look_at
from condorctl_core.run.dag.handover import Handover
from condorctl_core.run.dag.step import Step
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine import adopting, census, keeping, learning
from condorctl_core.run.machine.actions import Action, EndLookBack, GiveUp, Resolve
from condorctl_core.run.machine.messages import (
    Cancelled,
    Ending,
    LookBackWanted,
    NewTask,
    Released,
    Salvaged,
    Stopped,
    Submitted,
    TakenBack,
    WindingDown,
)
from condorctl_core.run.machine.state import RunState
from condorctl_core.run.opening import (
    abandoned_runs,
    close_context,
    inherited_jobs,
    jobs_with_remains,
    open_context,
    shared_dags,
)
from condorctl_core.run.pool.context import pool_identity
from condorctl_core.run.prepare.builder import Builder
from condorctl_core.run.prepare.images import Images
from condorctl_core.run.prepare.reuse_check import compare
from condorctl_core.run.prepare.task_preparer import Preparer
from condorctl_core.run.status import Overview, Status
from condorctl_core.run.vetting import first_mistake
from condorctl_core.run.workers.dispatch import ThreadedWorkers
from condorctl_core.software.public import with_editable_sources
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
    No more than `most_jobs` are in the queue at a time.

    Some thread calls `on_start` with how many stages of some tasks a node has begun: perhaps more
    than once, and always before a file of theirs is delivered. A pack's tasks, and stages after the
    first, are known only when their job has ended.
    """

    def __init__(
        self,
        config: Config,
        *,
        project: str = "",
        goal: str = "",
        folder: Path | str | None = None,
        keep_results: bool = False,
        most_jobs: int | None = None,
        on_start: Callable[[Mapping[Task, int]], None] = lambda _: None,
    ) -> None:
        folder = Path(folder) if folder else None
        access_point = lending.borrow(config)
        try:
            self._context = context = open_context(access_point, "workflow", project, goal, folder)
        except BaseException:
            lending.give_back(access_point)
            raise
        access_point.be_patient()
        self._keep_results = keep_results
        self._on_start = on_start
        self._sign_of_life = SignOfLife(self.id)
        context.journal.save([context.run])
        state = RunState(context.run, config, most_jobs=most_jobs)
        learning.inherit(state, context.journal.rules_of(project))
        adopting.inherit(state, inherited_jobs(context.journal, context.run))
        state.shared_dags = shared_dags(context.journal, state.earlier)
        keeping.inherit(state, [*jobs_with_remains(context.journal, context.run), *state.earlier])

        self._lock = threading.Lock()
        self._is_closed = False
        self._counter = itertools.count()
        self._numbers: dict[Task, int] = {}
        self._as_written: dict[int, Task] = {}
        self._futures: dict[int, Future[Outcome]] = {}
        self._unreleased: dict[int, Mapping[Path, tuple[StoredFile, int]]] = {}
        self._looked_back: Future[None] | None = None if state.has_looked_back else Future()

        self._builder = Builder(context.arch, self._run_own)
        on_pool, images = partial(look_at, access_point), Images(context, self.make)
        self._preparer = Preparer(config, context.digests, self._builder, on_pool, images)
        self._loop = Loop(state, context.journal, self._do)
        self._workers = ThreadedWorkers(
            context,
            self._preparer,
            self._loop.post,
            state.fetching_rest,
            state.closing_rest,
            self._note_start,
        )
        self._status = Status(context, self._loop)
        self._loop.start()

    @property
    def id(self) -> str:
        return self._context.run.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                wait(list(self._futures.values()))
                self.close(completed=not self._has_failed())
        finally:
            if self._has_failed():
                self.close()
            self.cancel()

    def overview(self) -> Overview:
        """It may ask the pool why a job waits."""
        return self._status.look()

    @property
    def is_reconnecting(self) -> bool:
        """Meanwhile a login may ask its questions on the terminal."""
        return self._context.access_point.is_cut_off

    def build_software(self, software: Iterable[Software]) -> None:
        """Build now what tasks will need, so that a failure shows before any job is queued."""
        self._builder.build(software)

    def submit(self, task: Task, rebuild: Rebuild | None = None) -> Future[Outcome]:
        """Start a task, without waiting for the network.

        `rebuild` renders it again when it is to get more memory or disk. The future holds an
        exception only if the whole run cannot go on; its jobs then stay for the next run. Once the
        run is closed, the future is cancelled. Cancelling it removes the task's job.
        """
        if not isinstance(task, Task):
            raise TypeError(f"`submit` takes a Task, not a {type(task).__name__}.")
        return self._submit([(task, rebuild)], self._keep_results, is_the_users=True)[0]

    def submit_all(self, tasks: Sequence[tuple[Task, Rebuild | None]]) -> list[Future[Outcome]]:
        """Like `submit`, for a front end's tasks. They are sure to be handled as one batch."""
        return self._submit(tasks, self._keep_results)

    def detach(
        self, steps: Sequence[Step], max_jobs: int | None = None, keep_going: bool = False
    ) -> str:
        """Hand tasks to DAGMan, makers first, and give its job id. Once for each run.

        A later run of the project adopts each of them when it is submitted there.
        """
        handover = Handover(
            self._context, self._preparer, self._workers, self._save, self._predecessor, steps
        )
        return handover.hand_over(max_jobs, keep_going)

    def look_back(self) -> None:
        """Learn now what has become of the jobs that earlier runs of the project left."""
        if self._looked_back:
            self._loop.post(LookBackWanted())
            self._looked_back.result()

    @property
    def has_adoptable_dag(self) -> bool:
        return self._loop.ask(lambda state: any(job.dagman for job in state.earlier))

    @property
    def running_dags(self) -> list[str]:
        """The ids of the project's earlier runs whose DAG was not seen to end."""
        return self._loop.ask(adopting.running_dags)

    def has_job_for(self, name: str, label: str) -> bool:
        """Whether an earlier run left a job for a task so named. Much quicker than `can_adopt`."""
        return self._loop.ask(lambda state: (name, label) in state.adoptable)

    def has_failed_job_for(self, name: str, label: str) -> bool:
        """Whether that job is known to have failed, though it is yet to be collected."""
        return self._loop.ask(partial(adopting.has_failed_job, name=name, label=label))

    @property
    def leaves_work(self) -> bool:
        """Once it has ended: whether the next run has something to pick up."""
        return self._loop.ask(adopting.leaves_work)

    def has_jobs_named(self, name: str) -> bool:
        return self._loop.ask(lambda state: any(own == name for own, _ in state.adoptable))

    def experience(self, name: str) -> RuleRecord | None:
        """What the project's tasks of this name have needed, up to now."""
        return self._loop.ask(lambda state: copy.copy(state.rules.get(name)))

    def is_running(self, name: str) -> bool:
        return self._loop.ask(partial(census.is_running, name=name))

    def has_started(self, task: Task) -> bool:
        """Whether its job is on a node, or over."""
        return self._loop.ask(lambda state: state.tasks[self._numbers[task]].has_started)

    def slots_for(self, cpus: int, memory_mb: int) -> int:
        """How many such jobs could run now, beside or in place of this run's. Asks the pool."""
        return self._status.slots_for(cpus, memory_mb)

    def take_back(self, name: str, reason: str) -> None:
        """Fail the tasks of this name whose jobs still wait for a node."""
        self._loop.post(TakenBack(name, reason))

    def wind_down(self, tasks: Iterable[Task] = ()) -> None:
        """These end as NOT_STARTED unless they have a node, and so do all that packs hand back."""
        self._loop.post(WindingDown([self._numbers[task] for task in tasks]))

    def can_adopt(self, task: Task) -> bool:
        """Whether `submit` would find the task's work done, or else under way."""
        self.look_back()
        numbers = self._makers(task).items()
        makers = self._loop.ask(
            lambda state: {own: Maker(state.tasks[n].made) for own, n in numbers}
        )
        checks = self._reuse_checks(self._preparer.prepare(task, makers))
        return self._loop.ask(lambda state: adopting.would_adopt(state, task, checks))

    def replace(self, task: Task, cause: str) -> None:
        """Like `release`, for a result that another task is to take the place of."""
        self._release(self._numbers[task], cause)

    def release(self, task: Task, has_failed: bool = False) -> None:
        """Let the access point forget a task's result. Only needed with `keep_results`."""
        self._release(self._numbers[task], has_failed=has_failed)

    def close(self, completed: bool = False) -> None:
        """End the run and leave unfinished jobs in the queue, for the next run to adopt."""
        try:
            self._end("complete" if completed else "leave")
        except (LinkError, LoginError, RemoteError) as error:
            _log.debug("The next run will tidy up: %s", error)

    def cancel(self, salvage: Callable[[], None] | None = None) -> None:
        """End the run and remove its jobs, those that it could have adopted included.

        A DAG goes on: it was detached on purpose. With `salvage`, the tasks that had succeeded
        still get their files and outcomes. It is called after that, and before their results go.
        """
        queued = self._loop.ask(RunState.removable)
        try:
            self._end("cancel", salvage)
        except (LinkError, LoginError, RemoteError) as error:
            if queued := [job for job in queued if job.record.batch and not job.left_the_queue]:
                _log.warning(
                    "%s may still be in the queue. %s\nRun the same command to go on with them. "
                    "To remove them, run `condorctl-core rm %s`, or on the access point: "
                    "condor_rm -constraint '%s'",
                    *(counted(len(queued), "job"), error, self.id, selection(queued)),
                )

    def _submit(
        self,
        tasks: Sequence[tuple[Task, Rebuild | None]],
        awaits_release: bool,
        is_the_users: bool = False,
    ) -> list[Future[Outcome]]:
        new, futures = [], {}
        with self._lock:
            try:
                for task, rebuild in tasks:
                    number = next(self._counter)
                    new.append(self._new_task(number, task, rebuild, awaits_release, is_the_users))
                    self._numbers[task], futures[number] = number, Future[Outcome]()
                    futures[number].add_done_callback(partial(self._note_cancelling, number))
                    if awaits_release:
                        self._unreleased[number] = {}
            finally:
                self._futures |= futures
                self._loop.post(Submitted(new))
            is_closed = self._is_closed
        for future in futures.values() if is_closed else ():
            future.cancel()
        return list(futures.values())

    def _new_task(
        self, number: int, task: Task, rebuild: Rebuild | None, awaits: bool, is_the_users: bool
    ) -> NewTask:
        if is_the_users and (mistake := first_mistake(task)):
            return NewTask(number, task, awaits_release=awaits, mistake=mistake)
        sent = with_editable_sources(task) if is_the_users else task
        self._as_written[number] = task
        return NewTask(number, sent, rebuild, self._makers(task), awaits)

    def _note_cancelling(self, number: int, future: Future[Outcome]) -> None:
        if future.cancelled():
            self._loop.post(Cancelled(number))
            # `wait` does not count a future as done before its executor has noticed.
            future.set_running_or_notify_cancel()

    def _makers(self, task: Task) -> dict[Task, int]:
        sources = [source for source in task.inputs.values() if isinstance(source, TaskOutput)]
        for source in sources:
            if source.task not in self._numbers:
                raise TaskError(
                    f"{printable(task.title)} needs an output of {printable(source.task.title)}. "
                    "Submit that task to this run first."
                )
        return {source.task: self._numbers[source.task] for source in sources}

    def _reuse_checks(self, prepared: PreparedTask) -> adopting.ReuseChecks:
        earlier = self._loop.ask(partial(adopting.to_compare_with, task=prepared.task))
        return {
            (job.id, record.position): compare(job, record, prepared, self._context.config)
            for job, record in earlier
        }

    def _predecessor(self, prepared: PreparedTask) -> Predecessor | None:
        if not prepared.task.checkpoint:
            return None
        differences = {
            job: own.other_work for (job, _), own in self._reuse_checks(prepared).items()
        }
        return self._loop.ask(lambda state: keeping.predecessor(state, prepared, differences))

    def _run_own(self, tasks: Sequence[Task]) -> list[Outcome]:
        """Tasks that make software for the caller's."""
        futures = self._submit([(task, None) for task in tasks], awaits_release=False)
        return [future.result() for future in futures]

    def make(self, task: Task, path: str) -> tuple[Outcome, object]:
        """For our own use: runs the task, and gives the stored file that it has made at `path`."""
        (outcome,) = self._run_own([task])
        return outcome, self._loop.ask(
            lambda state: state.tasks[self._numbers[task]].made.get(path)
        )

    def _do(self, action: Action) -> None:
        """On the loop's thread. A caller may have cancelled a future."""
        match action:
            case Resolve(number, outcome, files):
                if number in self._unreleased:
                    self._unreleased[number] = files
                else:
                    self._remember(files)
                with suppress(InvalidStateError):
                    task = self._as_written.get(number, outcome.task)
                    self._futures[number].set_result(replace(outcome, task=task))
            case GiveUp(error):
                for future in self._all_futures():
                    with suppress(InvalidStateError):
                        future.set_exception(error)
            case EndLookBack() if self._looked_back:
                with suppress(InvalidStateError):
                    self._looked_back.set_result(None)
            case _:
                self._workers.do(action)

    def _note_start(self, stages: Mapping[int, int]) -> None:
        tasks = self._as_written
        if begun := {tasks[number]: count for number, count in stages.items() if number in tasks}:
            self._on_start(begun)

    def _release(self, number: int, cause: str | None = None, has_failed: bool = False) -> None:
        # The caller may have touched the files, which must not make us read them again.
        self._remember(self._unreleased.pop(number, {}))
        self._loop.post(Released(number, cause, has_failed))

    def _remember(self, files: Mapping[Path, tuple[StoredFile, int]]) -> None:
        for path, (file, inode) in files.items():
            with suppress(OSError):
                status = path.stat()
                if (status.st_size, status.st_ino) == (file.size, inode):
                    self._context.digests.remember(path, status, file.digest)

    def _save(self, records: Sequence[Record]) -> None:
        self._loop.ask(lambda _: self._context.journal.save(records))

    def _has_failed(self) -> bool:
        return self._loop.ask(lambda state: state.error is not None)

    def _all_futures(self) -> list[Future[Outcome] | Future[None]]:
        with self._lock:
            return [*self._futures.values(), *filter(None, [self._looked_back])]

    def _end(
        self, how: Literal["leave", "complete", "cancel"], salvage: Callable[[], None] | None = None
    ) -> None:
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if was_closed:
            return
        context, loop = self._context, self._loop
        context.run.was_cut_short = how != "complete"
        try:
            loop.post(Stopped())
            if how != "cancel":
                loop.ask(lambda _: None)
                self._workers.finish_closing(_PATIENCE_SECONDS)
            self._workers.stop(_PATIENCE_SECONDS)
            loop.stop()
            loop.work_off(Ending(how, salvages=bool(salvage)))
            if salvage:
                salvage()
                loop.work_off(Salvaged())
            context.store.drop(loop.ask(lambda state: state.copies))
        finally:
            loop.stop()
            for future in self._all_futures():
                future.cancel()
            lending.give_back(context.access_point)
            close_context(context)
            self._sign_of_life.end()
