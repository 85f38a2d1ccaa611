"""Everything that one job consists of, worked out without the network."""

import math
from collections.abc import Sequence
from dataclasses import replace

from condorctl_core.condor.site_rules import longest_runtime
from condorctl_core.condor.submit import is_machine_name, job_commands
from condorctl_core.condor.suitability import prerequisites_of
from condorctl_core.condor.variables import refuse_in_commands
from condorctl_core.errors import TaskError
from condorctl_core.laptop import system
from condorctl_core.model import paths
from condorctl_core.model.config import Config
from condorctl_core.model.paths import shelved
from condorctl_core.model.prepared import Predecessor, PreparedJob, Submission
from condorctl_core.model.records import Attempt
from condorctl_core.model.snapshot import SMALL_FILE_BYTES, Snapshot, StoredFile
from condorctl_core.model.task import PoolFile, Request
from condorctl_core.remote.access_point import words
from condorctl_core.run.pool.context import new_id
from condorctl_core.run.prepare.manifest_writer import Manifest, checked_url, write_manifest
from condorctl_core.units import MB

# Up to this many small files are named in the job ad. More are bundled.
_NAMED_SMALL_FILES = 8
_RUNNER_DISK_MB = 32
_OUTPUT_DISK_MB = 1024

# Reading the umask means setting it, which is safe only before there are threads.
_UMASK = system.umask()


def prepare_job(
    snapshots: Sequence[Snapshot],
    attempt: Attempt,
    config: Config,
    job_id: str | None = None,
    predecessor: Predecessor | None = None,
    python: StoredFile | None = None,
) -> PreparedJob:
    """For one job that runs the given tasks. Their requests differ at most in size.

    Without the runner's `python`, it is good only for its submit text.
    """
    first = snapshots[0]
    manifest = write_manifest(snapshots, config, _UMASK, python.digest if python else "")
    needs = {file.digest: file for snapshot in snapshots for file in snapshot.stored_files()}
    if python:
        needs[python.digest] = python
    checkpoint = first.task.checkpoint
    least_disk, usual_disk = _disk_needs(snapshots, config)
    asked = [snapshot.task.request for snapshot in snapshots]
    request = replace(
        asked[0],
        memory_mb=max(
            attempt.memory_mb, *(each.memory_mb or config.default_memory for each in asked)
        ),
        disk_mb=max(least_disk, attempt.disk_mb, _disk(asked, least_disk, usual_disk)),
        runtime_seconds=_runtime(asked[0], len(snapshots), config),
        prerequisites=prerequisites_of(snapshots, config),
    )
    submission = Submission(
        id=job_id or new_id(),
        name=first.task.name,
        request=request,
        files=("manifest.tar", paths.PYTHON, *manifest.pool_paths, *manifest.urls),
        returns=(*manifest.watched, paths.CHECKPOINTS) if checkpoint else tuple(manifest.watched),
        checkpoint_exit_code=checkpoint.exit_code if checkpoint else None,
        avoid=tuple(filter(is_machine_name, attempt.avoid)),
    )
    folder_files = {"needs": _lines([*needs, *manifest.staged]), "manifest.tar": manifest.archive}
    job = PreparedJob(
        submission, needs, folder_files, manifest.pool_paths, least_disk_mb=least_disk
    )
    job.predecessor = predecessor
    if python:
        job.folder_links[paths.PYTHON] = paths.stored_as_seen_from_a_job(python.digest)
    if checkpoint or predecessor:
        add_checkpoints(job)
    _route_pool_files(job, snapshots, manifest, config)
    _route_files(job, snapshots, config)
    _route_image(job, first.image, config)
    # Refuse bad submit commands before anything is uploaded.
    refuse_in_commands(job_commands(job.submission, config), config)
    return job


def add_checkpoints(job: PreparedJob) -> None:
    # HTCondor would not make an empty folder.
    job.folder_files[f"{paths.CHECKPOINTS}/.keep"] = b""
    files = tuple(dict.fromkeys((*job.submission.files, paths.CHECKPOINTS)))
    job.submission = replace(job.submission, files=files)


def _runtime(asked: Request, count: int, config: Config) -> int | None:
    """In a pack, the runner holds each task to its own."""
    each = asked.runtime_seconds
    if not each:
        return each
    # Tasks that the site allows one by one are not refused together.
    most = min(count * each, max(each, longest_runtime(asked, config) or count * each))
    if not asked.pack_seconds:
        return most
    # Packing unasked must not put a job into a site's class for longer ones, where it would wait.
    classes = config.runtime_attribute.classes.values() if config.runtime_attribute else ()
    return min(most, each + asked.pack_seconds, *(end for end in classes if end >= each))


def _disk(asked: Sequence[Request], least: int, usual: int) -> int:
    """The inputs and outputs of all of a pack's tasks lie on its node together."""
    sizes = [request.disk_mb or usual for request in asked]
    if len(asked) == 1 or not asked[0].disk_mb:
        return max(sizes)
    return min(sum(sizes), max(sizes) + least + _OUTPUT_DISK_MB)


