"""Reads from packages what they need of a node: CUDA, a newer processor or a newer glibc.

A program that was built with CUDA X.Y runs with any driver for X.0, which NVIDIA calls minor
version compatibility. So only the major version counts, unless a package asks for more.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from email.parser import BytesHeaderParser
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from condorctl_core.model.prerequisites import PROCESSORS, Kind, Prerequisite, numbers, strictest
from condorctl_core.software.builds.tree import File, Tree
from condorctl_core.software.installs.installed import Installed, parse_requirements
from condorctl_core.software.registries.package import Package

# Gives a file by its path from site-packages, or nothing if there is none.
_Read = Callable[[str], bytes]
_Sign = tuple[Kind, str]

# The oldest cards that each CUDA can compile for.
_OLDEST_CARDS = {9: "3.0", 10: "3.0", 11: "3.5", 12: "5.0", 13: "7.5"}
# As in cupy-cuda12x, jax-cuda13-plugin, nvidia-nccl-cu12 and the version 2.7.1+cu118.
_CUDA_IN_A_NAME = re.compile(r"(?<![a-z])cu(?:da)?(1\d)")
# Their version is CUDA's. That of others, such as nvidia-cufft and nvidia-ml-py, only looks so.
_CUDA_ITSELF = re.compile(
    r"cuda-?toolkit|cuda-version|pytorch-cuda|nvidia-(cuda-runtime|cuda-nvrtc|cublas)"
)
_SERVES_OTHERS = re.compile(
    r"nvidia-.*|cuda.*|lib(cu(?!rl|ps)|nv|npp).*|cudnn|nccl|_x86_64-microarch-level"
)
# The files in which a build names its CUDA, and the cards that it has code for.
_TENSORFLOW = ("tensorflow/python/platform/build_info.py",) * 2
_BUILD_FILES = {
    "torch": ("torch/version.py", "torch/lib/libtorch_python.so"),
    "tensorflow": _TENSORFLOW,
    "tensorflow-gpu": _TENSORFLOW,
    "tf-nightly": _TENSORFLOW,
}
_BUILT_WITH = re.compile(rb"""\bcuda(?:_version)?\b[^=,\n]*[=,:] *['"](\d+)\.\d""")
_CARD_LIST = re.compile(rb"sm_\d{2,3}[af]?(?:[ ,'\n]+(?:sm|compute)_\d{2,3}[af]?)*(?=\0|'\])")
# No tag of a wheel tells this.
_NEED_AVX = ("jaxlib", "tensorflow", "tensorflow-cpu")
# The names that conda gives to processors.
_ARCHSPECS = {
    "x86_64-v2": "x86_64_v2|nehalem|westmere|sandybridge|ivybridge|bulldozer|piledriver",
    "x86_64-v3": "x86_64_v3|haswell|broadwell|skylake|mic_knl|excavator|zen[23]?",
    "x86_64-v4": "x86_64_v4|skylake_avx512|(cascade|cannon|ice)lake|sapphirerapids|zen[45]",
}
MICROARCH_LEVEL = "_x86_64-microarch-level"


def in_tree(tree: Tree, machine: str) -> tuple[Prerequisite, ...]:
    """Of the packages that the nodes get. `machine` is what their `uname -m` prints."""

    def read(site: str, path: str) -> bytes:
        file = tree.entries.get(tree.resolve(f"{site}/{path}"))
        return tree.read(file) if isinstance(file, File) else b""

    found: list[Prerequisite] = []
    for file in tree.files(r"conda-meta/[^/]+\.json").values():
        record = json.loads(tree.read(file))
        found += _of_conda(record["name"], record["version"], record.get("depends") or ())
    for path, file in tree.files(r".*/site-packages/[^/]+\.dist-info/METADATA").items():
        site, folder, _ = path.rsplit("/", 2)
        metadata = BytesHeaderParser().parsebytes(tree.read(file))
        name, version = canonicalize_name(str(metadata["Name"])), str(metadata["Version"])
        requirements = map(str, metadata.get_all("Requires-Dist", []))
        signs = [
            *_of_wheel(name, version, requirements, partial(read, site), machine),
            *_glibc_of_tags(read(site, f"{folder}/WHEEL").decode(errors="replace")),
        ]
        found += _named(name, version, signs)
    return strictest(found)


def foreseen(
    installed: Collection[Installed], has_gpu: bool, packages: Collection[Package] = ()
) -> tuple[Prerequisite, ...] | None:
    """What the laptop's copies tell of the builds for x86_64 nodes. None if they cannot tell."""
    are_replaced = any(one.is_cpu_build for one in installed) or any(
        "cpu" in one.build or one.subdir.startswith(("osx", "win")) for one in packages
    )
    if has_gpu and are_replaced:
        return None
    of_wheels = (each for one in installed for each in _of_installed(one))
    return strictest([*of_packages(packages), *of_wheels])


def _of_installed(installed: Installed) -> list[Prerequisite]:
    def read(path: str) -> bytes:
        file = Path(str(installed.distribution.locate_file(path)))
        return file.read_bytes() if file.is_file() else b""

    name, version = installed.name, installed.version
    requirements = installed.distribution.requires or ()
    return _named(name, version, _of_wheel(name, version, requirements, read, "x86_64"))


def of_packages(packages: Iterable[Package]) -> list[Prerequisite]:
    return [
        prerequisite
        for package in packages
        for prerequisite in _of_conda(package.name, package.version, package.depends)
    ]


def processor_named(archspec: str) -> str:
    """Which of PROCESSORS one of conda's names stands for."""
    levels = (level for level, names in _ARCHSPECS.items() if re.fullmatch(names, archspec))
    return next(levels, PROCESSORS[0])


def _named(name: str, version: str, signs: Iterable[_Sign]) -> list[Prerequisite]:
    serves_others = bool(_SERVES_OTHERS.fullmatch(name))
    return [
        Prerequisite(kind, value, f"{name} {version}", serves_others and kind is not Kind.GLIBC)
        for kind, value in signs
    ]


def _of_conda(name: str, version: str, depends: Iterable[str]) -> list[Prerequisite]:
    signs = list(_of_cuda(_cuda_named(name, version)))
    for spec in depends:
        needed, versions = re.findall(r"([^\s=<>!~\[]*) *(.*)", spec)[0]
        lowest = _lowest(versions)
        if needed == "__archspec":
            signs.append((Kind.PROCESSOR, processor_named(re.split(r"[ =]", versions)[-1])))
        elif needed == MICROARCH_LEVEL and f"x86_64-v{lowest[:1]}" in PROCESSORS:
            signs.append((Kind.PROCESSOR, f"x86_64-v{lowest[0]}"))
        elif needed == "__glibc" and lowest:
            signs.append((Kind.GLIBC, lowest))
        elif needed == "__cuda" and lowest:
            signs += _of_cuda(_major(lowest))
            signs.append((Kind.CUDA, lowest))
        else:
            signs += _of_cuda(_cuda_required(needed, versions))
    return _named(name, version, signs)


def _of_wheel(
    name: str, version: str, requirements: Iterable[str], read: _Read, machine: str
) -> Iterator[_Sign]:
    if machine == "x86_64" and name in _NEED_AVX:
        yield Kind.PROCESSOR, "AVX"
    if machine == "x86_64" and _is_polars_for_avx2(name, version, read):
        yield Kind.PROCESSOR, "x86_64-v3"
    if name in _BUILD_FILES:
        about_cuda, about_cards = _BUILD_FILES[name]
        if built_with := _BUILT_WITH.search(read(about_cuda)):
            yield from _of_cuda(int(built_with[1]))
            yield from _of_card_list(read(about_cards))
            return
    yield from _of_cuda(_cuda_named(name, version))
    linux = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": machine}
    about_cuda_only = (text for text in requirements if "cu" in text.lower())
    for requirement in parse_requirements(about_cuda_only):
        if not requirement.marker or requirement.marker.evaluate(linux | {"extra": ""}):
            needed = canonicalize_name(requirement.name)
            yield from _of_cuda(_cuda_required(needed, str(requirement.specifier)))


def _is_polars_for_avx2(name: str, version: str, read: _Read) -> bool:
    """From 1.34 on, its code is in further packages, and it prefers that for older processors."""
    if name == "polars-runtime-32":
        return not read(f"polars_runtime_compat-{version}.dist-info/METADATA")
    return name == "polars" and numbers(version) < (1, 34)


def _cuda_named(name: str, version: str) -> int | None:
    if _CUDA_ITSELF.fullmatch(name):
        return _major(version)
    # A label may name more, as in +pt25cu124.
    found = _CUDA_IN_A_NAME.search(f"{name}+{version.partition('+')[2]}")
    return int(found[1]) if found else None


def _cuda_required(name: str, versions: str) -> int | None:
    """Versions that allow several major ones leave it to the environment."""
    lowest, upper_end = _lowest(versions), re.search(r"<=?(\d+)", versions)
    if ">" in versions and not (upper_end and int(upper_end[1]) <= (_major(lowest) or 0) + 1):
        lowest = ""
    return _cuda_named(name, lowest)


def _lowest(versions: str) -> str:
    """The major and minor version at which a specification starts, if it has a start."""
    found = re.search(r"(\d+)(\.\d+)?", re.sub(r"(<=?|!=)[^,|]*| \S+$", "", versions))
    return found[1] + (found[2] or ".0") if found else ""


def _major(version: str) -> int | None:
    found = re.match(r"\d+", version)
    return int(found[0]) if found else None


def _of_cuda(major: int | None) -> Iterator[_Sign]:
    # NVIDIA holds some names on PyPI with empty packages of version 0.
    if major is not None and major >= min(_OLDEST_CARDS):
        yield Kind.CUDA, f"{major}.0"
        yield Kind.CAPABILITY, _OLDEST_CARDS[min(major, max(_OLDEST_CARDS))]


def _of_card_list(data: bytes) -> Iterator[_Sign]:
    """Code for sm_86 runs on cards from 8.6 to 8.9. From compute_86, a driver makes code for any
    newer one."""
    card_list = max(_CARD_LIST.findall(data), key=len, default=b"")
    if cards := list(map(int, re.findall(rb"\d+", card_list))):
        yield Kind.CAPABILITY, str(min(cards) / 10)
        if b"compute" not in card_list:
            yield Kind.CAPABILITY_BELOW, f"{max(cards) // 10 + 1}.0"


def _glibc_of_tags(wheel: str) -> Iterator[_Sign]:
    """A wheel runs wherever one of its tags fits."""
    minors = re.findall(r"^Tag:.*?manylinux(?:_2_(\d+)|\d+)", wheel, re.MULTILINE)
    if minors and all(minors):
        yield Kind.GLIBC, f"2.{min(map(int, minors))}"
