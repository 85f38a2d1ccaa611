"""How a call of Snakemake starts, and what it was asked for."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    needs,
    private,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Workflow


@needs(Feature.CORE, "api:DAGApi.execute_workflow", "api:WorkflowApi._workflow")
def around_execution(executor: str, context: Callable[[Workflow], Any]) -> None:
    """Enter `context(workflow)` whenever that executor is asked for, dry runs included."""
    dag_api = private("api:DAGApi")
    original = inspect.unwrap(dag_api.execute_workflow)

    @functools.wraps(original)
    def execute_workflow(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (args[0] if args else kwargs.get("executor")) != executor:
            return original(self, *args, **kwargs)
        with context(self.workflow_api._workflow):
            return original(self, *args, **kwargs)

    dag_api.execute_workflow = execute_workflow


@needs(Feature.CORE, "workflow:Workflow._build_dag")
def before_dag(workflow: Workflow, action: Callable[[], None]) -> None:
    """Run `action` once the Snakefile is read, and before the folder is locked."""
    build = workflow._build_dag

    def build_dag() -> None:
        action()
        build()

    workflow._build_dag = build_dag


@needs(Feature.CORE, "workflow:Workflow._build_dag")
def after_dag(workflow: Workflow, action: Callable[[], None]) -> None:
    build = workflow._build_dag

    def build_dag() -> None:
        build()
        action()

    workflow._build_dag = build_dag


@needs(Feature.CORE, "settings.types:DAGSettings.force_incomplete")
def rerun_incomplete(workflow: Workflow) -> bool:
    """Gives whether that changes anything."""
    was_on, workflow.dag_settings.force_incomplete = workflow.dag_settings.force_incomplete, True
    return not was_on


@needs(Feature.DETACHING, "workflow:Workflow._onsuccess")
def skip_onsuccess(workflow: Workflow) -> None:
    workflow._onsuccess = lambda _: None


def goal(workflow: Workflow) -> list[object]:
    """The arguments that decide which jobs a call wants."""
    settings, config = workflow.dag_settings, workflow.config_settings
    selections = settings.targets, settings.until, settings.omit_from, settings.allowed_rules
    names = [sorted(map(str, selection or ())) for selection in selections]
    return [names, str(settings.batch), repr(config.config), list(map(str, config.configfiles))]


@needs(
    Feature.CORE, "sourcecache:SourceCache.runtime_cache_path", "sourcecache:SourceCache.cache_path"
)
def source_cache_folders(workflow: Workflow) -> list[str]:
    """The cache of this call, then the lasting one, which may hold the first."""
    cache = workflow.sourcecache
    return [str(cache.runtime_cache_path), str(cache.cache_path)]


def local_basedir(workflow: Workflow) -> str | None:
    basedir = str(workflow.basedir)
    return basedir if os.path.isdir(basedir) else None


@needs(Feature.CORE, "workflow:Workflow.included")
def loaded_files(workflow: Workflow) -> list[str]:
    """The Snakefiles and config files."""
    snakefiles = (file.get_path_or_uri(secret_free=True) for file in workflow.included)
    return [str(file) for file in (*snakefiles, *workflow.configfiles) if os.path.isfile(file)]
