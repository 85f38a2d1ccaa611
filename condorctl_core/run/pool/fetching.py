"""Brings ended jobs' results and files to the laptop."""

import logging
import shutil
import tarfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from condorctl_core.errors import NoRoomError, ResultError
from condorctl_core.model import paths
from condorctl_core.model.results import Position, Report, Result
from condorctl_core.project.delivery import Delivery
from condorctl_core.remote.access_point import AccessPoint, in_chunks, in_workdir, words
from condorctl_core.remote.result_file import MAX_RESULT_BYTES, parse_result
from condorctl_core.remote.store import Store

_log = logging.getLogger(__name__)


def fetch_reports(
    access_point: AccessPoint,
    positions: Collection[Position],
    stream_file: Callable[[Position, str], Path],
    stream_limit: int | None = None,
    is_quiet: bool = False,
) -> dict[Position, Report]:
    """One request for the results, stdout and stderr of many tasks.

    With `is_quiet`, the results' notices are left to the caller.
    """

    reports = {position: Report() for position in positions}

    def receive(archive: tarfile.TarFile) -> None:
        for member in archive:
            transcript = paths.TRANSCRIPT.fullmatch(member.name)
            match = transcript or paths.RETURNED_FILE.fullmatch(member.name)
            position = Position(match[1], int(match[2] or 0)) if match else None
            source = archive.extractfile(member) if member.isreg() else None
            if not (match and source and position in reports):
                continue
            if match[3] == "result":
                try:
                    reports[position].result = parse_result(source.read(MAX_RESULT_BYTES + 1))
                except ResultError as error:
                    reports[position].problem = str(error)
                continue
            files = reports[position].transcripts if transcript else reports[position].streams
            file = files[match[3]] = stream_file(position, match[3])
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as copy:
                shutil.copyfileobj(source, copy)

    jobs = {job for job, _ in positions}
    cuts = [words("job_cut_streams", stream_limit, *jobs)] if stream_limit else []
    access_point.receive_archive(in_workdir(*cuts, words("job_results", *jobs)), receive)
    notices = dict(item for report in reports.values() for item in report.result.notices().items())
    if not is_quiet:
        for notice in notices.values():
            _log.warning("A job %s", notice)
    return reports


@dataclass(frozen=True)
class Admission:
    """`requests` move the outputs of `jobs` into the store, and pin them."""

    jobs: set[str]
    requests: list[str]


def admission(results: Iterable[tuple[str, Result]]) -> Admission:
    """For each (job id, result)."""
    made = defaultdict[str, set[str]](set)
    for job, result in results:
        for file in result.stored_files():
            made[job].add(file.digest)
    pins = (pin for job, digests in made.items() for pin in in_chunks("job_pin", digests, job))
    return Admission(set(made), [*pins, *in_chunks("job_admit_outputs", made)])


def download(
    store: Store, deliveries: Sequence[Delivery], first: Admission, must_admit: bool = False
) -> list[Delivery]:
    """Admit the outputs, then fill prepared deliveries. Give those that lack a file.

    Collecting results is how a full disk gets room, so it also works without the admission.
    """
    copies: dict[str, list[Path]] = {}
    sizes = {}
    for delivery in deliveries:
        for path, file in delivery.files():
            copies.setdefault(file.digest, []).append(path)
            sizes[file.digest] = file.size
    try:
        failed = store.download(copies, sizes, first.requests)
    except NoRoomError:
        if must_admit:
            raise
        found = store.download_unadmitted(copies, first.jobs)
        failed = store.download(
            {digest: copies[digest] for digest in copies.keys() - found}, sizes, ()
        )
    if failed:
        store.purge_damaged(failed)
    return [
        delivery
        for delivery in deliveries
        if any(file.digest in failed for _, file in delivery.files())
    ]
