"""Adds a call's pickles, and the code that loads them, to its copy of the project."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType

import cloudpickle

from condorctl_core.commands.program import in_tree
from condorctl_core.functions import on_node
from condorctl_core.functions.calls import WRITTEN, Call
from condorctl_core.functions.module_values import Setting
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
    settings: Sequence[Setting]


def command_with(python: str) -> str:
    return f"exec {python} -X faulthandler {in_tree(OURS)}/start.py"


def task_of(call: Call, draft: CallDraft) -> Task:
    order = {"in_tree": draft.in_tree, "import_folders": draft.import_folders, "argv": call.argv}
    order |= {"state": call.state.pieces, "identity": f"{call.name} {call.label}"}
    state = {f"{OURS}/{name}": LaptopFile(file) for name, file in call.state.files.items()}
    task = with_call(draft.frozen, call, order, _our_code() | state)
    # The runner need not look into these, neither for changes nor for the laptop's paths.
    return replace(task, transient=tuple(task.inputs.keys() - draft.frozen.inputs.keys()))


def with_call(
    task: Task, call: Call, order: Mapping[str, object], code: Mapping[str, Source]
) -> Task:
    pickles = {"function": call.function.pieces, "arguments": call.arguments.pieces}
    pieces = call.function.files | call.arguments.files
    inputs = {**task.inputs, **code}
    inputs |= {f"{OURS}/{name}": LaptopFile(file) for name, file in pieces.items()}
    text = json.dumps({**pickles, "is_chunk": call.is_chunk, **order})
    inputs[f"{OURS}/{on_node.ORDER}"] = Text(text)
    # As a log, it comes back from a call that has failed too.
    result = Output(
        f"{OURS}/{on_node.RESULT}", call.folder / on_node.RESULT, is_log=True, is_data=True
    )
    return replace(
        task,
        name=call.name,
        label=call.label,
        version=call.version,
        inputs=inputs,
        outputs=(result,),
        matches_folder=call.folder / WRITTEN,
    )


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
