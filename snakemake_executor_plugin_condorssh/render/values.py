"""A job's resources as its node will see them, and the values that cannot be known yet."""

import os
import tempfile
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from condorctl_core.errors import TaskError
from condorctl_core.model.task import TMPDIR, Request
from condorctl_core.project.tree import Tree
from condorctl_core.text import some_of
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job

_NODES_OWN_TMPDIRS = ("/tmp", "/var/tmp", "/dev/shm")


def node_resources(job: Job, tree: Tree, grown: Request | None) -> Any:
    """`grown` has the memory and disk that the job gets instead of what its rule asks for."""
    own: dict[str, Any] = dict(job.resources.items()) | {"tmpdir": _tmpdir(job, tree)}
    for name, size in (("mem", grown and grown.memory_mb), ("disk", grown and grown.disk_mb)):
        if size and isinstance(own.get(f"{name}_mb"), int) and size > own[f"{name}_mb"]:
            own |= {f"{name}_mb": size, f"{name}_mib": size * 10**6 // 2**20, name: f"{size} MB"}
    own = {name: str(value) if isinstance(value, str) else value for name, value in own.items()}
    return type(job.resources)(fromdict=own)


def refuse_unknown_values(
    job: Job, members: list[Job], is_deleted_temp: Callable[[str], bool]
) -> None:
    """A local run works out a job's values once its inputs exist. A group cannot wait for that."""
    if deleted_temps := [str(file) for file in job.input if is_deleted_temp(file)]:
        raise TaskError(
            f"Rule {job.rule.name} uses params or resources that are computed from "
            f"{some_of(deleted_temps)}, which the DAG has deleted. Add the argument `input` to the "
            "function that reads it, and that file is made again."
        )
    outputs = (file for member in members for file in member.output)
    made = {file for file in outputs if not internals.files.is_flagged(file, "pipe", "service")}
    if awaited := [str(file) for file in job.input if file in made]:
        raise TaskError(
            f"Rule {job.rule.name} uses params or resources that are computed from "
            f"{some_of(awaited)}, which the same group is yet to make. Take that rule out of the "
            "group, or give them fixed values, also those of --default-resources."
        )


def _tmpdir(job: Job, tree: Tree) -> str:
    name = job.resources.get("tmpdir")
    if name == internals.jobs.UNKNOWN:
        name = internals.jobs.computed_tmpdir(job)
        if name == tempfile.gettempdir():
            return TMPDIR
    if not name or name == internals.jobs.UNKNOWN:
        return TMPDIR
    name = str(name)
    if name.rstrip("/") in _NODES_OWN_TMPDIRS or tree.project.is_in_place(name):
        return name
    if os.path.isabs(name):
        # A folder of the laptop. The job's own is what the user is after.
        return TMPDIR
    tree.add_folder(name)
    return name


def rewrite_value(tree: Tree, value: Any) -> Any:
    """Like `Tree.rewrite`, for the paths inside a parameter. Other objects stay as they are."""
    if isinstance(value, str | PurePath):
        text = tree.rewrite(str(value))
        if text == str(value):
            return value
        return text if isinstance(value, str) else type(value)(text)
    if internals.values.is_named_list(value):
        return internals.values.named_list(value, (rewrite_value(tree, item) for item in value))
    if type(value) in (list, tuple):
        return type(value)(rewrite_value(tree, item) for item in value)
    if type(value) is dict:
        return {key: rewrite_value(tree, item) for key, item in value.items()}
    return value
