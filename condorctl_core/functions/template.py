"""What the tasks of all calls share: their inputs, variables, image and request."""

import glob
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from urllib.parse import urlsplit

from condorctl_core.commands.description import Description, job_path
from condorctl_core.commands.inputs import image_named
from condorctl_core.commands.pool_inputs import find_on_pool
from condorctl_core.commands.program import probe_path
from condorctl_core.errors import TaskError
from condorctl_core.model.config import Config
from condorctl_core.model.task import Command, LaptopFile, PoolFile, Source, Task
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.pool_files.describing import describe
from condorctl_core.text import printable

WORKDIR = "work"

_URL = re.compile(r"[a-z][a-z0-9+]*://")


def template_for(access_point: AccessPoint, description: Description) -> Task:
    home = cache(lambda: probe_path(access_point, ".").home)
    names = [*description.inputs, description.container or ""]
    on_pool = find_on_pool(names, home, partial(describe, access_point))
    sources = [_input(name, access_point.config, on_pool) for name in description.inputs]
    outputs = [job_path(name, "--output") for name in description.outputs] or ["*"]
    patterns = dict.fromkeys(form for name in outputs for form in (name, glob.escape(name)))
    return Task(
        name="call",
        stages=((Command("", environment=description.passed_variables),),),
        inputs=_without_clashes(sources),
        patterns=tuple(patterns),
        image=image_named(description.container, on_pool),
        request=description.request,
    )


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
