"""Snakemake's scheduler: its loop, its choice of jobs, and its limits."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    has,
    needs,
    private,
    replaced,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Job, Workflow


@needs(
    Feature.CORE,
    "scheduling.job_scheduler:JobScheduler.schedule",
    "scheduling.job_scheduler:JobScheduler._executor",
)
@contextmanager
def around_scheduling(
    workflow: Workflow, action: Callable[[Any, Callable[[], bool]], bool]
) -> Iterator[None]:
    """Have `action(executor, schedule)` called in place of the scheduler's loop."""
    scheduler_class = private("scheduling.job_scheduler:JobScheduler")
    original = scheduler_class.schedule

    def schedule(scheduler: Any) -> bool:
        loop: Callable[[], bool] = functools.partial(original, scheduler)
        return action(scheduler._executor, loop) if scheduler.workflow is workflow else loop()

    with replaced(scheduler_class, "schedule", schedule):
        yield


@needs(
    Feature.CORE,
    "scheduling.job_scheduler:JobScheduler._error_jobs",
    "scheduling.job_scheduler:JobScheduler._open_jobs",
)
def in_each_round(workflow: Workflow, action: Callable[[], None]) -> Callable[[], None]:
    """Have `action` called on the scheduler's thread. Gives a way to ask for a round."""
    scheduler = workflow.scheduler
    error_jobs = scheduler._error_jobs

    def act_afterwards() -> None:
        error_jobs()
        action()

    scheduler._error_jobs = act_afterwards
    ask: Callable[[], None] = scheduler._open_jobs.release
    return ask


@needs(Feature.CORE, "scheduling.job_scheduler:JobScheduler._handle_error", "jobs:Job.postprocess")
def clean_up_only_after(workflow: Workflow, has_started: Callable[[Job], bool]) -> None:
    """Snakemake would delete the outputs of any failed job, and write new records for them.

    Of a group, each member is asked about.
    """
    scheduler = workflow.scheduler
    handle_error = scheduler._handle_error

    def handle_own_error(job: Job, postprocess_job: bool = True) -> None:
        members = list(job.jobs) if job.is_group() else [job]
        if postprocess_job and not all(map(has_started, members)):
            postprocess_job = False
            for member in filter(has_started, members):
                workflow.async_run(member.postprocess(error=True))
        handle_error(job, postprocess_job=postprocess_job)

    scheduler._handle_error = handle_own_error


@needs(
    Feature.CORE,
    "scheduling.job_scheduler:JobScheduler._finish_jobs",
    "scheduling.job_scheduler:JobScheduler._tofinish",
    "scheduling.job_scheduler:JobScheduler._lock",
    "scheduling.job_scheduler:JobScheduler.running",
    "scheduling.job_scheduler:JobScheduler.update_checkpoint_dependencies",
)
def record_successes(workflow: Workflow) -> None:
    """Those that were reported, once an interruption has ended the loop that would do it."""
    scheduler = workflow.scheduler
    with scheduler._lock:
        # It may have come halfway through them.
        scheduler._tofinish[:] = [job for job in scheduler._tofinish if job in scheduler.running]
        scheduler.update_checkpoint_dependencies = False
        scheduler._finish_jobs()


@needs(Feature.CORE, "scheduling.job_scheduler:JobScheduler._errors")
def is_stopping(workflow: Workflow) -> bool:
    """Whether it starts nothing new, since a job has failed for good."""
    return bool(workflow.scheduler._errors) and not workflow.execution_settings.keep_going


@needs(Feature.NO_RATE_LIMIT, "settings.types:SchedulingSettings.max_jobs_per_timespan")
def lift_default_rate_limit(workflow: Workflow) -> None:
    """The default of 100 jobs a second is meant for single submissions. Ours are batched."""
    if not has(Feature.NO_RATE_LIMIT):
        return
    settings = workflow.scheduling_settings
    limit = settings.max_jobs_per_timespan
    if limit is not None and (limit.max_jobs, limit.timespan) == (100, 1):
        settings.max_jobs_per_timespan = None


