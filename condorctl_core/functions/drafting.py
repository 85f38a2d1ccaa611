"""Gives a call its copy of the project. Calls that would get the same share one rendering."""

import os
import shlex
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary

from condorctl_core.commands.inputs import Inputs, arrange
from condorctl_core.functions import tasks
from condorctl_core.functions.calls import Call
from condorctl_core.functions.freezing import Freezer, Moment
from condorctl_core.functions.state.search_path import installed_folders
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.functions.wording import CallWording
from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.config import Config
from condorctl_core.model.task import (
    Checkpoint,
    Folder,
    LaptopFile,
    PoolFile,
    Software,
    Source,
    Task,
)
from condorctl_core.project.layout import Project, is_below
from condorctl_core.project.part import Part
from condorctl_core.project.review.notices import Notices
from condorctl_core.project.texts.mentions import Use
from condorctl_core.project.view import standalone
from condorctl_core.project.view.draft import Draft
from condorctl_core.software.environments import own_environment
from condorctl_core.software.installs.editable import sources_of
from condorctl_core.software.recipes.conda import CondaEnvironment
from condorctl_core.software.recipes.python import laptop_python

_MOST_KEPT_DRAFTS = 64
_MOST_WATCHED_INPUTS = 2000


@dataclass(frozen=True)
class Options:
    """What all calls of an executor share. `inputs` and `left_out` were typed in `folder`.

    `template` has the variables, patterns, image and request. `conda` is told whether GPUs are.
    """

    config: Config
    folder: str
    template: Task
    inputs: Sequence[str] = ()
    on_pool: Mapping[str, PoolFile] = field(default_factory=dict)
    left_out: Sequence[str] = ()
    conda: Callable[[bool], CondaEnvironment] | None = None
    is_dry_run: bool = False
    packages: Sequence[str] = ()

    @property
    def local_inputs(self) -> list[str]:
        return [self.absolute(name) for name in self.inputs if not self.is_remote(name)]

    def is_remote(self, name: str) -> bool:
        return "://" in name or self.config.is_shared(name)

    def absolute(self, name: str) -> str:
        return slashed.normpath(slashed.join(self.folder, slashed.expanduser(name)))


class Drafter:
    """Whoever renders, or reads or changes what the project has learned, holds its `lock`."""

    def __init__(self, options: Options, freezer: Freezer, notices: Notices) -> None:
        self.lock = threading.RLock()
        self._options = options
        self._freezer = freezer
        self._notices = notices
        self._latest: dict[str, Moment] = {}
        self._drafts = WeakKeyDictionary[Moment, dict[Hashable, CallDraft]]()
        self._installed = installed_folders()

    def moment(self, folder: str = "") -> Moment:
        """Of the working folder, as it is now."""
        folder, began = folder or slashed.getcwd(), time.time()
        with self.lock:
            latest = self._latest.get(folder)
            if latest and latest.is_current():
                return latest
            if latest:
                views = latest.views.read_again()
                self._drafts.pop(latest, None)
            else:
                views = standalone.open_project(folder, self._options.config, CallWording())
            self._latest[folder] = Moment(views, self._freezer, began)
            return self._latest[folder]

    def draft(self, call: Call, earlier: CallDraft | None = None) -> CallDraft:
        """With all that is known by now. It has an `earlier` one unless it was just submitted."""
        with self.lock:
            views, identity = call.moment.views, (call.name, call.label)
            needs, probes = views.needs, views.probes.of(identity)
            lessons = repr(
                (needs.of(identity), needs.leads(identity), needs.tries(identity), probes)
            )
            if earlier and lessons == earlier.lessons:
                return earlier
            kind = call.name, call.needs.key, call.sources, call.import_folders
            key = lessons, *kind, *call.names.items()
            drafts = self._drafts.setdefault(call.moment, {})
            if key not in drafts or not needs.are_alike_for_all(identity):
                if len(drafts) >= _MOST_KEPT_DRAFTS:
                    drafts.clear()
                drafts[key] = self._render(call, lessons, earlier)
            return drafts[key]

    def inputs(self, project: Project, text: str = "") -> Inputs:
        """After `os.chdir`, those of the laptop are only where they were."""
        options = self._options
        if project.cwd == options.folder:
            return arrange(options.inputs, project, options.on_pool, text)
        remote = filter(options.is_remote, options.inputs)
        return Inputs(options.local_inputs, arrange(remote, project, options.on_pool, text).placed)

    def _render(self, call: Call, lessons: str, earlier: CallDraft | None) -> CallDraft:
        options, project = self._options, call.moment.views.project
        inputs = self.inputs(project, "\n".join([*call.sources, *call.names]))
        left_out = [*options.left_out, *map(options.absolute, options.left_out)]
        left_out += map(path_of, inputs.placed)
        # A module may look beside itself, or import a neighbour by a computed name.
        outside = (
            folder
            for folder in call.import_folders
            if not (project.contains(folder) or folder in self._installed)
        )
        task = replace(options.template, name=call.name, label=call.label, inputs=inputs.placed)
        task = replace(task, request=call.needs.request, checkpoint=_checkpoint(call))
        sketch = standalone.Sketch(
            task,
            Part(call.name, call.wildcards, left_out),
            inputs.at_once,
            python_sources=call.sources,
            import_folders=call.import_folders,
            names=dict.fromkeys(outside, Use.NONE) | call.names,
            params=call.params,
            python=own_environment(),
            software=self._given_software(call),
            packages=options.packages,
            may_launch=not options.is_dry_run,
        )
        draft = standalone.render(call.moment.views, sketch)
        task = self._with_command(draft.task, call)
        if earlier:
            task, frozen = _as_submitted(task, call, earlier)
        else:
            frozen = call.moment.frozen(task)
        # The ledger keeps a record for each part, and arguments may be secret.
        draft = replace(draft, task=task, parts=[Part(call.name, left_out=left_out)])
        self._notices.note(draft)
        in_tree = [*project.roots, *call.import_folders, *inputs.at_once]
        in_tree += filter(partial(_has_a_place, task), map(project.absolute, call.names))
        in_tree += map(path_of, inputs.placed)
        return CallDraft(
            **vars(draft),
            frozen=_with_reads_reported(replace(task, inputs=frozen)),
            lessons=lessons,
            is_for_any_arguments=draft.views.needs.are_alike_for_all(draft.identity),
            in_tree=[path for path in dict.fromkeys(in_tree) if not project.is_in_place(path)],
            import_folders=self._import_folders(call, draft),
        )

    def _given_software(self, call: Call) -> tuple[Software, ...] | None:
        options = self._options
        if options.conda:
            conda = options.conda(bool(call.needs.request.gpus.count))
            return (*laptop_python((), unless=conda), conda)
        if options.template.image or options.config.python != "laptop":
            return ()
        return None

    def _with_command(self, task: Task, call: Call) -> Task:
        """It comes after the rendering, since its text names nothing of the user's."""
        python = '"$CONDORSSH_PYTHON"'
        if self._given_software(call) == ():
            python = "python3" if task.image else shlex.quote(self._options.config.python)
        script = tasks.command_with(python)
        if literals := [text for text in call.absolute_literals if text in call.names]:
            # Code cannot be rewritten. A node that could not show these paths finds them here.
            script = f": {shlex.join(literals)}\n{script}"
        [command] = task.commands()
        assert task.view
        return replace(
            task,
            stages=((replace(command, script=script),),),
            # All that comes back is placed in one way.
            view=replace(task.view, open_folders={}),
        )

    def _import_folders(self, call: Call, draft: Draft) -> list[str]:
        """The software puts a package that is installed with `-e` behind its compiled parts."""
        [command] = draft.task.commands()
        sources = list(map(slashed.of, sources_of(command.software)))
        brought = {one for one in self._installed if any(is_below(file, one) for file in sources)}
        return [
            *call.import_folders[:1],
            *(one for one in call.import_folders[1:] if one not in brought),
        ]


