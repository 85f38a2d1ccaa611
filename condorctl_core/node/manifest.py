"""The format of the manifest, which the laptop writes (run/prepare/manifest_writer.py) as JSON.

Paths start at the root of the task's tree. In texts, ROOT stands for that root.
"""

import json
import os
from typing import Any, Literal, NamedTuple

from condorctl_core.node.laptop_tools import Git, Programs, decode_git

JOB_FILE = "manifest/job.json"
SETUP_FILE = "manifest/job_setup"
# The digest of the small Python, for start.sh.
PYTHON_FILE = "manifest/python"


def task_file(position: int) -> str:
    return f"manifest/{position}.json"


PlacementKind = Literal[
    "copy", "move", "rename", "duplicate", "text", "link", "shared link", "offer", "folder", "pipe"
]


class Placement(NamedTuple):
    """How a path comes to be. Its `source` is, by kind:

    copy, move          a file of the sandbox that is named by its digest
    rename, duplicate   something else of the sandbox
    text                the contents
    link, shared link   the target, which for the second is a path that the nodes share
    offer               the name of an earlier job's offer, in a DAG
    """

    kind: PlacementKind
    path: str
    source: str = ""
    mode: int = 0
    mtime: float = 0


OutlineKind = Literal[
    "folder", "link", "needed", "private", "optional", "empty", "unlisted", "optional folder"
]


class Outlined(NamedTuple):
    """An entry of an outline. An "unlisted" one is a needed folder.

    `detail` is a link's target.
    """

    kind: OutlineKind
    path: str
    size: int = 0
    mode: int = 0o644
    mtime: float = 0
    detail: str = ""


class Step(NamedTuple):
    """Part of a command's set-up. `extend` puts `value` before a variable, and `after` behind it.

    `activate` has the software's folder as its `name`. `alias` copies the variable `value`.
    """

    kind: Literal["set", "extend", "alias", "job_setup", "activate"]
    name: str = ""
    value: str = ""
    after: str = ""


class Command(NamedTuple):
    number: int
    script: str
    shell: str
    steps: list[Step]
    stdin: str | None
    is_service: bool
    awaits: list[str]
    touches: list[str]
    written_in_place: list[str]
    repeats: int


class View(NamedTuple):
    """`outlines` are files of the sandbox, the nearest first. `lineages` are offers.

    A tree with the laptop's paths has that one's `home`, which is `real_home` without links.
    In a DAG, `laptop_tops` are the top folders below which the user's files may lie.
    """

    outlines: list[str]
    lineages: list[str]
    absent: list[str]
    guessed: list[str]
    renewable: list[str]
    open_folders: list[str]
    by_product_bytes: int
    keeps_leftovers: bool
    has_shadow: bool
    home: str
    real_home: str
    laptop_tops: list[str]
    in_values: list[str]
    programs: Programs | None
    git: Git | None


class Task(NamedTuple):
    """`folders` are only made to exist. `offers` has the names of outputs that a DAG passes on.

    `spellings` has the other Unicode forms of an output's path.
    """

    workdir: str
    inputs: list[Placement]
    folders: list[str]
    transient: list[str]
    software: list[str]
    stages: list[list[Command]]
    outputs: list[str]
    logs: list[str]
    spellings: dict[str, list[str]]
    watched_logs: list[str]
    temporary: list[str]
    patterns: list[str]
    checkpoint_code: int | None
    checkpoint_paths: list[str]
    halts_pack: bool
    view: View | None
    offers: dict[str, str] | None


class Job(NamedTuple):
    """`software` is by folder. The times are limits for a pack, or 0.

    `watched` are the files through which a running task can be looked into.
    With `is_project_shared`, a project below `shared_paths` is the very folder that nodes have.
    """

    task_count: int
    umask: int
    user: str
    digests: list[str]
    software: dict[str, list[Placement]]
    watched: list[str]
    pack_seconds: int
    task_seconds: int
    is_in_dag: bool
    shared_paths: list[str]
    is_project_shared: bool


def encode(value: Job | Task | list[Outlined]) -> bytes:
    """Names keep their bytes, even if those are not valid text."""
    fields = value if isinstance(value, list) else value._asdict()
    return os.fsencode(json.dumps(fields, ensure_ascii=False, separators=(",", ":")))


def read_job() -> Job:
    job = Job(**_read(JOB_FILE))
    software = {name: list(map(Placement._make, files)) for name, files in job.software.items()}
    return job._replace(software=software)


def read_task(position: int) -> Task:
    task = Task(**_read(task_file(position)))
    return task._replace(
        inputs=list(map(Placement._make, task.inputs)),
        stages=[[_command(Command._make(fields)) for fields in stage] for stage in task.stages],
        view=_view(View._make(task.view)) if task.view else None,
    )


def read_outline(file: str) -> list[Outlined]:
    return list(map(Outlined._make, _read(file)))


def _view(view: View) -> View:
    return view._replace(
        programs=Programs._make(view.programs) if view.programs else None,
        git=decode_git(view.git) if view.git else None,
    )


def _command(command: Command) -> Command:
    return command._replace(steps=list(map(Step._make, command.steps)))


def _read(file: str) -> Any:
    with open(file, "rb") as stream:
        return json.loads(os.fsdecode(stream.read()))
