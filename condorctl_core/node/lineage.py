"""In a DAG, the names of what a job and those before it have left, which become stand-ins.

A lineage has the kind, the size or target, and the path of each, with the latest job's first.
"""

import time
from collections.abc import Iterator

from condorctl_core.node import files, home, stand_in_format, stand_ins
from condorctl_core.node.manifest import Outlined, Placement
from condorctl_core.node.outputs import MOST_UNDECLARED
from condorctl_core.node.result import Record, encode, read_records
from condorctl_core.node.state import Work

# HTCondor counts a hole as used.
_MOST_BYTES = 20 << 20


def _inherited(work: Work) -> tuple[list[Record], bool]:
    """With whether there were more than a job can take. Each parent gets a share."""
    offers = work.task.view.lineages if work.task.view else []
    found: dict[str, Record] = {}
    is_cut = False
    for offer in offers:
        records = read_records(f"made/offer-{offer}")
        share = 20 + 20 * MOST_UNDECLARED // len(offers)
        is_cut |= len(records) > share
        for record in records[:share]:
            if len(found) >= MOST_UNDECLARED:
                return list(found.values()), True
            # What was left in a folder is gone if a later job has deleted or replaced that.
            above = found.get(files.top_of(record.path.rpartition("/")[0], found))
            if not above or above.kind == "folder":
                found.setdefault(record.path, record)
    return list(found.values()), is_cut


def outline(work: Work) -> tuple[list[Outlined], list[str]]:
    """Also gives the paths that earlier jobs have deleted."""
    records, is_cut = _inherited(work)
    if is_cut:
        work.result.add("cut")
    # A file of the clock's last tick would keep its time if the task wrote it.
    entries, spare_bytes, mtime = [], _MOST_BYTES, int(time.time() - 0.1)
    named = home.named(work, [record.path for record in records])
    for kind, detail, path in (record for record in records if record.path in named):
        if kind == "folder":
            entries.append(Outlined("folder", path, mtime=mtime))
        elif kind == "link":
            entries.append(Outlined("link", path, detail=detail))
        elif kind != "deleted":
            size = int(detail) if int(detail) <= spare_bytes else len(stand_in_format.TEXT)
            spare_bytes = max(0, spare_bytes - size)
            mode = 0o755 if kind == "program" else 0o644
            entries.append(Outlined("needed" if size else "empty", path, size, mode, mtime))
    return entries, [record.path for record in records if record.kind == "deleted"]


def with_modes(placements: list[Placement], inherited: list[Outlined]) -> list[Placement]:
    """An earlier job may have made a file of the laptop executable."""
    programs = {entry.path for entry in inherited if entry.mode & 0o100}
    return [
        one._replace(mode=one.mode | 0o111)
        if one.path in programs and not one.mode & 0o100
        else one
        for one in placements
    ]


def pass_on(work: Work, outputs: set[str]) -> bytes:
    return encode([*_left(work, outputs), *_inherited(work)[0]])


def _left(work: Work, outputs: set[str]) -> Iterator[Record]:
    temporary = set(work.task.temporary)
    for kind, detail, path in work.result.records:
        if not path or files.top_of(path, outputs) in temporary or stand_ins.is_cache(work, path):
            continue
        if kind in ("file", "shape"):
            mode, size = detail.split(":")[:2]
            yield Record("program" if int(mode, 8) & 0o100 else "file", size, path)
        elif kind == "link":
            yield Record(kind, detail, path)
        elif kind == "folder" or (kind, detail) == ("undeclared", "folder"):
            yield Record("folder", "0", path)
        elif (kind, detail) == ("undeclared", "file") or (kind == "changed" and detail):
            # Its shape has a record too.
            continue
        elif kind in ("undeclared", "changed"):
            yield Record("file", str(len(stand_in_format.TEXT)), path)
        elif kind == "deleted":
            yield Record("deleted", "0", path)
