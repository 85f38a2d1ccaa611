"""From what a user typed to tasks."""

import glob
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from condorctl_core.commands import grid, provision, sweep
from condorctl_core.commands.placeholders import Values, fill, fill_paths, names_in
from condorctl_core.commands.pool_inputs import Measure, find_on_pool
from condorctl_core.commands.program import Probe, Program, find_program, in_tree, probe_path
from condorctl_core.commands.resources import Resources
from condorctl_core.errors import TaskError
from condorctl_core.model.config import Config
from condorctl_core.model.task import (
    ROOT,
    Checkpoint,
    Command,
    LaptopFile,
    Link,
    PoolFile,
    Request,
    Software,
    Source,
    Task,
)
from condorctl_core.model.task_paths import is_inside
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.pool_files.describing import describe
from condorctl_core.software import laptop
from condorctl_core.software.conda import CondaEnvironment
from condorctl_core.software.editable import ROOT_VARIABLE, sources_of
from condorctl_core.text import printable, titled

WORKDIR = "work"

# The sources of packages that are installed with `-e` lie below it, by their absolute paths.
_LAPTOP = "laptop"
_URL = re.compile(r"[a-z][a-z0-9+]*://")
_SECRET = re.compile(r"token|secret|passw|credential|(?<![a-z])key|key(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Description:
    """Paths are as they were typed. With `remote_folder` the job runs there, and nothing moves.

    `resources` change `request`, for each row of a sweep. Nothing is filled into
    `passed_variables`. `rows`, by their labels, stand in for `count`, `table` and `grid`.
    """

    script: str
    arguments: Sequence[str] = ()
    name: str | None = None
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    request: Request = field(default_factory=Request)
    software: tuple[Software, ...] = ()
    container: str | None = None
    checkpoint_exit_code: int | None = None
    checkpoint_files: Sequence[str] = ()
    remote_folder: str | None = None
    count: int | None = None
    table: Path | None = None
    is_dry_run: bool = False
    grid: Sequence[str] = ()
    rows: Mapping[str, Values] | None = None
    resources: Resources = field(default_factory=Resources)
    passed_variables: Mapping[str, str] = field(default_factory=dict)
    conda: Path | None = None

    def built(self, software: Iterable[Software]) -> tuple[Software, ...]:
        """A build would connect to the channels."""
        return () if self.is_dry_run else tuple(software)

    @cached_property
    def labelled_rows(self) -> Mapping[str, Values]:
        """For each job. One that is no sweep has no label and no values, so its braces stay."""
        if self.rows is not None:
            return self.rows
        texts = [*self._texts(), *self.environment.values(), *self.resources.texts()]
        wanted = names_in(texts)
        points = grid.points(self.grid, wanted, self.arguments)
        if self.table:
            rows = sweep.read_table(self.table, texts, points)
        elif self.grid:
            rows = sweep.with_index(points)
            sweep.point_out_unfilled("--grid has no", wanted - {*rows[0]})
        elif self.count is not None:
            rows = sweep.numbered(self.count)
            sweep.point_out_unfilled("--count gives only {index} and no", wanted - {"index"})
        else:
            return {"": {}}
        return {str(number): values for number, values in enumerate(rows)}

    @cached_property
    def requests(self) -> dict[str, Request]:
        """By label."""
        requests = {}
        for label, values in self.labelled_rows.items():
            try:
                requests[label] = self.resources.for_row(values).request(self.request)
            except TaskError as error:
                if not (label and names_in(self.resources.texts())):
                    raise
                row = titled(f"row {int(label) + 1}", "", self.parameters(label))
                raise TaskError(f"In {printable(row)}: {error}") from None
        return requests

    @property
    def needs_cuda(self) -> bool:
        return any(request.gpus.count for request in self.requests.values())

    def parameters(self, label: str) -> dict[str, str]:
        """They are shown and recorded, so a secret is none."""
        values = self.labelled_rows[label]
        hidden = self._secret_columns | ({"index"} if values.get("index") == label else set())
        return {name: value for name, value in values.items() if name not in hidden}

    @cached_property
    def _secret_columns(self) -> set[str]:
        texts = self.environment.items()
        secret = names_in(text for name, text in texts if _SECRET.search(name))
        return secret - names_in(self._texts())

    def _texts(self) -> list[str]:
        return [*self.arguments, *self.inputs, *self.outputs, *self.checkpoint_files]


def tasks_for(access_point: AccessPoint, description: Description) -> list[Task]:
    probe, measure = partial(probe_path, access_point), partial(describe, access_point)
    return make_tasks(description, access_point.config, probe, measure)


def make_tasks(
    description: Description,
    config: Config,
    probe: Callable[[str], Probe],
    measure: Measure | None = None,
) -> list[Task]:
    """A sweep's tasks are labelled with their number. Without `measure`, files on the access point
    are not looked at, and take no disk."""
    requests, home = description.requests, cache(lambda: probe(".").home)
    software = description.software
    if description.conda:
        software += (CondaEnvironment.from_file(description.conda, cuda=description.needs_cuda),)
    program = find_program(description.script, config, probe)
    workdir = WORKDIR
    if (folder := description.remote_folder) is not None:
        relative = folder.removeprefix("~").lstrip("/")
        workdir = folder if folder.startswith("/") else posixpath.join(home(), relative)
    rows = description.labelled_rows.values()
    names = [name for values in rows for name in fill_paths(description.inputs, values)]
    on_pool = find_on_pool([*names, description.container or ""], home, measure)
    tasks = [
        _task(description, config, program, workdir, label, software, on_pool) for label in requests
    ]
    if workdir == WORKDIR:
        tasks = list(map(_equipment(description, config, program, tasks[0], software), tasks))
    return tasks


def job_path(name: str, option: str) -> str:
    """A path or glob below the job's folder, in its plain spelling."""
    path = posixpath.normpath(name)
    if path != "." and not is_inside(path):
        raise TaskError(
            f"{option} {printable(name)} lies outside the job's folder. Give a relative path "
            "without `..`."
        )
    return "*" if path == "." else path


def _task(
    description: Description,
    config: Config,
    program: Program,
    workdir: str,
    label: str,
    software: tuple[Software, ...],
    on_pool: Mapping[str, PoolFile],
) -> Task:
    values = description.labelled_rows[label]
    arguments = [shlex.quote(fill(text, values)) for text in description.arguments]
    filled = partial(fill_paths, values=values)
    sources = [_input(name, config, on_pool) for name in filled(description.inputs)]
    place = "program/" + posixpath.basename(description.script)
    if isinstance(program.source, LaptopFile) and workdir == WORKDIR:
        place = _place(program.source.path)
    if program.source:
        sources.insert(0, (place, program.source))
    typed = {name: fill(text, values) for name, text in description.environment.items()}
    command = Command(
        " ".join([program.start(in_tree(place)), *arguments]),
        environment={**description.passed_variables, **typed},
        software=description.built(software),
    )
    outputs = [job_path(name, "--output") for name in filled(description.outputs)] or ["*"]
    # A name with brackets may be meant as it is written.
    patterns = dict.fromkeys(form for name in outputs for form in (name, glob.escape(name)))
    checkpoint = None
    names = [job_path(name, "--checkpoint-file") for name in filled(description.checkpoint_files)]
    if description.checkpoint_exit_code is not None or names:
        paths = tuple(WORKDIR if name == "*" else f"{WORKDIR}/{name}" for name in names)
        checkpoint = Checkpoint(description.checkpoint_exit_code, paths)
    return Task(
        name=description.name or Path(description.script).stem or "job",
        label=label,
        stages=((command,),),
        inputs=_without_clashes(sources),
        patterns=tuple(patterns) if workdir == WORKDIR else (),
        workdir=workdir,
        image=on_pool.get(description.container or "") or _image(description.container),
        checkpoint=checkpoint,
        request=description.requests[label],
        parameters=description.parameters(label),
    )


def _equipment(
    description: Description,
    config: Config,
    program: Program,
    first: Task,
    given: tuple[Software, ...],
) -> Callable[[Task], Task]:
    """Gives each task what the first one's script turns out to need."""
    script = program.source.path if isinstance(program.source, LaptopFile) else None
    reading = provision.read(next(first.commands()).script, script)
    choice = laptop.Choice(list(given))
    if laptop.is_wanted(config) and not (given or description.container):
        cuda = description.needs_cuda
        choice = provision.choose(reading.uses, config, cuda, not description.is_dry_run)

    files = {f"{_LAPTOP}{file}": file for file in sources_of(choice.layers)}
    for file, folder in reading.modules.items() if config.twins else ():
        start = posixpath.dirname(_place(folder / "script"))
        files[posixpath.join(start, *file.relative_to(folder).parts)] = file
    files = {path: file for path, file in files.items() if not _is_taken(path, first.inputs)}
    allowed = set(provision.sendable(files.values(), config))
    more: dict[str, Source] = {
        path: LaptopFile(own) for path, own in files.items() if own in allowed
    }
    # Compiled modules would count as results.
    inherited = {"PYTHONDONTWRITEBYTECODE": "1"} if reading.modules else {}
    inherited |= {ROOT_VARIABLE: f"{ROOT}/{_LAPTOP}"} if choice.layers else {}
    more |= {f"{WORKDIR}/{name}": Link(to) for name, to in _relative(choice.links).items()}

    def equip(task: Task) -> Task:
        command = next(task.commands())
        text = command.script
        for spelling, target in choice.links.items():
            text = text.replace(f"exec {shlex.quote(spelling)} ", f"exec {shlex.quote(target)} ", 1)
        software = description.built(choice.layers)
        command = replace(command, script=text, software=software, inherited=inherited)
        inputs = {path: own for path, own in more.items() if not _is_taken(path, task.inputs)}
        return replace(task, stages=((command,),), inputs={**inputs, **task.inputs})

    return equip


def _relative(links: Mapping[str, str]) -> dict[str, str]:
    plain = {posixpath.normpath(spelling): target for spelling, target in links.items()}
    return {name: target for name, target in plain.items() if is_inside(name)}


def _is_taken(path: str, inputs: Mapping[str, Source]) -> bool:
    return any(str(one) in inputs for one in (path, *PurePosixPath(path).parents))


def _input(
    name: str, config: Config, on_pool: Mapping[str, PoolFile]
) -> tuple[str, LaptopFile | PoolFile]:
    if name in on_pool:
        return f"{WORKDIR}/{posixpath.basename(on_pool[name].location)}", on_pool[name]
    if _URL.match(name):
        if not (last := posixpath.basename(urlsplit(name).path)):
            raise TaskError(f"The input {name!r} does not end in a file's name. Name the file.")
        return f"{WORKDIR}/{last}", PoolFile(name)
    if config.is_shared(name):
        return f"{WORKDIR}/{posixpath.basename(name.rstrip('/'))}", PoolFile(name)
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if not name or not path.exists():
        raise TaskError(f"The input {name!r} does not exist on this machine. Correct its path.")
    return _place(path), LaptopFile(path)


def _place(path: Path) -> str:
    # The shell may know the current folder by another name, through a link.
    for spelling in (path, path.parent.resolve() / path.name):
        if spelling.is_relative_to(Path.cwd()):
            return posixpath.join(WORKDIR, *spelling.relative_to(Path.cwd()).parts)
    return f"{WORKDIR}/{path.name}"


def _without_clashes(sources: Sequence[tuple[str, LaptopFile | PoolFile]]) -> dict[str, Source]:
    """One input may lie in another only if it does so on the laptop too."""
    placed: dict[str, LaptopFile | PoolFile] = {}
    for path, source in sorted(sources, key=lambda pair: len(pair[0])):
        above = path
        while above and above not in placed:
            above = posixpath.dirname(above)
        other = placed.get(above)
        if other is None:
            placed[path] = source
            continue
        there = Path(_origin(other) + path[len(above) :])
        if isinstance(other, LaptopFile) and there.parent.is_dir() and not os.path.lexists(there):
            placed[path] = source
        elif os.path.realpath(there) != os.path.realpath(_origin(source)):
            raise TaskError(
                f"{printable(_origin(other))} and {printable(_origin(source))} would both arrive "
                f"as {printable(above.removeprefix(f'{WORKDIR}/'))}. Rename one, or submit from a "
                "folder that holds both."
            )
    return dict(placed)


def _origin(source: LaptopFile | PoolFile) -> str:
    return str(source.path) if isinstance(source, LaptopFile) else source.location


def _image(name: str | None) -> LaptopFile | PoolFile | None:
    if name is None:
        return None
    if os.path.isfile(name):
        return LaptopFile(Path(name).absolute())
    if _URL.match(name) or name.startswith("/"):
        return PoolFile(name)
    raise TaskError(
        f"The image {name!r} is no file here. Give a .sif file, an absolute path on the pool, or "
        "a URL such as docker://ubuntu:24.04."
    )
