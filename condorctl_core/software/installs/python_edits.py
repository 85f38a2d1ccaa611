"""Compares the files of a Python distribution with its RECORD."""

import base64
import csv
import os
import re
import stat
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from condorctl_core.laptop import system
from condorctl_core.model.task_paths import folders_above
from condorctl_core.software.builds.cache import fingerprint_of
from condorctl_core.software.installs import edits, layouts
from condorctl_core.software.installs.edits import Edit
from condorctl_core.software.installs.survey import Survey

# They say how and where it was installed, and not what.
_OF_THE_INSTALLER = re.compile(
    r"[^/]+\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)|.*__pycache__/.*"
)
_IN_SITE = re.compile(f'"{layouts.SITE}/([^/"]+)'.encode())


def read_record(file: Path) -> dict[str, str]:
    """Each path from site-packages, with its SHA-256 in hex if the RECORD has that."""
    digests = {}
    with suppress(OSError, csv.Error):
        for row in filter(None, csv.reader(file.read_text("utf-8", "replace").splitlines())):
            path = row[0].replace("\\", "/").removeprefix("./")
            digests[path] = _in_hex(row[1]) if len(row) > 1 else ""
    return digests


def recorded_in(site: Path, but: Container[str] = ()) -> dict[str, list[str]]:
    """The files and folders of all its distributions. Two may have a file of one name."""
    digests: dict[str, list[str]] = {}
    for record in site.glob("*.dist-info/RECORD"):
        if record.parent.name not in but:
            for path, digest in read_record(record).items():
                digests.setdefault(path, []).append(digest)
    return digests | {folder: [] for folder in folders_above(digests)}


def condas_in(site: Path) -> dict[str, Path]:
    """The names in it that conda has installed, each with its package's record."""
    records = layouts.top_above(site).glob("conda-meta/*.json")
    found = ((record, set(_IN_SITE.findall(record.read_bytes()))) for record in records)
    return {name.decode(errors="replace"): record for record, names in found for name in names}


class Comparison:
    """`info` is the name of the distribution's .dist-info or .egg-info in the surveyed folder."""

    def __init__(self, survey: Survey, info: str) -> None:
        self._survey = survey
        self._info = info

    def finding(self, files: Callable[[], Iterable[str]]) -> tuple[list[Edit], str]:
        """Its edits, and a digest of all that it has. `files` stand for a lacking RECORD."""
        survey, record = self._survey, f"{self._info}/RECORD"
        survey.status(record)
        recorded = read_record(survey.folder / record) or dict.fromkeys(files(), "")
        found, contents = [], []
        for path, original in recorded.items():
            if _OF_THE_INSTALLER.fullmatch(path) or path.startswith("/"):
                continue
            if not (status := survey.status(path)):
                if not self._condas_record:
                    found.append(Edit(path, "deleted"))
                continue
            if not stat.S_ISREG(status.st_mode):
                continue
            digest = survey.digest(path, status)
            # A script names its environment, so projects could share no package that has one.
            if not path.startswith("../"):
                contents.append((path, digest))
            if original and (digest == original or digest in self._of_all.get(path, ())):
                continue
            if original and not self._condas_record:
                found.append(Edit(path, "changed", digest, original))
            elif self._is_later(status):
                found.append(Edit(path, "changed", digest))
        return [*found, *self._added(set(recorded))], fingerprint_of(sorted(contents))

    def _added(self, recorded: set[str]) -> Iterator[Edit]:
        folders = folders_above(path for path in recorded if not path.startswith(("../", "/")))
        listed = recorded | folders
        for folder in sorted(folders):
            if folder.startswith(self._info) or folder.endswith("__pycache__"):
                continue
            for path in edits.unlisted(self._survey, folder, listed):
                # Distributions may share a folder, such as google/.
                if path in self._of_all:
                    continue
                status = self._survey.status(path)
                if not self._condas_record or (status and self._is_later(status)):
                    yield from edits.added(self._survey, path)

    @cached_property
    def _of_all(self) -> dict[str, list[str]]:
        return recorded_in(self._survey.folder)

    def _is_later(self, status: os.stat_result) -> bool:
        """Than the installation."""
        record = f"{self._info}/RECORD"
        installed = self._survey.status(record) or self._survey.status(self._info)
        if self._condas_record:
            installed = system.stat(self._condas_record)
        return installed is not None and edits.was_written_after(status, installed)

    @cached_property
    def _condas_record(self) -> Path | None:
        """conda's builds change files after pip has recorded them, and often say pip even so."""
        return condas_in(self._survey.folder).get(self._info)


def _in_hex(text: str) -> str:
    kind, _, digest = text.partition("=")
    if kind != "sha256":
        return ""
    # Some tools write it so, against the standard.
    if len(digest) == 64:
        return digest
    with suppress(ValueError):
        return base64.urlsafe_b64decode(f"{digest}==").hex()
    return ""
