"""Puts aside the files that a job has written and that may not take their place.

They go to a folder of the task's own, in the run's folder, which no job is ever sent. A rerun
replaces those of the same name, as it would in the project.
"""

import hashlib
import os
from pathlib import Path
from urllib.parse import quote

from condorctl_core.laptop import disks, slashed
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model.results import Result
from condorctl_core.model.task import Task
from condorctl_core.model.task_paths import top_of

FOLDER = "undeclared"

_LONGEST_NAME = 100


def folder_of(task: Task, run_folder: Path) -> Path:
    names = [_as_file_name(text) for text in (task.name, task.label) if text]
    return run_folder.joinpath(FOLDER, *names)


def destinations(task: Task, result: Result, run_folder: Path) -> dict[str, Path]:
    """Of those that fit the task's limit, by their paths in the task."""
    if not task.view or task.patterns or result.traces.has_met_a_stand_in:
        return {}
    task_folder = folder_of(task, Path()).as_posix()
    outputs = {output.path for output in task.outputs}
    found, spare_bytes, added = {}, task.view.by_product_bytes, set(result.traces.added)
    for path, file in sorted(result.kept.items(), key=lambda item: item[1].size):
        if file.size <= spare_bytes and not top_of(path, outputs):
            spare_bytes -= file.size
            name = _name_of(path, task.workdir)
            name = f"{name}.added" if path in added else name
            found[path] = f"{task_folder}/{name}"
    others = disks.other_names(found.values(), run_folder)
    return {path: run_folder / others.get(name, name) for path, name in found.items()}


def _name_of(path: str, workdir: str) -> str:
    if path.startswith(f"{workdir}/"):
        return path.removeprefix(f"{workdir}/")
    home = slashed.realpath(Path.home())
    if path_of(path).startswith(f"{home}/"):
        return f"_home{path_of(path).removeprefix(home)}"
    return f"_root/{path}"


def _as_file_name(text: str) -> str:
    """No two texts get the same."""
    name = quote(os.fsencode(text.replace(", ", ",")), safe="=,+")
    name = disks.Disk().allowed(name)
    if len(name) <= _LONGEST_NAME and name.strip("."):
        return name
    return f"{name[:_LONGEST_NAME]}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:12]}"
