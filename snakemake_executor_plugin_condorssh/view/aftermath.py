"""Draws the consequences from what a job did beyond its declared files."""

import mmap
import os
import re
import stat
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import View
from condorctl_core.model.task_paths import top_of
from condorctl_core.project.outlines import STAND_IN_TEXT
from condorctl_core.text import printable
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.merging import read_version
from snakemake_executor_plugin_condorssh.paths import is_below
from snakemake_executor_plugin_condorssh.view.ledger import Entry, How, Loss, stamp
from snakemake_executor_plugin_condorssh.view.refusals import (
    about_loss,
    about_withheld,
    both_ways,
    shown,
    some_paths,
)
from snakemake_executor_plugin_condorssh.view.views import Views

Say = Callable[[Hashable, str], None]

_KINDS: dict[str, How] = {"folder": "folder", "link": "link"}


def settle(views: Views, members: Sequence[Job], outcome: Outcome, say: Say) -> Outcome:
    """For a job that has succeeded. It fails after all if a stand-in has got into its outputs."""
    view, name, traces = outcome.task.view, outcome.task.name, outcome.traces
    assert view
    _delete_own(view, traces.deleted)
    losses = dict(_losses(views, members, outcome, view))
    entry = Entry(losses=losses)
    for path in (f"/{path}" for path in traces.returned):
        is_side_file = views.surroundings.maker(path) in members
        (entry.side_files if is_side_file else entry.by_products)[path] = stamp(path)
    for member in members:
        views.ledger.note(member, entry)
    views.surroundings.ran_on_the_pool.update(members)

    skipped = [f"/{path}" for path in traces.skipped]
    if spoiled := _in_outputs([path for path in skipped if os.path.isfile(path)], outcome):
        advice = "\n".join(about_withheld(path, views.project, False) for path in spoiled[:3])
        failure = f"used {some_paths(spoiled)} for its outputs, without its contents"
        return replace(outcome, failure=f"{failure} (job {outcome.job_id}).", advice=advice)
    if advice := next(_missed_on_the_laptop(views, members, losses), ""):
        failure = f"has left files on its node that are needed here (job {outcome.job_id})."
        return replace(outcome, failure=failure, advice=advice)
    if paths := _with_other_modes(outcome, losses):
        notice = f"changed the mode of {some_paths(paths)} on the node only. Run `chmod` here too."
        say((name, "mode"), f"Rule {printable(name)} {notice}")
    # A checkpoint has served its purpose.
    saved = outcome.task.checkpoint
    notable = {path: own for path, own in losses.items() if not (saved and saved.covers(path[1:]))}
    for topic, notice in _notices(notable, skipped, traces.is_cut):
        say((name, topic), f"Rule {printable(name)} {notice}")
    return outcome


def _missed_on_the_laptop(
    views: Views, members: Sequence[Job], losses: dict[str, Loss]
) -> Iterator[str]:
    """Local jobs and input functions have no stand-ins that could tell."""
    for job in views.sources.local_jobs if losses else ():
        for path in losses.keys() & set(map(os.path.realpath, job.input)):
            if internals.dag.upstream_among(views.workflow, members, [job]):
                yield f"For the local rule {job.rule.name}: {about_loss(path, losses[path])}"
    new = _new_files(losses)
    for job in (member for member in members if new and member.rule.is_checkpoint):
        if all(internals.files.is_flagged(file, "touch") for file in job.output):
            yield (
                f"The checkpoint wrote {some_paths(new)}. Let it write into a `directory()` "
                "output, or delete what is not needed."
            )


def _delete_own(view: View, deleted: list[str]) -> None:
    """What the job had left the last time, and has now deleted."""
    for place in sorted(deleted, reverse=True):
        path = Path("/", place)
        if place in view.renewable and view.gate.admits(path, is_side_file=True):
            path.unlink(missing_ok=True)
        elif any(is_below(own, place) for own in view.renewable):
            with suppress(OSError):
                path.rmdir()


def _new_files(losses: dict[str, Loss]) -> list[str]:
    return [path for path, loss in losses.items() if not loss.stamp and loss.how != "deleted"]


