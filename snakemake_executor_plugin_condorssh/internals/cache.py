"""Snakemake's cache of outputs between workflows."""

from typing import Any

from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    needs,
    private,
    require,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Job, Workflow
from snakemake_executor_plugin_condorssh.internals.storage import storage_object


@needs(Feature.CACHE, "rules:Rule.cache")
def _cache(workflow: Workflow, job: Job) -> Any:
    if workflow.workflow_settings.cache is None:
        return None
    require(Feature.CACHE)
    # Snakemake caches local copies, and a file that stays on the pool has none.
    kinds = {type(storage_object(file)).__module__ for file in job.output}
    stays = any(kind.startswith("snakemake_storage_plugin_condorssh") for kind in kinds)
    cache = None if stays else job.rule.cache
    return cache if cache and cache.output else None


def may_be_cached(workflow: Workflow, job: Job) -> bool:
    return bool(_cache(workflow, job))


def is_cached(workflow: Workflow, job: Job) -> bool:
    cache = None if job.is_group() else _cache(workflow, job)
    return bool(cache and workflow.async_run(cache.exists(job)))


@needs(Feature.CACHE, "exceptions:CacheMissException")
def fetch_from_cache(workflow: Workflow, job: Job) -> bool:
    if cache := _cache(workflow, job):
        try:
            workflow.async_run(cache.fetch(job))
            return True
        except private("exceptions:CacheMissException"):
            pass
    return False


def store_in_cache(workflow: Workflow, job: Job) -> None:
    if cache := _cache(workflow, job):
        workflow.async_run(cache.store(job))
