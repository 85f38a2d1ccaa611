"""Hands Snakemake's jobs to a run, and the run's outcomes back."""

import json
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from snakemake.logging import logger
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from condorctl_core import Config, Outcome, Request, Run, Task, TaskOutput
from condorctl_core.errors import (
    CondorctlError,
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
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.display.reporter import Reporter
from snakemake_executor_plugin_condorssh.graph.project import RECORDS
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.render.task import (
    Renderer,
    Rendering,
    identity,
    members_of,
)
from snakemake_executor_plugin_condorssh.schedule.old_outputs import OldOutputs
from snakemake_executor_plugin_condorssh.schedule.selection import Selection, rule_version

_FIRST_BATCH, _LATER_BATCHES = 50, 500


class PoolJobs:
    """`ask_for_a_round` has the scheduler's thread call `try_again`."""

    def __init__(
        self,
        executor: Any,
        config: Config,
        reporter: Reporter,
        selection: Selection,
        ask_for_a_round: Callable[[], None],
    ) -> None:
        self._executor = executor
        self._workflow = workflow = executor.workflow
        self._reporter = reporter
        self._selection = selection
        self._ask_for_a_round = ask_for_a_round
        # Snakemake's callbacks wait for its scheduler, which must not hold up transfers.
        self._reporting = ThreadPoolExecutor(1, thread_name_prefix="condorssh report")
        self._tasks: dict[Job, Task] = {}
        self._jobs: dict[Task, Job] = {}
        # Adopted jobs that had failed, until Snakemake or a second try has taken that up.
        self._adopted_failures: set[Job] = set()
        self._lacking: deque[tuple[Job, Rendering, Outcome, Lack]] = deque()
        self._to_rebuild: deque[tuple[Callable[[], Rendering], Future[Task]]] = deque()
        self._more_to_come = self._is_winding_down = self._has_failed = False
        self._is_open = True
        self.renderer = Renderer(workflow, config, executor.envvars())
        self.old_outputs = OldOutputs(workflow, self.renderer)
        self.run = Run(
            config,
            project=project_name(workflow),
            goal=fingerprint(internals.execution.goal(workflow)),
            folder=RECORDS.absolute(),
            keep_results=True,
            most_jobs=workflow.resource_settings.nodes,
            on_start=self._note_start,
            image_folder=internals.software.image_folder(workflow),
        )

    def members(self) -> set[Job]:
        """Of the jobs that have been handed over, and whose end Snakemake has not recorded."""
        return {member for job in self._tasks for member in members_of(job)}

    def start(self, jobs: list[Job], more_to_come: bool) -> None:
        """Renders and returns. The run's threads do all that needs the network."""
        renderer = self.renderer
        renderer.refresh()
        members = [member for job in jobs for member in members_of(job)]
        self._more_to_come = more_to_come
        self.old_outputs.check(jobs)
        self.old_outputs.note_submission(jobs)
        if doomed := set(filter(self._selection.is_doomed, jobs)):
            for job in doomed:
                notice = f"The other jobs of rule {job.name} would fail alike, and are not queued."
                self._reporter.not_queued(job, notice)
            jobs = [job for job in jobs if job not in doomed]
            members = [member for member in members if member not in doomed]
        # What an adopted job has written in place is its result.
        exposed = filter(renderer.needs_clearing_first, jobs)
        fresh = [job for job in exposed if not self.can_adopt(job)]
        self.old_outputs.clear_now(fresh)
        renderer.prepare_folders(members)

        # The pool gets to work on the first jobs while the others are rendered.
        batch: dict[Job, Rendering] = {}
        batch_size, counts = _FIRST_BATCH, Counter[str]()
        for job in sorted(jobs, key=lambda job: (-job.priority, job.name)):
            self._executor.printjob(job)
            self._executor.report_job_submission(SubmittedJobInfo(job), register_job=False)
            if self._fetch_from_cache(job):
                self._executor.report_job_success(SubmittedJobInfo(job))
            elif rendering := self._render(job):
                batch[job], task = rendering, rendering.task
                counts[task.name] += 1
                if len(batch) >= batch_size and counts[task.name] % task.request.pack == 0:
                    self._submit(batch)
                    batch = {}
                    batch_size = _FIRST_BATCH if task.request.pack > 1 else _LATER_BATCHES
        self._submit(batch)

    def release(self, job: Job, has_failed: bool) -> None:
        """Snakemake has recorded the job's end, so a crash can no longer lose its result."""
        self._selection.note_end(job, has_failed)
        self._adopted_failures.discard(job)
        self.renderer.views.needs.forget_tries(identity(job))
        self.renderer.updates.end(members_of(job), has_failed, self.old_outputs.has_started)
        self.old_outputs.note_end(job)
        self.renderer.interrupted_outputs.drop_duplicates(members_of(job))
        task = self._tasks.pop(job, None)
        # First, since the release lets the rest of its pack go on.
        is_final = has_failed and job.attempt > job.restart_times
        if is_final and not self._workflow.execution_settings.keep_going:
            self.wind_down()
        if task:
            del self._jobs[task]
            self.run.release(task, has_failed)

    def cancel(self) -> None:
        """What has succeeded by then is delivered and recorded."""
        try:
            self.run.cancel(salvage=self._record_successes)
        finally:
            self._tasks.clear()

    def close(self, completed: bool = False) -> None:
        self._is_open = False
        self.run.close(completed=completed)
        self._reporting.shutdown(wait=False, cancel_futures=True)
        if self._tasks:
            logger.warning("Jobs that were queued go on. Run the same command to pick them up.")

    def _record_successes(self) -> None:
        self._reporting.submit(lambda: None).result()
        internals.scheduler.record_successes(self._workflow)

    def forget_pending(self) -> None:
        if not self.run.earlier.leaves_work:
            self.old_outputs.give_up(internals.dag.all_jobs(self._workflow))

    def _note_start(self, stages: Mapping[Task, int]) -> None:
        """On a thread of the run."""
        members = []
        for task, count in stages.items():
            if job := self._jobs.get(task):
                members += members_of(job, count)
        self.old_outputs.note_start(members)

    def wind_down(self) -> None:
        """A local run starts nothing new after a failure. A job that waits alone for a node has its
        place among --jobs, so it goes on, unless that would cost an old output."""
        if not self._is_winding_down:
            self._is_winding_down = True
            self.run.wind_down(
                task
                for job, task in self._tasks.items()
                if not any(map(self.old_outputs.has_started, members_of(job)))
                if task.request.pack > 1 or self.old_outputs.has_any(job)
            )

    def awaits_verdict(self, adopted: list[Job]) -> bool:
        if not self._workflow.execution_settings.keep_going:
            failed = (job for job in adopted if self.run.earlier.has_failed_job_for(*identity(job)))
            self._adopted_failures.update(failed)
        return bool(self._adopted_failures)

    def _fetch_from_cache(self, job: Job) -> bool:
        if not internals.cache.is_cached(self._workflow, job):
            return False
        self.old_outputs.clear_now([job])
        return internals.cache.fetch_from_cache(self._workflow, job)

    def _submit(self, batch: dict[Job, Rendering]) -> None:
        self._tasks |= {job: rendering.task for job, rendering in batch.items()}
        self._jobs |= {rendering.task: job for job, rendering in batch.items()}
        tasks = [(one.task, partial(self._rebuild, job)) for job, one in batch.items()]
        for (job, rendering), future in zip(batch.items(), self.run.submit_all(tasks), strict=True):
            future.add_done_callback(partial(self._note_end, job, rendering))

    def _rebuild(self, job: Job, grown: Request) -> Task:
        """A worker of the run asks this. Rendering is safe only on the scheduler's thread."""
        answer: Future[Task] = Future()
        self._to_rebuild.append((partial(self.renderer.render, job, grown), answer))
        self._ask_for_a_round()
        return answer.result()

    def can_adopt(self, job: Job) -> bool:
        run, renderer = self.run, self.renderer
        if not run.earlier.has_job_for(*identity(job)):
            return False
        renderer.refresh()
        try:
            renderer.fetch_inputs(job)
            renderer.updates.begin(members_of(job))
            return run.earlier.can_adopt(renderer.render(job).task)
        except (LinkError, LoginError, RemoteError):
            raise
        except Exception:  # noqa: BLE001 - it is reported when the job is started
            return False

    def _render(self, job: Job) -> Rendering | None:
        renderer = self.renderer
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
        more_to_come = self._more_to_come or any(
            one.rule.is_checkpoint for one in rendering.members
        )
        request = self._selection.with_pack(job, rendering.task.request)
        request = replace(request, more_to_come=more_to_come)
        version = "" if job.is_group() else rule_version(job.rule)
        return replace(rendering, task=replace(rendering.task, request=request, version=version))

    def _note_end(self, job: Job, rendering: Rendering, future: Future[Outcome]) -> None:
        if not future.cancelled() and self._is_open:
            self._reporting.submit(self._report, job, rendering, future)

    def _report(self, job: Job, rendering: Rendering, future: Future[Outcome]) -> None:
        with self._handing_on_errors():
            outcome = future.result()
            for path, (_, file) in rendering.expendable.items():
                source = TaskOutput(outcome.task, path) if path in outcome.deleted_temps else None
                rendering.makers.note_deleted_temps(file, source)
            if outcome.succeeded:
                self.old_outputs.note_success(job, outcome)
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

    def try_again(self) -> None:
        """On the scheduler's thread, where rendering is safe. Snakemake sees one long job."""
        while self._to_rebuild:
            render, answer = self._to_rebuild.popleft()
            try:
                answer.set_result(render().task)
            except Exception as error:  # noqa: BLE001 - handed on to the worker that asked
                answer.set_exception(error)
        batch: dict[Job, Rendering] = {}
        while self._lacking and self._is_open:
            job, rendering, outcome, lack = self._lacking.popleft()
            again = partial(self.renderer.render_again, job, outcome)
            verdict = second_try.prepare(rendering, outcome, lack, again, self._reporter.say_once)
            if isinstance(verdict, Outcome):
                self._reporting.submit(self._conclude, job, rendering, verdict)
            else:
                job.attempt += outcome.retries
                self._adopted_failures.discard(job)
                del self._jobs[self._tasks[job]]
                self.run.replace(self._tasks[job], "it needed something undeclared")
                self._reporter.rendered(verdict)
                batch[job] = self._with_hints(job, verdict)
        if batch:
            self._submit(batch)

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


def project_name(workflow: Workflow) -> str:
    """By which a later run finds its jobs."""
    return json.dumps([os.getcwd(), str(workflow.main_snakefile)])
