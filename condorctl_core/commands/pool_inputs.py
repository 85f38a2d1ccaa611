"""Inputs named `condorssh://PATH`. As in a workflow, a relative path starts at the home folder."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping

from condorctl_core.errors import TaskError
from condorctl_core.model.facts import Facts
from condorctl_core.model.records import POOL_SCHEME
from condorctl_core.model.task import PoolFile
from condorctl_core.text import printable

Measure = Callable[[Collection[str]], Mapping[str, Facts]]


def find_on_pool(
    names: Iterable[str], home: Callable[[], str], measure: Measure | None
) -> dict[str, PoolFile]:
    """For those of the names that have the scheme."""
    places = {name: _place(name, home) for name in names if name.startswith(POOL_SCHEME)}
    if not (measure and places):
        return {name: PoolFile(place) for name, place in places.items()}
    facts = measure({*places.values()})
    for name, place in places.items():
        if place not in facts:
            raise TaskError(
                f"{printable(name)} stands for {printable(place)}, which does not exist on the "
                "access point or cannot be read. Correct it. An absolute path has three slashes, "
                f"as in {POOL_SCHEME}/data."
            )
    return {name: facts[place].as_input(place) for name, place in places.items()}


def _place(name: str, home: Callable[[], str]) -> str:
    path = name.removeprefix(POOL_SCHEME).removeprefix("~/")
    if not path.strip("/.~"):
        raise TaskError(f"{name} names no file or folder. Write it like {POOL_SCHEME}data.")
    absolute = path if path.startswith("/") else posixpath.join(home(), path)
    return "/" + posixpath.normpath(absolute).lstrip("/")
