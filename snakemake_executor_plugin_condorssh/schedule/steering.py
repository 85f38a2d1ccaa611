"""Decides which of Snakemake's ready jobs it may start, where a DAG has a say in that."""

from collections.abc import Callable, Iterable

from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow

Selector = Callable[[Iterable[Job]], list[Job]]


class _OnlyPoolJobsLeft(BaseException):
    """Passes through Snakemake's scheduler, which takes any Exception for a crash."""


class Steering:
    """Jobs whose work is done or under way start at once, since they add nothing to the queue.

    With `holds_back`, no other job goes to the pool. Nor does any start while `awaits_verdict`,
    which is given the newly adopted jobs: a failure that has stopped a DAG must stop this run too.
    """

    def __init__(
        self,
        workflow: Workflow,
        can_adopt: Callable[[Job], bool],
        awaits_verdict: Callable[[list[Job]], bool],
        holds_back: bool,
    ) -> None:
        self._awaits_verdict = awaits_verdict
        self._workflow = workflow
        self._can_adopt = can_adopt
        self._holds_back = holds_back
        self._examined: set[Job] = set()
        self._adopted: set[Job] = set()

    def schedule(self, run_scheduler: Callable[[], bool]) -> bool | None:
        """Whether all went well, or None if only jobs that are held back are left."""
        internals.require(internals.Feature.DETACHING)
        internals.require(internals.Feature.STEERING)
        internals.scheduler.steer_selection(self._workflow, self._select, self._has_resources)
        try:
            return run_scheduler()
        except _OnlyPoolJobsLeft:
            return None

    def _has_resources(self, job: Job) -> bool:
        """Asked once, at its end. Its retry takes them like any job."""
        was_adopted = job in self._adopted
        self._adopted.discard(job)
        return not was_adopted

    def _select(self, ready: Iterable[Job], usual: Selector) -> list[Job]:
        new = [job for job in ready if job not in self._examined and not job.is_local]
        self._examined.update(new)
        adopted = set(filter(self._can_adopt, new))
        self._adopted |= adopted
        others = [job for job in ready if job not in adopted]
        if self._awaits_verdict(list(adopted)):
            return list(adopted)
        if self._holds_back:
            workflow = self._workflow
            others = [
                job for job in others if job.is_local or internals.cache.is_cached(workflow, job)
            ]
            if not (adopted or others or internals.scheduler.has_running_jobs(workflow)):
                raise _OnlyPoolJobsLeft
        return [*adopted, *(usual(others) if others else ())]
