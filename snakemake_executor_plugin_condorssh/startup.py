"""What must happen before Snakemake builds the DAG, locks the folder and deploys software."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from snakemake.logging import logger
from snakemake_interface_executor_plugins.settings import SharedFSUsage

from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Workflow
from snakemake_executor_plugin_condorssh.rules import variables
from snakemake_storage_plugin_condorssh import StorageProvider

if TYPE_CHECKING:
    from condorctl_core.model.config import Config

# By their ids, since a workflow has no hash.
_prepared_workflows: set[int] = set()


def install() -> None:
    internals.require(internals.Feature.CORE)
    variables.watch()
    internals.execution.around_execution("condorssh", _prepared)


def share_config(settings: object) -> None:
    """The storage provider may need the pool while the Snakefile is read."""
    StorageProvider.executors_config = partial(pool_config, settings)


def pool_config(settings: object) -> "Config":
    from condorctl_core.config_file import load_config

    start = getattr(settings, "starting_folder", Path.cwd())
    named = getattr(settings, "config", None) or os.environ.get("CONDORCTL_CONFIG")
    file = start / os.path.expanduser(named) if named else None
    return load_config(file, host=getattr(settings, "host", None), folders=[start, Path.cwd()])


@contextmanager
def prepared_late(workflow: Workflow) -> Iterator[None]:
    """Through Snakemake's API, a call may give no settings. We are then loaded only once the DAG is
    built and the folder is locked, so the caller must see to what a killed run has left."""
    if id(workflow) in _prepared_workflows:
        yield
        return
    internals.require(internals.Feature.CORE)
    variables.take_all_since_the_process_began()
    _share_the_filesystem(workflow)
    with _hooked(workflow):
        yield


@contextmanager
def _prepared(workflow: Workflow) -> Iterator[None]:
    _share_the_filesystem(workflow)
    # A job that a killed run had half recorded is adopted again, so this costs no work.
    if internals.execution.rerun_incomplete(workflow):
        internals.execution.after_dag(workflow, partial(_mention_incomplete, workflow))

    with ExitStack() as stack:
        _prepared_workflows.add(id(workflow))
        stack.callback(_prepared_workflows.discard, id(workflow))

        def prepare() -> None:
            from condorctl_core.project.hiding import put_back_all
            from snakemake_executor_plugin_condorssh.outputs.pending import (
                HIDING_PLACE,
                PendingJobs,
            )
            from snakemake_executor_plugin_condorssh.schedule.locks import signed_locks

            put_back_all(HIDING_PLACE)
            pending = PendingJobs(workflow)
            pending.unforce_the_withdrawn()
            internals.dag.force(workflow, pending.forced_outputs())
            stack.enter_context(_hooked(workflow))
            internals.scheduler.lift_default_rate_limit(workflow)
            if not workflow.dryrun and internals.has(internals.Feature.SIGNED_LOCKS):
                stack.enter_context(signed_locks(workflow))

        internals.execution.before_dag(workflow, prepare)
        yield


def _mention_incomplete(workflow: Workflow) -> None:
    outputs = (file for job in internals.dag.unfinished_jobs(workflow) for file in job.output)
    existing = list(filter(os.path.exists, outputs))
    is_ignored = workflow.execution_settings.ignore_incomplete
    if not is_ignored and internals.files.marked_incomplete(workflow, existing):
        logger.warning("Incomplete outputs are made again, as with --rerun-incomplete.")


def _share_the_filesystem(workflow: Workflow) -> None:
    """Users of the official plugin pass `--shared-fs-usage none`, which switches off ensure()."""
    settings = workflow.storage_settings
    if set(settings.shared_fs_usage) != set(SharedFSUsage.all()):
        logger.warning("--shared-fs-usage is ignored: condorssh moves all files by itself.")
        settings.shared_fs_usage = SharedFSUsage.all()


@contextmanager
def _hooked(workflow: Workflow) -> Iterator[None]:
    from snakemake_executor_plugin_condorssh.schedule.local_rules import keep_on_laptop

    internals.logs.hide_dropped_coroutines()
    internals.calls.check_rules(workflow)
    keep_on_laptop(workflow)
    with (
        internals.scheduler.around_scheduling(workflow, partial(_schedule, workflow)),
        internals.software.software_only_for_local_jobs(workflow),
    ):
        yield


def _schedule(workflow: Workflow, executor: object, run_scheduler: Callable[[], bool]) -> bool:
    """Under --dry-run and --touch, the executor is one of Snakemake's, with no `schedule`."""
    if schedule := getattr(executor, "schedule", None):
        return bool(schedule(run_scheduler))
    if workflow.dryrun:
        from snakemake_executor_plugin_condorssh.display.dry_run import show_dry_run

        show_dry_run(workflow, StorageProvider.executors_config or partial(pool_config, None))
    return run_scheduler()
