"""Passes outputs from job to job under DAGMan, where no laptop stands between them.

An offer lists one output and its side files, in the records of a result, with paths that start at
the output's name. run/dag/node.sh carries it and its files to the later job's folder `made`.
"""

import os
import stat
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache

from condorctl_core.node import files, lineage, stand_ins
from condorctl_core.node.manifest import Placement
from condorctl_core.node.outputs import Outputs
from condorctl_core.node.result import Record, encode, file_detail, read_records
from condorctl_core.node.state import Work

# Offers the names of all that a job and those before it have left.
_LINEAGE = "."


def make(work: Work, outputs: Outputs) -> int:
    """Also tells node.sh how the task has ended, and gives that code. No verdict means a fault."""
    offers = work.task.offers or {}
    if work.status == 0 and offers:
        files.make_folder("out/offers")
        for owner, records in _by_owner(work, outputs, offers).items():
            _write(f"out/offers/{offers[owner]}", owner, records)
        if _LINEAGE in offers:
            files.write(f"out/offers/{offers[_LINEAGE]}", lineage.pass_on(work, outputs.wanted))
    verdict, code = "failed" if work.status else "succeeded", work.status
    if work.is_misled:
        verdict = "misled"
        work.say(
            "It needs a file or a program that it was not given. The call that collects it runs it "
            "again."
        )
    elif not all(os.path.isfile(one) or os.path.isdir(one) for one in map(work.path, offers)):
        verdict, code = "failed", work.status or 1
    # Without a verdict, a pack's member gets a job of its own, which HTCondor takes elsewhere.
    if not (work.is_stopped or (work.needs_namespace and work.sandbox.is_pack)):
        files.write(work.result.verdict_file, f"{verdict} {code}\n")
    return code


def _by_owner(work: Work, outputs: Outputs, offers: dict[str, str]) -> dict[str, list[Record]]:
    # a.bai goes with a.bam, and not with a.log.
    for path in offers.keys() & outputs.wanted:
        outputs.side_files.add(path)
    found: dict[str, list[Record]] = {}
    for record in list(work.result.records):
        if record.kind not in ("file", "folder", "link"):
            continue
        owner = files.top_of(record.path, outputs.wanted) or outputs.side_files.owner(record.path)
        if owner in offers:
            is_copied = record.kind == "link" and _leads_away(work, owner, record)
            records = _copies(work, record.path, ()) if is_copied else [record]
            found.setdefault(owner, []).extend(records)
    return found


def _leads_away(work: Work, owner: str, link: Record) -> bool:
    """Then the later job would lack what it leads to, and gets a copy in the link's place."""
    real = os.path.realpath(work.seen(link.path))
    is_inside = work.place_of(real).startswith(f"{owner}/") and not link.detail.startswith("/")
    is_the_jobs = bool(work.place_of(real)) or real.startswith(f"{work.sandbox.folder}/")
    return os.path.exists(real) and is_the_jobs and not is_inside


def _copies(work: Work, path: str, above: tuple[str, ...]) -> Iterator[Record]:
    real = os.path.realpath(work.seen(path))
    status = os.stat(real)
    if real in above:
        raise OSError(f"{path} links back to a folder above it")
    place = work.place_of(real)
    kind = work.given.get(place)
    if kind == "unlisted" or (kind in ("needed", "private") and stand_ins.starts_as_one(real)):
        # The later job would take its copy for the real file.
        work.result.add("needed", "read", place)
        work.status, work.is_misled = 1, True
    elif kind in ("optional", "optional folder"):
        work.result.add("skipped", "", place)
    elif stat.S_ISDIR(status.st_mode):
        yield Record("folder", "755", path)
        for name in sorted(os.listdir(real)):
            yield from _copies(work, f"{path}/{name}", (*above, real))
    elif stat.S_ISREG(status.st_mode):
        digest = work.sandbox.shipping.send(real, status.st_size, may_bundle=False)
        yield Record("file", file_detail(status, digest), path)


def _write(file: str, owner: str, records: list[Record]) -> None:
    name = os.path.basename(owner)
    start = len(owner) - len(name)
    files.write(file, encode(one._replace(path=f"{name}/{one.path[start:]}") for one in records))
    digests = {one.path: f"{one.detail[-64:]}\n" for one in records if one.kind == "file"}
    # A temp() output may be deleted, but not its side files.
    own = [line for path, line in digests.items() if files.is_at_or_below(path, [owner])]
    if digests:
        files.write(f"{file}.needs", "".join(digests.values()))
    if own:
        files.write(f"{file}.own", "".join(own))


def taken(work: Work) -> list[Placement]:
    """What the offers among a task's inputs consist of."""
    found: dict[str, Placement] = {}
    for offer in (one for one in work.task.inputs if one.kind == "offer"):
        for record in read_records(f"made/offer-{offer.source}"):
            placement = _placement(record, offer.path)
            path = placement.path
            if path == offer.path or (path not in work.given and path not in found):
                found[path] = placement
    # A file can move to its last place, unless other tasks may need it.
    uses_left = Counter(one.source for one in found.values())
    for path, placement in found.items():
        uses_left[placement.source] -= 1
        if placement.kind == "copy" and not (uses_left[placement.source] or work.sandbox.is_pack):
            found[path] = placement._replace(kind="move")
    return list(found.values())


def _placement(record: Record, place: str) -> Placement:
    name, _, path = record.path.partition("/")
    if files.is_at_or_below(path, [name]):
        path = place + path.removeprefix(name)
    else:
        path = os.path.join(os.path.dirname(place), path)
    if record.kind == "folder":
        return Placement("folder", path)
    if record.kind == "link":
        return Placement("link", path, record.detail)
    mode, _, mtime, digest = record.detail.split(":")
    # Inside a folder, files keep their own times.
    when = float(mtime) if path.startswith(f"{place}/") else _arrival_time()
    return Placement("copy", path, f"made/{digest[0]}/{digest}", int(mode, 8), when)


@cache
def _arrival_time() -> int:
    """One time for all, so that no index looks older than its data."""
    return int(time.time())
