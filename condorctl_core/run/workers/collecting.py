"""Fetches the results of jobs that are over, and puts their files in place."""

import errno
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from condorctl_core.condor.submit import plain_name
from condorctl_core.errors import CondorctlError, ResultError
from condorctl_core.laptop.disks import about_other_names
from condorctl_core.laptop.tails import tail
from condorctl_core.model.contents import Contents
from condorctl_core.model.endings import End, refusal
from condorctl_core.model.facts import Facts
from condorctl_core.model.results import Made, Position, Result
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import PoolFile, Task
from condorctl_core.model.task_paths import top_of
from condorctl_core.project import kept_files
from condorctl_core.project.delivery import (
    SCRATCH,
    Delivery,
    declared_destinations,
    overtaken,
    pool_destinations,
    suit_the_disk,
    with_by_products,
)
from condorctl_core.project.links import check_links
from condorctl_core.remote.pool_files import placing
from condorctl_core.run.machine.actions import ToDeliver, ToFetch
from condorctl_core.run.machine.messages import Delivered, Fetched, Post
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.fetching import admission, download, fetch_reports
from condorctl_core.run.pool.removing import remove_from_queue
from condorctl_core.run.pool.store_limit import StoreLimit
from condorctl_core.text import printable
from condorctl_core.units import MB, format_bytes

# Streams come with the results, and a huge one would hold up all others.
_STREAM_BYTES = 8 * MB
_IMPOSSIBLE_NAME = (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL, errno.EEXIST, errno.EISDIR)


@dataclass(eq=False)
class _Outputs:
    """Where one task's files go: `destinations` on the laptop, `pool_paths` on the access point."""

    to_deliver: ToDeliver
    end: End
    destinations: dict[str, Path] = field(default_factory=dict)
    pool_paths: dict[str, str] = field(default_factory=dict)
    placed: dict[str, Facts] = field(default_factory=dict)
    copies: frozenset[str] = frozenset()
    deleted_temps: frozenset[str] = frozenset()
    renamed: dict[str, str] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return self.to_deliver.snapshot.task

    @property
    def result(self) -> Result:
        return self.to_deliver.report.result

    def last_words(self) -> str:
        return tail(self.to_deliver.report.streams.get("stderr"))

    def refuse(self, problem: str) -> None:
        self.end, self.destinations, self.pool_paths = (
            refusal(self.to_deliver.where, problem),
            {},
            {},
        )


