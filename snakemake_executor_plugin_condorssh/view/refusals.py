"""Says why a job cannot have a file, and what the user can do."""

import os

from condorctl_core.project import credentials
from condorctl_core.text import printable, some_of
from snakemake_executor_plugin_condorssh.paths import Project
from snakemake_executor_plugin_condorssh.view import names
from snakemake_executor_plugin_condorssh.view.ledger import Loss
from snakemake_executor_plugin_condorssh.view.sources import MOST_LISTED


def shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("../../") else relative


def some_paths(paths: list[str]) -> str:
    return some_of(list(map(shown, paths)))


def both_ways(path: str) -> str:
    return printable(
        f'To send it, add "{shown(path)}" to the rule\'s input. To run without it, add '
        f'`leave_out="{shown(path)}"` to the rule\'s resources.'
    )


def about_loss(path: str, loss: Loss) -> str:
    name, rule = printable(shown(path)), printable(loss.rule)
    if loss.how == "deleted":
        return (
            f"Rule {rule} deleted {name} on its node, and this job would still find it. Let that "
            "rule keep it, or mark it as `temp()`."
        )
    if loss.how == "changed":
        return (
            f"Rule {rule} changed {name} on its node, and this job would get the old version. "
            "If an earlier run has only left it here, delete it and run that rule again. Otherwise "
            f'let that rule write a new file, or move it from its input to `update("{name}")` in '
            "its output."
        )
    return (
        f"Rule {rule} wrote {name}, which stayed on its node. Declare it as an output of that "
        f'rule, and as an input of this one. To run without it, add `leave_out="{name}"` to this '
        "rule's resources."
    )


def about_all(paths: list[str], project: Project) -> list[str]:
    """For the many hidden files of one folder, as a Zarr store has."""
    folder = os.path.commonpath(paths) if len(paths) > 1 else ""
    if not os.path.isdir(folder) or names.is_too_general(folder, project):
        return []
    return [printable(f'To send them all, add "{shown(folder)}" to the rule\'s input.')]


def about_withheld(path: str, project: Project, is_temporary: bool) -> str:
    limit = f"is beyond `undeclared_limit` ({project.config.undeclared_limit} MB for a job)"
    if os.path.isdir(path):
        cause = f"has more than {MOST_LISTED:,} names"
    elif names.is_hidden(path, project):
        cause = "is hidden"
    elif credentials.is_credential(path):
        cause = "looks like a credential"
    elif is_temporary:
        cause = "is temporary or not finished"
    else:
        cause = limit if os.path.exists(path) else "is not on this machine"
    return f"{printable(shown(path))} was not sent, because it {cause}. {both_ways(path)}"
