"""Compares a conda environment with its records."""

import json
import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from condorctl_core.model.task_paths import folders_above
from condorctl_core.software.installs import edits, layouts, python_edits
from condorctl_core.software.installs.edits import Edit
from condorctl_core.software.installs.survey import Survey, surveyed

_NOT_COMPARED = re.compile(
    r".*__pycache__.*|(__clobbers__|man|share/(man|info|terminfo)|lib/terminfo)(/.*)?"
    # conda's own, its other environments, and the settings and the state of programs.
    r"|(conda-meta|pkgs|envs|conda-bld|condabin|shell|src|var|tmp|compiler_compat)(/.*)?"
    r"|_conda|conda\.exe|micromamba|uninstall\.sh|LICENSE\.txt|CACHEDIR\.TAG|condarc(\.d)?"
    r"|pip\.conf|uv\.toml|etc/conda/(deactivate\.d|env_vars\.d)(/.*)?"
    r"|etc/conda/activate\.d/.*\.(fish|csh|zsh|xsh|nu|bat|ps1)"
    # Link scripts and activation write these for the machine, and do so again on the node.
    r"|(lib|etc|share|fonts)/.*(\.cache|gschemas\.compiled|fonts\.(dir|scale))|share/mime(/.*)?"
    r"|lib/graphviz/config\d*|lib/R/(etc/(Makeconf|ldpaths|javaconf)|doc/html/.*)"
    r"|share/gdb/auto-load(/.*)?"
    rf"|{layouts.SITE}/[^/]+\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url\.json)"
    rf"|{layouts.NOT_FOR_NODES}"
)
_SITE = re.compile(layouts.SITE)
_R_PACKAGE = re.compile(r"lib/R/library/[^/]+")


class Stray(NamedTuple):
    """A file or folder of no package, in a folder that its `hosts` have files in.

    It has none if that is a folder for all.
    """

    path: str
    hosts: list[str]
    edits: list[Edit]


def edits_of(prefix: Path, record: str) -> list[Edit]:
    """Of the files that the package has installed. `record` is its file's name in conda-meta."""
    rows = surveyed(prefix, record, lambda survey: list(_Comparison(survey).edits_of(record)))
    return edits.read_edits(rows, prefix)


def strays_in(prefix: Path) -> list[Stray]:
    """But for those directly in site-packages, which are loose.py's."""
    with_top = not edits.is_the_project(prefix)
    subject = "strays" if with_top else "strays in folders"
    rows = surveyed(prefix, subject, lambda survey: list(_Comparison(survey).strays(with_top)))
    return [Stray(path, hosts, edits.read_edits(found, prefix)) for path, hosts, found in rows]


