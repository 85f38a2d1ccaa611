"""Calls the uv that is installed with us."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from uv import find_uv_bin

from condorctl_core.software.builds.cache import downloads_folder
from condorctl_core.software.builds.programs import checked
from condorctl_core.software.builds.target import Target

_MANYLINUX_MINORS = (17, 28, *range(31, 41))


def uv(
    *arguments: str, requirements: Iterable[str] = (), folder: Path | None = None
) -> subprocess.CompletedProcess[str]:
    common = "--color=never", f"--cache-dir={downloads_folder('uv')}", f"--python={sys.executable}"
    return checked([find_uv_bin(), *arguments, *common], folder, "\n".join(requirements))


def for_nodes(python: tuple[int, ...], target: Target) -> list[str]:
    # uv knows no ppc64le. There, only pure Python and what was built on the pool is let through.
    machine = "aarch64" if target.machine == "aarch64" else "x86_64"
    minor = max(filter(target.runs_manylinux, _MANYLINUX_MINORS), default=17)
    return [
        f"--python-platform={machine}-manylinux_2_{minor}",
        f"--python-version={'.'.join(map(str, python))}",
        # pip looks at every index too, and files for PyTorch's index count on it.
        "--index-strategy=unsafe-best-match",
    ]
