"""Renders a task that belongs to no workflow: a script's, a sweep's row or a call."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from condorctl_core.laptop import slashed
from condorctl_core.laptop.files import text_of
from condorctl_core.laptop.folders import state_folder
from condorctl_core.model.config import Config
from condorctl_core.model.snapshot import fingerprint
from condorctl_core.model.task import Software, Task
from condorctl_core.project import names
from condorctl_core.project.layout import Project, spellings_of
from condorctl_core.project.learning.clues import Reason
from condorctl_core.project.ledger import Ledger
from condorctl_core.project.makers import Makers
from condorctl_core.project.part import Part
from condorctl_core.project.shell_variables import names_in
from condorctl_core.project.texts import following, windows_paths
from condorctl_core.project.texts.mentions import ParamText, Use
from condorctl_core.project.texts.search import Search
from condorctl_core.project.texts.variables import add_variables, names_in_inputs, send_named_paths
from condorctl_core.project.tree import Tree
from condorctl_core.project.view.building import ViewBuilder
from condorctl_core.project.view.draft import Draft
from condorctl_core.project.view.views import Views
from condorctl_core.project.wording import Wording
from condorctl_core.software import laptop
from condorctl_core.software.environments import Environment
from condorctl_core.software.installs.editable import sources_of
from condorctl_core.software.laptop import Choice, Chooser
from condorctl_core.software.recipes.python import laptop_python
from condorctl_core.software.texts.commands import Uses, as_told, in_script, in_source
from condorctl_core.text import frozen

_MARKS_OF_A_PROJECT = ("pyproject.toml", "setup.py", "pixi.toml", ".git")


@dataclass(frozen=True)
class Sketch:
    """A task before its texts are read. Its one command has the laptop's paths.

    Its `task.inputs` are what is not on the laptop, by paths in the tree. `inputs` are the names
    of the laptop's files that go at once, as does the `script` that the command starts.
    `python_sources` are run by `python`, which imports from `import_folders`.
    It gets the shell's `variables` as if it had named them.
    `names` are further paths that it is given, and `params` those among its arguments.
    With `software` of its own, it gets none of the laptop's. Otherwise `packages` are added.
    """

    task: Task
    part: Part
    inputs: Sequence[str] = ()
    script: str | None = None
    variables: Sequence[str] = ()
    python_sources: Sequence[str] = ()
    import_folders: Sequence[str] = ()
    names: Mapping[str, Use] = field(default_factory=dict)
    params: Sequence[ParamText] = ()
    python: Environment | None = None
    software: tuple[Software, ...] | None = None
    packages: Sequence[str] = ()
    may_launch: bool = True


def open_project(folder: str, config: Config, wording: Wording) -> Views:
    """What its tasks turn out to need is kept in the user's state folder."""
    roots = dict.fromkeys([*spellings_of(folder), _top_of_project(folder)])
    records = state_folder() / "projects" / fingerprint(folder)[:16]
    project = Project(folder, tuple(roots), config, wording, records)
    views = Views(project, Makers(), Ledger(records))
    views.sources.read()
    return views


