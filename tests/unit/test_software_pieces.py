"""Software travels as pieces, which environments share. Each test installs them as a node does."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from condorctl_core.laptop import folders
from condorctl_core.laptop.files import delete
from condorctl_core.model.config import Config
from condorctl_core.model.records import Attempt
from condorctl_core.model.snapshot import Snapshot, StoredBundle, StoredFile
from condorctl_core.model.task import Bundle, Command, Task
from condorctl_core.run.prepare.job_preparer import prepare_job
from condorctl_core.software import laptop
from condorctl_core.software.builds import cache_limit
from condorctl_core.software.builds.bytecode import bytecode_path
from condorctl_core.software.builds.pieces import groups_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.builds.tree import Tree
from condorctl_core.software.packing import archive
from condorctl_core.software.recipes.conda import CondaEnvironment
from condorctl_core.software.recipes.python import laptop_python
from condorctl_core.software.registries import linking
from condorctl_core.software.registries.package import Package
from condorctl_core.units import MB
from support import software
from support.software import PLACEHOLDER, add_conda_package, distribution_files, write_files

site_packages = software.site_packages

NODES = Target.of("X86_64")
_ZSTD = """import sys, zstandard
for name in sys.argv[2:]:
    zstandard.ZstdDecompressor().copy_stream(open(name, "rb"), sys.stdout.buffer)
