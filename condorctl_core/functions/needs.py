"""Reads the keywords that say what a call asks of the pool."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from condorctl_core.commands.description import job_path
from condorctl_core.commands.resources import Resources
from condorctl_core.functions.calls import Needs
from condorctl_core.laptop import slashed

Name = str | os.PathLike[str]

# The notice of a retry names these.
_OTHER_NAMES = {"mem_mb": "memory", "disk_mb": "disk"}


def read(keywords: Mapping[str, Any], pack: int | None) -> Needs:
    typed = {_OTHER_NAMES.get(name, name): value for name, value in keywords.items()}
    given = dict(typed)
    files = texts(given.pop("checkpoint_file", ()))
    code = given.pop("checkpoint_exit_code", None)
    known = [field.name for field in dataclasses.fields(Resources)]
    for name in sorted(given.keys() - known):
        raise TypeError(f"CondorExecutor takes no `{name}`. Its resources are {', '.join(known)}.")
    if code is not None and not (isinstance(code, int) and 0 < code < 256 and files):
        raise ValueError(
            f"`checkpoint_exit_code` is {code!r}. Give a number from 1 to 255, and name what is "
            "saved in `checkpoint_file`."
        )
    request = replace(Resources(**given).request(spell="`{}`".format), pack=pack or 1)
    saved = tuple(job_path(name, "`checkpoint_file`") for name in files)
    return Needs(typed, request, saved, code)


def texts(names: Name | Iterable[Name] | None) -> list[str]:
    several = [names] if isinstance(names, str | os.PathLike) else names or ()
    return [slashed.of(name) for name in several]
