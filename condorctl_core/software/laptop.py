"""Which of the laptop's software a job needs: it gets what a local job would have found."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop import slashed
from condorctl_core.model.config import Config
from condorctl_core.model.task import Software
from condorctl_core.software import environments, launchers
from condorctl_core.software.aside import Aside, link_target
from condorctl_core.software.environments import (
    PYTHON,
    CondaInstallation,
    Environment,
    VirtualEnvironment,
    environment_at,
    environment_with,
    own_environment,
    python_for,
)
from condorctl_core.software.installs import installation, layouts
from condorctl_core.software.installs.survey import watch
from condorctl_core.software.launchers import Launch
from condorctl_core.software.registries.condarc import find_environment
from condorctl_core.software.texts.commands import ON_EVERY_NODE, Call, Uses, is_basic
from condorctl_core.text import printable, some_of

_HOME = re.compile(r"^\$(HOME|\{HOME\})/")
_HERE = re.compile(r"^\$(PWD|\{PWD\})/")
_IN_THE_ACTIVE_PREFIX = re.compile(r"^\$(CONDA_PREFIX|\{CONDA_PREFIX\})/bin/")
_ACTIVATING = ("conda", "mamba", "micromamba", "source", ".")


@dataclass
class Choice:
    """`links` lead from paths of the laptop, as a command spells them, to places in the tree.

    `unsendable` has the laptop's path of each program that belongs to no environment, and
    `activated` the conda environments that the command would activate itself.
    """

    layers: list[Software] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    unsendable: set[str] = field(default_factory=set)
    activated: set[str] = field(default_factory=set)

    def warnings(self, subject: str, last_resort: str = "") -> list[str]:
        """`last_resort` ends the advice for a program."""
        texts = []
        if self.unsendable:
            texts.append(
                f"{subject} calls {some_of(sorted(self.unsendable))}, which is in no environment "
                "and cannot be sent. Unless the nodes have it too, install it from conda-forge in "
                f"an environment that you activate{last_resort}."
            )
        for name in sorted(self.activated):
            option = "-p" if "/" in name else "-n"
            texts.append(
                f"{subject} activates the environment {name}, which works only on a node that has "
                f"it. To send yours, put `conda run {option} {name}` before the commands instead."
            )
        return list(map(printable, texts))


@dataclass
class _Entered:
    """What a job does in an environment that is not active."""

    programs: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    launches: list[Launch] = field(default_factory=list)
    by_path: set[str] = field(default_factory=set)


def find_program(name: str) -> str | None:
    """As `which` does, with each folder listed once."""
    name = layouts.name_on_laptop(name)
    for folder in _search_path():
        if file_name := _names_in(folder).get(name):
            path = os.path.abspath(os.path.join(folder, file_name))
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return path
    return None


def program_names() -> frozenset[str]:
    """All that lies in the folders on PATH. The same object, as long as those are the same."""
    return _names_in_all(tuple(filter(os.path.isabs, _search_path())))


def forget() -> None:
    """Each environment and each folder on PATH is read once, until this is called."""
    for value in (*vars(environments).values(), *vars(installation).values()):
        getattr(value, "cache_clear", bool)()
    _names_in.cache_clear()
    _names_in_all.cache_clear()
    watch.begin_anew()


def current_state() -> int:
    """For a long-lived process. Another number means that software must be chosen again."""
    if watch.sees_a_change():
        forget()
    return watch.generation


def is_wanted(config: Config) -> bool:
    """A config that names the site's own programs keeps the laptop's away."""
    is_the_sites = config.job_setup or config.default_conda or config.default_container
    return config.twins and not is_the_sites and config.python == "laptop"


def may_run_scripts(uses: Uses) -> bool:
    """To `cat` and its like, a script is only text."""
    return any(call[0] in ("sh", "bash") or not is_basic(call[0]) for call in uses.calls)


def full_path(spelling: str) -> str:
    return slashed.abspath(slashed.expanduser(_HOME.sub("~/", spelling)))


def _search_path() -> list[str]:
    """`os.get_exec_path` is slow, as it changes the filters of warnings each time."""
    return os.environ.get("PATH", os.defpath).split(os.pathsep)


@cache
def _names_in(folder: str) -> dict[str, str]:
    """Each program's name, with its file's."""
    if layouts.has_foreign_programs(folder):
        return {}
    with suppress(OSError):
        files = os.listdir(folder or ".")
        return {name: file for file in files if (name := layouts.program_name(file))}
    return {}


@cache
def _names_in_all(folders: tuple[str, ...]) -> frozenset[str]:
    return frozenset[str]().union(*map(_names_in, folders))


class Chooser:
    """For one command. `is_shared` tells the paths that nodes read in place.

    Unless it `may_launch`, no launcher is asked for its environment, which may change the project.
    """

    def __init__(
        self, uses: Uses, is_shared: Callable[[str], bool], may_launch: bool = True
    ) -> None:
        self._uses = uses
        self._is_shared = is_shared
        self._may_launch = may_launch
        self._folder = Path.cwd()
        self._active: dict[Environment, set[str]] = defaultdict(set)
        self._entered: dict[Environment, _Entered] = defaultdict(_Entered)
        self._choice = Choice()

    def choose(self, python: Environment | None, cuda: bool) -> Choice:
        """`python` is the environment whose interpreter the command starts, whatever PATH says."""
        for call in self._uses.calls:
            self._note_call(call)
        for spelling in sorted(self._uses.assigned):
            self._note_assigned(spelling)
        for word in sorted(self._uses.words - ON_EVERY_NODE):
            self._note_word(word)
        if by_variable := self._named_by_a_variable():
            self._active.setdefault(by_variable, set())
        if python:
            # The last layer is the first on PATH.
            self._active[python] = self._active.pop(python, set()) | {"python"}
        self._note_asked_packages()
        choice = self._choice
        interpreters = [
            one for one, programs in self._active.items() if any(map(PYTHON.fullmatch, programs))
        ]
        for environment in sorted(self._active, key=interpreters.__contains__):
            imports = environment in interpreters or not (interpreters or self._entered)
            uses = self._uses if imports else replace(self._uses, modules=frozenset())
            uses |= Uses(starts_processes=environment == by_variable)
            choice.layers += environment.layers(self._active[environment], uses, cuda)
        for environment, entered in self._entered.items():
            choice.layers.append(self._aside(environment, entered, cuda))
            choice.links |= {one: link_target(full_path(one)) for one in sorted(entered.by_path)}
        return choice

    def _note_asked_packages(self) -> None:
        """One that no environment of the job has may be in the activated one."""
        for name in sorted(self._uses.packages.asked):
            if not any(one.has_package(name) for one in (*self._active, *self._entered)):
                candidates = filter(None, [self._activated(), own_environment()])
                self._active.setdefault(environment_with(name, candidates), set())

    def _activated(self) -> Environment | None:
        prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        if not prefix or self._is_shared(prefix):
            return None
        return environment_at(Path(prefix).resolve())

    def _named_by_a_variable(self) -> Environment | None:
        """The active conda environment, if the job reads one of the variables that it sets."""
        prefix = os.environ.get("CONDA_PREFIX")
        if not (prefix and self._uses.variables) or self._is_shared(prefix):
            return None
        active = environment_at(Path(prefix).resolve())
        is_named = isinstance(active, CondaInstallation) and active.variables & self._uses.variables
        return active if is_named else None

    def _note_call(self, call: Call) -> None:
        program = _IN_THE_ACTIVE_PREFIX.sub("", call[0])
        if program == "cd" and len(call) == 2 and os.path.isdir(self._folder / call[1]):
            self._folder = (self._folder / call[1]).resolve()
        elif program in _ACTIVATING and len(call) == 3 and call[1] == "activate":
            with suppress(SoftwareError):
                if not self._is_shared(str(find_environment(call[2]))):
                    self._choice.activated.add(call[2])
        elif program in ("source", ".") and len(call) > 1:
            self._note_path(call[1])
        elif "/" in program:
            self._note_path(program)
        elif launchers.is_launch(call) and find_program(program):
            if self._may_launch:
                self._note_launch(launchers.launch_of(call, self._folder))
        elif program not in ON_EVERY_NODE:
            self._note_program(program)

    def _note_program(self, name: str) -> None:
        path = find_program(name)
        if environment := self._environment_of(name, path):
            self._active[environment].add(name)
        elif PYTHON.fullmatch(name):
            self._active[python_for(self._uses.modules, path)].add("python")
        elif path and not (self._is_shared(path) or is_basic(name)):
            self._choice.unsendable.add(path)

    def _note_word(self, word: str) -> None:
        path = find_program(word)
        if path:
            environment = self._environment_of(word, path)
            is_launcher = any(
                word == call[0] for call in filter(launchers.is_launch, self._uses.calls)
            )
            is_taken = any(one.has(word) for one in self._entered) or is_launcher
            if environment and environment.is_the_users(word) and not is_taken:
                self._active[environment].add(word)

    def _environment_of(self, name: str, path: str | None) -> Environment | None:
        if not path or self._is_shared(path):
            return None
        # pipx and `uv tool` put a link on PATH. pyenv and `pip install --user` put a script there.
        candidates = [_around(path), _around(os.path.realpath(path))]
        is_loose = not (any(candidates) or PYTHON.fullmatch(name))
        if is_loose and isinstance(running := own_environment(), VirtualEnvironment):
            candidates.append(running)
        return next((one for one in candidates if one and one.has(name)), None)

    def _note_assigned(self, spelling: str) -> None:
        """Any program of a folder may be meant, since that is how PATH is extended."""
        if not spelling.endswith("/bin"):
            self._note_path(spelling)
            return
        for name in sorted(self._called - {"activate"}):
            self._note_path(f"{spelling}/{name}")

    def _note_path(self, spelling: str) -> None:
        spelling = _HERE.sub("", spelling)
        if not spelling.startswith(("/", "~", "$")) and os.path.lexists(self._folder / spelling):
            spelling = slashed.relpath(self._folder / spelling)
        path, name = full_path(spelling), os.path.basename(spelling)
        environment = None if self._is_shared(path) else _around(path)
        is_activation = name == "activate" and isinstance(environment, VirtualEnvironment)
        if environment and (is_activation or environment.has(name)):
            entered = self._entered[environment]
            entered.by_path.add(spelling)
            entered.programs.update(
                filter(environment.has, self._called if is_activation else [name])
            )

    @property
    def _called(self) -> set[str]:
        return {call[0] for call in self._uses.calls if "/" not in call[0]} - ON_EVERY_NODE - {""}

    def _note_launch(self, launch: Launch) -> None:
        entered = self._entered[launch.environment]
        entered.launches.append(launch)
        entered.modules |= launch.modules
        for call in launch.calls:
            if "/" not in call[0] and launch.environment.has(call[0]):
                entered.programs.add(call[0])
            else:
                self._note_call(call)

    def _aside(self, environment: Environment, entered: _Entered, cuda: bool) -> Aside:
        scripts = {}
        for launcher in {launch.words[0] for launch in entered.launches}:
            launches = [launch for launch in entered.launches if launch.words[0] == launcher]
            scripts[launcher] = launchers.stand_in_script(launcher, launches)
        named = filter(environment.is_the_users, self._called | self._uses.words - ON_EVERY_NODE)
        interpreters = filter(environment.has, filter(PYTHON.fullmatch, self._called))
        programs = {*entered.programs, *named, *interpreters}
        uses = replace(self._uses, modules=self._uses.modules | entered.modules)
        entrances = tuple(sorted(set(map(full_path, entered.by_path))))
        return Aside(environment.layers(programs, uses, cuda), scripts, entrances)


def starts_python(uses: Uses) -> bool:
    """By its name, by a path or through a launcher."""
    return any(
        launchers.is_launch(call) or PYTHON.fullmatch(os.path.basename(call[0]))
        for call in uses.calls
    )


def whole(environment: Environment, uses: Uses, cuda: bool) -> tuple[Software, ...]:
    """An environment that a rule has asked for, with all its tools."""
    for name in sorted(uses.packages.asked):
        environment_with(name, [environment])
    names = {*(call[0] for call in uses.calls if "/" not in call[0]), *uses.words}
    programs = sorted(filter(environment.has, names - {""}))
    return environment.layers(programs, replace(uses, starts_processes=True), cuda)


def _around(program: str) -> Environment | None:
    found = (environment_at(top.resolve()) for top in layouts.tops_around(Path(program)))
    return next(filter(None, found), None)
