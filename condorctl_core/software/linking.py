"""Links conda packages into a tree, straight from their archives."""

import json
import posixpath
import shlex
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from conda_package_streaming import package_streaming  # type: ignore[import-untyped]

from condorctl_core.errors import SoftwareError
from condorctl_core.software import building
from condorctl_core.software.channels import download
from condorctl_core.software.package import Package, version_numbers
from condorctl_core.software.tree import File, Symlink, Tree

# What packages from before 2017 use, unless they name another.
_OLD_PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"


@dataclass
class Linked:
    """`records` has each package's index.json, in the order of installation."""

    records: list[dict[str, Any]] = field(default_factory=list)
    python: tuple[int, ...] = ()
    site_packages: str = ""


def link(tree: Tree, packages: Sequence[Package], python: tuple[int, ...] = ()) -> Linked:
    """`python` is the environment's version, if that is not among the packages."""
    contents: list[dict[str, File | Symlink]] = []
    for package, file in zip(packages, download(packages), strict=True):
        building.current().phase = f"unpacking package {len(contents) + 1} of {len(packages)}"
        contents.append(_read(tree, package, file))
    records = [_json(tree, entries, "info/index.json") for entries in contents]
    interpreter = next((record for record in records if record["name"] == "python"), {})
    python = version_numbers(interpreter["version"]) if interpreter else python
    usual = f"lib/python{python[0]}.{python[1]}/site-packages" if python else ""
    linked = Linked(records, python, interpreter.get("python_site_packages_path") or usual)
    for record, entries in zip(linked.records, contents, strict=True):
        _place(tree, record, entries, linked.site_packages)
    tree.write("conda-meta/history", b"")
    return linked


def _read(tree: Tree, package: Package, file: Path) -> dict[str, File | Symlink]:
    entries: dict[str, File | Symlink] = {}
    try:
        # A .tar.bz2 has one part, which holds both.
        for part in ("info", "pkg") if file.suffix == ".conda" else ("pkg",):
            with file.open("rb") as stream:
                members = package_streaming.stream_conda_component(package.file_name, stream, part)
                for tar, member in members:
                    path = posixpath.normpath(member.name)
                    if member.issym():
                        entries[path] = Symlink(member.linkname)
                    elif member.islnk():
                        entries[path] = entries[posixpath.normpath(member.linkname)]
                    elif data := tar.extractfile(member):
                        entries[path] = tree.keep(data, bool(member.mode & 0o100))
        if "info/index.json" not in entries:
            raise LookupError("it has no index")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, LookupError, OSError) as error:
        raise SoftwareError(
            f"{file} cannot be unpacked: {error}. If the disk is not full, remove that file."
        ) from error
    return entries


def _json(tree: Tree, entries: dict[str, File | Symlink], path: str) -> dict[str, Any]:
    file = entries.get(path)
    return dict(json.loads(tree.read(file))) if isinstance(file, File) else {}


def _place(
    tree: Tree, record: dict[str, Any], entries: dict[str, File | Symlink], site_packages: str
) -> None:
    for path, placeholder, mode in _placeholders(tree, entries):
        if isinstance(file := entries.get(path), File):
            entries[path] = replace(file, placeholder=placeholder, is_binary=mode == "binary")
    moves = {}
    if record.get("noarch") == "python" and site_packages:
        moves = {"site-packages": site_packages, "python-scripts": "bin"}
        noarch = _json(tree, entries, "info/link.json").get("noarch", {})
        for entry_point in noarch.get("entry_points") or ():
            name, _, reference = entry_point.partition("=")
            tree.write_entry_point(name.strip(), reference)
    paths = []
    for path, entry in entries.items():
        top, slash, rest = path.partition("/")
        if top != "info":
            folder, name = posixpath.split(moves.get(top, top) + slash + rest)
            paths.append(posixpath.join(tree.resolve(folder), name))
            tree.entries[paths[-1]] = entry
    name = f"conda-meta/{record['name']}-{record['version']}-{record['build']}.json"
    tree.write(name, json.dumps(record | {"files": paths}).encode())


def _placeholders(tree: Tree, entries: dict[str, File | Symlink]) -> Iterator[tuple[str, str, str]]:
    """The path, placeholder and mode of each file that names the environment's folder."""
    if listing := _json(tree, entries, "info/paths.json"):
        for item in listing["paths"]:
            if item.get("prefix_placeholder"):
                yield item["_path"], item["prefix_placeholder"], item.get("file_mode", "text")
    elif isinstance(old_listing := entries.get("info/has_prefix"), File):
        for words in filter(None, map(shlex.split, tree.read(old_listing).decode().splitlines())):
            placeholder, mode = words[:2] if len(words) == 3 else (_OLD_PLACEHOLDER, "text")
            yield words[-1], placeholder, mode
