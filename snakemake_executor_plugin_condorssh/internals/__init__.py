"""Every private Snakemake name that we use, by topic, and nothing else.

The rest of the plugin uses only the executor interface, what Snakemake documents for Snakefiles,
and this package. Each function says which names it `needs`, and for which feature.

If a version lacks one, a speed-up is skipped, and another feature refuses only the workflows that
use it. Nothing is patched under another executor, unless our storage is in use.
"""

from snakemake_executor_plugin_condorssh.internals import (
    cache,
    calls,
    dag,
    execution,
    files,
    jobs,
    locks,
    logs,
    rules,
    scheduler,
    scripts,
    software,
    storage,
    values,
)
from snakemake_executor_plugin_condorssh.internals.names import Feature, has, require
from snakemake_executor_plugin_condorssh.internals.shapes import Job, Rule, Script, Workflow

__all__ = [
    "Feature",
    "Job",
    "Rule",
    "Script",
    "Workflow",
    "cache",
    "calls",
    "dag",
    "execution",
    "files",
    "has",
    "jobs",
    "locks",
    "logs",
    "require",
    "rules",
    "scheduler",
    "scripts",
    "software",
    "storage",
    "values",
]
