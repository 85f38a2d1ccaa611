"""What a build assumes about the nodes."""

import os
import re
from dataclasses import dataclass, replace
from typing import Self

from condorctl_core.errors import SoftwareError
from condorctl_core.model.prerequisites import USUAL_GLIBC
from condorctl_core.text import printable

_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64", "ppc64le": "linux-ppc64le"}
_CUDA = "12.4"
_ANY_CUDA = "99"
_ARCHSPECS = ("", "x86_64_v2", "x86_64_v3", "x86_64_v4")


@dataclass(frozen=True)
class Target:
    """`machine` is what `uname -m` prints. `cuda` is the driver's version, or empty for none.

    `archspec` is conda's name for their oldest processor, or empty for any of that machine.
    """

    machine: str
    glibc: str
    cuda: str = ""
    archspec: str = ""

    @classmethod
    def of(cls, arch: str, cuda: bool = False) -> Self:
        if arch.lower() not in _SUBDIRS:
            raise SoftwareError(
                f"Software cannot be built for {printable(arch)} nodes. "
                "Set `required_arch` to X86_64, aarch64 or ppc64le."
            )
        glibc = _override("CONDA_OVERRIDE_GLIBC", USUAL_GLIBC) or USUAL_GLIBC
        driver = _override("CONDA_OVERRIDE_CUDA", _CUDA) if cuda else ""
        return cls(arch.lower(), glibc, driver, os.environ.get("CONDA_OVERRIDE_ARCHSPEC", ""))

    @property
    def is_cuda_known(self) -> bool:
        """Whether the user has told the drivers' version. Otherwise it is only preferred."""
        return bool(self.cuda) and "CONDA_OVERRIDE_CUDA" in os.environ

    def newer(self, complaint: str) -> Self | None:
        """Nodes with more of what a solver's complaint names, unless the user has ruled that out.

        A job's requirements then keep it from the others.
        """
        if "__cuda" in complaint and self.cuda == _CUDA and not self.is_cuda_known:
            return replace(self, cuda=_ANY_CUDA)
        is_open = self.machine == "x86_64" and "CONDA_OVERRIDE_ARCHSPEC" not in os.environ
        if "__archspec" in complaint and is_open and self.archspec != _ARCHSPECS[-1]:
            return replace(self, archspec=_ARCHSPECS[_ARCHSPECS.index(self.archspec) + 1])
        return None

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
