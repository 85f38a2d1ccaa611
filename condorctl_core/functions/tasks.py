"""From a pickled call to its task: what it takes along, and where that lies on the node."""

import json
import logging
import os
import posixpath
import reprlib
import shlex
import site
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import cloudpickle

from condorctl_core.commands.program import in_tree
from condorctl_core.functions import on_node, provision
from condorctl_core.functions.freezing import Freezer, Frozen, Stamps, first_changed, stamps
from condorctl_core.functions.module_values import Setting, settings_in
from condorctl_core.functions.on_node import Places
from condorctl_core.functions.packing import Parcel
from condorctl_core.functions.template import WORKDIR
from condorctl_core.model.config import Config
from condorctl_core.model.task import ROOT, LaptopFile, Link, Output, Software, Source, Task, Text
from condorctl_core.model.task_paths import is_inside
from condorctl_core.software import laptop
from condorctl_core.software.commands import Uses
from condorctl_core.software.conda import CondaEnvironment
from condorctl_core.software.editable import ROOT_VARIABLE, sources_of
from condorctl_core.software.environments import own_environment
from condorctl_core.software.python import laptop_python

# In a call's folder on the laptop, the files that it has written.
WRITTEN = "written"

_OURS = "condorssh-call"
_ON_NODE = f"{_OURS}/condorssh_call.py"
# That file as 300347a sent it. Its results can still be read.
_RELEASED_ON_NODE = "da9fcfd1351738165e4625a77b721dfda4fbddd9d9b54199f8a150b1f34208d9"
# Any version of Python can read this.
_START = """import sys
if sys.version_info < (3, 8):
    sys.exit("A function needs Python 3.8 or newer, and %s is older." % sys.executable)
import condorssh_call
sys.exit(condorssh_call.main())
"""
_SCRIPT = "from condorssh_call import script_global as __getattr__\n"
# What lies outside the working folder goes below this one, by its absolute path.
_LAPTOP = "laptop"

_log = logging.getLogger(__name__)


class Layout:
    """Where the laptop's files lie on a node, at the time of a call."""

    def __init__(self, folder: Path, inputs: Mapping[str, Source], config: Config) -> None:
        self._folder = folder
        self.import_folders = _import_folders()
        places = {own: self.place(own) for own in (folder, *self.import_folders)}
        self.links: dict[str, Source] = {}
        self.outside: dict[Path, str] = {}
        for place, source in inputs.items():
            if isinstance(source, LaptopFile) and not source.path.is_relative_to(folder):
                places[source.path] = self.outside[source.path] = place
                # So that `../data` leads to it, as it does here.
                beside = posixpath.normpath(f"{WORKDIR}/{os.path.relpath(source.path, folder)}")
                if is_inside(beside) and beside.partition("/")[0] not in (WORKDIR, _LAPTOP, _OURS):
                    self.links[beside] = Link(f"{ROOT}/{place}")
        moved = {str(path): to for path, to in places.items() if not config.is_shared(str(path))}
        self.on_node = list(moved.values())
        self.places = Places(list(moved))
        self._origins = {to: path for path, to in places.items()}

    def place(self, path: Path) -> str:
        if path.is_relative_to(self._folder):
            return posixpath.join(WORKDIR, *path.relative_to(self._folder).parts)
        return f"{_LAPTOP}{path}"

    def origin(self, place: str) -> Path:
        """For a path below the node's working folder."""
        top = "/".join(place.split("/")[:2])
        top = top if top in self._origins else WORKDIR
        return self._origins[top] / posixpath.relpath(place, top)


@dataclass(frozen=True)
class Call:
    """`folder` is for what comes back. A chunk has a tuple of arguments for each of its calls."""

    name: str
    label: str
    function: Parcel
    arguments: Parcel
    layout: Layout
    folder: Path
    files: Frozen
    is_chunk: bool = False
    submitted: float = field(default_factory=time.time)


@dataclass(frozen=True)
class _Equipment:
    """It holds for as long as the files in `stamps` are unchanged."""

    software: tuple[Software, ...]
    modules: dict[str, Source]
    import_folders: list[str]
    stamps: Stamps
    settings: list[Setting]


