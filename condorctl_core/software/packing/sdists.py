"""Gets the source archive of a Python package, from an index, a repository or a folder."""

import re
import tarfile
import tomllib
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from condorctl_core.errors import SoftwareError
from condorctl_core.software.builds.programs import checked
from condorctl_core.software.installs.requirements import Requirements, local_path
from condorctl_core.software.registries import channels
from condorctl_core.software.registries.package import Package
from condorctl_core.software.registries.uv_program import uv
from condorctl_core.software.texts.logins import without_logins

_SETUP_REQUIRES = re.compile(r"setup_requires\s*=\s*[\[(](.*?)[\])]", re.DOTALL)
_USUAL_BACKEND = ["setuptools", "wheel"]


@dataclass(frozen=True)
class Sdist:
    file: Path

    @cached_property
    def names(self) -> list[str]:
        """Below its one folder."""
        if zipfile.is_zipfile(self.file):
            with zipfile.ZipFile(self.file) as archive:
                return [name.partition("/")[2] for name in archive.namelist()]
        with tarfile.open(self.file) as tar:
            return [name.partition("/")[2] for name in tar.getnames()]

    def build_requirements(self) -> list[str]:
        declared = {}
        with suppress(tomllib.TOMLDecodeError):
            declared = tomllib.loads(self._text("pyproject.toml")).get("build-system", {})
        # setuptools would fetch these itself, and a node may have no internet.
        listed = "".join(_SETUP_REQUIRES.findall(self._text("setup.py")))
        return [
            *declared.get("requires", _USUAL_BACKEND),
            *re.findall(r"""['"](.+?)['"]""", listed),
        ]

    def _text(self, name: str) -> str:
        if name not in self.names:
            return ""
        index = self.names.index(name)
        if zipfile.is_zipfile(self.file):
            with zipfile.ZipFile(self.file) as archive:
                return archive.read(archive.namelist()[index]).decode(errors="replace")
        with tarfile.open(self.file) as tar:
            stream = tar.extractfile(tar.getmembers()[index])
            return stream.read().decode(errors="replace") if stream else ""


def fetch(pin: str, context: Requirements, nodes: Sequence[str], scratch: Path) -> Sdist:
    """`pin` is `name==version` or `name @ URL`. `context` has the indexes and the logins."""
    url, checksum = pin.partition(" @ ")[2], ""
    if url.startswith("git+"):
        return _of_folder(_clone(_with_login(url.removeprefix("git+"), context), scratch), scratch)
    if (path := local_path(pin)) is not None:
        return _of_folder(path, scratch) if path.is_dir() else Sdist(path)
    if not url:
        url, checksum = _on_an_index(pin, context, nodes)
    return Sdist(channels.download([Package(_with_login(url, context), checksum)])[0])


def _on_an_index(pin: str, context: Requirements, nodes: Sequence[str]) -> tuple[str, str]:
    arguments = "pip", "compile", "--quiet", "--no-deps", "--format=pylock.toml", "-", *nodes
    lock = uv(*arguments, requirements=[*context.index_options, pin], folder=context.folder)
    (package,) = tomllib.loads(lock.stdout)["packages"]
    if not (sdist := package.get("sdist")):
        raise SoftwareError("It has neither a wheel for these nodes nor its source on the index.")
    url = sdist.get("url") or (context.folder / sdist["path"]).absolute().as_uri()
    return url, sdist.get("hashes", {}).get("sha256", "")


def _with_login(url: str, context: Requirements) -> str:
    """uv prints URLs without it."""
    plain = urlsplit(without_logins(url))
    for known in map(urlsplit, context.urls):
        if known.username and known.netloc.endswith(f"@{plain.netloc}"):
            return plain._replace(netloc=known.netloc).geturl()
    return plain.geturl()


def _clone(url: str, scratch: Path) -> Path:
    parts = urlsplit(url)
    path, _, revision = parts.path.rpartition("@")
    repository = parts._replace(path=path, fragment="").geturl()
    checked(["git", "clone", "--quiet", "--no-checkout", "--", repository, "clone"], scratch)
    for step in ("checkout", revision, "--"), ("submodule", "update", "--init", "--recursive"):
        checked(["git", *step], scratch / "clone")
    return scratch.joinpath("clone", *parse_qs(parts.fragment).get("subdirectory", ()))


def _of_folder(folder: Path, scratch: Path) -> Sdist:
    uv("build", "--quiet", "--sdist", f"--out-dir={scratch / 'sdist'}", str(folder))
    return Sdist(next((scratch / "sdist").glob("*.tar.gz")))
