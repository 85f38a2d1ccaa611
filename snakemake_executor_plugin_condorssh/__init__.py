"""Snakemake's `--executor condorssh`.

Snakemake imports every plugin on every call, so nothing here loads the core.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_executor_plugin_condorssh.executor import Executor, refuse_windows

__all__ = ["Executor", "ExecutorSettings", "common_settings"]


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    # Snakemake builds its flags from these annotations, and does not understand `str | None`.
    config: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={
            "help": "The pool's config file. Otherwise $CONDORCTL_CONFIG, ./condorctl.yaml, "
            "./config.yaml or the one in your config folder."
        },
    )
    host: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"help": "The access point, as you would give it to ssh. Needs no config file."},
    )
    keep_running: bool = field(
        default=False,
        metadata={"help": "On Ctrl-C, leave the jobs running. The same command picks them up."},
    )

    detach: bool = field(
        default=False,
        metadata={
            "help": "Hand the remaining jobs to DAGMan and exit. The same command without this "
            "flag collects them."
        },
    )

    def __post_init__(self) -> None:
        # The only code of a plugin that runs before Snakemake builds the DAG and locks the folder.
        refuse_windows()
        from snakemake_executor_plugin_condorssh import startup

        startup.install()
        # Before `--directory` takes effect.
        self.starting_folder = Path.cwd()
        startup.share_config(self)


# Snakemake is told that the filesystem is shared, and we make that true before a job counts as
# done. Otherwise it would skip ensure(), protected() and timestamps.
common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
    can_transfer_local_files=True,
)
