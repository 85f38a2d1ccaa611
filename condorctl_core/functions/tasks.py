"""Adds a call's pickles, and the code that loads them, to its copy of the project."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType

import cloudpickle

from condorctl_core.commands.program import in_tree
from condorctl_core.functions import on_node
from condorctl_core.functions.calls import WRITTEN, Call
from condorctl_core.functions.saved import Batch
from condorctl_core.laptop import slashed
from condorctl_core.model.snapshot import fingerprint
from condorctl_core.model.task import LaptopFile, Output, Source, Task, Text
from condorctl_core.project.view.draft import Draft

OURS = "condorssh-call"

# Any version of Python can read this.
_START = """import sys
if sys.version_info < (3, 8):
    sys.exit("A function needs Python 3.8 or newer, and %s is older." % sys.executable)
from condorssh_call.calling import main
sys.exit(main())
"""
_SCRIPT = "from condorssh_call.calling import script_global as __getattr__\n"


@dataclass(kw_only=True)
class CallDraft(Draft):
    """Its `task` names the laptop's files, and `frozen` their versions at the call's submission.

    `lessons` stands for what was known when it was rendered.
    `in_tree` are the paths that a node may have to put its root before.
    """

    frozen: Task
    lessons: str
    in_tree: Sequence[str]
    import_folders: Sequence[str]
    is_for_any_arguments: bool

    def for_call(self, call: Call) -> "CallDraft":
        """Calls share a draft, which has the label and the wildcards of the first."""
        clues = replace(self.clues, wildcards=[call.wildcards])
        return replace(self, task=replace(self.task, label=call.label), clues=clues)


def command_with(python: str) -> str:
    return f"exec {python} -X faulthandler {in_tree(OURS)}/start.py"


def task_of(batch: Batch, lead: Call, draft: CallDraft) -> Task:
    order = {
        **batch.plan.order,
        "in_tree": list(map(slashed.on_node, draft.in_tree)),
        "import_folders": list(map(slashed.on_node, draft.import_folders)),
    }
    # The calls' ids stand for all else, and the places follow from the inputs.
    text = Text(json.dumps(order), fingerprint([batch.ids, draft.import_folders]))
    ours = {**_our_code(), f"{OURS}/{on_node.ORDER}": text}
    ours |= {f"{OURS}/{name}": LaptopFile(batch.folder / name) for name in batch.plan.files}
    return replace(
        draft.frozen,
        name=lead.name,
        label=batch.plan.label,
        version=lead.version,
        inputs={**draft.frozen.inputs, **ours},
        # The runner need not look into these, neither for changes nor for the laptop's paths.
        transient=tuple(ours),
    )


def with_results(task: Task, result: Path, folder: Path) -> Task:
    """As a log, the result comes back from a call that has failed too."""
    output = Output(f"{OURS}/{on_node.RESULT}", result, is_log=True, is_data=True)
    return replace(task, outputs=(output,), matches_folder=folder / WRITTEN)


@cache
def _our_code() -> dict[str, Source]:
    code: dict[str, Source] = {
        f"{OURS}/start.py": Text(_START),
        f"{OURS}/{on_node.SCRIPT}.py": Text(_SCRIPT),
    }
    return code | package(on_node, "condorssh_call") | package(cloudpickle, "cloudpickle")


def package(module: ModuleType, name: str) -> dict[str, Source]:
    files = Path(str(module.__file__)).parent.glob("*.py")
    return {f"{OURS}/{name}/{file.name}": LaptopFile(file) for file in files}