"""


@pytest.fixture(autouse=True)
def unpacker(monkeypatch):
    """The real one is a download."""
    monkeypatch.setattr(archive, "_unpacker", lambda _: Bundle({}, "", ""))


@pytest.fixture
def package(tmp_path):
    def add(name, files):
        file = add_conda_package(tmp_path / "channel", name, files)
        return Package(file.as_uri(), hashlib.sha256(file.read_bytes()).hexdigest())

    return add


def built(*packages):
    with Tree(folders.cache_folder()) as tree:
        linking.link(tree, packages)
        return archive.pack(tree, NODES, "")


def contents(bundle):
    return {file.read_bytes() for file in bundle.files.values()}


def install(bundle, tmp_path):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    (folder / "pieces").mkdir()
    for name, file in bundle.files.items():
        shutil.copy(file, folder / name)
    write_files(folder, {"unpacker/bin/zstd": f"#!{sys.executable}\n{_ZSTD}"})
    (folder / "unpacker/bin/zstd").chmod(0o755)
    variables = os.environ | {"CONDORSSH_SOFTWARE": str(folder)}
    subprocess.run(["bash", "-c", bundle.install], cwd=folder, env=variables, check=True)
    return folder / "env"


sizes = st.dictionaries(st.text("abc", min_size=1), st.integers(1, 3 * MB), max_size=120)


@settings(max_examples=50)
@given(sizes, st.integers(1, 3 * MB))
def test_one_more_package_changes_at_most_five_megabytes_of_others(before, size):
    after = before | {"new": size}
    groups = groups_of(after)
    assert sorted(name for group in groups for name in group) == sorted(after)
    changed = [group for group in groups if group not in groups_of(before)]
    assert sum(after[name] for group in changed for name in group) <= size + 5_000_000


def test_many_small_packages_make_few_files():
    chance = random.Random(0)
    sizes = {f"package{number}": chance.randint(1, 500_000) for number in range(300)}
    assert len(groups_of(sizes)) < 40


def test_a_few_small_packages_stay_apart_so_that_any_job_can_share_each():
    assert len(groups_of(dict.fromkeys("abcdefghij", 1000))) == 10


def test_packages_that_share_a_file_are_all_installed(package, tmp_path):
    names = [f"p{number}" for number in range(60)]
    bundle = built(*(package(name, {f"share/{name}": PLACEHOLDER}) for name in names))
    env = install(bundle, tmp_path)
    assert len(bundle.files) < 50
    assert {(env / "share" / name).read_text() for name in names} == {str(env)}


def test_a_known_package_is_neither_read_nor_packed_again(package, tmp_path):
    files = {
        f"lib/site-packages/{path}": text for path, text in distribution_files("a", {}).items()
    }
    large = package("large", files | {"share/where": PLACEHOLDER})
    first = built(large)
    (tmp_path / "channel/linux-64" / large.file_name).unlink()
    second = built(large, package("small", {"bin/small": "1"}))
    assert contents(first) < contents(second)
    env = install(second, tmp_path)
    assert (env / "share/where").read_text() == str(env) and (env / "bin/small").exists()


def test_a_piece_that_has_left_the_cache_comes_back_the_same(package):
    tool = package("tool", {"bin/tool": "1", "share/where": PLACEHOLDER})
    before = contents(built(tool))
    for folder in folders.cache_folder().glob("software/piece-*"):
        shutil.rmtree(folder)
    assert contents(built(tool)) == before


def test_an_environment_file_keeps_its_versions_when_its_build_leaves_the_cache(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    for name in "python", "pip":
        add_conda_package(tmp_path / "channel", name, {}, version="3.12")
    channels = [(tmp_path / "channel").as_uri(), "nodefaults"]
    definition = {"channels": channels, "dependencies": ["tool", "python", {"pip": ["library"]}]}

    def versions(newest):
        add_conda_package(tmp_path / "channel", "tool", {"tool": newest}, version=newest)
        software.write_wheel(tmp_path, "library", {"library.py": newest}, version=newest)
        bundle = CondaEnvironment("a", json.dumps(definition).encode()).build("X86_64")
        paths = "tool", "lib/python3.12/site-packages/library.py"
        found = [software.archived(bundle, path) for path in paths]
        for entry in cache_limit.list_entries():
            delete(entry.path)
        return found

    assert versions("1") == versions("2") == [b"1", b"1"]


def test_of_two_packages_with_one_file_the_later_wins_in_each_environment(package, tmp_path):
    one = package("one", {"both": f"one {PLACEHOLDER}", "lib/a": "", "lib64": Path("lib")})
    other = package("other", {"both": "other", "lib64/b": "b"})
    assert (install(built(other), tmp_path) / "lib64").is_dir()
    env = install(built(one, other), tmp_path)
    assert [(env / path).read_text() for path in ("both", "lib/b")] == ["other", "b"]
    env = install(built(package("other", {"both": "other"}), one), tmp_path)
    assert (env / "both").read_text() == f"one {env}"


def test_a_folder_name_that_does_not_fit_stops_the_installation(tmp_path):
    with Tree(tmp_path) as tree:
        tree.write("program", b"/p\0")
        tree.entries["program"] = replace(tree.entries["program"], placeholder="/p", is_binary=True)
        bundle = archive.pack(tree, NODES, "", finish="true")
    with pytest.raises(subprocess.CalledProcessError):
        install(bundle, tmp_path)


def test_a_replaced_source_loses_the_byte_code_of_the_original(package, tmp_path):
    source = "lib/python3.1/site-packages/a.py"
    code = b"magi" + b"\1\0\0\0" + bytes(8)
    with Tree(tmp_path) as tree:
        linking.link(tree, [package("a", {source: "A = 1", bytecode_path(source): code})])
        tree.write(source, b"A = 2")
        env = install(archive.pack(tree, NODES, ""), tmp_path)
    assert not (env / bytecode_path(source)).exists()


def test_byte_code_does_not_depend_on_what_was_imported():
    script = "from condorctl_core.software.builds.bytecode import _compiled\n"
    script += "print(_compiled(b'a = \"?\"', 'a'))"
    plain, other = (
        subprocess.check_output([sys.executable, "-c", first + script])
        for first in ("", "import sys; sys.intern('?'); ")
    )
    assert plain == other


def test_a_python_package_has_the_same_bytes_in_each_project(site_packages):
    def piece(script_digest, **info):
        files = distribution_files("tool", {"tool.py": "def main(): pass"}, info=info)
        files["tool-1.0.dist-info/RECORD"] += f"../../../bin/tool,sha256={script_digest},9\n"
        write_files(site_packages, files)
        laptop.forget()
        shutil.rmtree(folders.cache_folder() / "software", ignore_errors=True)
        return contents(laptop_python(["tool"])[1].build("X86_64"))

    assert piece("here") == piece("there", REQUESTED="")


def test_jobs_name_small_pieces_in_the_store_and_stage_large_ones_by_their_sum():
    sizes = [100] * 12 + [2 * MB] * 3
    files = {str(n): StoredFile(f"{n:064x}", size, 0o644) for n, size in enumerate(sizes)}
    software = {"tools": StoredBundle(Bundle({}, "", ""), files)}
    snapshot = Snapshot(Task("task", ((Command("true"),),)), {}, software, None)
    staging = {"folder": "/staging", "url": "osdf:///staging", "threshold": 5}
    job = prepare_job([snapshot], Attempt(), Config(transport="local", staging=staging))
    assert "bundle.tar" not in job.submission.files
    assert sum(name.startswith("osdf:") for name in job.submission.files) == 3
