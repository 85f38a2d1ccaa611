"""One call of Snakemake, from its start to its end. It logs in only once a job needs the pool."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from snakemake.logging import logger
from snakemake_interface_common.exceptions import WorkflowError

from condorctl_core import Config, Run
from condorctl_core.errors import (
    ConfigError,
    LinkError,
)
from condorctl_core.report.summary import closing_words
from condorctl_core.run.earlier_jobs import has_abandoned_jobs
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.display.progress import Progress
from snakemake_executor_plugin_condorssh.display.reporter import Reporter
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.outputs.updates import forget_recorded_updates
from snakemake_executor_plugin_condorssh.render import software_survey
from snakemake_executor_plugin_condorssh.render.task import (
    members_of,
)
from snakemake_executor_plugin_condorssh.schedule import local_rules
from snakemake_executor_plugin_condorssh.schedule.detaching import detach, how_to_follow
from snakemake_executor_plugin_condorssh.schedule.pool_jobs import PoolJobs, project_name
from snakemake_executor_plugin_condorssh.schedule.scheduling import speed_up_scheduling
from snakemake_executor_plugin_condorssh.schedule.selection import Selection
from snakemake_executor_plugin_condorssh.schedule.steering import Steering
from snakemake_executor_plugin_condorssh.startup import pool_config


class _ToSnakemakeLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger.log(record.levelno, record.getMessage())


class Driver:
    def __init__(self, executor: Any) -> None:
        self._executor = executor
        self._workflow = workflow = executor.workflow
        self._reporter = Reporter(executor)
        self._log_handler = _ToSnakemakeLog()
        self._pool: PoolJobs | None = None
        self._unstarted: set[Job] = set()
        self._dag_version: object = None
        self._hooks = ExitStack()
        self._ask_for_a_round: Callable[[], None] = lambda: None
        self._selection = Selection(
            workflow, lambda: self._connect().run, lambda: self._ask_for_a_round()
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
        pool = self._pool
        return pool.run if pool else None

    def _steer(self, run_scheduler: Callable[[], bool]) -> bool:
        is_detaching = getattr(self._executor.executor_settings, "detach", False)
        if not (is_detaching or (self._pool and self._pool.run.earlier.has_adoptable_dag)):
            self._selection.steer(lambda: self._connect().renderer.project.config.scouts)
            return run_scheduler()
        self._selection.steer(lambda: False)
        # Even if all jobs are local so far: a checkpoint may add others.
        pool = self._connect()
        run, renderer = pool.run, pool.renderer
        try:
            run.earlier.look_back()
            internals.dag.overlook_outputs(self._workflow, renderer.makers.is_deleted_temp)
            if is_detaching and (running := run.earlier.running_dags):
                logger.warning(
                    "Nothing was handed over, since a DAG is still running. To run a changed rule "
                    "now, stop the DAG first, or leave out --condorssh-detach."
                )
                logger.warning(how_to_follow(running[0]))
                is_success = True
            else:
                steering = Steering(
                    self._workflow, pool.can_adopt, pool.awaits_verdict, holds_back=is_detaching
                )
                if (all_went_well := steering.schedule(run_scheduler)) is not None:
                    return all_went_well
                renderer.views.is_unattended = True
                detach(
                    self._workflow,
                    run,
                    renderer,
                    pool.old_outputs,
                    self._reporter,
                    self._selection,
                )
                is_success = internals.scheduler.ended_well(self._workflow)
                self._end(completed=True)
        finally:
            self._end()
        internals.execution.skip_onsuccess(self._workflow)
        return is_success

    def start(self, jobs: list[Job]) -> None:
        self._survey()
        self._unstarted.difference_update(member for job in jobs for member in members_of(job))
        self._connect().start(jobs, more_to_come=bool(self._unstarted))

    def release(self, job: Job, has_failed: bool) -> None:
        if self._pool:
            self._pool.release(job, has_failed)

    def finish(self) -> None:
        if not (pool := self._pool):
            return
        self._end(completed=internals.scheduler.ended_well(self._workflow))
        pool.forget_pending()
        packed, refusals = sorted(self._selection.packed_unasked), self._selection.refusals()
        if words := closing_words(pool.run.id, packed, refusals):
            logger.info(words)

    def abort(self, remove_jobs: bool) -> None:
        if not (pool := self._pool):
            return
        dags = pool.run.earlier.running_dags
        try:
            if remove_jobs:
                pool.cancel()
        except KeyboardInterrupt:
            logger.warning(
                "Stopped at once. If `condorctl-core queue` still lists jobs, "
                f"`condorctl-core rm {pool.run.id}` removes them."
            )
        finally:
            self._end()
            if remove_jobs:
                pool.forget_pending()
        for run_id in dags:
            logger.warning(f"The DAG goes on.\n{how_to_follow(run_id)}")

    def _has_started(self, member: Job) -> bool:
        return not self._pool or self._pool.old_outputs.has_started(member)

    def _each_round(self) -> None:
        if self._pool:
            # The failure may be that of a local job.
            if internals.scheduler.is_stopping(self._workflow):
                self._pool.wind_down()
            self._pool.try_again()

    def _load_config(self) -> Config:
        return pool_config(self._executor.executor_settings)

    def _connect(self) -> PoolJobs:
        if self._pool is None:
            config = self._load_config()
            core_log = logging.getLogger("condorctl_core")
            core_log.addHandler(self._log_handler)
            core_log.setLevel(logging.DEBUG)
            core_log.propagate = False
            self._pool = PoolJobs(
                self._executor,
                config,
                self._reporter,
                self._selection,
                lambda: self._ask_for_a_round(),
            )
            self._hooks.enter_context(self._pool.renderer.storage.kept_off_the_laptop())
        return self._pool

    def _end(self, completed: bool = False) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close(completed)
        self._reporter.sum_up()
        logging.getLogger("condorctl_core").removeHandler(self._log_handler)

    def _survey(self) -> None:
        """Refuse bad rules and build software before any job is queued. Checkpoints add jobs."""
        if self._dag_version == (version := internals.dag.dag_version(self._workflow)):
            return
        is_first, self._dag_version = self._dag_version is None, version
        jobs = internals.dag.unfinished_jobs(self._workflow)
        local_rules.check_jobs(jobs)
        started = self._pool.members() if self._pool else set()
        self._unstarted = {job for job in jobs if not job.is_local} - started
        if is_first and self._unstarted:
            pool, say = self._connect(), self._reporter.say_once
            try:
                software = software_survey.survey(pool.renderer.software, self._unstarted, say)
                pool.run.build_software(software)
            except BaseException:
                self._end()
                raise

    def _tidy_after_killed_run(self) -> None:
        """With nothing for the pool to do, Snakemake may never call us again."""
        try:
            if has_abandoned_jobs(self._load_config(), project_name(self._workflow)):
                self._connect()
                self._end(completed=True)
        except (ConfigError, LinkError) as error:
            logger.debug(f"Jobs of earlier runs are left as they are: {error}")
