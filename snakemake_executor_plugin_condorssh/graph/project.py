"""A workflow's folders as a project, and the words of a Snakefile."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from condorctl_core.model.config import Config
from condorctl_core.project.layout import Project, spellings_of
from condorctl_core.project.wording import Wording
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Workflow
from snakemake_executor_plugin_condorssh.storage.pool_storage import local_default_prefix
from snakemake_storage_plugin_condorssh.queries import without_prefix

RECORDS = Path(".snakemake/condorssh")


@dataclass(frozen=True)
class _WorkflowProject(Project):
    """With the pool as default storage, Snakemake puts `storage_prefix` in front of all paths."""

    storage_prefix: str | None = None

    def plain(self, text: str) -> str:
        return without_prefix(text, self.storage_prefix) if self.storage_prefix else text


class RuleWording(Wording):
    def subject(self, name: str) -> str:
        return f"Rule {name}"

    def to_send(self, name: str) -> str:
        return f'add "{name}" to the rule\'s input'

    def to_declare(self, patterns: Sequence[str]) -> str:
        listed = ", ".join(f'"{pattern}"' for pattern in patterns)
        return f"add `input: {listed}`"

    def to_leave_out(self, name: str) -> str:
        return f'add `leave_out="{name}"` to the rule\'s resources'

    def to_pass(self, variable: str) -> str:
        return f'add `envvars: "{variable}"` to the Snakefile, or pass `--envvars {variable}`'

    def to_bring_software(self) -> str:
        return (
            "give the rule `conda:` (with `--sdm conda`) or `container:` (with `--sdm apptainer`)"
        )

    def to_keep_new(self) -> str:
        return "declare it as an output"

    def to_keep_change(self, name: str) -> str:
        return f'declare `update("{name}")` as an output'


def project_of(workflow: Workflow, config: Config) -> Project:
    cwd, *other_spellings = spellings_of(os.getcwd())
    roots = [cwd]
    if basedir := internals.execution.local_basedir(workflow):
        # In the standard layout, config/ and resources/ lie beside workflow/.
        top = os.path.dirname(basedir) if os.path.basename(basedir) == "workflow" else basedir
        roots += [os.path.abspath(top), os.path.realpath(top)]
    caches = internals.execution.source_cache_folders(workflow)
    return _WorkflowProject(
        cwd=cwd,
        roots=tuple(dict.fromkeys([*roots, *other_spellings])),
        config=config,
        wording=RuleWording(),
        records=RECORDS.absolute(),
        moved={folder: f".sources/{number}" for number, folder in enumerate(caches)},
        storage_prefix=local_default_prefix(workflow, config),
    )