class Collecting:
    def __init__(
        self,
        context: Context,
        store_limit: StoreLimit,
        post: Post,
        note_start: Callable[[Mapping[int, int]], None],
    ) -> None:
        self._note_start = note_start
        self._context = context
        self._store_limit = store_limit
        self._post = post
        self._renaming = threading.Lock()

    def fetch(self, tasks: Sequence[ToFetch]) -> None:
        began, by_position = (
            time.time(),
            {Position(task.job.id, task.position): task for task in tasks},
        )
        remove_from_queue(self._context, {task.job.id: task.job for task in tasks}.values())
        reports = fetch_reports(
            self._context.access_point,
            by_position,
            lambda position, name: self._stream(by_position[position], name),
            _STREAM_BYTES,
            is_quiet=True,
        )
        self._post(Fetched({task.number: reports[at] for at, task in by_position.items()}, began))

    def deliver(self, tasks: Sequence[ToDeliver]) -> None:
        try:
            self._note_start(
                {task.number: task.stages_begun for task in tasks if task.stages_begun}
            )
            self._deliver(list(map(_with_destinations, tasks)))
        except OSError as error:
            raise CondorctlError(
                f"Cannot write {printable(str(error.filename or 'a result'))} on this machine: "
                f"{error.strerror}. The results wait on the access point. Free some space or "
                "correct that, and run this again."
            ) from None

    def _deliver(self, each: list[_Outputs]) -> None:
        self._leave_out_deleted_temps(
            [outputs for outputs in each if outputs.to_deliver.expendable]
        )
        deliveries = {self._prepared_delivery(outputs): outputs for outputs in each}
        requests = admission((outputs.to_deliver.position.job, outputs.result) for outputs in each)
        some_stay = any(
            not output.destination for outputs in each for output in outputs.task.outputs
        )
        store = self._context.store
        incomplete = set(download(store, list(deliveries), requests, must_admit=some_stay))
        self._store_limit.add(sum(outputs.to_deliver.size for outputs in each))
        incomplete |= self._place(
            {
                delivery: outputs
                for delivery, outputs in deliveries.items()
                if delivery not in incomplete
            }
        )
        delivered = {}
        for delivery, outputs in deliveries.items():
            if delivery in incomplete:
                delivery.discard()
                lost = Delivered(outputs.to_deliver.number, outputs.end, time.time())
                self._post(replace(lost, has_lost_an_output=True, last_words=outputs.last_words()))
                continue
            # Two jobs may have made the same undeclared file.
            with self._renaming:
                late = overtaken(outputs.task, outputs.result, outputs.destinations)
                delivered[outputs] = delivery.finish(without=late)
        self._keep_aside([outputs for outputs in delivered if outputs.result.kept])
        for outputs, files in delivered.items():
            self._report(outputs, files)

    def _keep_aside(self, each: Sequence[_Outputs]) -> None:
        """No task fails for these files. One that cannot be had is only named."""
        folder, deliveries = self._context.folder, {}
        for outputs in each:
            name = "{}.{}.0".format(*outputs.to_deliver.position)
            if places := kept_files.destinations(outputs.task, outputs.result, folder):
                with suppress(OSError):
                    delivery = Delivery(name, outputs.result.kept, places, folder / SCRATCH)
                    delivery.prepare()
                    deliveries[delivery] = outputs, places
        if not deliveries:
            return
        requests = admission((outputs.to_deliver.position.job, outputs.result) for outputs in each)
        # Closing a job deletes what is left of its downloads.
        with suppress(OSError):
            incomplete = download(self._context.store, list(deliveries), requests)
            for delivery, (outputs, places) in deliveries.items():
                if delivery not in incomplete:
                    with suppress(OSError):
                        delivery.finish()
                        traces = outputs.result.traces
                        traces.kept = places
                        traces.kept_folder = kept_files.folder_of(outputs.task, folder)

    def _leave_out_deleted_temps(self, each: Sequence[_Outputs]) -> None:
        """What is still there once it is pinned stays there, and is downloaded."""
        if not each:
            return
        pins = admission(
            (outputs.to_deliver.position.job, outputs.result) for outputs in each
        ).requests
        files = {
            (outputs, top, entry.digest)
            for outputs in each
            for path, entry in outputs.result.made.items()
            if isinstance(entry, StoredFile)
            and (top := top_of(path, outputs.to_deliver.expendable))
        }
        missing = self._context.store.missing({digest for *_, digest in files}, first=pins)
        for outputs, top, digest in files:
            if digest in missing and top in outputs.destinations:
                del outputs.destinations[top]
                outputs.deleted_temps |= {top}

    def _place(self, deliveries: dict[Delivery, _Outputs]) -> set[Delivery]:
        """Give outputs their paths on the access point. Gives the deliveries that lack a file."""
        access_point = self._context.access_point
        placements = {
            delivery: _placement(outputs)
            for delivery, outputs in deliveries.items()
            if outputs.pool_paths
        }
        if not placements:
            return set()
        missing = self._context.store.missing(placing.digests_of(*placements.values()))
        whole = {
            delivery: placement
            for delivery, placement in placements.items()
            if missing.isdisjoint(placing.digests_of(placement))
        }
        placed = placing.place(access_point, whole.values())
        for delivery, placement in whole.items():
            outputs = deliveries[delivery]
            outputs.placed = {path: placed[path] for path in placement if path in placed}
            inputs = {file.digest for file in outputs.to_deliver.snapshot.stored_files()}
            outputs.copies = frozenset(placing.digests_of(placement) - inputs)
        return placements.keys() - whole.keys()

    def _prepared_delivery(self, outputs: _Outputs) -> Delivery:
        """A name that this machine cannot hold fails its task, since no rerun would help."""
        delivery = self._delivery(outputs)
        try:
            delivery.prepare()
        except OSError as error:
            if error.errno not in _IMPOSSIBLE_NAME:
                raise
            delivery.discard()
            name = printable(os.path.basename(error.filename))
            outputs.refuse(f"{name}: {error.strerror}. Give it another name.")
            return self._delivery(outputs)
        return delivery

    def _delivery(self, outputs: _Outputs) -> Delivery:
        name, scratch = "{}.{}".format(*outputs.to_deliver.position), self._context.folder / SCRATCH
        return Delivery(name, outputs.result.made, outputs.destinations, scratch)

    def _stream(self, task: ToFetch, name: str) -> Path:
        place = task.position if task.is_packed else task.job.progress.place_in_pack
        position = "" if place is None else f".{place}"
        folder = self._context.folder / "logs" / plain_name(task.name)
        return folder / f"{task.job.record.job_id or task.job.id}{position}.{name}"

    def _report(self, outputs: _Outputs, files: dict[Path, StoredFile]) -> None:
        context, size, title = self._context, outputs.to_deliver.size, printable(outputs.task.title)
        context.in_store.update(file.digest for file in files.values())
        if (limit := context.config.transfer_limit) and size > limit * MB:
            context.warn_once(
                "transfer_limit",
                f"{title} sent back {format_bytes(size)}, and this site allows "
                f"{format_bytes(limit * MB)} for a job. Split the job.",
            )
        if outputs.renamed:
            context.warn_once((outputs.task.name, "names"), about_other_names(outputs.renamed))
        is_success = outputs.end.failure is None
        if is_success:
            for topic, notice in outputs.result.notices().items():
                context.warn_once((outputs.task.name, topic), f"{title} {notice}")
        self._post(
            Delivered(
                outputs.to_deliver.number,
                outputs.end,
                time.time(),
                {path: (file, os.stat(path).st_ino) for path, file in files.items()},
                _made(outputs, files) if is_success else {},
                outputs.placed,
                outputs.copies,
                outputs.deleted_temps,
                last_words="" if is_success else outputs.last_words(),
            )
        )


