"""What a list of pip requirements names besides packages of an index."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from condorctl_core.laptop.files import file_digest
from condorctl_core.software.installs import editable

_LISTING = re.compile(r"(?:-[rc]|--requirement|--constraint)[\s=]*(?:file:(?://)?)?(.+)")
_PATH = re.compile(
    r"(?P<editable>(-e|--editable)[\s=]*)?([\w.\[\],-]+\s*@\s*)?(file:(//)?)?"
    r"(?P<path>.+?)(\[[\w\s,-]*\])?(#egg=.*|\s*;.*|\s+--.*)?"
)
_INDEX_OPTION = re.compile(r"(-[if]|--(extra-)?index-url|--find-links|--no-index|--pre)")
_ARCHIVE = (".tar.gz", ".zip", ".tar.bz2", ".tgz")


@dataclass(frozen=True)
class Requirements:
    """Relative paths start at `folder`."""

    lines: Sequence[str]
    folder: Path

    @property
    def index_options(self) -> list[str]:
        return [line for line, _ in self._all_lines if _INDEX_OPTION.match(line)]

    @property
    def urls(self) -> list[str]:
        lines = (os.path.expandvars(line) for line, _ in self._all_lines)
        return [url for line in lines for url in re.findall(r"[a-z]+://[^\s#]+", line)]

    @property
    def names_source(self) -> bool:
        """Whether it names a repository, a folder or a source archive itself."""
        plain = (line for line, _ in self._all_lines if not _INDEX_OPTION.match(line))
        has_url = any("://" in line and ".whl" not in line for line in plain)
        return has_url or any(path.suffix != ".whl" for path in self._paths)

    @cached_property
    def editable_folders(self) -> list[Path]:
        """Those whose sources can be used as they are."""
        folders = (path for path, is_editable in self._paths.items() if is_editable)
        return [folder for folder in folders if not editable.compiled_sources(folder)]

    def digests(self) -> list[str]:
        """Of all local files that a build would read."""
        files = []
        for line, listing in self._all_lines:
            if listing:
                files.append(listing)
            elif named := self._path_in(line):
                files += self._files_of(named[0])
        return [file_digest(file) for file in dict.fromkeys(files)]

    def _files_of(self, path: Path) -> list[Path]:
        if path in self.editable_folders:
            return editable.build_files(path)
        return project_files(path) if path.is_dir() else [path]

    @cached_property
    def _paths(self) -> dict[Path, bool]:
        """With whether each is editable."""
        plain = (line for line, listing in self._all_lines if not listing)
        return dict(filter(None, map(self._path_in, plain)))

    def _path_in(self, line: str) -> tuple[Path, bool] | None:
        if not (found := _PATH.fullmatch(line)):
            return None
        name = unquote(found["path"]).strip("'\"")
        is_path = found["editable"] or "/" in name or name.endswith((".", ".whl", *_ARCHIVE))
        path = (self.folder / name).resolve()
        return (path, bool(found["editable"])) if is_path and os.path.exists(path) else None

    @cached_property
    def _all_lines(self) -> list[tuple[str, Path | None]]:
        """Those of named files too. A line that names one has that file beside it."""
        return list(self._read(self.lines))

    def _read(self, lines: Sequence[str]) -> Iterator[tuple[str, Path | None]]:
        waiting, seen = [(line, self.folder) for line in lines], set()
        for line, start in waiting:
            line = re.sub(r"(^|\s)#.*", "", line).strip()
            if not (found := _LISTING.fullmatch(line)):
                yield line, None
                continue
            file = (start / unquote(found[1]).strip("'\"")).resolve()
            if file not in seen and file.is_file():
                seen.add(file)
                yield line, file
                inner = file.read_text("utf-8-sig", "replace").splitlines()
                waiting += [(one, file.parent) for one in inner]


def project_files(folder: Path) -> list[Path]:
    """What a wheel of the project is made from."""
    sources = *editable.project_modules(folder), *editable.compiled_sources(folder)
    return [*editable.build_files(folder), *sources]


def local_path(pin: str) -> Path | None:
    """Of `name @ file:///...`."""
    url = pin.partition(" @ ")[2]
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None