def render(views: Views, sketch: Sketch) -> Draft:
    task, tree = sketch.task, Tree(views.project)
    [command], identity = task.commands(), (task.name, task.label)
    tree.inputs |= task.inputs
    for name in filter(None, [*sketch.inputs, sketch.script]):
        tree.add_input(name)
    builder = ViewBuilder(views, [sketch.part], identity, tree, written=())
    search = builder.search_for(sketch.part)
    search.beside_inputs(sketch.inputs)
    if sketch.script:
        search.add_started_script(sketch.script)
    search.in_command(command.script)
    search.in_params(list(sketch.params))
    for name, use in sketch.names.items():
        search.named(name, use)
    for source in sketch.python_sources:
        search.in_source(source, views.project.cwd, is_shell=False)
    variables = names_in(command.script).union(
        sketch.variables, *map(names_in, sketch.python_sources)
    )
    # A variable may name a script, which names further variables.
    while send_named_paths(search, variables, command.environment.keys()):
        pass

    uses = _uses(search, sketch, command.script) | views.needs.of(identity).software
    uses |= as_told(sketch.packages, sketch.part.left_out)
    windows_paths.refuse_in_code(search, with_modules=not sketch.python_sources)
    choose = partial(_choose, sketch, views.project.config, uses)
    choice = choose(Uses())
    for spelling, target in choice.links.items():
        tree.add_link(spelling, laptop.full_path(spelling), target)
    search.imported(list(map(slashed.of, sources_of(choice.layers))))

    # It starts without the laptop's checkpoint, unless that is the whole working folder.
    saved = task.checkpoint.paths if task.checkpoint else ()
    view, clues = builder.finish(path for path in saved if path != tree.workdir)
    windows_paths.refuse_in_inputs(tree)
    if sketch.script:
        reasons = {**clues.reasons, tree.real_path(sketch.script): Reason.CODE}
        clues = replace(clues, reasons=reasons)
    texts = command.script, *sketch.python_sources
    view = views.tools.add_to(view, texts, [search], sketch.part.left_out, bool(task.image))
    command = replace(
        command,
        script=tree.rewrite(command.script),
        environment={name: tree.rewrite(value) for name, value in command.environment.items()},
        software=tuple(choice.layers),
    )
    variables |= names_in_inputs(tree)
    command, secrets = add_variables(command, search, variables, has_image=bool(task.image))
    return Draft(
        task=replace(
            task,
            stages=((command,),),
            inputs=tree.inputs,
            incidental=builder.incidental(view),
            workdir=tree.workdir,
            read_in_place=frozen(tree.read_in_place),
            view=view,
        ),
        parts=[sketch.part],
        views=views,
        clues=clues,
        secrets=secrets,
        rewrite=tree.rewrite,
        remarks=choice.warnings(views.project.wording.subject(task.name)),
        software_with=lambda more: choose(more).layers,
    )


def render_like(other: Draft, sketch: Sketch) -> Draft:
    """For a sketch whose texts name the same files, software and variables as the other's did."""
    task, [typed], [command] = sketch.task, sketch.task.commands(), other.task.commands()
    environment = {name: other.rewrite(value) for name, value in typed.environment.items()}
    command = replace(command, script=other.rewrite(typed.script), environment=environment)
    task = replace(
        other.task,
        label=task.label,
        stages=((command,),),
        patterns=task.patterns,
        request=task.request,
        parameters=task.parameters,
    )
    clues = replace(other.clues, wildcards=[sketch.part.wildcards])
    return replace(other, task=task, parts=[sketch.part], clues=clues)


def _top_of_project(folder: str) -> str:
    """A command may be typed in a folder below it."""
    for above in (folder, *slashed.above(folder)):
        if names.holds_the_home_folder(above):
            break
        if any(os.path.exists(slashed.join(above, mark)) for mark in _MARKS_OF_A_PROJECT):
            return above
    return folder


def _uses(search: Search, sketch: Sketch, script: str) -> Uses:
    uses, starts_python = following.need_of_shell(search, script, bool(sketch.python_sources))
    if sketch.python_sources:
        sources = list(sketch.python_sources)
        uses |= Uses(modules=following.python_modules(search, sources, sketch.import_folders))
        uses |= following.in_scripts(search)
        for source in sources:
            uses |= in_source(source)
        for module in sorted(path for path in search.found.code if path.endswith(".py")):
            uses |= in_script(module, text_of(module).removeprefix("\N{BOM}"))
    return following.with_python(uses) if starts_python and not sketch.python else uses


def _choose(sketch: Sketch, config: Config, uses: Uses, more: Uses) -> Choice:
    cuda = bool(sketch.task.request.gpus.count)
    if sketch.software is not None:
        return Choice(list(sketch.software))
    if laptop.is_wanted(config):
        return Chooser(uses | more, config.is_shared, sketch.may_launch).choose(sketch.python, cuda)
    if sketch.python:
        uses |= more
        return Choice(list(laptop_python(uses.modules, cuda=cuda, packages=uses.packages)))
    return Choice()
