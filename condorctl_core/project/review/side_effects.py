"""Draws the consequences from what a job did beyond its declared files."""

import mmap
import os
import re
import stat
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.laptop.files import file_digest
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.results import Traces
from condorctl_core.model.task import Task, View
from condorctl_core.model.task_paths import top_of
from condorctl_core.project import names
from condorctl_core.project.layout import Project, is_below
from condorctl_core.project.learning.refusals import (
    about_withheld,
    both_ways,
)
from condorctl_core.project.ledger import Entry, How, Loss, new_files, stamp
from condorctl_core.project.outlines import STAND_IN_TEXT
from condorctl_core.project.part import Part
from condorctl_core.project.review import shared_logs
from condorctl_core.project.view.draft import Draft
from condorctl_core.project.wording import Say
from condorctl_core.software.texts import credentials
from condorctl_core.text import printable

_KINDS: dict[str, How] = {"folder": "folder", "link": "link"}


def settle(draft: Draft, outcome: Outcome, say: Say) -> Outcome:
    """For a job that has succeeded. It fails after all if a stand-in has got into its outputs."""
    view, name, traces = outcome.task.view, outcome.task.name, outcome.traces
    assert view
    views, project, jobs = draft.views, draft.views.project, [part.job for part in draft.parts]
    _delete_own(view, traces.deleted)
    logs = shared_logs.to_extend(draft, outcome)
    losses = {path: loss for path, loss in _losses(draft.parts, outcome, view) if path not in logs}
    entry = Entry(losses=losses)
    for path in map(path_of, traces.returned):
        is_side_file = views.makers.maker(path) in filter(None, jobs)
        (entry.side_files if is_side_file else entry.by_products)[path] = stamp(path)
    for part in draft.parts:
        views.ledger.note(part.key, entry)
    views.surroundings.ran_on_the_pool.update(filter(None, jobs))

    skipped = [path_of(path) for path in traces.skipped]
    if spoiled := _in_outputs([path for path in skipped if os.path.isfile(path)], outcome, project):
        advice = "\n".join(about_withheld(path, project, False) for path in spoiled[:3])
        failure = f"used {project.some_paths(spoiled)} for its outputs, without its contents"
        return replace(outcome, failure=f"{failure} (job {outcome.job_id}).", advice=advice)
    if losses and (advice := views.makers.misses(draft.parts, losses)):
        failure = f"has left files on its node that are needed here (job {outcome.job_id})."
        return replace(outcome, failure=failure, advice=advice)
    _repeat_chmods(draft, _with_other_modes(outcome, losses), say)
    # A checkpoint has served its purpose.
    saved = outcome.task.checkpoint
    notable = {
        path: own for path, own in losses.items() if not (saved and saved.covers(place_of(path)))
    }
    for topic, notice in _notices(notable, skipped, traces, project):
        say((name, topic), printable(f"{draft.subject} {notice}"))
    return outcome


def _delete_own(view: View, deleted: list[str]) -> None:
    """What the job had left the last time, and has now deleted."""
    for place in sorted(deleted, reverse=True):
        path = Path(path_of(place))
        if place in view.renewable and view.gate.admits(path, is_side_file=True):
            path.unlink(missing_ok=True)
        elif any(is_below(own, place) for own in view.renewable):
            with suppress(OSError):
                path.rmdir()


def _notices(
    losses: dict[str, Loss], skipped: list[str], traces: Traces, project: Project
) -> Iterator[tuple[Hashable, str]]:
    """Those that name files have their names as the topic, but for any numbers in them."""
    wording, folder = project.wording, project.shown(slashed.of(traces.kept_folder or ""))
    if altered := [path for path, loss in losses.items() if loss.stamp]:
        has_copies = any(place_of(path) in traces.kept for path in altered)
        copies = f" What it wrote is kept in {folder}." if has_copies else ""
        yield (
            _topic(altered),
            f"changed or deleted {project.some_paths(altered)} on the node only.{copies} "
            f"If that is to last, {wording.to_keep_change(project.shown(altered[0]))}.",
        )
    new = new_files(losses)
    if kept := [path for path in new if place_of(path) in traces.kept]:
        yield (
            ("kept", _topic(kept)),
            f"also wrote {project.some_paths(kept)}, which is kept in {folder}. To get it in its "
            f"place, {wording.to_keep_new()}.",
        )
    if lost := [path for path in new if place_of(path) not in traces.kept]:
        yield (
            _topic(lost),
            f"also wrote {project.some_paths(lost)}, which stayed on the node and is lost. To get "
            f"it, {wording.to_keep_new()}.",
        )
    if skipped:
        yield (
            "skipped",
            f"looked into {project.some_paths(skipped)}, and ran without what is in there, since "
            f"that is not sent unasked. {both_ways(skipped[0], project)}",
        )
    if traces.is_cut:
        yield "cut", "has too many files before it in the DAG to see all their names."