def _notices(
    losses: dict[str, Loss], skipped: list[str], is_cut: bool
) -> Iterator[tuple[Hashable, str]]:
    """Those that name files have their names as the topic, but for any numbers in them."""
    if altered := [path for path, loss in losses.items() if loss.stamp]:
        yield (
            _topic(altered),
            f"changed or deleted {some_paths(altered)} on the node only. If that is to last, "
            "declare it as an `update()` output.",
        )
    if new := _new_files(losses):
        yield (
            _topic(new),
            f"also wrote {some_paths(new)}, which stayed on the node. Declare as output whatever "
            "you need.",
        )
    if skipped:
        yield (
            "skipped",
            f"looked into {some_paths(skipped)}, and ran without what is in there, since that is "
            f"not sent unasked. {both_ways(skipped[0])}",
        )
    if is_cut:
        yield "cut", "has too many files before it in the DAG to see all their names."


def _topic(paths: list[str]) -> Hashable:
    return frozenset(os.path.splitext(re.sub(r"\d+", "", path))[1] for path in paths)


def _losses(
    views: Views, members: Sequence[Job], outcome: Outcome, view: View
) -> Iterator[tuple[str, Loss]]:
    task, traces = outcome.task, outcome.traces
    declared = {*(output.path for output in task.outputs), *task.transient}
    found: dict[str, How] = {path: _KINDS.get(own, "file") for path, own in traces.stayed.items()}
    found |= dict.fromkeys(traces.changed, "changed")
    found |= dict.fromkeys(traces.deleted, "deleted")
    shadows = {internals.rules.shadow_depth(member.rule) for member in members} - {None}
    for place, how in found.items():
        path, shape = f"/{place}", traces.shapes.get(place, ())
        if top_of(place, declared) or "/.snakemake/" in path or place.startswith(".sources/"):
            continue
        if shadows and not _outlasts_shadow(path, shadows):
            continue
        if how == "folder":
            if os.path.isdir(path) or _make_if_open(view, place):
                continue
        elif not os.path.lexists(path):
            if how == "deleted" and not (view.find(place) or place in view.renewable):
                continue
            how = "file" if how == "changed" else how
        elif how != "deleted":
            is_empty = shape[1:] == (0,) and os.path.isfile(path) and not os.path.getsize(path)
            if is_empty or _has_digest(path, traces.changed.get(place)):
                continue
            how = "changed"
        yield path, Loss(task.name, how, stamp(path), *shape)


def _outlasts_shadow(path: str, shadows: set[str | None]) -> bool:
    """A shallow shadow has links to the folders that exist, and writes through them."""
    top, is_nested, _ = os.path.relpath(path).partition("/")
    return shadows == {"shallow"} and bool(is_nested) and os.path.isdir(top)


def _make_if_open(view: View, place: str) -> bool:
    """An empty folder comes back wherever a file in it would."""
    folder = Path("/", place)
    is_open = top_of(place, view.open_folders) and view.gate.admits(folder / "file", False)
    if is_open:
        folder.mkdir(parents=True, exist_ok=True)
    return bool(is_open)


def _has_digest(path: str, digest: str | None) -> bool:
    is_file = digest and os.path.isfile(path) and os.access(path, os.R_OK)
    return bool(is_file) and str(read_version(Path(path))).endswith(f" {digest}")


def _with_other_modes(outcome: Outcome, losses: dict[str, Loss]) -> list[str]:
    """The files whose only change is whether they can be run."""
    task = outcome.task
    declared = {output.path for output in task.outputs}
    return [
        path
        for place, (mode, _) in outcome.traces.shapes.items()
        if (path := f"/{place}") not in losses and not top_of(place, declared)
        if os.path.isfile(path) and (os.stat(path).st_mode ^ mode) & stat.S_IXUSR
    ]


def _in_outputs(skipped: list[str], outcome: Outcome) -> list[str]:
    """Those that were not only looked into, but copied or reported on."""
    outputs = (own for own in outcome.task.outputs if skipped and not own.is_log)
    tops = [own.destination for own in outputs if own.destination]
    tops += [Path("/", path) for path in outcome.traces.returned if skipped]
    for file in (file for top in tops for file in (top, *top.rglob("*")) if file.is_file()):
        # An empty file cannot be mapped.
        with (
            suppress(OSError, ValueError),
            file.open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            if named := [path for path in skipped if _is_reported(path, data)]:
                return named
            if data.find(STAND_IN_TEXT.strip()) >= 0:
                return [path for path in skipped if path.endswith(f"/{file.name}")] or skipped
    return []


def _is_reported(path: str, data: mmap.mmap) -> bool:
    """As by md5sum or wc. A name that is alone on its line has only been listed."""
    name = re.escape(os.fsencode(shown(path)))
    return re.search(rb"[0-9a-f][ \t*]+(\./)?%s$" % name, data, re.MULTILINE) is not None
