"""What must happen before Snakemake builds the DAG, locks the folder and deploys software."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from snakemake_interface_executor_plugins.settings import SharedFSUsage

from snakemake_executor_plugin_condorssh import internals, variables
from snakemake_executor_plugin_condorssh.executor import Executor
from snakemake_executor_plugin_condorssh.internals import Workflow
from snakemake_storage_plugin_condorssh import StorageProvider

if TYPE_CHECKING:
    from condorctl_core.config import Config


def install() -> None:
    internals.check()
    variables.watch()
    internals.around_execution("condorssh", _prepared)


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
def _prepared(workflow: Workflow) -> Iterator[None]:
    # Users of the official plugin pass `--shared-fs-usage none`, which would switch off ensure().
    workflow.storage_settings.shared_fs_usage = SharedFSUsage.all()
    # A job that a killed run had half recorded is adopted again, so this costs no work.
    internals.rerun_incomplete(workflow)

    with ExitStack() as stack:

        def prepare() -> None:
            from snakemake_executor_plugin_condorssh.local_rules import keep_on_laptop
            from snakemake_executor_plugin_condorssh.locks import signed_locks

            internals.check_rules(workflow)
            keep_on_laptop(workflow)
            internals.lift_default_rate_limit(workflow)
            stack.enter_context(internals.around_scheduling(workflow, partial(_schedule, workflow)))
            stack.enter_context(internals.software_only_for_local_jobs(workflow))
            if not workflow.dryrun:
                stack.enter_context(signed_locks(workflow))

        internals.before_dag(workflow, prepare)
        yield


def _schedule(workflow: Workflow, executor: object, run_scheduler: Callable[[], bool]) -> bool:
    """Under --dry-run and --touch, the executor is one of Snakemake's."""
    if isinstance(executor, Executor):
        return executor.schedule(run_scheduler)
    if workflow.dryrun:
        from snakemake_executor_plugin_condorssh.software_survey import for_a_dry_run

        for_a_dry_run(workflow, StorageProvider.executors_config or partial(pool_config, None))
    return run_scheduler()
