"""Links conda packages into a tree, straight from their archives.

What a package holds is listed in the cache, so it is unpacked again only if its files are read.
"""

import io
import json
import posixpath
import re
import shlex
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from conda_package_streaming import package_streaming  # type: ignore[import-untyped]

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop.files import file_digest
from condorctl_core.model.task import Bundle
from condorctl_core.software.builds import building
from condorctl_core.software.builds.cache import cached, find, fingerprint_of
from condorctl_core.software.builds.tree import File, Symlink, Tree
from condorctl_core.software.registries.channels import download
from condorctl_core.software.registries.package import Package, version_numbers

# What packages from before 2017 use, unless they name another.
_OLD_PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"
# Every build reads these, so a listing has their contents too.
_DESCRIBING = re.compile(
    r"info/(index|link)\.json|etc/conda/env_vars\.d/.*"
    r"|.*\.(dist-info/(METADATA|WHEEL)|egg-info(/PKG-INFO)?)"
)

_Entries = dict[str, File | Symlink]


@dataclass
class Linked:
    """`records` has each package's index.json, in the order of installation."""

    records: list[dict[str, Any]] = field(default_factory=list)
    python: tuple[int, ...] = ()
    site_packages: str = ""


def link(tree: Tree, packages: Sequence[Package], python: tuple[int, ...] = ()) -> Linked:
    """`python` is the environment's version, if that is not among the packages."""
    new = [package for package in packages if not find("listing", _identity_of(package))]
    files = dict(zip(new, download(new), strict=True))
    contents: list[_Entries] = []
    for package in packages:
        building.current().phase = f"unpacking package {len(contents) + 1} of {len(packages)}"
        contents.append(_listed(tree, package, files.get(package)))
    records = [_json(tree, entries, "info/index.json") for entries in contents]
    interpreter = next((record for record in records if record["name"] == "python"), {})
    python = version_numbers(interpreter["version"]) if interpreter else python
    usual = f"lib/python{python[0]}.{python[1]}/site-packages" if python else ""
    linked = Linked(records, python, interpreter.get("python_site_packages_path") or usual)
    for package, record, entries in zip(packages, records, contents, strict=True):
        with tree.package(package.name):
            _place(tree, record, entries, linked.site_packages)
    tree.write("conda-meta/history", b"")
    return linked


def _identity_of(package: Package) -> str:
    """Of its contents. Only a file on this machine may change under its URL."""
    if package.url.startswith("file:") and not package.checksum:
        return file_digest(download([package])[0])
    return package.checksum or package.url


def _listed(tree: Tree, package: Package, file: Path | None) -> _Entries:
    identity = _identity_of(package)
    start = fingerprint_of(identity)[:32]

    def read() -> _Entries:
        return _read(tree, package, file or download([package])[0], start)

    def write_listing(folder: Path) -> Bundle:
        entries, listing = read(), folder / "listing.json"
        links = {path: one.target for path, one in entries.items() if isinstance(one, Symlink)}
        found = {path: one for path, one in entries.items() if isinstance(one, File)}
        rows = {
            path: (one.identity, one.size, one.is_executable, one.placeholder, one.is_binary)
            for path, one in found.items()
        }
        texts = {
            found[path].identity: tree.read(found[path]).decode("latin-1")
            for path in filter(_DESCRIBING.fullmatch, found)
        }
        listing.write_text(json.dumps([links, rows, texts]), "ascii")
        return Bundle({listing.name: listing}, "", "")

    [listing] = cached("listing", identity, write_listing).files.values()
    links, rows, texts = json.loads(listing.read_bytes())
    tree.keep_later((row[0] for row in rows.values()), read)
    for text_identity, text in texts.items():
        tree.keep(io.BytesIO(text.encode("latin-1")), text_identity)
    name = package.name
    entries: _Entries = {path: Symlink(target, name) for path, target in links.items()}
    return entries | {path: File(*row, package=name) for path, row in rows.items()}  # type: ignore[misc]


def _read(tree: Tree, package: Package, file: Path, identity: str) -> _Entries:
    entries: _Entries = {}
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
                        size = tree.keep(data, f"{identity}/{path}")
                        entries[path] = File(f"{identity}/{path}", size, bool(member.mode & 0o100))
        if "info/index.json" not in entries:
            raise LookupError("it has no index")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, LookupError, OSError) as error:
        raise SoftwareError(
            f"{file} cannot be unpacked: {error}. If the disk is not full, remove that file."
        ) from error
    for path, placeholder, mode in _placeholders(tree, entries):
        if isinstance(entry := entries.get(path), File):
            entries[path] = replace(entry, placeholder=placeholder, is_binary=mode == "binary")
    return entries


def _json(tree: Tree, entries: _Entries, path: str) -> dict[str, Any]:
    file = entries.get(path)
    return dict(json.loads(tree.read(file))) if isinstance(file, File) else {}


def _place(tree: Tree, record: dict[str, Any], entries: _Entries, site_packages: str) -> None:
    moves = {}
    if record.get("noarch") == "python" and site_packages:
        moves = {"site-packages": site_packages, "python-scripts": "bin"}
        noarch = _json(tree, entries, "info/link.json").get("noarch", {})
        for entry_point in noarch.get("entry_points") or ():
            name, _, reference = entry_point.partition("=")
            tree.write_entry_point(name.strip(), reference)
    paths, resolve = [], cache(tree.resolve)
    for path, entry in entries.items():
        top, slash, rest = path.partition("/")
        if top != "info":
            folder, name = posixpath.split(moves.get(top, top) + slash + rest)
            paths.append(posixpath.join(resolve(folder), name))
            tree.entries[paths[-1]] = entry
    name = f"conda-meta/{record['name']}-{record['version']}-{record['build']}.json"
    tree.write(name, json.dumps(record | {"files": paths}).encode())


def _placeholders(tree: Tree, entries: _Entries) -> Iterator[tuple[str, str, str]]:
    """The path, placeholder and mode of each file that names the environment's folder."""
    if listing := _json(tree, entries, "info/paths.json"):
        for item in listing["paths"]:
            if item.get("prefix_placeholder"):
                yield item["_path"], item["prefix_placeholder"], item.get("file_mode", "text")
    elif isinstance(old_listing := entries.get("info/has_prefix"), File):
        for words in filter(None, map(shlex.split, tree.read(old_listing).decode().splitlines())):
            placeholder, mode = words[:2] if len(words) == 3 else (_OLD_PLACEHOLDER, "text")
            yield words[-1], placeholder, mode
