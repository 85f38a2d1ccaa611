"""Hands Snakemake's jobs to a run, and the run's outcomes back."""

import json
import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from snakemake.logging import logger
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from condorctl_core import Config, Outcome, Request, Run, Task, TaskOutput
from condorctl_core.errors import (
    CondorctlError,
    ConfigError,
    LinkError,
    LoginError,
    RemoteError,
    TaskError,
)
from condorctl_core.model.outcome import NOT_STARTED
from condorctl_core.model.snapshot import fingerprint
from condorctl_core.project.review import second_try
from condorctl_core.project.review.second_try import Lack
from condorctl_core.project.review.verdict import review
from condorctl_core.report.summary import closing_words
from condorctl_core.run.run import has_abandoned_jobs
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.display.progress import Progress
from snakemake_executor_plugin_condorssh.display.reporter import Reporter
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.outputs.pending import RUN_FOLDER
from snakemake_executor_plugin_condorssh.outputs.updates import forget_recorded_updates
from snakemake_executor_plugin_condorssh.render import software_survey
from snakemake_executor_plugin_condorssh.render.task import (
    Renderer,
    Rendering,
    identity,
    members_of,
)
from snakemake_executor_plugin_condorssh.schedule import local_rules
from snakemake_executor_plugin_condorssh.schedule.detaching import detach, how_to_follow
from snakemake_executor_plugin_condorssh.schedule.old_outputs import OldOutputs
from snakemake_executor_plugin_condorssh.schedule.scheduling import speed_up_scheduling
from snakemake_executor_plugin_condorssh.schedule.selection import Selection, rule_version
from snakemake_executor_plugin_condorssh.schedule.steering import Steering
from snakemake_executor_plugin_condorssh.startup import pool_config

_FIRST_BATCH, _LATER_BATCHES = 50, 500


class _ToSnakemakeLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger.log(record.levelno, record.getMessage())