class TaskMaker:
    """`template` is a task as `submit` would make it, with the inputs, request and image."""

    def __init__(
        self, template: Task, config: Config, conda: CondaEnvironment | None, freezer: Freezer
    ) -> None:
        self._freezer = freezer
        self._template = template
        self._config = config
        self._conda = conda
        self._equipments: dict[object, _Equipment] = {}
        self._pointed_out: set[str] = set()
        self._ours: dict[str, Source] = {
            f"{_OURS}/start.py": Text(_START),
            f"{_OURS}/{on_node.SCRIPT}.py": Text(_SCRIPT),
            _ON_NODE: LaptopFile(Path(on_node.__file__)),
        }
        for file in Path(cloudpickle.__file__).parent.glob("*.py"):
            self._ours[f"{_OURS}/cloudpickle/{file.name}"] = LaptopFile(file)

    def frozen_inputs(self) -> Frozen:
        return self._freezer.inputs(self._template)

    def task(self, call: Call) -> Task:
        template, layout = self._template, call.layout
        equipment = self._equipment(call.function.sources | call.arguments.sources, layout)
        self._point_out_changes(equipment.settings)
        order = {
            "function": call.function.pieces,
            "arguments": call.arguments.pieces,
            "is_chunk": call.is_chunk,
            "places": layout.on_node,
            "import_folders": equipment.import_folders,
            "laptop": _LAPTOP,
            "argv": sys.argv,
        }
        pieces = call.function.files | call.arguments.files
        inputs = {**layout.links, **equipment.modules, **call.files.inputs, **self._ours}
        inputs |= {f"{_OURS}/{name}": LaptopFile(file) for name, file in pieces.items()}
        inputs[f"{_OURS}/{on_node.ORDER}"] = Text(json.dumps(order))
        command = replace(
            next(template.commands()),
            script=f"exec {self._python(equipment)} -X faulthandler {in_tree(_OURS)}/start.py",
            software=equipment.software,
            # Compiled modules would count as results.
            inherited={"PYTHONDONTWRITEBYTECODE": "1", ROOT_VARIABLE: f"{ROOT}/{_LAPTOP}"},
        )
        # As a log, it comes back from a call that has failed too.
        result = Output(
            f"{_OURS}/{on_node.RESULT}", call.folder / on_node.RESULT, is_log=True, is_data=True
        )
        return replace(
            template,
            name=call.name,
            label=call.label,
            stages=((command,),),
            inputs=inputs,
            outputs=(result,),
            matches_folder=call.folder / WRITTEN,
            earlier_digests=((_ON_NODE, _RELEASED_ON_NODE),),
        )

    def _point_out_changes(self, settings: list[Setting]) -> None:
        for setting in settings:
            if setting.name not in self._pointed_out and setting.has_changed():
                self._pointed_out.add(setting.name)
                _log.warning(
                    "%s has another value here than in its file. Calls get the file's, %s. To give "
                    "them yours, pass it as an argument, or set it inside the function.",
                    *(setting.name, reprlib.repr(setting.in_file)),
                )

    def _python(self, equipment: _Equipment) -> str:
        if equipment.software:
            return '"$CONDORSSH_PYTHON"'
        return "python3" if self._template.image else shlex.quote(self._config.python)

    def _equipment(self, sources: set[str], layout: Layout) -> _Equipment:
        """In a notebook, a module may be edited between two calls."""
        key = frozenset(sources), tuple(layout.import_folders)
        known = self._equipments.get(key)
        if not known or first_changed(known.stamps):
            known = self._equipments[key] = self._equip(sorted(sources), layout)
        return known

    def _equip(self, sources: list[str], layout: Layout) -> _Equipment:
        reading = provision.read_python(sources, layout.import_folders)
        software = self._software(reading.uses)
        editable = sources_of(software)
        # A package that is installed with `-e` may have parts that were compiled for the node.
        built = {reading.modules.get(file) for file in editable} - {*layout.import_folders[:1]}
        local = {file: folder for file, folder in reading.modules.items() if folder not in built}
        files = {layout.place(file): file for file in local}
        files |= {f"{_LAPTOP}{file}": file for file in editable}
        allowed = set(provision.sendable(files.values(), self._config))
        watched = stamps(*allowed, *(file.parent for file in allowed), *layout.import_folders)
        modules: dict[str, Source] = {
            place: self._freezer.copy(file) for place, file in files.items() if file in allowed
        }
        # A module finds the files beside it by its own path.
        for path, place in layout.outside.items():
            own = layout.place(path)
            is_taken = any(f"{one}/".startswith(f"{own}/") for one in modules)
            if not (is_taken or layout.outside.keys() & set(path.parents)):
                modules[own] = Link(f"{ROOT}/{place}")
        folders = [layout.place(own) for own in layout.import_folders if own not in built]
        return _Equipment(software, modules, folders, watched, settings_in(allowed))

    def _software(self, uses: Uses) -> tuple[Software, ...]:
        config, template = self._config, self._template
        if self._conda:
            return (*laptop_python((), unless=self._conda), self._conda)
        if template.image or config.python != "laptop":
            return ()
        cuda = bool(template.request.gpus.count)
        if not laptop.is_wanted(config):
            return laptop_python(uses.modules, cuda=cuda)
        return tuple(provision.choose(uses, config, cuda, True, own_environment()).layers)


def _import_folders() -> list[Path]:
    """Those of `sys.path` that are the user's own, and no installation's."""
    installed = {*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__)}
    folders = dict.fromkeys(Path(os.path.abspath(entry)) for entry in sys.path)
    return [
        folder
        for folder in folders
        if folder.is_dir() and not folder.name.endswith("-packages")
        if not any(map(folder.is_relative_to, installed))
    ]
