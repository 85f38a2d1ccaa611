"""Runs scripts that use `CondorExecutor`."""

import os
import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager

START = """
import concurrent.futures as cf, os, sys, time
from functools import cache, partial
from pathlib import Path
from condorctl_core import CondorExecutor, CondorctlError
GATED = {"settings": {"+Go": "False"}, "requirements": "MY.Go"}
def until(condition):
    while not condition():
        time.sleep(0.05)
"""


@contextmanager
def started(project, text, files=(), start=START):
    project.write(files={"main.py": start + textwrap.dedent(text), **dict(files)})
    process = subprocess.Popen(
        [sys.executable, "-u", "main.py"],
        cwd=project.folder,
        env=os.environ | {"CONDORCTL_CONFIG": str(project.config_file)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def run(project, *script, **options):
    with started(project, *script, **options) as process:
        out, errors = process.communicate(timeout=280)
    assert process.returncode == 0, out + errors
    return out, without_progress(errors)


def without_progress(text):
    """It shows only if a build is slow, and no earlier test has made that one."""
    return re.sub(r"(?m)^Building .* \(\d+ s\)\n", "", text)
