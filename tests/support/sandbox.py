"""The real runner and manifest in a local folder, for checks that need hundreds of jobs."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from condorctl_core.config import Config
from condorctl_core.files.digests import DigestCache
from condorctl_core.files.manifest import write_manifest
from condorctl_core.files.outlines import OutlinePacker
from condorctl_core.files.results import parse_result
from condorctl_core.files.runner import runner_script
from condorctl_core.files.snapshot import check_task, take_snapshot


def lay_out(task, scratch):
    """Fill `scratch` as HTCondor would."""
    check_task(task)
    digests = DigestCache()
    snapshot = take_snapshot(task, digests, {})
    digests.close()
    packer = OutlinePacker()
    snapshot = replace(snapshot, outlines=packer.pack(task))
    scratch.mkdir()
    manifest = write_manifest([snapshot], Config(transport="local"), 0o022)
    (scratch / "manifest.tar").write_bytes(manifest.archive)
    for file in snapshot.stored_files():
        shutil.copyfile(file.origin, scratch / file.digest)


def run_runner(scratch, path=None, shell="bash", **constants):
    """Give the result, the contents of its files by path, and stderr.

    `constants` replace the runner's own, to shorten its waits.
    """
    text = runner_script()
    for name, value in constants.items():
        text, count = re.subn(rf"(?m)^_{name}=\d+", f"_{name}={value}", text)
        assert count == 1
    (runner := scratch.with_suffix(".sh")).write_text(text)
    environment = {"PATH": str(path)} if path else {}
    done = subprocess.run(
        [shutil.which(shell), runner],
        cwd=scratch,
        env=environment,
        capture_output=True,
        timeout=60,
    )
    result = parse_result((scratch / "out/0.result").read_bytes())
    files = {
        name: Path(result.root, name)
        for name, entry in result.made.items()
        if hasattr(entry, "size")
    }
    return result, {name: file.read_bytes() for name, file in files.items()}, done.stderr