def _checkpoint(call: Call) -> Checkpoint | None:
    needs, workdir = call.needs, place_of(call.moment.views.project.cwd)
    if not needs.checkpoint:
        return None
    paths = (workdir if name == "*" else f"{workdir}/{name}" for name in needs.checkpoint_files)
    return Checkpoint(needs.checkpoint_exit_code, tuple(paths))


def _has_a_place(task: Task, path: str) -> bool:
    """It may be a new name in a folder that is there."""
    assert task.view
    is_in_a_folder = isinstance(task.inputs.get(place_of(os.path.dirname(path))), Folder)
    return (
        is_in_a_folder
        or place_of(path) in task.inputs
        or task.view.find(place_of(path)) is not None
    )


def _as_submitted(task: Task, call: Call, earlier: CallDraft) -> tuple[Task, dict[str, Source]]:
    """For a later rendering. The call keeps what it had, and gets nothing that has come since."""
    [command], [first], view = task.commands(), earlier.task.commands(), task.view
    assert view and earlier.task.view

    def is_new(path: str, source: Source) -> bool:
        if path in earlier.task.inputs or isinstance(source, Folder):
            return False
        is_file = isinstance(source, LaptopFile)
        return not (is_file and call.moment.has_lost(path_of(path), call.submitted))

    def without_absent(inputs: Mapping[str, Source]) -> dict[str, Source]:
        return {path: source for path, source in inputs.items() if path not in view.absent}

    new = {path: source for path, source in task.inputs.items() if is_new(path, source)}
    frozen = call.moment.frozen(replace(task, inputs=new, view=None))
    command = replace(
        command,
        inherited={**command.inherited, **first.inherited},
        from_shell=tuple(dict.fromkeys([*first.from_shell, *command.from_shell])),
    )
    task = replace(
        task,
        stages=((command,),),
        inputs=without_absent(earlier.task.inputs) | new,
        incidental=task.incidental | earlier.task.incidental,
        view=replace(view, guessed=view.guessed | earlier.task.view.guessed),
    )
    return task, without_absent(earlier.frozen.inputs) | frozen


def _with_reads_reported(task: Task) -> Task:
    """A call that has read a file may not replace another version of it (clashes.py).

    Only guessed inputs are watched. These are no guesses, so they count in the key.
    """
    assert task.view
    files = (path for path, source in task.inputs.items() if isinstance(source, LaptopFile))
    named = {path for path in files if not path.endswith(".py")} - task.view.guessed
    if len(named) > _MOST_WATCHED_INPUTS:
        return task
    view = replace(task.view, guessed=task.view.guessed | named)
    return replace(task, view=view, incidental=task.incidental - named)