class _Comparison:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._prefix = survey.folder

    def edits_of(self, record: str) -> Iterator[Edit]:
        survey = self._survey
        if not (installed := survey.status(f"conda-meta/{record}")):
            return
        for path, facts in _files_in(self._prefix / "conda-meta" / record).items():
            if _NOT_COMPARED.fullmatch(path):
                continue
            file, status = self._prefix / path, survey.status(path)
            if facts.get("path_type") == "softlink" and file.is_symlink():
                if edits.was_written_after(file.lstat(), installed) and self._is_only_its(path):
                    yield edits.link_at(self._prefix, path)
            elif not status:
                yield Edit(path, "deleted")
            elif _has_a_sure_digest(facts) or edits.was_written_after(status, installed):
                yield from self._if_changed(path, facts, status)

    def _if_changed(
        self, path: str, facts: Mapping[str, Any], status: os.stat_result
    ) -> Iterator[Edit]:
        if not stat.S_ISREG(status.st_mode):
            return
        digest = self._survey.digest(path, status)
        if digest == _expected(facts):
            return
        if digest in self._digests[path.casefold()] or digest in self._of_pip.get(path, ()):
            return
        if edits.is_private(self._prefix, path, by_name=False):
            yield Edit(path, "private")
        else:
            original = facts.get("sha256") or ""
            yield Edit(path, "changed", digest, original, bool(status.st_mode & 0o100))

    def strays(self, with_top: bool) -> Iterator[Stray]:
        # Looked at, so that a long-lived process notices a new package or variable.
        for path in ("conda-meta", "conda-meta/state", "etc/conda/env_vars.d"):
            self._survey.status(path)
        hosts, listed = defaultdict(list), set(self._of_pip)
        for record, files in self._records.items():
            listed.update(files)
            for folder in folders_above(files):
                hosts[folder].append(record.rsplit("-", 2)[0])
        # Also if no package has them, so that each entry in them is a stray by itself.
        folders = {*hosts, "bin", *filter(lambda one: one.count("/") < 2, folders_above(listed))}
        listed |= folders_above(listed) | folders
        if with_top:
            folders.add("")
        for folder in sorted(folders):
            if _NOT_COMPARED.fullmatch(folder) or _SITE.fullmatch(folder):
                continue
            is_for_all = "/" not in folder or folder.startswith("etc/conda")
            for path in edits.unlisted(self._survey, folder, listed):
                if found := self._added(path):
                    yield Stray(path, [] if is_for_all else hosts[folder], found)

    def _added(self, path: str) -> list[Edit]:
        file = self._prefix / path
        # A link that the user has made to a program elsewhere does not count.
        leads_out = path.startswith("bin/") and not file.resolve().is_relative_to(self._prefix)
        if leads_out or _NOT_COMPARED.fullmatch(path):
            return []
        # R has packages with names such as `credentials`.
        found = edits.added(self._survey, path, by_name=not _R_PACKAGE.fullmatch(path))
        return [edit for edit in found if not _NOT_COMPARED.fullmatch(edit.path)]

    def _is_only_its(self, path: str) -> bool:
        return len(self._digests[path.casefold()]) == 1

    @cached_property
    def _records(self) -> dict[str, dict[str, dict[str, Any]]]:
        return {file.name: _files_in(file) for file in self._prefix.glob("conda-meta/*.json")}

    @cached_property
    def _digests(self) -> dict[str, list[str]]:
        """Two packages may have a file of one name, or on a Mac of names that differ by case."""
        digests = defaultdict(list)
        for files in self._records.values():
            for path, facts in files.items():
                digests[path.casefold()].append(_expected(facts))
        return digests

    @cached_property
    def _of_pip(self) -> dict[str, list[str]]:
        sites = self._prefix.glob(layouts.ANY_SITE)
        return {
            posixpath.normpath(f"{site.relative_to(self._prefix).as_posix()}/{path}"): digests
            for site in sites
            if not site.parent.is_symlink()
            for path, digests in python_edits.recorded_in(
                site, but=python_edits.condas_in(site)
            ).items()
        }


def _files_in(record: Path) -> dict[str, dict[str, Any]]:
    """With what the record says of each."""
    document = json.loads(record.read_bytes())
    described = {one["_path"]: one for one in (document.get("paths_data") or {}).get("paths", ())}
    paths = (path.replace("\\", "/") for path in document.get("files") or ())
    # conda describes the files of a noarch package by their paths in its archive.
    return {
        path: described.get(path) or described.get(_SITE.sub("site-packages", path), {})
        for path in paths
    }


def _has_a_sure_digest(facts: Mapping[str, Any]) -> bool:
    """On Apple's processors, conda 26.7 signs a relocated binary after it has taken its digest."""
    is_relocated_binary = facts.get("prefix_placeholder") and facts.get("file_mode") == "binary"
    return bool(_expected(facts)) and not is_relocated_binary


def _expected(facts: Mapping[str, Any]) -> str:
    """The digest that the installer has left the file with, if it tells."""
    if in_prefix := facts.get("sha256_in_prefix"):
        return str(in_prefix)
    return "" if facts.get("prefix_placeholder") else facts.get("sha256") or ""
