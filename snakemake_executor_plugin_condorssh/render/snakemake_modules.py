"""The installed Snakemake's own modules as one zip, so that scripts get the real thing."""

import functools
import importlib.util
import marshal
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from condorctl_core.model.snapshot import fingerprint
from condorctl_core.model.task import Bundle, Ingredient
from condorctl_core.software.builds.cache import cached_build
from condorctl_core.software.builds.target import Target
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.render import on_node

_PACKAGES = (*internals.calls.NODE_PACKAGES, cloudpickle.__name__)
MODULES = frozenset([*_PACKAGES, on_node.__name__.partition(".")[0]])

# A later layer, the rule's own environment, may set CONDORSSH_PYTHON again.
_ACTIVATE = """export CONDORSSH_SNAKEMAKE=$CONDORSSH_SOFTWARE/modules.zip
export CONDORSSH_SNAKEMAKE_PYTHON=${CONDORSSH_PYTHON-}
"""
_UNCHECKED_HASH_PYC = (1).to_bytes(4, "little") + bytes(8)


@dataclass(frozen=True)
class SnakemakeModules:
    @property
    def fingerprint(self) -> str:
        return _fingerprint()

    def describe(self) -> list[Ingredient]:
        return [Ingredient("Snakemake's modules", "its Python code may use them")]

    def build(self, arch: str) -> Bundle:
        target = Target.of(arch)
        return cached_build("Snakemake's modules", self.fingerprint, target, _pack, is_quiet=True)


def _sources() -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
            for file in sorted(folder.rglob("*.py")):
                if not {"tests", "unit_tests", "assets"} & set(file.relative_to(folder).parts):
                    yield file.relative_to(folder.parent).as_posix(), file.read_bytes()
    *packages, module = on_node.__name__.split(".")
    for depth in range(1, len(packages) + 1):
        yield "/".join([*packages[:depth], "__init__.py"]), b""
    yield "/".join([*packages, f"{module}.py"]), Path(on_node.__file__).read_bytes()


@functools.cache
def _fingerprint() -> str:
    return fingerprint([sys.version_info[:2], [(name, data.hex()) for name, data in _sources()]])


def _pack(folder: Path) -> Bundle:
    """Python imports from the zip as it is. Another version ignores the bytecode."""
    file = folder / "modules.zip"
    with zipfile.ZipFile(file, "w") as archive:
        for name, source in _sources():
            code = marshal.dumps(compile(source, name, "exec", dont_inherit=True))
            bytecode = importlib.util.MAGIC_NUMBER + _UNCHECKED_HASH_PYC + code
            for member, data in ((name, source), (f"{name}c", bytecode)):
                archive.writestr(zipfile.ZipInfo(member), data, zipfile.ZIP_DEFLATED)
    return Bundle({file.name: file}, install="", activate=_ACTIVATE)
