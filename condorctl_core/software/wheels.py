"""Installs Linux wheels into a tree, with uv."""

import csv
import json
import os
import posixpath
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from importlib.metadata import Distribution, distributions
from pathlib import Path

from uv import find_uv_bin

from condorctl_core.errors import SoftwareError
from condorctl_core.software.cache import downloads_folder
from condorctl_core.software.target import Target
from condorctl_core.software.tree import PREFIX, Tree

_MANYLINUX_MINORS = (17, 28, *range(31, 41))
# uv lays out a prefix for the interpreter that it is given, whatever version the wheels are for.
_STAGED_SITE = f"lib/python3.{sys.version_info.minor}/site-packages"
_STAND_IN = "STAND-IN"
# The second form is for an interpreter whose path is long or has a space.
_PYTHON_SHEBANG = re.compile(rb"#![^\n]*python[^\n]*\n|#!/bin/sh\n'''exec' [^\n]*\n' '''\n")


@dataclass(frozen=True)
class Site:
    """The site-packages folder, at `path` in the tree, of a Python of this version."""

    tree: Tree
    path: str
    python: tuple[int, ...]
    target: Target

    def install(
        self, requirements: Sequence[str], folder: Path | None = None, with_deps: bool = True
    ) -> None:
        """Like pip, this keeps what the tree already has, unless a requirement rules it out."""
        with tempfile.TemporaryDirectory(dir=downloads_folder("staging")) as temporary:
            prefix = Path(temporary)
            stand_ins = self._write_stand_ins(prefix / _STAGED_SITE)
            self._run_uv(requirements, prefix, folder, with_deps)
            for stand_in, original in stand_ins.items():
                if (stand_in / _STAND_IN).exists():
                    for file in list(stand_in.iterdir()):
                        file.unlink()
                    stand_in.rmdir()
                else:
                    self._uninstall(original)
            for distribution in distributions(path=[str(prefix / _STAGED_SITE)]):
                self._check(distribution)
            self._take(prefix)

    def _write_stand_ins(self, site: Path) -> dict[Path, str]:
        """Show uv the metadata of the tree's distributions. Gives each one's original."""
        stand_ins = {}
        pattern = re.escape(self.path) + r"/[^/]+\.(dist-info/METADATA|egg-info(/PKG-INFO)?)"
        for path, file in self.tree.files(pattern).items():
            metadata = self.tree.read(file)
            headers = BytesHeaderParser().parsebytes(metadata)
            name = re.sub(r"\W+", "_", str(headers["Name"])).lower()
            version = re.sub(r"[^\w.+!]", "_", str(headers["Version"]))
            stand_in = site / f"{name}-{version}.dist-info"
            stand_in.mkdir(parents=True, exist_ok=True)
            (stand_in / "METADATA").write_bytes(metadata)
            (stand_in / _STAND_IN).touch()
            names = ("METADATA", "RECORD", _STAND_IN)
            (stand_in / "RECORD").write_text("".join(f"{stand_in.name}/{n},,\n" for n in names))
            stand_ins[stand_in] = path.removesuffix("/METADATA").removesuffix("/PKG-INFO")
        return stand_ins

    def _run_uv(
        self, requirements: Iterable[str], prefix: Path, folder: Path | None, with_deps: bool
    ) -> None:
        command = [find_uv_bin(), "pip", "install", "--quiet", "--color=never", "--requirements=-"]
        command += [f"--prefix={prefix}", f"--cache-dir={downloads_folder('uv')}"]
        command += [f"--python={sys.executable}", f"--python-platform={self._platform()}"]
        command += [f"--python-version={'.'.join(map(str, self.python))}"]
        # pip looks at every index too, and files for PyTorch's index count on it.
        command += ["--only-binary=:all:", "--index-strategy=unsafe-best-match"]
        done = subprocess.run(
            command if with_deps else [*command, "--no-deps"],
            input="\n".join(requirements).encode(),
            cwd=folder,
            capture_output=True,
        )
        if done.returncode:
            raise SoftwareError(
                "Its Python packages cannot be installed from Linux wheels. If one exists only "
                "as source, take it from a conda channel or name a wheel file of it.\n"
                + done.stderr.decode(errors="replace").strip()
            )

    def _platform(self) -> str:
        # uv knows no ppc64le. There, `_check` lets only pure Python through.
        machine = "aarch64" if self.target.machine == "aarch64" else "x86_64"
        glibc = tuple(map(int, self.target.glibc.split(".")))
        minor = max((minor for minor in _MANYLINUX_MINORS if (2, minor) <= glibc), default=17)
        return f"{machine}-manylinux_2_{minor}"

    def _check(self, distribution: Distribution) -> None:
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            raise SoftwareError(
                f"{distribution.name} is installed with `-e`, which only points to a folder of "
                "this machine. Build a wheel of it, and name that file."
            )
        tags = re.findall(r"^Tag: *(\S+)", distribution.read_text("WHEEL") or "", re.MULTILINE)
        if tags and not any(re.search(f"-any$|linux.*_{self.target.machine}", tag) for tag in tags):
            raise SoftwareError(
                f"{distribution.name} has compiled code, and no wheel for these nodes. "
                "Take it from a conda channel."
            )

    def _uninstall(self, metadata: str) -> None:
        for record in self.tree.files(re.escape(metadata) + "/RECORD").values():
            for row in csv.reader(self.tree.read(record).decode(errors="replace").splitlines()):
                if row:
                    self.tree.entries.pop(posixpath.normpath(f"{self.path}/{row[0]}"), None)
        self.tree.drop(re.escape(metadata) + "(/.*)?")

    def _take(self, prefix: Path) -> None:
        for folder, _, names in os.walk(prefix):
            for file in (Path(folder, name) for name in names if name != ".lock"):
                path = file.relative_to(prefix).as_posix()
                if path.startswith(f"{_STAGED_SITE}/"):
                    path = self.path + path.removeprefix(_STAGED_SITE)
                    stem = path.removesuffix(".py").rpartition("/")
                    stale = f"{stem[0]}/__pycache__/{stem[2]}.cpython-3{self.python[1]}.pyc"
                    self.tree.entries.pop(stale, None)
                add_installed_file(self.tree, path, file)


def add_installed_file(tree: Tree, path: str, file: Path) -> None:
    """Copy a file that an installer wrote. A script for the laptop's Python gets the node's."""
    if path.startswith("bin/") and (shebang := _PYTHON_SHEBANG.match(data := file.read_bytes())):
        tree.write_script(path, f"#!{PREFIX}/bin/python\n".encode() + data[shebang.end() :])
    else:
        tree.copy(path, file)
