"""What a job's ancestors have left, in a size that does not grow with their number."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.task import Folder, Outline, Outlined, StandIn
from condorctl_core.project.ledger import Loss
from condorctl_core.project.scan import MOST_STAND_INS, UNLISTED, UNLISTED_TOP

# A larger outline is passed on as it is, so that descendants share its archive.
_MOST_TO_COPY = 100
_MOST_TEMPORARY = _MOST_UNLISTED = 200


@dataclass(frozen=True)
class Losses:
    """By paths of the laptop. `pieces` divide them, so that descendants can share outlines."""

    by_path: Mapping[str, Loss] = field(default_factory=dict)
    pieces: tuple["Losses", ...] = ()

    @property
    def outlines(self) -> list[Outline]:
        return [piece._outline for piece in self.pieces or (self,)]

    @cached_property
    def _outline(self) -> Outline:
        kept = ((path, own) for path, own in self.by_path.items() if own.how != "deleted")
        return Outline({place_of(path): _stand_in_for(path, own) for path, own in kept})

    @cached_property
    def deleted(self) -> list[str]:
        return [place_of(path) for path, own in self.by_path.items() if own.how == "deleted"]


@dataclass(frozen=True)
class Lineage:
    """The nearest first. `temporary` are outputs that may have been deleted since."""

    outlines: tuple[Outline, ...] = ()
    losses: Losses = Losses()
    temporary: tuple[str, ...] = ()
    is_cut: bool = False


def _stand_in_for(path: str, loss: Loss) -> Outlined:
    if loss.how == "folder":
        return Folder()
    return UNLISTED if loss.how == "link" or os.path.isdir(path) else StandIn(loss.size, loss.mode)


def merged(parts: Sequence[Lineage], roots: Sequence[str]) -> Lineage:
    if len(parts) == 1:
        return parts[0]
    distinct = dict.fromkeys(outline for part in parts for outline in part.outlines)
    small: dict[str, Outlined] = {}
    for outline in reversed(distinct):
        small |= outline.entries if len(outline.entries) <= _MOST_TO_COPY else {}
    cut = list(small)[:-MOST_STAND_INS]
    small = dict(list(small.items())[-MOST_STAND_INS:])
    large, room = [], MOST_STAND_INS - len(small)
    for outline in (one for one in distinct if len(one.entries) > _MOST_TO_COPY):
        if len(outline.entries) <= room:
            large.append(outline)
            room -= len(outline.entries)
        else:
            cut += outline.entries
    small |= _unlisted(cut, roots)
    temporary = dict.fromkeys(path for part in parts for path in part.temporary)
    return Lineage(
        (Outline(small), *large) if small else tuple(large),
        _merged_losses(parts),
        tuple(islice(filter(os.path.lexists, temporary), _MOST_TEMPORARY)),
        bool(cut) or any(part.is_cut for part in parts),
    )


def _unlisted(cut: Iterable[str], roots: Sequence[str]) -> dict[str, Outlined]:
    """The folders whose names are not all there, so that listing one is noticed."""
    folders = set(map(os.path.dirname, cut))
    while len(folders) > _MOST_UNLISTED:
        depth = max(folder.count("/") for folder in folders)
        folders = {os.path.dirname(one) if one.count("/") == depth else one for one in folders}
    return {one: UNLISTED_TOP if path_of(one) in roots else UNLISTED for one in folders if one}


def _merged_losses(parts: Sequence[Lineage]) -> Losses:
    distinct = list({id(one.losses): one.losses for one in parts if one.losses.by_path}.values())
    if len(distinct) <= 1:
        return distinct[0] if distinct else Losses()
    losses: dict[str, Loss] = {}
    for own in distinct:
        losses |= {path: loss for path, loss in own.by_path.items() if path not in losses}
    # Without its entry, a changed file would pass for intact. A new one would only be missing.
    by_weight = sorted(losses.items(), key=lambda item: not item[1].stamp)
    losses = dict(by_weight[:MOST_STAND_INS])
    return Losses(losses, _pieces(losses, distinct))


def _pieces(losses: Mapping[str, Loss], earlier: Iterable[Losses]) -> tuple[Losses, ...]:
    """The large pieces of earlier ones that still hold, behind one with all the rest."""
    rest, shared = dict(losses), []
    for piece in (piece for whole in earlier for piece in whole.pieces or (whole,)):
        if len(piece.by_path) > _MOST_TO_COPY and piece.by_path.items() <= rest.items():
            shared.append(piece)
            for path in piece.by_path:
                del rest[path]
    return Losses(rest), *shared
