"""Sends a local submit file, with the files that it names, to a folder of its run."""

import glob
import logging
import os
import posixpath
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from condorctl_core.commands.existing import JobFiles, SubmitFile, with_variables
from condorctl_core.condor import variables
from condorctl_core.errors import RemoteError, SubmitError, TaskError
from condorctl_core.laptop import system
from condorctl_core.laptop.input_files import take_snapshot
from condorctl_core.model.job import Job
from condorctl_core.model.paths import in_job, job_folder, uploaded_files
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import Folder, LaptopFile, Source, Task
from condorctl_core.remote.access_point import in_chunks, in_workdir, words
from condorctl_core.run.pool.context import Context
from condorctl_core.software.texts.credentials import is_secret_variable
from condorctl_core.text import printable
from condorctl_core.units import MB

_MAX_SUBMIT_FILE_BYTES = 16 * MB
_ASSIGNMENT = re.compile(r"^[ \t]*([\w.]+)[ \t]*=[ \t]*(.*?)\s*$", re.MULTILINE)
_INCLUDE = re.compile(r"^[ \t]*include(?: +ifexist)? *: *([^|\n]+?)\s*$", re.MULTILINE | re.I)
_ITEMS = re.compile(
    r"^[ \t]*queue\b[^\n(]*?\b(from|matching)\b *(?:files |dirs )? *(?:\[[-\d:]*\])? *(.+?)\s*$",
    re.MULTILINE | re.IGNORECASE,
)
_MACRO = re.compile(r"\$\w*\(([^()]*)\)")
_VARIABLE = re.compile(r"\$ENV\((?!PWD\b)(\w+)(?::[^()]*)?\)")
_AD_LINE = re.compile(r'^(\w+)=(?:"(.*)"|(true|false|\d+))$', re.MULTILINE)
_INITIAL_FOLDER = re.compile(
    r"^[ \t]*(?:initialdir|initial_dir|iwd)[ \t]*=[ \t]*(.*?)[ \t\r]*$", re.MULTILINE | re.I
)
_FOLDER_ATTRIBUTE = "CondorsshFolder"

_log = logging.getLogger(__name__)


def upload(context: Context, job: Job, file: Path, options: Sequence[str]) -> SubmitFile:
    """As by condor_submit, it is submitted from the current folder.

    If its paths lead nowhere from there, that is its own folder.
    The laptop's folders are mirrored, for `..` to work.
    """
    file = Path(os.path.abspath(file))
    mirror = _Mirror(context, job, file.anchor)
    folders = dict.fromkeys((Path.cwd(), file.parent))
    problems: dict[str, Path] = {}
    for folder in folders:
        try:
            inputs, made = _survey(mirror, file, folder, options)
        except (SubmitError, TaskError) as error:
            problems.setdefault(str(error), folder)
            continue
        if len(folders) > 1:
            _log.warning("Paths in %s start at %s.", printable(file.name), printable(str(folder)))
        mirror.send(inputs, made)
        return SubmitFile(mirror.remote(file), mirror.remote(folder), mirror.variables)
    lines = (f"From {printable(str(folder))}: {problem}" for problem, folder in problems.items())
    raise SubmitError("\n".join(lines if len(problems) > 1 else problems))


def _survey(
    mirror: "_Mirror", file: Path, folder: Path, options: Sequence[str]
) -> tuple[set[Path], set[Path]]:
    """The inputs of a submission from `folder`, and the folders that its jobs write to.

    Only condor_submit can expand the file's macros. So first goes what it needs for reading the
    file, and its dry run then names the rest.
    """
    with_includes = {file}
    needed = {file, *_needed_for_reading(file, folder, with_includes)}
    mirror.take_variables("\n".join([*map(_text, with_includes), *options]), file)
    mirror.send(needed, [folder])
    mirror.send((), _initial_folders(mirror, file, folder, options))
    jobs = mirror.dry_run(file, folder, options)
    if not jobs:
        raise SubmitError(f"{printable(file.name)} queues no job. Check its `queue` line.")
    inputs = {path for files in jobs for name in files.inputs() if (path := mirror.local(name))}
    for path in sorted(inputs):
        if not path.exists():
            raise TaskError(
                f"{printable(file.name)} names {printable(str(path))}, which does not exist on "
                "this machine. Create it, or give its absolute path on the pool."
            )
    written = (name for files in jobs for name in (*files.logs(), *files.outputs()))
    return inputs, {path.parent for name in written if (path := mirror.local(name))}


def _initial_folders(
    mirror: "_Mirror", file: Path, folder: Path, options: Sequence[str]
) -> list[Path]:
    """A dry run stops at the first that is missing. So a copy of the file only reports them."""
    text, count = _INITIAL_FOLDER.subn(rf'MY.{_FOLDER_ATTRIBUTE} = "\1"', _text(file))
    if not count:
        return []
    # What is wrong with the file shows in its own dry run.
    with tempfile.TemporaryDirectory() as scratch, suppress(SubmitError):
        copy = Path(scratch, file.name)
        copy.write_bytes(system.encoded(text))
        mirror.send([copy], ())
        names = {
            str(one.ad.get(_FOLDER_ATTRIBUTE, "")) for one in mirror.dry_run(copy, folder, options)
        }
        return [Path(os.path.abspath(folder / name)) for name in names if not name.startswith("/")]
    return []


