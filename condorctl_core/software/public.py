"""Software for the commands of a task that a user writes."""

from dataclasses import replace
from pathlib import Path

from condorctl_core.errors import SoftwareError
from condorctl_core.model.task import LaptopFile, Software, Task
from condorctl_core.software.environments import own_environment
from condorctl_core.software.installs.editable import sources_of
from condorctl_core.software.recipes.conda import CondaEnvironment
from condorctl_core.software.texts.commands import Uses
from condorctl_core.text import some_of


def conda_environment(file: Path | str, cuda: bool = False) -> tuple[Software, ...]:
    """What an environment file describes. With `cuda`, packages may be builds for GPUs."""
    return (CondaEnvironment.from_file(Path(file).expanduser(), cuda),)


def python_environment(*modules: str, cuda: bool = False) -> tuple[Software, ...]:
    """This Python's version, with the installed packages that have these modules."""
    if not all(isinstance(name, str) for name in modules):
        raise TypeError('Give each module by its name, as in python_environment("numpy", "yaml").')
    environment, names = own_environment(), frozenset(name.partition(".")[0] for name in modules)
    if lacking := environment.python.lacking(names):
        raise SoftwareError(
            f"No installed package has the module {some_of(sorted(lacking))}. Install it here, and "
            "give the name that you import. A module of your own goes among the task's inputs."
        )
    # Such a task gets no second try.
    return environment.layers(["python"], Uses(modules=names), cuda, has_stand_ins=False)


def with_editable_sources(task: Task) -> Task:
    """A package that is installed with `-e` is looked for at its absolute path, below the root."""
    files = sources_of(recipe for command in task.commands() for recipe in command.software)
    sources = {str(file).lstrip("/"): LaptopFile(file) for file in files}
    return replace(task, inputs={**sources, **task.inputs}) if sources else task
