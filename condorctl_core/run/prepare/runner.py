"""The runner as it is sent: one file, since HTCondor starts only one."""

import gzip
from functools import cache
from importlib import resources

from condorctl_core.laptop import tars
from condorctl_core.model import paths
from condorctl_core.node.exit_codes import DISK_FULL_EXIT_CODE

START_OWN_RUNNER = f"#!/bin/sh\nexec /bin/sh ./{paths.OWN_RUNNER}\n".encode()

_PLACE = "@TAR_START@"


@cache
def runner_script() -> bytes:
    """node/start.sh, and behind it a tar.gz of that package."""
    package = resources.files("condorctl_core.node")
    sources = sorted(
        (f"condorctl_core/node/{file.name}", file.read_bytes())
        for file in package.iterdir()
        if file.name.endswith(".py")
    )
    script = package.joinpath("start.sh").read_bytes()
    script = script.replace(b"@DISK_FULL_EXIT_CODE@", b"%d" % DISK_FULL_EXIT_CODE)
    start = str(len(script) + 1).ljust(len(_PLACE))
    archive = gzip.compress(tars.archive(dict(sources)), compresslevel=6, mtime=0)
    return script.replace(_PLACE.encode(), start.encode()) + archive