class _Mirror:
    def __init__(self, context: Context, job: Job, anchor: str) -> None:
        self._context = context
        self._job = job
        self._anchor = anchor
        # condor_submit reports folders without links in their paths.
        workdir = context.access_point.call(in_workdir("pwd -P"))
        self._top = f"{system.decoded(workdir)[:-1]}/{uploaded_files(context.run.id)}/"
        self._sent: set[Path] = set()
        self.variables: dict[str, str | None] = {}

    def take_variables(self, text: str, file: Path) -> None:
        self.variables = variables.for_submit_file(text, printable(file.name), self._context.config)
        for name, value in self.variables.items():
            if value and is_secret_variable(name, value) and not os.path.exists(value):
                raise TaskError(
                    f"{printable(file.name)} asks for the variable {name}, which looks like a "
                    "secret, and the pool's other users could read it in the queue. Let the job "
                    "read it from a file that you name in `transfer_input_files`. If it is no "
                    "secret, write its value into the submit file."
                )

    def dry_run(self, file: Path, folder: Path, options: Sequence[str]) -> list[JobFiles]:
        ads, place = in_job(self._job.id, "ads"), (self.remote(folder), self.remote(file))
        request = with_variables(self.variables, words("dry_run_file", ads, *place, *options))
        try:
            output = self._context.access_point.call(in_workdir(request))
        except RemoteError as error:
            said = error.stderr.replace(self._top, self._anchor)
            raise SubmitError(
                f"HTCondor refused {printable(file.name)}. Correct the file. It said: {said}"
            ) from None
        return list(_dry_run_jobs(system.decoded(output)))

    def remote(self, path: Path) -> str:
        return self._top + "/".join(path.parts[1:])

    def local(self, name: str) -> Path | None:
        return Path(self._anchor, name[len(self._top) :]) if name.startswith(self._top) else None

    def send(self, paths: Collection[Path], folders: Collection[Path]) -> None:
        if not (paths or folders):
            return
        context = self._context
        inputs: dict[str, Source] = {self.remote(folder): Folder() for folder in folders}
        inputs |= {self.remote(path): LaptopFile(path) for path in paths if path not in self._sent}
        self._sent.update(paths)
        entries = take_snapshot(Task("upload", (), inputs=inputs), context.digests, {}).entries
        files = {name: entry for name, entry in entries.items() if isinstance(entry, StoredFile)}
        contents = {file.digest: file for file in files.values()}
        remote_folders = {posixpath.dirname(name) if name in files else name for name in entries}
        script = in_workdir(
            *in_chunks("mkdir", [job_folder(self._job.id), *remote_folders], "-p"),
            *in_chunks("job_pin", contents, self._job.id),
            *in_chunks("store_missing", contents),
        )
        missing = context.access_point.call(script).decode().split()
        if changed := context.store.upload([contents[digest] for digest in missing]):
            raise TaskError(
                f"{printable(str(contents[changed.pop()].origin))} changed while it was sent. "
                "Submit again once it is complete."
            )
        copies = [
            words("store_copy", file.digest, f"{file.mode | 0o600:o}", name)
            for name, file in files.items()
        ]
        if copies:
            context.access_point.call(in_workdir(*copies))


def _text(file: Path) -> str:
    with file.open("rb") as stream:
        content = stream.read(_MAX_SUBMIT_FILE_BYTES + 1)
    if len(content) > _MAX_SUBMIT_FILE_BYTES:
        raise TaskError(
            f"{printable(str(file))} is larger than {_MAX_SUBMIT_FILE_BYTES // MB} MB, so it is "
            "no submit file. Check the path."
        )
    return re.sub(r"\\\r?\n", "", system.decoded(content))


def _matches(value: str, text: str, folder: Path) -> list[Path]:
    """What a relative name could stand for. A macro that varies matches anything."""
    macros = {name.lower(): definition for name, definition in _ASSIGNMENT.findall(text)}
    for _ in range(4):
        value = _VARIABLE.sub(lambda use: os.environ.get(use[1], use[0]), value)
        value = _MACRO.sub(lambda use: macros.get(use[1].lower(), use[0]), value)[:4096]
    if value.startswith("/"):
        return []
    names = glob.glob(_MACRO.sub("*", value), root_dir=folder)
    return [Path(os.path.abspath(folder / name)) for name in names]


def _needed_for_reading(file: Path, folder: Path, seen: set[Path]) -> Iterator[Path]:
    text = _text(file)
    for name in _INCLUDE.findall(text):
        for included in set(_matches(name, text, folder)) - seen:
            seen.add(included)
            yield included
            yield from _needed_for_reading(included, folder, seen)
    for kind, items in _ITEMS.findall(text):
        for name in [items] if kind.lower() == "from" else re.split(r"[\s,]+", items.strip("() ")):
            yield from _matches(name, text, folder)
    for name, value in _ASSIGNMENT.findall(text):
        if name.lower() == "executable":
            yield from filter(Path.is_file, _matches(value, text, folder))


def _dry_run_jobs(output: str) -> Iterator[JobFiles]:
    """A cluster's first ad is whole, and later ones hold what differs from it."""
    first: dict[str, object] = {}
    for block in re.split(r"\n\s*\n", output):
        ad = {
            name: word == "true" if word else text.replace('\\"', '"')
            for name, text, word in _AD_LINE.findall(block)
        }
        first = ad if "ClusterId" in ad else first
        if ad:
            yield JobFiles(first | ad)
