"""A call as it was submitted, and what its values say about the files that it may use."""

import numbers
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path, PurePath
from typing import Any

from condorctl_core.functions.freezing import Moment
from condorctl_core.functions.on_node import PIECE
from condorctl_core.functions.saved import Batch
from condorctl_core.functions.state.packing import Parcel
from condorctl_core.laptop import slashed
from condorctl_core.model.task import Request
from condorctl_core.project.texts import mentions
from condorctl_core.project.texts.mentions import ParamText, Use

# In a batch's folder on the laptop, the files that it has written.
WRITTEN = "written"

# Of more files than this, which all calls name, each call is likely to pick a few.
_FEW_FILES = 20
_MOST_WILDCARDS, _LONGEST_WILDCARD = 10, 200


@dataclass(frozen=True, eq=False)
class Needs:
    """What a call asks of the pool. `typed` are the keywords that say so."""

    typed: Mapping[str, Any]
    request: Request
    checkpoint_files: tuple[str, ...] = ()
    checkpoint_exit_code: int | None = None

    @property
    def checkpoint(self) -> bool:
        return bool(self.checkpoint_files) or self.checkpoint_exit_code is not None

    @cached_property
    def may_share(self) -> bool:
        """A fork cannot use a GPU that its parent has."""
        return not (self.checkpoint or self.request.gpus.count)

    @cached_property
    def key(self) -> str:
        return repr(sorted(self.typed.items()))


@dataclass(eq=False)
class Call:
    """A chunk has a tuple of arguments for each of its calls.

    `id` is the same in any process. `setup` stands for all of it but the arguments, and `label` is
    its position among the executor's calls of that name.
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
    needs: Needs
    id: str = ""
    setup: str = ""
    is_chunk: bool = False
    argv: Sequence[str] = ()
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
            path = project.absolute(slashed.expanduser(text) if text[:2] == "~/" else text)
            is_outside = "/" in text and not project.contains(path)
            if os.path.exists(os.path.dirname(path) if is_outside else path) and "\0" not in text:
                paths.append(text)
        return paths


def order_of(calls: Sequence[Call]) -> dict[str, Any]:
    """What a node is told about calls of one setup."""
    first = calls[0]
    return {
        "function": first.function.pieces,
        "state": first.state.pieces,
        "argv": first.argv,
        "is_chunk": first.is_chunk,
        "checkpoint_exit_code": first.needs.checkpoint_exit_code,
        "calls": [(call.id, call.arguments.pieces) for call in calls],
    }


def files_of(calls: Sequence[Call]) -> dict[str, Path]:
    parcels = calls[0].function, calls[0].state, *(call.arguments for call in calls)
    return {name: file for parcel in parcels for name, file in parcel.files.items()}


def about(calls: Sequence[Call]) -> dict[str, Any]:
    """The rest that it takes to restore calls which share a draft."""
    first = calls[0]
    return {
        "sources": first.sources,
        "texts": sorted(first.function.texts | first.state.texts),
        "shared_files": sorted(first.function.files | first.state.files),
        "params": [param.text for param in first.params],
        "wildcards": [call.wildcards for call in calls],
        "folder": first.moment.views.project.cwd,
        "import_folders": first.import_folders,
        "needs": first.needs.typed,
        "setup": first.setup,
        "submitted": first.submitted,
    }


def restored(
    batch: Batch, number: int, name: str, label: str, moment: Moment, needs: Needs
) -> Call:
    order, facts = batch.plan.order, batch.plan.about
    call_id, arguments = order["calls"][number]

    def parcel(pieces: list[str], files: Iterable[str], **more: Any) -> Parcel:
        names = (name for name in files if name.startswith(PIECE))
        return Parcel(pieces, {name: batch.folder / name for name in names}, **more)

    return Call(
        name,
        label,
        version=facts["setup"],
        function=parcel(
            order["function"], (), sources=set(facts["sources"]), texts=set(facts["texts"])
        ),
        arguments=parcel(arguments, arguments, texts=set(facts["params"])),
        # Its pieces name further ones.
        state=parcel(order["state"], facts["shared_files"]),
        wildcards=facts["wildcards"][number],
        moment=moment,
        import_folders=tuple(facts["import_folders"]),
        needs=needs,
        id=call_id,
        setup=facts["setup"],
        is_chunk=order["is_chunk"],
        argv=order["argv"],
        submitted=facts["submitted"],
    )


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
        if len(text := slashed.path_for_node(str(value))) <= _LONGEST_WILDCARD:
            if "/" in text or "." in text:
                wildcards[f"stem{position}"] = os.path.basename(text).partition(".")[0]
            wildcards[sys.intern(f"argument{position}")] = text
    return wildcards
