"""Keeps Snakemake's own scheduling from being the slowest part of a large run.

By default each round starts an ILP solver and looks at every file of every ready job. When only
the number of jobs is limited, there is no knapsack to solve, and sorting gives the same priorities.
"""

import functools
import gc
import heapq
import os
from collections.abc import Iterable

from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow

# With Python's 700, collecting garbage takes a tenth of the time that a short job costs us.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def speed_up_scheduling(workflow: Workflow) -> None:
    urgency = functools.cache(_urgency)

    def choose(ready: Iterable[Job], room: int) -> list[Job]:
        jobs = list(ready)
        return jobs if len(jobs) <= room else heapq.nlargest(room, jobs, key=urgency)

    internals.scheduler.select_jobs_with(workflow, choose)
    internals.scheduler.skip_empty_rounds(workflow)
    # The DAG and all modules are here to stay, so the garbage collector need not scan them.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def _urgency(job: Job) -> tuple[float, int, int]:
    """As in Snakemake: priority, then the temporary files that it frees, then the largest input."""
    sizes = {file: os.path.getsize(file) for file in job.input if os.path.isfile(file)}
    temporary = sum(
        size for file, size in sizes.items() if internals.files.is_flagged(file, "temp")
    )
    return job.priority, temporary, sum(sizes.values())
