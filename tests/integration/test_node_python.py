"""The runner's small Python, and start.sh. These need conda-forge, but no pool."""

import gzip
import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from condorctl_core import Checkpoint, Command, Task, node
from condorctl_core.errors import SoftwareError
from condorctl_core.model import paths
from condorctl_core.run.prepare.runner import runner_script
from condorctl_core.software.node_python import node_python
from condorctl_core.units import MB
from support.sandbox import lay_out, result_in
from support.software import share_software_cache


def start(tmp_path, python, script="true", **environment):
    checkpoint = Checkpoint(None, ("work/[^x]*",))
    task = Task("t", ((Command(script),),), patterns=("o*",), checkpoint=checkpoint)
    lay_out(task, scratch := tmp_path / "scratch: é")
    shutil.copy(python, scratch / paths.PYTHON)
    (scratch / "runner.sh").write_bytes(runner_script())
    done = subprocess.run(
        ["/bin/sh", "runner.sh"], cwd=scratch, env=environment, capture_output=True
    )
    return result_in(scratch), done.stderr.decode(), scratch


def members_of(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def test_it_is_small_and_has_all_that_the_runner_imports(tmp_path):
    assert node_python("X86_64").stat().st_size + len(runner_script()) < 5 * MB
    _, _, scratch = start(tmp_path, node_python("X86_64"))
    modules = [
        f"{node.__name__}.{file.stem}" for file in Path(node.__file__).parent.glob("[a-z]*.py")
    ]
    top = "/condorssh-python"
    code = f"import sys; sys.path.append('{top}/modules'); import {', '.join(modules)}"
    program = f"{top}/x86_64", "--library-path", f"{top}/lib", f"{top}/bin/python"
    # In a root that has nothing else, not even a C library.
    subprocess.run(["chroot", scratch, *program, "-I", "-S", "-c", code], check=True)


def test_commands_get_the_nodes_variables_and_none_of_its_own(tmp_path):
    preloaded = next(Path("/usr/lib").glob("*/libz.so.1"))
    given = {"LC_ALL": "C.UTF-8", "LD_PRELOAD": str(preloaded), "PYTHONHOME": "/nowhere"}
    result, stderr, scratch = start(tmp_path, node_python("X86_64"), "env >out; false", **given)
    assert (result.exit_code, result.has_saved, stderr) == (1, True, "")
    lines = (scratch / "tree0/work/out").read_text().splitlines()
    found = dict(line.split("=", 1) for line in lines)
    assert {
        name: found[name] for name in found if name.startswith(("LC_", "LD_", "PYTHONH"))
    } == given


@pytest.mark.parametrize("place", [0.2, 0.7, 0.95], ids=["python", "first", "libm"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_damaged_copy_is_reported_as_a_lost_input(tmp_path, place, is_cut):
    data = bytearray(node_python("X86_64").read_bytes())
    data[at := int(place * len(data))] ^= 1
    (damaged := tmp_path / "damaged").write_bytes(data[:at] if is_cut else data)
    result, _, scratch = start(tmp_path, damaged)
    assert result.exit_code == 1 and b"\0damaged\0" in (scratch / "out/0.result").read_bytes()


@pytest.mark.slow
def test_a_build_for_aarch64_is_whole_and_other_nodes_refuse_it(tmp_path):
    share_software_cache()
    packed = members_of((python := node_python("aarch64")).read_bytes())
    files = {name: gzip.decompress(data) for name, data in packed.items()}
    files |= members_of(files["condorssh-python/first.tar.gz"])
    assert {data[18] for data in files.values() if data.startswith(b"\x7fELF")} == {183}
    assert {"aarch64", "libc.so.6", "libffi.so.8"} < set(map(os.path.basename, files))
    assert "`required_arch`" in start(tmp_path, python)[0].fault


def test_without_conda_forge_the_message_says_how_to_go_on(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".condarc").write_text(f"channel_alias: {(tmp_path / 'empty').as_uri()}\n")
    with pytest.raises(SoftwareError, match=r"(?s)small Python.*`channel_alias`.*copy the folder"):
        node_python("X86_64")