def _with_destinations(to_deliver: ToDeliver) -> _Outputs:
    outputs = _Outputs(to_deliver, to_deliver.end)
    task, result = outputs.task, outputs.result
    if to_deliver.end.failure:
        task = replace(task, outputs=tuple(output for output in task.outputs if output.is_log))
        task = replace(task, view=task.view and replace(task.view, open_folders={}))
    try:
        destinations = with_by_products(task, result, declared_destinations(task, result))
        check_links(task, result, destinations)
        _check_folders(result, destinations)
        if task.matches_folder and any(top_of(path, [task.workdir]) for path in result.made):
            destinations[task.workdir] = task.matches_folder
        outputs.renamed = suit_the_disk(task, result, destinations)
        outputs.destinations, outputs.pool_paths = destinations, pool_destinations(task, result)
    except ResultError as error:
        outputs.refuse(str(error))
    # An output is as new as its arrival, whatever the node's clock. Files in it keep their time.
    now = time.time()
    for path in (*outputs.destinations, *(output.path for output in task.outputs)):
        if isinstance(entry := result.made.get(path), StoredFile):
            result.made[path] = replace(entry, mtime=now)
    return outputs


def _check_folders(result: Result, destinations: dict[str, Path]) -> None:
    for path, place in destinations.items():
        is_folder = os.path.isdir(place) and not place.is_symlink()
        if is_folder and isinstance(result.made[path], StoredFile) and any(place.iterdir()):
            raise ResultError(
                f"Its output is a file, and would replace the folder {printable(str(place))}. "
                "Give the file a name of its own, or move that folder away."
            )


def _placement(outputs: _Outputs) -> placing.Placement:
    contents = Contents({**outputs.to_deliver.snapshot.entries, **outputs.result.made})
    found = {place: list(contents.below(path)) for path, place in outputs.pool_paths.items()}
    return {place: below for place, below in found.items() if below}


def _made(outputs: _Outputs, files: dict[Path, StoredFile]) -> dict[str, Made | PoolFile]:
    """As inputs for later tasks."""
    origins = {file.digest: path for path, file in files.items()}
    made: dict[str, Made | PoolFile] = {}
    for path, entry in outputs.result.made.items():
        if not top_of(path, outputs.pool_paths):
            made[path] = entry
            if isinstance(entry, StoredFile):
                made[path] = replace(entry, origin=origins.get(entry.digest))
    for path, place in outputs.pool_paths.items():
        if place in outputs.placed:
            made[path] = outputs.placed[place].as_input(place)
    return made
