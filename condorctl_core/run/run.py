"""A run: the jobs of one invocation, from tasks to outcomes."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, Self

from condorctl_core.condor.watcher import selection
from condorctl_core.errors import LinkError, LoginError, RemoteError
from condorctl_core.laptop.liveness import SignOfLife
from condorctl_core.model.config import Config
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.prepared import Rebuild
from condorctl_core.model.records import Record
from condorctl_core.model.task import Software, Task
from condorctl_core.remote import lending
from condorctl_core.remote.pool_files.describing import look_at
from condorctl_core.run.dag.handover import Handover
from condorctl_core.run.dag.step import Step
from condorctl_core.run.earlier_jobs import EarlierJobs
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine.actions import Action, EndLookBack, GiveUp, Resolve
from condorctl_core.run.machine.messages import (
    RunEnds,
    Salvaged,
    Stopped,
    TakenBack,
    WindingDown,
)
from condorctl_core.run.machine.state import RunState
from condorctl_core.run.opening import (
    close_context,
    initial_state,
    open_context,
)
from condorctl_core.run.prepare.builder import Builder
from condorctl_core.run.prepare.images import Images
from condorctl_core.run.prepare.task_preparer import Preparer
from condorctl_core.run.status import Status
from condorctl_core.run.task_futures import TaskFutures
from condorctl_core.run.workers.dispatch import ThreadedWorkers
from condorctl_core.text import counted

# How long the end of a run waits for a link that is down.
_PATIENCE_SECONDS = 30

_log = logging.getLogger(__name__)


class Run:
    """Logs in when it is made. As a context manager it waits for all tasks, or cancels on error.

    A run with a `project` adopts the jobs that earlier runs of that project left, if their tasks
    are unchanged. When it completes, it removes the rest of those that had the same `goal`,
    unless it `keeps_unclaimed` ones.
    Jobs' stdout and stderr are saved below `folder`. With `keep_results`, each result stays on the
    access point until `release`, so that a crash before the caller has recorded it loses nothing.
    No more than `most_jobs` are in the queue at a time. Runs with one `image_folder` take an
    image's tag for what it first stood for.

    Some thread calls `on_start` with how many stages of some tasks a node has begun: perhaps more
    than once, and always before a file of theirs is delivered. A pack's tasks, and stages after the
    first, are known only when their job has ended.

    Front ends ask `status` how it is going, and `earlier` about the jobs that it could adopt.
    """

    def __init__(
        self,
        config: Config,
        *,
        project: str = "",
        goal: str = "",
        folder: Path | str | None = None,
        keep_results: bool = False,
        keeps_unclaimed: bool = False,
        most_jobs: int | None = None,
        on_start: Callable[[Mapping[Task, int]], None] = lambda _: None,
        image_folder: Path | None = None,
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
        self._sign_of_life = SignOfLife(self.id)
        context.journal.save([context.run])
        state = initial_state(context, most_jobs)
        state.keeps_unclaimed = keeps_unclaimed

        self._builder = Builder(context.arch, self._run_helpers)
        on_pool, images = partial(look_at, access_point), Images(context, self.make, image_folder)
        self._preparer = Preparer(config, context.digests, self._builder, on_pool, images)
        self._loop = Loop(state, context.journal, self._do)
        self._futures = TaskFutures(self._loop, context.digests, on_start)
        self._workers = ThreadedWorkers(
            context,
            self._preparer,
            self._loop.post,
            state.fetching_rest,
            state.closing_rest,
            self._futures.note_start,
        )
        self.status = Status(context, self._loop, self._futures)
        self.earlier = EarlierJobs(self._loop, self._preparer, self._futures)
        self._loop.start()

    @property
    def id(self) -> str:
        return self._context.run.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                wait(self._futures.all())
                self.close(completed=not self._has_failed())
        finally:
            if self._has_failed():
                self.close()
            self.cancel()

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
        return self._futures.submit([(task, rebuild)], self._keep_results, is_the_users=True)[0]

    def submit_all(self, tasks: Sequence[tuple[Task, Rebuild | None]]) -> list[Future[Outcome]]:
        """Like `submit`, for a front end's tasks. They are sure to be handled as one batch."""
        return self._futures.submit(tasks, self._keep_results)

    def detach(
        self, steps: Sequence[Step], max_jobs: int | None = None, keep_going: bool = False
    ) -> str:
        """Hand tasks to DAGMan, makers first, and give its job id. Once for each run.

        A later run of the project adopts each of them when it is submitted there.
        """
        handover = Handover(
            self._context,
            self._preparer,
            self._workers,
            self._save,
            self.earlier.predecessor_of,
            steps,
        )
        return handover.hand_over(max_jobs, keep_going)

    def take_back(self, name: str, reason: str) -> None:
        """Fail the tasks of this name whose jobs still wait for a node."""
        self._loop.post(TakenBack(name, reason))

    def wind_down(self, tasks: Iterable[Task] = ()) -> None:
        """These end as NOT_STARTED unless they have a node, and so do all that packs hand back."""
        self._loop.post(WindingDown(list(map(self._futures.number_of, tasks))))

    def replace(self, task: Task, cause: str) -> None:
        """Like `release`, for a result that another task is to take the place of."""
        self._futures.release(task, cause)

    def release(self, task: Task, has_failed: bool = False) -> None:
        """Let the access point forget a task's result. Only needed with `keep_results`."""
        self._futures.release(task, has_failed=has_failed)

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

    def _run_helpers(self, tasks: Sequence[Task]) -> list[Outcome]:
        """Tasks that make software for the caller's."""
        futures = self._futures.submit([(task, None) for task in tasks], awaits_release=False)
        return [future.result() for future in futures]

    def make(self, task: Task, path: str) -> tuple[Outcome, object]:
        """For our own use: runs the task, and gives the stored file that it has made at `path`."""
        (outcome,) = self._run_helpers([task])
        number = self._futures.number_of(task)
        return outcome, self._loop.ask(lambda state: state.tasks[number].made.get(path))

    def _do(self, action: Action) -> None:
        """On the loop's thread. A caller may have cancelled a future."""
        match action:
            case Resolve():
                self._futures.resolve(action)
            case GiveUp(error):
                for future in self._all_futures():
                    with suppress(InvalidStateError):
                        future.set_exception(error)
            case EndLookBack():
                with suppress(InvalidStateError):
                    self.earlier.looked_back.set_result(None)
            case _:
                self._workers.do(action)

    def _save(self, records: Sequence[Record]) -> None:
        self._loop.ask(lambda _: self._context.journal.save(records))

    def _has_failed(self) -> bool:
        return self._loop.ask(lambda state: state.error is not None)

    def _all_futures(self) -> list[Future[Outcome] | Future[None]]:
        return [*self._futures.all(), self.earlier.looked_back]

    def _end(
        self, how: Literal["leave", "complete", "cancel"], salvage: Callable[[], None] | None = None
    ) -> None:
        if not self._futures.close():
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
            loop.work_off(RunEnds(how, salvages=bool(salvage)))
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
