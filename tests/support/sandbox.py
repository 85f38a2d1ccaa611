"""The real runner and manifest in a local folder, for checks that need hundreds of jobs."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.input_files import take_snapshot
from condorctl_core.model.config import Config
from condorctl_core.model.snapshot import check_task
from condorctl_core.project.outlines import OutlineEncoder
from condorctl_core.remote.result_file import parse_result
from condorctl_core.run.prepare.manifest_writer import write_manifest

# What start.sh does, but with this Python, which needs no download.
_START = """
import importlib, sys
for name, value in {constants}.items():
    module, _, constant = name.partition("__")
    module = importlib.import_module(f"condorctl_core.node.{{module}}")
    assert hasattr(module, "_" + constant.upper()), name
    setattr(module, "_" + constant.upper(), value)
{before}
from condorctl_core.node.main import main
main()
"""


def lay_out(tasks, scratch, bundles=None, offers=None, lineages=(), **config):
    """Fill `scratch` as HTCondor would, for a task or a list of them."""
    digests, encoder, snapshots = DigestCache(), OutlineEncoder(), []
    for task in tasks if isinstance(tasks, list) else [tasks]:
        check_task(task)
        snapshot = take_snapshot(task, digests, bundles or {})
        snapshot = replace(snapshot, programs=encoder.list_programs(task))
        snapshots.append(
            replace(snapshot, outlines=encoder.encode(task), offers=offers, lineages=lineages)
        )
    digests.close()
    scratch.mkdir()
    manifest = write_manifest(snapshots, Config(**{"transport": "local", **config}), 0o022)
    (scratch / "manifest.tar").write_bytes(manifest.archive)
    for file in (file for snapshot in snapshots for file in snapshot.stored_files()):
        shutil.copyfile(file.origin, scratch / file.digest)


def start_runner(scratch, before="", stderr=subprocess.PIPE, **constants):
    """`before` is Python to run first.

    `constants` replace the runner's own: `stragglers__quiet_seconds` is that module's.
    """
    subprocess.run(["tar", "-xmf", "manifest.tar"], cwd=scratch, check=True)
    code = _START.format(constants=constants, before=before)
    return subprocess.Popen(
        [sys.executable, "-X", "utf8", "-c", code, "runner.sh", shutil.which("bash"), "", ""],
        cwd=scratch,
        env={"PATH": os.defpath, "LANG": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
    )


def result_in(scratch, position=0):
    return parse_result((scratch / f"out/{position}.result").read_bytes())


def run_runner(scratch, **options):
    """Give the result, the contents of its files by path, and stderr."""
    with start_runner(scratch, **options) as runner:
        stderr = runner.communicate(timeout=120)[1]
    assert b"Traceback" not in stderr, stderr.decode(errors="replace")
    result = result_in(scratch)
    files = {
        name: Path(result.root, name)
        for name, entry in result.made.items()
        if hasattr(entry, "size")
    }
    return result, {name: file.read_bytes() for name, file in files.items()}, stderr
