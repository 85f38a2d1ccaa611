"""What a build assumes about the nodes."""

import os
import re
from dataclasses import dataclass
from typing import Self

from condorctl_core.errors import SoftwareError
from condorctl_core.text import printable

_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64", "ppc64le": "linux-ppc64le"}
_GLIBC = "2.28"
_CUDA = "12.4"


@dataclass(frozen=True)
class Target:
    """`machine` is what `uname -m` prints. `cuda` is the driver's version, or empty for none."""

    machine: str
    glibc: str
    cuda: str = ""

    @classmethod
    def of(cls, arch: str, cuda: bool = False) -> Self:
        if arch.lower() not in _SUBDIRS:
            raise SoftwareError(
                f"Software cannot be built for {printable(arch)} nodes. "
                "Set `required_arch` to X86_64, aarch64 or ppc64le."
            )
        glibc = _override("CONDA_OVERRIDE_GLIBC", _GLIBC) or _GLIBC
        return cls(arch.lower(), glibc, _override("CONDA_OVERRIDE_CUDA", _CUDA) if cuda else "")

    @property
    def subdir(self) -> str:
        return _SUBDIRS[self.machine]

    def runs_manylinux(self, minor: int) -> bool:
        """Whether its glibc is new enough for a wheel that is tagged manylinux_2_`minor`."""
        return (2, minor) <= tuple(map(int, self.glibc.split(".")))


def _override(variable: str, default: str) -> str:
    version = os.environ.get(variable, default)
    if version and not re.fullmatch(r"\d+(\.\d+)*", version, re.ASCII):
        raise SoftwareError(f"{variable} is {version!r}. Set it to a version, such as {default}.")
    return version
