"""Snakemake's graph of jobs."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    needs,
    require,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Job, Workflow


def all_jobs(workflow: Workflow) -> Iterable[Job]:
    jobs: Iterable[Job] = workflow.dag.jobs
    return jobs


def dag_version(workflow: Workflow) -> object:
    """Changes when a checkpoint changes the DAG."""
    return len(workflow.dag.jobs), len(workflow.dag)


@needs(Feature.CORE, "dag:DAG.needrun_jobs")
def unfinished_jobs(workflow: Workflow) -> list[Job]:
    return list(workflow.dag.needrun_jobs())


@needs(Feature.DETACHING, "dag:DAG.get_job_group", "dag:DAG.dependencies")
def remaining_graph(workflow: Workflow) -> dict[Job, set[Job]]:
    """Each job or group that is still to run, with those of them that it waits for."""
    dag = workflow.dag
    units = {job: dag.get_job_group(job) or job for job in unfinished_jobs(workflow)}
    graph: dict[Job, set[Job]] = {unit: set() for unit in units.values()}
    for job, unit in units.items():
        graph[unit] |= {units[parent] for parent in dag.dependencies[job] if parent in units}
        graph[unit].discard(unit)
    return graph


@needs(Feature.CORE, "dag:DAG.dependencies")
def parents(workflow: Workflow, job: Job) -> Iterable[Job]:
    found: Iterable[Job] = workflow.dag.dependencies.get(job, ())
    return found


@needs(Feature.CORE, "dag:DAG.forcefiles")
def force(workflow: Workflow, outputs: Iterable[str]) -> None:
    """Before the DAG is built. Unlike --forcerun, it makes no targets of them."""
    workflow.dag.forcefiles.update(outputs)


@needs(Feature.CORE, "dag:DAG.reason", "dag:DAG.finished", "jobs:Reason.forced")
def has_passing_reason(workflow: Workflow, job: Job) -> bool:
    """Whether it runs for a reason that the next call may not see."""
    dag = workflow.dag
    return bool(dag.reason(job).forced) or any(map(dag.finished, parents(workflow, job)))


@needs(Feature.CORE, "dag:DAG.dependencies")
def upstream_among(workflow: Workflow, candidates: Iterable[Job], jobs: Iterable[Job]) -> set[Job]:
    """The candidates that these jobs wait for, directly or not, even if they are finished."""
    wanted, seen, waiting = set(candidates), set[Job](), deque(jobs)
    # The nearest first, and no further than needed: a job that gathers may have 10,000 parents.
    while waiting and not wanted <= seen:
        parents = workflow.dag.dependencies[waiting.popleft()].keys() - seen
        seen |= parents
        waiting += parents
    return wanted & seen


def is_upstream(workflow: Workflow, earlier: Job, job: Job) -> bool:
    return bool(upstream_among(workflow, [earlier], [job]))


@needs(Feature.CORE, "dag:DAG.needrun", "dag:DAG.finished")
def is_unfinished(workflow: Workflow, job: Job) -> bool:
    return bool(workflow.dag.needrun(job) and not workflow.dag.finished(job))


@needs(Feature.CORE, "dag:DAG.depending")
def users(workflow: Workflow, job: Job, file: str) -> list[Job]:
    """The unfinished jobs that have this output of the job as input."""
    later = workflow.dag.depending[job].items()
    return [other for other, files in later if file in files and is_unfinished(workflow, other)]


@needs(Feature.CORE, "dag:DAG.targetfiles")
def is_target(workflow: Workflow, file: str) -> bool:
    return file in workflow.dag.targetfiles


@needs(Feature.DETACHING, "dag:DAG.check_and_touch_output")
def overlook_outputs(workflow: Workflow, is_absent: Callable[[str], bool]) -> None:
    """Snakemake would wait for these, as it does not for the temp() files inside a group."""
    require(Feature.DETACHING)
    check = workflow.dag.check_and_touch_output

    async def check_the_others(job: Job, **options: Any) -> None:
        if absent := list(filter(is_absent, job.output)):
            ignored = options.get("ignore_missing_output")
            options["ignore_missing_output"] = ignored is True or [*absent, *(ignored or ())]
        await check(job, **options)

    workflow.dag.check_and_touch_output = check_the_others
