"""One software cache for all tests, and tiny packages to put into environments."""

import hashlib
import io
import json
import shutil
import tarfile
import time
import zipfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import zstandard

from condorctl_core import software
from condorctl_core.laptop import folders
from condorctl_core.software import laptop
from condorctl_core.software.node_python import node_python

SHARED = Path("/var/tmp/condorssh-test-software")
PLACEHOLDER = "/build/" + "placehold_" * 24


def share_software_cache():
    """Point the current HOME's builds and downloads at folders that are kept between runs.

    Builds are kept for each version of the code that makes them, so none can hide a change.
    """
    sources = sorted(Path(software.__file__).parent.rglob("*.py"))
    code = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
    for name, shared in {"software": f"builds-{code}", "downloads": "downloads"}.items():
        (SHARED / shared).mkdir(parents=True, exist_ok=True)
        (SHARED / shared).touch()
        shutil.rmtree(folders.cache_folder() / name, ignore_errors=True)
        (folders.cache_folder() / name).symlink_to(SHARED / shared)
    for builds in SHARED.glob("builds-*"):
        if builds.stat().st_mtime < time.time() - 24 * 3600:
            shutil.rmtree(builds, ignore_errors=True)


def share_node_python(**variables):
    """Spare a laptop its own build of the Python that every job needs.

    `variables` are those in which it differs from the current one.
    """
    build = _node_python_build()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        (builds := folders.cache_folder() / "software").mkdir()
    (builds / build.name).symlink_to(build)


@cache
def _node_python_build():
    with TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", home)
        patch.delenv("XDG_CACHE_HOME", raising=False)
        share_software_cache()
        return node_python("X86_64").parent.resolve()


@pytest.fixture
def software_cache(laptop_home):
    share_software_cache()


def archived(bundle, path):
    """The contents of a file of its environment, or None."""
    for file in (file for name, file in bundle.files.items() if name.startswith("pieces/")):
        reader = zstandard.ZstdDecompressor().stream_reader(
            file.open("rb"), read_across_frames=True
        )
        with reader, tarfile.open(fileobj=reader, mode="r|") as tar:
            for member in tar:
                if member.name == f"env/{path}":
                    return tar.extractfile(member).read()
    return None


def add_conda_package(
    channel, name, files, version="1", depends=(), noarch=None, subdir="linux-64", build="0"
):
    """Add a package to a local channel, and give its file. All its files are executable.

    A `str` with PLACEHOLDER is relocated as text, and `bytes` as binary. A `Path` is a link.
    """
    subdir = "noarch" if noarch else subdir
    record = {"name": name, "version": version, "build": build, "build_number": 0}
    record |= {"subdir": subdir, "depends": list(depends)} | ({"noarch": noarch} if noarch else {})
    paths = [{"_path": path} | _facts_of(content) for path, content in files.items()]
    listing = json.dumps({"paths_version": 1, "paths": paths})
    info = {"info/index.json": json.dumps(record), "info/paths.json": listing}
    for index in (channel / own / "repodata.json" for own in ("noarch", "linux-64", subdir)):
        index.parent.mkdir(parents=True, exist_ok=True)
        if not index.exists():
            index.write_text('{"packages": {}}')
    file = channel / subdir / f"{name}-{version}-{build}.tar.bz2"
    with tarfile.open(file, "w:bz2") as tar:
        for path, content in (files | info).items():
            member, data = tarfile.TarInfo(path), b""
            if isinstance(content, Path):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
            else:
                data = content.encode() if isinstance(content, str) else content
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
    index = channel / subdir / "repodata.json"
    repodata = json.loads(index.read_text())
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    repodata["packages"][file.name] = record | {"sha256": digest}
    index.write_text(json.dumps(repodata))
    return file


def _facts_of(content):
    if isinstance(content, Path):
        return {"path_type": "softlink"}
    data = content.encode() if isinstance(content, str) else content
    facts = {"path_type": "hardlink", "size_in_bytes": len(data)}
    facts["sha256"] = hashlib.sha256(data).hexdigest()
    if PLACEHOLDER.encode() in data:
        mode = "text" if isinstance(content, str) else "binary"
        facts |= {"prefix_placeholder": PLACEHOLDER, "file_mode": mode}
    return facts


def distribution_files(name, files, version="1.0", requires=(), tag="py3-none-any", info=None):
    """The files of a wheel. `info` has more files for its .dist-info folder."""
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    wheel = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    folder = f"{name}-{version}.dist-info"
    own = {"METADATA": metadata, "WHEEL": wheel, "RECORD": ""} | (info or {})
    files = files | {f"{folder}/{path}": text for path, text in own.items()}
    return files | {f"{folder}/RECORD": "".join(f"{path},,\n" for path in files)}


def write_files(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def write_wheel(folder, name, files, version="1.0", tag="py3-none-any", **options):
    wheel = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in distribution_files(name, files, version, tag=tag, **options).items():
            archive.writestr(path, text)
    return wheel


@pytest.fixture
def site_packages(tmp_path, monkeypatch):
    """A further folder of installed packages on the laptop. Fill it before it is first used."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    laptop.forget()
    yield folder
    laptop.forget()
