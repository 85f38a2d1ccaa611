"""Where the inputs that a user names arrive in a task's tree."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import place_of
from condorctl_core.model.task import ROOT, LaptopFile, Link, PoolFile, Source
from condorctl_core.project import names
from condorctl_core.project.layout import Project, is_below
from condorctl_core.text import printable

_URL = re.compile(r"[a-z][a-z0-9+]*://")


@dataclass
class Inputs:
    """`at_once` are paths of the laptop that keep their place. `placed` is by paths in the tree."""

    at_once: list[str] = field(default_factory=list)
    placed: dict[str, Source] = field(default_factory=dict)


def arrange(
    typed: Iterable[str], project: Project, on_pool: Mapping[str, PoolFile], text: str
) -> Inputs:
    """What lies outside the working folder arrives in it, under its last name.

    It is at its own path too. One of the two is a link, and not the one that the task's `text` has,
    since `find` and `cp -r` do not follow it.
    """
    inputs, by_last_name = Inputs(), dict[str, str]()
    for name in typed:
        remote = on_pool.get(name) or _remote(name, project)
        origin = remote.location if remote else _on_the_laptop(name, project)
        if not remote and is_below(origin, project.cwd):
            inputs.at_once.append(origin)
            continue
        last_name = _last_name(origin)
        other = by_last_name.setdefault(last_name, origin)
        if other != origin:
            raise _clash(other, origin, last_name)
        arrival = project.absolute(last_name)
        if remote:
            inputs.placed[place_of(arrival)] = remote
        elif _is_named(name, origin, project, text):
            inputs.at_once.append(origin)
            if not os.path.lexists(arrival):
                inputs.placed[place_of(arrival)] = Link(ROOT + slashed.on_node(origin))
        else:
            inputs.placed[place_of(arrival)] = LaptopFile(Path(origin))
            if not names.belongs_to_the_machine(origin):
                inputs.placed[place_of(origin)] = Link(ROOT + slashed.on_node(arrival))
    _refuse_covering(inputs.at_once, by_last_name, project)
    return inputs


def _refuse_covering(at_once: list[str], arrivals: Mapping[str, str], project: Project) -> None:
    """An input of the working folder must not be hidden by one that arrives there."""
    for last_name, origin in arrivals.items():
        arrival = project.absolute(last_name)
        is_input = any(is_below(path, arrival) or path == project.cwd for path in at_once)
        if is_input and os.path.lexists(arrival):
            raise _clash(arrival, origin, last_name)


def image_named(name: str | None, on_pool: Mapping[str, PoolFile]) -> LaptopFile | PoolFile | None:
    if name is None or name in on_pool:
        return on_pool.get(name or "")
    if os.path.isfile(name):
        return LaptopFile(Path(name).absolute())
    if _URL.match(name) or name.startswith("/"):
        return PoolFile(name)
    raise TaskError(
        f"The image {name!r} is no file here. Give a .sif file, an absolute path on the pool, or "
        "a URL such as docker://ubuntu:24.04."
    )


def _remote(name: str, project: Project) -> PoolFile | None:
    return PoolFile(name) if _URL.match(name) or project.config.is_shared(name) else None


def _on_the_laptop(name: str, project: Project) -> str:
    path = project.absolute(slashed.expanduser(name))
    if not name or not os.path.exists(path):
        raise TaskError(f"The input {name!r} does not exist on this machine. Correct its path.")
    if is_below(path, project.cwd):
        return path
    # The shell may know the working folder by another name, through a link.
    folder, last_name = os.path.split(path)
    return slashed.join(slashed.realpath(folder), last_name)


def _last_name(origin: str) -> str:
    path = urlsplit(origin).path if _URL.match(origin) else origin.rstrip("/")
    if not posixpath.basename(path):
        raise TaskError(f"The input {origin!r} does not end in a file's name. Name the file.")
    return posixpath.basename(path)


def _is_named(typed: str, path: str, project: Project, text: str) -> bool:
    spellings = typed.rstrip("/"), slashed.on_node(path), project.relative(path)
    return is_below(project.cwd, path) or any(spelling in text for spelling in spellings)


def _clash(first: str, second: str, name: str) -> TaskError:
    return TaskError(
        f"{printable(first)} and {printable(second)} would both arrive as {printable(name)}. "
        "Rename one, or submit from a folder that holds both."
    )