def _disk_needs(snapshots: Sequence[Snapshot], config: Config) -> tuple[int, int]:
    """In MB: what the inputs and software take, and a guess that leaves room for outputs."""
    entries = [entry for snapshot in snapshots for entry in snapshot.entries.values()]
    sizes = [entry.size for entry in entries if isinstance(entry, StoredFile)]
    pool_files = (entry for entry in entries if isinstance(entry, PoolFile))
    sizes += [file.size for file in pool_files if not config.is_shared(file.location)]
    software = {
        name: stored for snapshot in snapshots for name, stored in snapshot.software.items()
    }
    # A small file exists twice on the node: as it arrived, and in its place.
    needed = sum(size * (2 if size < SMALL_FILE_BYTES else 1) for size in sizes)
    needed += sum(stored.bundle.unpacked_bytes for stored in software.values())
    needed += sum(file.size for stored in software.values() for file in stored.files.values())
    # A pack has at most two tasks' stand-ins at a time.
    trees = (sum(outline.disk_bytes for outline in snapshot.outlines) for snapshot in snapshots)
    needed += sum(sorted(trees)[-2:])
    needed += snapshots[0].image.size if snapshots[0].image else 0
    floor = math.ceil(needed / MB) + _RUNNER_DISK_MB
    # Whole GB make requests alike, so that a job fits the slot that the last one left.
    return floor, math.ceil((floor + sum(sizes) / MB + _OUTPUT_DISK_MB) / 1024) * 1024


def _route_pool_files(
    job: PreparedJob, snapshots: Sequence[Snapshot], manifest: Manifest, config: Config
) -> None:
    entries = (entry for snapshot in snapshots for entry in snapshot.entries.values())
    sizes = {entry.location: entry.size for entry in entries if isinstance(entry, PoolFile)}
    job.direct_bytes += sum(sizes[path] for path in manifest.pool_paths.values())
    for name, path in manifest.staged.items():
        assert config.staging
        job.preparations.append(words("pool_publish", config.staging.folder, name, path))
        job.staged.append(name)


def _route_files(job: PreparedJob, snapshots: Sequence[Snapshot], config: Config) -> None:
    files = {file.digest: file for snapshot in snapshots for file in snapshot.sandbox_files()}
    # Each job has its own bundle, which would hold another copy of what all jobs share.
    software = _software_sizes(snapshots)
    small = [
        digest
        for digest, file in files.items()
        if file.size < SMALL_FILE_BYTES and digest not in software
    ]
    names = []
    if len(small) > _NAMED_SMALL_FILES:
        job.folder_files["bundle.list"] = _lines(list(map(shelved, small)))
        job.preparations.append(words("job_bundle", job.submission.id))
        job.direct_bytes += sum(files.pop(digest).size for digest in small)
        names.append("bundle.tar")
    for digest, file in files.items():
        # The large files of some software are staged as if they were one.
        whole_size = software.get(digest, 0) if file.size >= SMALL_FILE_BYTES else 0
        url = _staged(job, file, digest, config, whole_size)
        names.append(url or paths.stored_as_seen_from_a_job(digest))
    job.submission = replace(job.submission, files=(*job.submission.files, *names))


def _software_sizes(snapshots: Sequence[Snapshot]) -> dict[str, int]:
    """For each digest, the size of all the software that its file is a part of."""
    software = {name: one for snapshot in snapshots for name, one in snapshot.software.items()}
    sizes: dict[str, int] = {}
    for stored in software.values():
        whole_size = sum(file.size for file in stored.files.values())
        for file in stored.files.values():
            sizes[file.digest] = max(whole_size, sizes.get(file.digest, 0))
    return sizes


def _route_image(job: PreparedJob, image: StoredFile | PoolFile | None, config: Config) -> None:
    # HTCondor tells the kind of an image by its name, so a file must end in .sif.
    link = paths.in_job(job.submission.id, "image.sif")
    if image is None:
        return
    if isinstance(image, StoredFile):
        name = _staged(job, image, f"{image.digest}.sif", config)
        if name is None:
            name = "image.sif"
            stored = paths.stored_as_seen_from_a_job(image.digest)
            job.preparations.append(words("ln", "-sf", stored, link))
    elif not image.location.startswith("/"):
        name = checked_url(image.location)
    elif config.is_shared(image.location) or image.location.startswith("/cvmfs/"):
        name = checked_url(f"file://{image.location}").removeprefix("file://")
        commands = {"transfer_container": "false", **job.submission.request.submit_commands}
        request = replace(job.submission.request, submit_commands=commands)
        job.submission = replace(job.submission, request=request)
    elif image.location.endswith(".sif"):
        name = "image.sif"
        job.preparations.append(words("ln", "-sf", image.location, link))
    else:
        raise TaskError(
            f"The image {image.location!r} is neither a .sif file nor below `shared_paths`. "
            "Name a .sif file, or add its folder to `shared_paths`."
        )
    job.submission = replace(job.submission, image=name)


def _staged(
    job: PreparedJob, file: StoredFile, name: str, config: Config, whole_size: int = 0
) -> str | None:
    """The file's URL if it is large enough to go through the staging folder."""
    if config.staging is None or max(file.size, whole_size) < config.staging.threshold * MB:
        job.direct_bytes += file.size
        return None
    job.preparations.append(words("store_publish", config.staging.folder, name))
    return config.staging.url_of(name)


def _lines(names: Sequence[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()