class Driver:
    def __init__(self, executor: Any) -> None:
        self._executor = executor
        self._workflow = workflow = executor.workflow
        self._project = json.dumps([os.getcwd(), str(workflow.main_snakefile)])
        self._reporter = Reporter(executor)
        # Snakemake's callbacks wait for its scheduler, which must not hold up transfers.
        self._reporting = ThreadPoolExecutor(1, thread_name_prefix="condorssh report")
        self._log_handler = _ToSnakemakeLog()
        self._connection: tuple[Run, Renderer] | None = None
        self._old_outputs: OldOutputs
        self._tasks: dict[Job, Task] = {}
        self._jobs: dict[Task, Job] = {}
        # Adopted jobs that had failed, until Snakemake or a second try has taken that up.
        self._adopted_failures: set[Job] = set()
        self._is_winding_down = False
        self._unstarted: set[Job] = set()
        self._dag_version: object = None
        self._has_failed = False
        self._hooks = ExitStack()
        self._lacking: deque[tuple[Job, Rendering, Outcome, Lack]] = deque()
        self._to_rebuild: deque[tuple[Callable[[], Rendering], Future[Task]]] = deque()
        self._ask_for_a_round: Callable[[], None] = lambda: None
        self._selection = Selection(
            workflow, lambda: self._connect()[0], lambda: self._ask_for_a_round()
        )

        if workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError(
                "condorssh does not support --immediate-submit. Use --condorssh-detach."
            )
        forget_recorded_updates(workflow)
        self._survey()
        if not self._unstarted:
            self._tidy_after_killed_run()

    def schedule(self, run_scheduler: Callable[[], bool]) -> bool:
        speed_up_scheduling(self._workflow)
        self._ask_for_a_round = internals.scheduler.in_each_round(self._workflow, self._each_round)
        internals.scheduler.clean_up_only_after(self._workflow, self._has_started)
        with self._hooks:
            self._hooks.enter_context(internals.logs.shorter_errors())
            Progress(self._workflow, self._current_run).show(self._hooks)
            return self._steer(run_scheduler)

    def _current_run(self) -> Run | None:
        connection = self._connection
        return connection[0] if connection else None

    def _steer(self, run_scheduler: Callable[[], bool]) -> bool:
        is_detaching = getattr(self._executor.executor_settings, "detach", False)
        if not (is_detaching or (self._connection and self._connection[0].has_adoptable_dag)):
            self._selection.steer(lambda: self._connect()[1].project.config.scouts)
            return run_scheduler()
        self._selection.steer(lambda: False)
        # Even if all jobs are local so far: a checkpoint may add others.
        run, renderer = self._connect()
        try:
            run.look_back()
            internals.dag.overlook_outputs(self._workflow, renderer.makers.is_spent)
            if is_detaching and (running := run.running_dags):
                logger.warning(
                    "Nothing was handed over, since a DAG is still running. To run a changed rule "
                    "now, stop the DAG first, or leave out --condorssh-detach."
                )
                logger.warning(how_to_follow(running[0]))
                is_success = True
            else:
                steering = Steering(
                    self._workflow, self._can_adopt, self._awaits_verdict, holds_back=is_detaching
                )
                if (all_went_well := steering.schedule(run_scheduler)) is not None:
                    return all_went_well
                renderer.views.is_unattended = True
                detach(
                    self._workflow,
                    run,
                    renderer,
                    self._old_outputs,
                    self._reporter,
                    self._selection,
                )
                is_success = internals.scheduler.ended_well(self._workflow)
                self._end(lambda run: run.close(completed=True))
        finally:
            self._end(Run.close)
        internals.execution.skip_onsuccess(self._workflow)
        return is_success

    def start(self, jobs: list[Job]) -> None:
        """Renders and returns. The run's threads do all that needs the network."""
        self._survey()
        run, renderer = self._connect()
        renderer.refresh()
        members = [member for job in jobs for member in members_of(job)]
        self._unstarted.difference_update(members)
        self._old_outputs.check(jobs)
        self._old_outputs.note_submission(jobs)
        if doomed := set(filter(self._selection.is_doomed, jobs)):
            for job in doomed:
                notice = f"The other jobs of rule {job.name} would fail alike, and are not queued."
                self._reporter.not_queued(job, notice)
            jobs = [job for job in jobs if job not in doomed]
            members = [member for member in members if member not in doomed]
        # What an adopted job has written in place is its result.
        exposed = filter(renderer.needs_clearing_first, jobs)
        fresh = [job for job in exposed if not self._can_adopt(job)]
        self._old_outputs.clear_now(fresh)
        renderer.prepare_folders(members)

        # The pool gets to work on the first jobs while the others are rendered.
        batch: dict[Job, Rendering] = {}
        batch_size, counts = _FIRST_BATCH, Counter[str]()
        for job in sorted(jobs, key=lambda job: (-job.priority, job.name)):
            self._executor.printjob(job)
            self._executor.report_job_submission(SubmittedJobInfo(job), register_job=False)
            if self._fetch_from_cache(job):
                self._executor.report_job_success(SubmittedJobInfo(job))
            elif rendering := self._render(renderer, job):
                batch[job], task = rendering, rendering.task
                counts[task.name] += 1
                if len(batch) >= batch_size and counts[task.name] % task.request.pack == 0:
                    self._submit(run, renderer, batch)
                    batch = {}
                    batch_size = _FIRST_BATCH if task.request.pack > 1 else _LATER_BATCHES
        self._submit(run, renderer, batch)

    def release(self, job: Job, has_failed: bool) -> None:
        """Snakemake has recorded the job's end, so a crash can no longer lose its result."""
        if self._connection:
            run, renderer = self._connection
            self._selection.note_end(job, has_failed)
            self._adopted_failures.discard(job)
            renderer.views.needs.forget_tries(identity(job))
            renderer.updates.end(members_of(job), has_failed, self._has_started)
            self._old_outputs.note_end(job)
            renderer.interrupted_outputs.drop_duplicates(members_of(job))
            task = self._tasks.pop(job, None)
            # First, since the release lets the rest of its pack go on.
            is_final = has_failed and job.attempt > job.restart_times
            if is_final and not self._workflow.execution_settings.keep_going:
                self._wind_down()
            if task:
                del self._jobs[task]
                run.release(task, has_failed)

    def finish(self) -> None:
        connection = self._connection
        self._end(lambda run: run.close(completed=internals.scheduler.ended_well(self._workflow)))
        if connection:
            self._forget_pending(connection[0])
        packed, refusals = sorted(self._selection.packed_unasked), self._selection.refusals()
        if connection and (words := closing_words(connection[0].id, packed, refusals)):
            logger.info(words)

    def abort(self, remove_jobs: bool) -> None:
        run = self._current_run()
        dags = run.running_dags if run else []
        if run and remove_jobs:
            try:
                run.cancel(salvage=self._record_successes)
            except KeyboardInterrupt:
                logger.warning(
                    "Stopped at once. If `condorctl-core queue` still lists jobs, "
                    f"`condorctl-core rm {run.id}` removes them."
                )
            finally:
                self._tasks.clear()
                self._end(Run.close)
                self._forget_pending(run)
        else:
            self._end(Run.close)
        for run_id in dags:
            logger.warning(f"The DAG goes on.\n{how_to_follow(run_id)}")

    def _record_successes(self) -> None:
        self._reporting.submit(lambda: None).result()
        internals.scheduler.record_successes(self._workflow)

    def _forget_pending(self, run: Run) -> None:
        if not run.leaves_work:
            self._old_outputs.give_up(internals.dag.all_jobs(self._workflow))

    def _has_started(self, member: Job) -> bool:
        return not self._connection or self._old_outputs.has_started(member)

    def _note_start(self, stages: Mapping[Task, int]) -> None:
        """On a thread of the run."""
        members = []
        for task, count in stages.items():
            if job := self._jobs.get(task):
                members += members_of(job, count)
        self._old_outputs.note_start(members)

    def _wind_down(self) -> None:
        """A local run starts nothing new after a failure. A job that waits alone for a node has its
        place among --jobs, so it goes on, unless that would cost an old output."""
        if self._connection and not self._is_winding_down:
            self._is_winding_down = True
            self._connection[0].wind_down(
                task
                for job, task in self._tasks.items()
                if not any(map(self._has_started, members_of(job)))
                if task.request.pack > 1 or self._old_outputs.has_any(job)
            )

    def _awaits_verdict(self, adopted: list[Job]) -> bool:
        run, _ = self._connect()
        if not self._workflow.execution_settings.keep_going:
            failed = (job for job in adopted if run.has_failed_job_for(*identity(job)))
            self._adopted_failures.update(failed)
        return bool(self._adopted_failures)

    def _fetch_from_cache(self, job: Job) -> bool:
        if not internals.cache.is_cached(self._workflow, job):
            return False
        self._old_outputs.clear_now([job])
        return internals.cache.fetch_from_cache(self._workflow, job)

    def _end(self, close: Callable[[Run], None]) -> None:
        connection, self._connection = self._connection, None
        if connection:
            close(connection[0])
            if self._tasks:
                logger.warning("Jobs that were queued go on. Run the same command to pick them up.")
        self._reporter.sum_up()
        self._reporting.shutdown(wait=False, cancel_futures=True)
        logging.getLogger("condorctl_core").removeHandler(self._log_handler)

    def _submit(self, run: Run, renderer: Renderer, batch: dict[Job, Rendering]) -> None:
        self._tasks |= {job: rendering.task for job, rendering in batch.items()}
        self._jobs |= {rendering.task: job for job, rendering in batch.items()}
        tasks = [(one.task, partial(self._rebuild, renderer, job)) for job, one in batch.items()]
        for (job, rendering), future in zip(batch.items(), run.submit_all(tasks), strict=True):
            future.add_done_callback(partial(self._note_end, job, rendering))

    def _rebuild(self, renderer: Renderer, job: Job, grown: Request) -> Task:
        """A worker of the run asks this. Rendering is safe only on the scheduler's thread."""
        answer: Future[Task] = Future()
        self._to_rebuild.append((partial(renderer.render, job, grown), answer))
        self._ask_for_a_round()
        return answer.result()

    def _can_adopt(self, job: Job) -> bool:
        run, renderer = self._connect()
        if not run.has_job_for(*identity(job)):
            return False
        renderer.refresh()
        try:
            renderer.fetch_inputs(job)
            renderer.updates.begin(members_of(job))
            return run.can_adopt(renderer.render(job).task)
        except (LinkError, LoginError, RemoteError):
            raise
        except Exception:  # noqa: BLE001 - it is reported when the job is started
            return False

    def _survey(self) -> None:
        """Refuse bad rules and build software before any job is queued. Checkpoints add jobs."""
        if self._dag_version == (version := internals.dag.dag_version(self._workflow)):
            return
        is_first, self._dag_version = self._dag_version is None, version
        jobs = internals.dag.unfinished_jobs(self._workflow)
        local_rules.check_jobs(jobs)
        started = {member for job in self._tasks for member in members_of(job)}
        self._unstarted = {job for job in jobs if not job.is_local} - started
        if is_first and self._unstarted:
            run, renderer = self._connect()
            try:
                say = self._reporter.say_once
                run.build_software(software_survey.survey(renderer.software, self._unstarted, say))
            except BaseException:
                self._end(Run.close)
                raise

    def _load_config(self) -> Config:
        return pool_config(self._executor.executor_settings)

    def _connect(self) -> tuple[Run, Renderer]:
        if self._connection is None:
            config = self._load_config()
            core_log = logging.getLogger("condorctl_core")
            core_log.addHandler(self._log_handler)
            core_log.setLevel(logging.DEBUG)
            core_log.propagate = False
            renderer = Renderer(self._workflow, config, self._executor.envvars())
            run = Run(
                config,
                project=self._project,
                goal=fingerprint(internals.execution.goal(self._workflow)),
                folder=RUN_FOLDER.absolute(),
                keep_results=True,
                most_jobs=self._workflow.resource_settings.nodes,
                on_start=self._note_start,
            )
            self._old_outputs = OldOutputs(self._workflow, renderer)
            self._connection = run, renderer
            self._hooks.enter_context(renderer.storage.kept_off_the_laptop())
        return self._connection

    def _tidy_after_killed_run(self) -> None:
        """With nothing for the pool to do, Snakemake may never call us again."""
        try:
            if has_abandoned_jobs(self._load_config(), self._project):
                self._connect()[0].close(completed=True)
                self._connection = None
        except (ConfigError, LinkError) as error:
            logger.debug(f"Jobs of earlier runs are left as they are: {error}")

    def _render(self, renderer: Renderer, job: Job) -> Rendering | None:
        try:
            renderer.updates.begin(members_of(job))
            renderer.updates.back_up_in_place(members_of(job))
            renderer.storage.fetch_what_is_read_here(job, members_of(job))
            rendering = renderer.render(job)
        except (TaskError, WorkflowError) as error:
            self._reporter.unsendable(job, str(error))
            return None
        except Exception as error:  # noqa: BLE001 - the rule's own code, which fails only its job
            self._reporter.unsendable(job, f"{type(error).__name__}: {error}")
            return None
        self._reporter.rendered(rendering)
        return self._with_hints(job, rendering)

    def _with_hints(self, job: Job, rendering: Rendering) -> Rendering:
        more_to_come = bool(self._unstarted) or any(
            one.rule.is_checkpoint for one in rendering.members
        )
        request = self._selection.with_pack(job, rendering.task.request)
        request = replace(request, more_to_come=more_to_come)
        version = "" if job.is_group() else rule_version(job.rule)
        return replace(rendering, task=replace(rendering.task, request=request, version=version))

    def _note_end(self, job: Job, rendering: Rendering, future: Future[Outcome]) -> None:
        if not future.cancelled() and self._connection:
            self._reporting.submit(self._report, job, rendering, future)

    def _report(self, job: Job, rendering: Rendering, future: Future[Outcome]) -> None:
        with self._handing_on_errors():
            outcome = future.result()
            for path, (_, file) in rendering.expendable.items():
                source = TaskOutput(outcome.task, path) if path in outcome.spent else None
                rendering.makers.note_spent(file, source)
            if outcome.succeeded:
                self._old_outputs.note_success(job, outcome)
            outcome, lack = review(rendering, outcome, self._reporter.say_once)
            if lack:
                self._lacking.append((job, rendering, outcome, lack))
                self._ask_for_a_round()
            else:
                self._conclude(job, rendering, outcome)

    def _conclude(self, job: Job, rendering: Rendering, outcome: Outcome) -> None:
        with self._handing_on_errors():
            outcome = rendering.updates.apply(rendering.members, outcome)
            self._selection.note_outcome(job, outcome)
            if outcome.failure == NOT_STARTED:
                notice = f"After that failure, more jobs of rule {job.name} do not start."
                self._reporter.not_queued(job, notice)
            else:
                self._reporter.ended(job, rendering, outcome)

    def _each_round(self) -> None:
        # The failure may be that of a local job.
        if internals.scheduler.is_stopping(self._workflow):
            self._wind_down()
        self._try_again()

    def _try_again(self) -> None:
        """On the scheduler's thread, where rendering is safe. Snakemake sees one long job."""
        while self._to_rebuild:
            render, answer = self._to_rebuild.popleft()
            try:
                answer.set_result(render().task)
            except Exception as error:  # noqa: BLE001 - handed on to the worker that asked
                answer.set_exception(error)
        batch: dict[Job, Rendering] = {}
        while self._lacking and self._connection:
            job, rendering, outcome, lack = self._lacking.popleft()
            again = partial(self._connection[1].render_again, job, outcome)
            verdict = second_try.prepare(rendering, outcome, lack, again, self._reporter.say_once)
            if isinstance(verdict, Outcome):
                self._reporting.submit(self._conclude, job, rendering, verdict)
            else:
                job.attempt += outcome.retries
                self._adopted_failures.discard(job)
                del self._jobs[self._tasks[job]]
                self._connection[0].replace(self._tasks[job], "it needed something undeclared")
                self._reporter.rendered(verdict)
                batch[job] = self._with_hints(job, verdict)
        if batch:
            self._submit(*self._connect(), batch)

    @contextmanager
    def _handing_on_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - handed on, or Snakemake would wait for ever
            if not self._has_failed:
                self._has_failed = True
                is_expected = isinstance(error, CondorctlError | OSError)
                shown = WorkflowError(str(error)) if is_expected else error
                self._workflow.scheduler.executor_error_callback(shown)