def _topic(paths: list[str]) -> Hashable:
    return frozenset(os.path.splitext(re.sub(r"\d+", "", path))[1] for path in paths)


def _losses(parts: Sequence[Part], outcome: Outcome, view: View) -> Iterator[tuple[str, Loss]]:
    task, traces = outcome.task, outcome.traces
    declared = {*(output.path for output in task.outputs), *task.transient}
    found: dict[str, How] = {path: _KINDS.get(own, "file") for path, own in traces.stayed.items()}
    found |= dict.fromkeys(traces.changed, "changed")
    found |= dict.fromkeys(traces.deleted, "deleted")
    shadows = {part.shadow for part in parts} - {None}
    for place, how in found.items():
        path, shape = path_of(place), traces.shapes.get(place, ())
        if top_of(place, declared) or "/.snakemake/" in path or place.startswith(".sources/"):
            continue
        if shadows and not _outlasts_shadow(path, shadows, path_of(task.workdir)):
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


def _outlasts_shadow(path: str, shadows: set[str | None], cwd: str) -> bool:
    """A shallow shadow has links to the folders that exist, and writes through them."""
    top, is_nested, _ = slashed.relpath(path, cwd).partition("/")
    return shadows == {"shallow"} and bool(is_nested) and os.path.isdir(slashed.join(cwd, top))


def _make_if_open(view: View, place: str) -> bool:
    """An empty folder comes back wherever a file in it would."""
    folder = Path(path_of(place))
    is_open = top_of(place, view.open_folders) and view.gate.admits(folder / "file", False)
    if is_open:
        folder.mkdir(parents=True, exist_ok=True)
    return bool(is_open)


def _has_digest(path: str, digest: str | None) -> bool:
    if not (digest and os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    return file_digest(path) == digest


def _with_other_modes(outcome: Outcome, losses: dict[str, Loss]) -> list[str]:
    """The files whose only change is whether they can be run."""
    task = outcome.task
    declared = {output.path for output in task.outputs}
    return [
        path
        for place, (mode, _) in outcome.traces.shapes.items()
        if (path := path_of(place)) not in losses and not top_of(place, declared)
        if place in task.inputs or (task.view and task.view.find(place))
        if os.path.isfile(path) and not os.path.islink(path)
        if (os.stat(path).st_mode ^ mode) & stat.S_IXUSR
    ]


def _repeat_chmods(draft: Draft, paths: list[str], say: Say) -> None:
    project = draft.views.project
    allowed = {path for path in paths if may_change_mode(path, draft.task, project)}
    for path in allowed:
        _toggle_executable(path)
    if allowed:
        draft.views.sources.read_changes()
    if others := [path for path in paths if path not in allowed]:
        notice = (
            f"{draft.subject} changed whether {project.some_paths(others)} can be run, on the "
            "node only. If that is to last, run `chmod` here."
        )
        say((draft.task.name, "chmod"), printable(notice))


def may_change_mode(path: str, task: Task, project: Project) -> bool:
    """A node can have itself sent other files, so only the inputs count that the user has named."""
    is_input = place_of(path) in task.inputs and place_of(path) not in task.incidental
    if not (is_input or project.contains(path)) or slashed.realpath(path) != path:
        return False
    return not (names.is_hidden(path, project) or credentials.is_credential(path))


def _toggle_executable(path: str) -> None:
    """As `chmod +x` or `chmod -x` has on the node. No other right changes."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    with suppress(PermissionError):
        os.chmod(path, mode & ~0o111 if mode & stat.S_IXUSR else mode | (mode & 0o444) >> 2)


def _in_outputs(skipped: list[str], outcome: Outcome, project: Project) -> list[str]:
    """Those that were not only looked into, but copied or reported on."""
    outputs = (own for own in outcome.task.outputs if skipped and not own.is_log)
    tops = [own.destination for own in outputs if own.destination]
    tops += [Path(path_of(path)) for path in outcome.traces.returned if skipped]
    for file in (file for top in tops for file in (top, *top.rglob("*")) if file.is_file()):
        # An empty file cannot be mapped.
        with (
            suppress(OSError, ValueError),
            file.open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            if named := [path for path in skipped if _is_reported(project.shown(path), data)]:
                return named
            if data.find(STAND_IN_TEXT.strip()) >= 0:
                return [path for path in skipped if path.endswith(f"/{file.name}")] or skipped
    return []


def _is_reported(shown: str, data: mmap.mmap) -> bool:
    """As by md5sum or wc. A name that is alone on its line has only been listed."""
    name = re.escape(os.fsencode(shown))
    return re.search(rb"[0-9a-f][ \t*]+(\./)?%s$" % name, data, re.MULTILINE) is not None
