"""A call as it was submitted, and what its values say about the files that it may use."""

import numbers
import os
import site
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path, PurePath

from condorctl_core.functions.freezing import Moment
from condorctl_core.functions.packing import Parcel
from condorctl_core.project.texts import mentions
from condorctl_core.project.texts.mentions import ParamText, Use
from condorctl_core.software.editable import pointed_to

# In a call's folder on the laptop, the files that it has written.
WRITTEN = "written"

# Of more files than this, which all calls name, each call is likely to pick a few.
_FEW_FILES = 20
_MOST_WILDCARDS, _LONGEST_WILDCARD = 10, 200


@dataclass(frozen=True, eq=False)
class Call:
    """`folder` is for what comes back. A chunk has a tuple of arguments for each of its calls.

    Its `wildcards` are plain arguments, which may be parts of the names that it computes.
    """

    name: str
    label: str
    version: str
    function: Parcel
    arguments: Parcel
    state: Parcel
    wildcards: Mapping[str, str]
    moment: Moment
    import_folders: tuple[str, ...]
    folder: Path
    is_chunk: bool = False
    argv: Sequence[str] = field(default_factory=lambda: list(sys.argv))
    submitted: float = field(default_factory=time.time)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        return tuple(sorted(self.function.sources | self.arguments.sources | self.state.sources))

    @property
    def absolute_literals(self) -> list[str]:
        return _absolute_literals(self.sources)

    @cached_property
    def params(self) -> tuple[ParamText, ...]:
        texts = self._paths_among({*self.arguments.texts, *self.wildcards.values()})
        return tuple(ParamText(text, 0, "arguments") for text in texts)

    @cached_property
    def names(self) -> dict[str, Use]:
        """The paths among its globals and its arguments."""
        shared = self._paths_among(
            {*self.function.texts, *self.state.texts, *self.absolute_literals}
        )
        names = dict.fromkeys(shared, Use.SURE if len(shared) <= _FEW_FILES else Use.NONE)
        return names | {param.text: mentions.by_its_looks(param.text) for param in self.params}

    def _paths_among(self, texts: Iterable[str]) -> list[str]:
        """A new name in the project needs nothing, and would keep calls from sharing a draft."""
        project, paths = self.moment.views.project, []
        for text in sorted(texts):
            path = project.absolute(os.path.expanduser(text) if text[:2] == "~/" else text)
            is_outside = "/" in text and not project.contains(path)
            if os.path.exists(os.path.dirname(path) if is_outside else path) and "\0" not in text:
                paths.append(text)
        return paths


@lru_cache(maxsize=64)
def _absolute_literals(sources: tuple[str, ...]) -> list[str]:
    code = mentions.without_remarks("\n".join(sources))
    quoted = {"".join(found[1:]) for found in mentions.QUOTED.findall(code)}
    return sorted(text for text in quoted if text.startswith(("/", "~/")) and text.strip("/~"))


def wildcards_in(values: Sequence[object]) -> dict[str, str]:
    """By their positions. A file's stem may name the files that go with it."""
    wildcards = {}
    for position, value in enumerate(values[:_MOST_WILDCARDS]):
        # NumPy's integers are no `int`.
        is_number = isinstance(value, numbers.Integral) and abs(int(value)) < 2**64
        if not (is_number or isinstance(value, str | PurePath)):
            continue
        if len(text := str(value)) <= _LONGEST_WILDCARD:
            if "/" in text or "." in text:
                wildcards[f"stem{position}"] = os.path.basename(text).partition(".")[0]
            wildcards[f"argument{position}"] = text
    return wildcards


def import_folders() -> tuple[str, ...]:
    """Those of `sys.path` that are the user's own, and no installation's."""
    installed = tuple(f"{folder}/" for folder in (*_site_folders(), os.path.dirname(os.__file__)))
    return tuple(
        folder
        for folder in dict.fromkeys(map(os.path.abspath, sys.path))
        if not (folder.endswith("-packages") or f"{folder}/".startswith(installed))
        if os.path.isdir(folder)
    )


def installed_folders() -> set[str]:
    """Those that `pip install -e` has put on `sys.path`."""
    files = (file for folder in _site_folders() for file in Path(folder).glob("*.pth"))
    texts = {file.name: file.read_text(errors="replace") for file in files if file.is_file()}
    return {str(folder) for name, text in texts.items() for folder in pointed_to(name, text)}


def _site_folders() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages()]