@needs(
    Feature.QUICK_SELECTION,
    "scheduling.job_scheduler:JobScheduler.job_selector",
    "scheduling.job_scheduler:JobScheduler.update_available_resources",
    "scheduling.job_scheduler:JobScheduler.global_resources",
    "scheduling.job_scheduler:JobScheduler.resources",
    "scheduling.job_scheduler:JobScheduler.job_rate_limiter",
    "scheduling.job_scheduler:JobScheduler._scheduler",
    "scheduling.job_scheduler:JobScheduler._lock",
)
def select_jobs_with(workflow: Workflow, choose: Callable[[Iterable[Job], int], list[Job]]) -> None:
    """Let `choose(ready, room)` pick jobs, if `--jobs` is the only limit and the scheduler is one
    of Snakemake's own. Any other limit needs their knapsack solvers."""
    if not has(Feature.QUICK_SELECTION):
        return
    scheduler = workflow.scheduler
    limits = {name for name, limit in scheduler.global_resources.items() if limit != sys.maxsize}
    is_builtin = type(scheduler._scheduler).__module__.startswith("snakemake.")
    if limits - {"_nodes"} or scheduler.job_rate_limiter or not is_builtin:
        return

    def job_selector(ready: Iterable[Job]) -> list[Job]:
        with scheduler._lock:
            chosen = choose(ready, scheduler.resources["_nodes"])
            scheduler.update_available_resources(chosen)
        return chosen

    scheduler.job_selector = job_selector


@needs(
    Feature.FEWER_ROUNDS,
    "scheduling.job_scheduler:JobScheduler._finish_jobs",
    "scheduling.job_scheduler:JobScheduler._open_jobs",
)
def skip_empty_rounds(workflow: Workflow) -> None:
    """Each job that ends asks for a round of the scheduler, though one round handles them all."""
    if not has(Feature.FEWER_ROUNDS):
        return
    scheduler = workflow.scheduler
    finish_jobs = scheduler._finish_jobs

    def finish_all_jobs() -> None:
        while scheduler._open_jobs.acquire(blocking=False):
            pass
        finish_jobs()

    scheduler._finish_jobs = finish_all_jobs


@needs(
    Feature.STEERING,
    "scheduling.job_scheduler:JobScheduler.job_selector",
    "scheduling.job_scheduler:JobScheduler._free_resources",
)
def steer_selection(
    workflow: Workflow,
    select: Callable[[Iterable[Job], Callable[[Iterable[Job]], list[Job]]], list[Job]],
    frees_resources: Callable[[Job], bool],
) -> None:
    """Let `select(ready, usual)` pick jobs. Only those that `usual` picks take resources."""
    scheduler = workflow.scheduler
    usual, free = scheduler.job_selector, scheduler._free_resources
    scheduler.job_selector = lambda ready: select(ready, usual)
    scheduler._free_resources = lambda job: frees_resources(job) and free(job)


@needs(Feature.DETACHING, "scheduling.job_scheduler:JobScheduler.running")
def has_running_jobs(workflow: Workflow) -> bool:
    return bool(workflow.scheduler.running)


@needs(Feature.DETACHING, "scheduling.job_scheduler:JobScheduler.failed")
def has_failed(workflow: Workflow, job: Job) -> bool:
    return job in workflow.scheduler.failed


@needs(Feature.CORE, "scheduling.job_scheduler:JobScheduler.global_resources")
def job_limit(workflow: Workflow) -> int | None:
    limit: int = workflow.scheduler.global_resources["_nodes"]
    return None if limit == sys.maxsize else limit


@needs(Feature.CORE, "scheduling.job_scheduler:JobScheduler.global_resources")
def resource_limits(workflow: Workflow) -> dict[str, int]:
    """What --resources allows at a time."""
    limits = workflow.scheduler.global_resources.items()
    return {name: limit for name, limit in limits if limit != sys.maxsize and name[0] != "_"}


@needs(
    Feature.CORE,
    "scheduling.job_scheduler:JobScheduler._errors",
    "scheduling.job_scheduler:JobScheduler._executor_error",
    "scheduling.job_scheduler:JobScheduler._user_kill",
)
def ended_well(workflow: Workflow) -> bool:
    scheduler = workflow.scheduler
    return not (scheduler._errors or scheduler._executor_error or scheduler._user_kill)
