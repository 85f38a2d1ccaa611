"""Says why a job cannot have a file, and what the user can do."""

import os

from condorctl_core.laptop import slashed
from condorctl_core.project import names
from condorctl_core.project.layout import Project
from condorctl_core.project.ledger import Loss
from condorctl_core.project.scan import MOST_LISTED
from condorctl_core.software.texts import credentials
from condorctl_core.text import printable


def both_ways(path: str, project: Project) -> str:
    name, wording = project.shown(path), project.wording
    return printable(
        f"To send it, {wording.to_send(name)}. To run without it, {wording.to_leave_out(name)}."
    )


def about_loss(path: str, loss: Loss, project: Project) -> str:
    """Only the jobs of a workflow have ancestors."""
    name, rule = printable(project.shown(path)), printable(loss.rule)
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
    folder = slashed.commonpath(paths) if len(paths) > 1 else ""
    if not os.path.isdir(folder) or names.is_too_general(folder, project):
        return []
    return [printable(f"To send them all, {project.wording.to_send(project.shown(folder))}.")]


def about_withheld(path: str, project: Project, is_temporary: bool) -> str:
    if names.is_above(path, project):
        cause = "all users share" if names.is_for_all_users(path) else "has too many names"
        return printable(
            f"The job lists {path}, a folder above the project that {cause}. Let it name the files "
            "that it needs there, or move them and the project into a folder of their own."
        )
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
    name = printable(project.shown(path))
    return f"{name} was not sent, because it {cause}. {both_ways(path, project)}"
