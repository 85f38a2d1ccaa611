"""What the storage provider needs of Snakemake whatever the command, `--summary` included."""

import functools
import os

from snakemake.logging import logger

from condorctl_core.text import printable
from condorctl_core.units import format_bytes
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Workflow
from snakemake_storage_plugin_condorssh import StorageObject, StorageProvider


@functools.cache
def install() -> None:
    internals.require(internals.Feature.CORE)
    internals.require(internals.Feature.STORAGE)
    internals.storage.before_every_dag(_use_laptops_source_files)
    internals.storage.on_reading_a_checkpoint(_fetch_checkpoint_output)


def fetch(stored: StorageObject, reason: str) -> None:
    """Make the local copy, unless it is up to date."""
    path = stored.local_path()
    if path.exists() and abs(os.path.getmtime(path) - stored.mtime()) < 0.001:
        return
    if not stored.laptop_file:
        size = format_bytes(stored.size())
        logger.warning(f"Fetching {printable(stored.query)} ({size}), since {reason}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    stored.retrieve_object()


def _use_laptops_source_files(workflow: Workflow) -> None:
    """As the default provider, let the laptop supply what no job has made."""
    provider, prefix = internals.storage.default_storage(workflow)
    if isinstance(provider, StorageProvider):
        provider.default_prefix = prefix
        provider.is_source_file = functools.cache(
            functools.partial(internals.storage.is_source, workflow)
        )


def _fetch_checkpoint_output(file: str) -> None:
    """Input functions list or open it as a local path, and would find nothing."""
    stored = internals.storage.storage_object(file)
    if isinstance(stored, StorageObject) and stored.retrieve and stored.exists():
        fetch(stored, "it is a checkpoint's output")
