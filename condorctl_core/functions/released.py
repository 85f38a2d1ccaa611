"""Finds the job that 300347a has left for a call. Its key has that release's layout, so this
describes the call in the same way. Such a task is only ever adopted: it cannot run.
"""

import glob
import json
import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from condorctl_core.functions import tasks
from condorctl_core.functions.calls import Call
from condorctl_core.functions.drafting import Options
from condorctl_core.functions.on_node.pickling import Paths
from condorctl_core.functions.state.packing import ParcelPickler
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.model.task import ROOT, LaptopFile, Link, PoolFile, Source, Task, Text
from condorctl_core.model.task_paths import is_inside
from condorctl_core.project import names
from condorctl_core.project.layout import is_below
from condorctl_core.software.installs.editable import ROOT_VARIABLE, sources_of
from condorctl_core.software.texts.credentials import is_credential
from condorctl_core.software.texts.imports import scan_imports

WORKDIR = "work"

_LAPTOP = "laptop"
_ON_NODE = f"{tasks.OURS}/condorssh_call.py"
_DIGEST_OF_ON_NODE = "da9fcfd1351738165e4625a77b721dfda4fbddd9d9b54199f8a150b1f34208d9"
_START = """import sys
if sys.version_info < (3, 8):
    sys.exit("A function needs Python 3.8 or newer, and %s is older." % sys.executable)
import condorssh_call
sys.exit(condorssh_call.main())
"""
_SCRIPT = "from condorssh_call import script_global as __getattr__\n"


class _NumberedPaths(Paths):
    """Its pickles have a path as the number of a folder, and the rest."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._numbered = folders

    def name_of(self, text: str) -> Any:
        holders = [folder for folder in self._numbered if f"{text}/".startswith(f"{folder}/")]
        if not holders:
            return None
        inner = max(holders, key=len)
        return self._numbered.index(inner), text[len(inner) :].encode(errors="surrogatepass")

    def spell(self, name: Any) -> str:
        return str(self._numbered[name[0]] + name[1].decode(errors="surrogatepass"))


class ReleasedPickler(ParcelPickler):
    def _add_to_its_globals(self, function: Any, reduced: Any) -> None:
        """That would change the pickle, which counts in the key."""


class ReleasedCall(NamedTuple):
    task: Task
    paths: Paths


def describe(
    call: Call, draft: CallDraft, options: Options, pickled_with: Callable[[Paths], Call]
) -> ReleasedCall:
    top, [command] = options.folder, draft.task.commands()
    place = partial(_place, top)
    inputs = _modules(call, draft, top) if options.config.undeclared_limit else {}
    for at, source in draft.task.inputs.items():
        if isinstance(source, PoolFile):
            inputs[place(f"/{at}")] = source
    outside = _add_inputs(inputs, options)
    places = {folder: place(folder) for folder in (top, *call.import_folders)} | outside
    places = {path: at for path, at in places.items() if not options.config.is_shared(path)}
    order = {
        "places": list(places.values()),
        "import_folders": list(map(place, draft.import_folders)),
        "laptop": _LAPTOP,
        "argv": call.argv,
    }
    command = replace(
        next(options.template.commands()),
        script=command.script.rpartition("\n")[2],
        software=command.software,
        inherited={"PYTHONDONTWRITEBYTECODE": "1", ROOT_VARIABLE: f"{ROOT}/{_LAPTOP}"},
    )
    task = replace(
        options.template,
        stages=((command,),),
        inputs=inputs,
        workdir=WORKDIR,
        earlier_digests=((_ON_NODE, _DIGEST_OF_ON_NODE),),
    )
    paths = _NumberedPaths(list(places))
    code: dict[str, Source] = {
        **tasks.package(cloudpickle, "cloudpickle"),
        f"{tasks.OURS}/start.py": Text(_START),
        f"{tasks.OURS}/condorssh_script.py": Text(_SCRIPT),
        # Any file will do, since it counts by the release's digest.
        _ON_NODE: LaptopFile(Path(__file__)),
    }
    old = pickled_with(paths)
    pickles = {"function": old.function.pieces, "arguments": old.arguments.pieces}
    text = json.dumps({**pickles, "is_chunk": call.is_chunk, **order})
    code[f"{tasks.OURS}/order.json"] = Text(text)
    for name, file in (old.function.files | old.arguments.files).items():
        code[f"{tasks.OURS}/{name}"] = LaptopFile(file)
    task = replace(task, name=call.name, label=call.label, inputs=inputs | code)
    # Where they go is no part of its key.
    return ReleasedCall(tasks.with_results(task, Path(top, "result"), Path(top)), paths)


def _place(top: str, path: str | Path) -> str:
    if is_below(str(path), top):
        return posixpath.normpath(f"{WORKDIR}/{os.path.relpath(path, top)}")
    return f"{_LAPTOP}{path}"


def _modules(call: Call, draft: CallDraft, top: str) -> dict[str, Source]:
    [command] = draft.task.commands()
    _, modules = scan_imports(call.sources, list(map(Path, call.import_folders)))
    built = set(call.import_folders) - set(draft.import_folders)
    files = {_place(top, one): one for one in modules if not any(map(one.is_relative_to, built))}
    files |= {f"{_LAPTOP}{file}": file for file in sources_of(command.software)}
    return {at: LaptopFile(file) for at, file in files.items() if not is_credential(str(file))}


def _add_inputs(inputs: dict[str, Source], options: Options) -> dict[str, str]:
    """Gives the places of those that lie outside the working folder, and arrive in it."""
    top, outside = options.folder, {}
    for path in sorted(options.local_inputs, key=lambda path: len(os.path.basename(path))):
        place = _place(top, path)
        if is_below(path, top):
            inputs[place] = LaptopFile(Path(path))
            continue
        arrival = outside[path] = f"{WORKDIR}/{os.path.basename(path)}"
        beside = posixpath.normpath(f"{WORKDIR}/{os.path.relpath(path, top)}")
        if is_inside(beside) and beside.partition("/")[0] not in (WORKDIR, _LAPTOP):
            inputs[beside] = Link(f"{ROOT}/{arrival}")
        if not any(is_below(other, place) or is_below(place, other) for other in inputs):
            inputs[place] = Link(f"{ROOT}/{arrival}")
        inputs[arrival] = LaptopFile(Path(path))
    return outside


def has_lacked_a_file(call: Call, draft: CallDraft, report: dict[str, Any]) -> bool:
    """It had no stand-ins, and has listed what it looked for in vain."""
    project = draft.views.project
    for pattern in map(os.path.expanduser, report.get("not found", ())):
        for path in map(project.absolute, glob.glob(pattern, root_dir=project.cwd, recursive=True)):
            is_users = project.contains(path) or not names.belongs_to_the_machine(path)
            if is_users and not (names.is_hidden(path, project) or draft.clues.is_left_out(path)):
                return True
    return False
