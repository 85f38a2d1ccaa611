"""A Python distribution that is installed on the laptop."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from condorctl_core.laptop.files import file_digest
from condorctl_core.software.builds.cache import fingerprint_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.installs import editable
from condorctl_core.software.installs.edits import Edit, changed_meanwhile, read_edits
from condorctl_core.software.installs.python_edits import Comparison
from condorctl_core.software.installs.requirements import local_path, project_files
from condorctl_core.software.installs.survey import Survey, surveyed
from condorctl_core.software.texts.imports import package_files, scan_imports

_COMPILED = re.compile(r"\.(so(\.\d+)*|dylib|pyd|dll)$")
_LISTED_PROGRAM = re.compile(r"^(?:\.\./)+(?:bin|Scripts)/([^/,]+?)(?:\.exe)?,", re.MULTILINE)
# The interpreter, the ABI, the oldest glibc where the name tells it, and the machine.
_LINUX_TAG = re.compile(r"(\w+)-(\w+)-(?:manylinux_2_(\d+)|manylinux\d+|linux)_(\w+)")


def parse_requirements(texts: Iterable[str]) -> list[Requirement]:
    parsed = []
    for text in texts:
        try:
            parsed.append(Requirement(text))
        except InvalidRequirement:
            # Old metadata may have a version that today's rules reject.
            parsed += map(Requirement, re.findall(r"^[A-Za-z\d]+(?:[._-][A-Za-z\d]+)*", text))
    return parsed


def _runs_on(tag: str, python: tuple[int, ...], target: Target) -> bool:
    if not (found := _LINUX_TAG.fullmatch(tag)):
        return False
    interpreter, abi, glibc_minor, machine = found.groups("17")
    fits_python = abi in ("abi3", "none") or interpreter == "cp{}{}".format(*python)
    return fits_python and machine == target.machine and target.runs_manylinux(int(glibc_minor))


class Installed:
    def __init__(self, name: str, distribution: Distribution) -> None:
        self.name = name
        self.distribution = distribution

    @cached_property
    def version(self) -> str:
        return self.distribution.version

    @cached_property
    def pin(self) -> str:
        """The requirement that gives it again."""
        if not self._origin:
            # A label such as +cpu names a build that the index does not have.
            return f"{self.name}=={self.version.partition('+')[0]}"
        url, repository = self._origin["url"], self._origin.get("vcs_info")
        if repository:
            url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
        folder = self._origin.get("subdirectory")
        return f"{self.name} @ {url}" + (f"#subdirectory={folder}" if folder else "")

    @cached_property
    def is_portable(self) -> bool:
        """Whether the laptop's files are the ones that a wheel would give on any platform."""
        if self._is_developed:
            return not self.has_compiled_code
        return self._is_pure_wheel and bool(self.record) and not self.is_from_conda

    @property
    def is_cpu_build(self) -> bool:
        """As `torch 2.5.0+cpu` is, for which a job with a GPU gets the index's build."""
        return "cpu" in self._label and not self.is_portable

    def travels_as_it_is(self, python: tuple[int, ...], target: Target) -> bool:
        """No index that we know has a build with a label, so it is copied if nodes can run it."""
        if not self._label or self.is_portable:
            return self.is_portable
        is_wanted = not (target.cuda and self.is_cpu_build)
        return is_wanted and any(_runs_on(tag, python, target) for tag in self.tags)

    @cached_property
    def has_compiled_code(self) -> bool:
        if self._is_developed:
            source = self._source_folder or Path()
            files = [
                *source.iterdir(),
                *(f for name in self.modules for f in package_files(source / name)),
            ]
            return any(_COMPILED.search(file.name) for file in files)
        if self._source_folder and self.pointers:
            # A C file in the project may have nothing to do with the package.
            return not self._is_pure_wheel and bool(editable.compiled_sources(self._source_folder))
        return any(_COMPILED.search(path) for path in self.files)

    @property
    def is_from_conda(self) -> bool:
        return self._text("INSTALLER").strip() == "conda"

    @cached_property
    def modules(self) -> frozenset[str]:
        names = self._text("top_level.txt").split()
        if not self.pointers:
            lines = self.record.splitlines()
            names += [
                re.split(r"[/.]", line)[0] for line in lines if re.search(r"\.(py|so|pyd),", line)
            ]
        elif not names:
            names = [self.name.replace("-", "_"), *(place.stem for place in self._places)]
            for place in self._places:
                inside = (file for file in self._modules_at_source if place in file.parents)
                names += [file.relative_to(place).parts[0].removesuffix(".py") for file in inside]
        return frozenset(filter(str.isidentifier, names))

    @cached_property
    def record(self) -> str:
        """The installer's list of its files, or nothing."""
        return self._text("RECORD")

    @cached_property
    def programs(self) -> frozenset[str]:
        listed = _LISTED_PROGRAM.findall(self.record)
        entry_points = self.distribution.entry_points.select(group="console_scripts")
        return frozenset([*listed, *entry_points.names])

    @cached_property
    def files(self) -> dict[str, Path]:
        """By their path from site-packages."""
        site = self.site
        listed = [site / file for file in self.distribution.files or ()]
        if self._is_developed:
            listed = [file for file in listed if ".egg-info/" in file.as_posix()]
        elif not self.record:
            for name in self.modules:
                listed += [site / f"{name}.py", *package_files(site / name)]
        files = {file.relative_to(site).as_posix(): file for file in listed if site in file.parents}
        return {
            path: file
            for path, file in sorted(files.items())
            if "__pycache__" not in path and file.is_file()
        }

    @property
    def size(self) -> int:
        added = (self.site / edit.path for edit in self.edits if edit.kind == "added")
        return sum(file.stat().st_size for file in (*self.files.values(), *added) if file.exists())

    @property
    def site(self) -> Path:
        return Path(str(self.distribution.locate_file("")))

    @property
    def time(self) -> float:
        """When it was installed."""
        return (self.site / self._subject).stat().st_mtime

    @cached_property
    def edits(self) -> list[Edit]:
        """What has happened to its files since it was installed, by their paths from `site`."""
        return read_edits(self._finding[0], self.site)

    @cached_property
    def contents(self) -> str:
        """Unlike the fingerprint, it has all files. Two indexes may differ under one version."""
        return fingerprint_of(self.fingerprint, self._finding[1])

    def check_unchanged(self) -> None:
        """Once its files have been copied."""
        if self._look() != self._finding:
            raise changed_meanwhile(f"The package {self.name}")

    @cached_property
    def pointers(self) -> dict[str, str]:
        """If it is editable, the names and texts of the files that lead to its source."""
        if self._is_developed:
            return {f"{self.name}.pth": f"{self._source_folder}\n"}
        if not self._origin.get("dir_info", {}).get("editable"):
            return {}
        return {
            path: file.read_text("utf-8", "replace")
            for path, file in self.files.items()
            if editable.is_pointer(path)
        }

    @property
    def sources(self) -> list[Path]:
        """The files that each job must get."""
        if self.pointers and self.has_compiled_code:
            return []
        return self._modules_at_source

    @cached_property
    def undeclared_imports(self) -> frozenset[str]:
        """A project of the user's own seldom lists all that it needs."""
        code = (file for file in self._modules_at_source if file.suffix == ".py")
        return scan_imports([file.read_text("utf-8", "replace") for file in code], [])[0]

    @cached_property
    def fingerprint(self) -> str:
        # uv notes there when it last looked at the project.
        record = re.sub(r".*/uv_cache\.json,.*", "", self.record)
        contents: object = record if self._origin else None
        if self._source_folder and self.has_compiled_code:
            with suppress(OSError):
                contents = contents, list(map(file_digest, project_files(self._source_folder)))
        elif self.pointers:
            contents = contents, self.pointers, self._text("entry_points.txt")
        if self.edits:
            contents = contents, self.edits
        return fingerprint_of(self.name, self.version, contents)

    @cached_property
    def requirements(self) -> list[Requirement]:
        return parse_requirements(self.distribution.requires or ())

    @cached_property
    def tags(self) -> list[str]:
        return re.findall(r"^Tag: *(\S+)", self._text("WHEEL"), re.MULTILINE)

    @cached_property
    def _origin(self) -> dict[str, Any]:
        """If it came from a path or a URL. conda's packages name their build folder."""
        if self._is_developed:
            return {"url": self.site.absolute().as_uri()}
        return {} if self.is_from_conda else dict(json.loads(self._text("direct_url.json") or "{}"))

    @property
    def _label(self) -> str:
        """Of a build from another index, such as the `cu121` in 2.5.0+cu121."""
        return "" if self._origin or self.is_from_conda else self.version.partition("+")[2]

    @property
    def _is_pure_wheel(self) -> bool:
        return bool(self.tags) and all(tag.endswith("-any") for tag in self.tags)

    @cached_property
    def _is_developed(self) -> bool:
        """`setup.py develop` leaves an .egg-info folder in the source."""
        in_site = self.site.name.endswith("-packages")
        return not (in_site or self._text("METADATA"))

    @cached_property
    def _source_folder(self) -> Path | None:
        path = local_path(self.pin)
        return path if path and path.is_dir() else None

    @cached_property
    def _places(self) -> list[Path]:
        pointers = self.pointers.items()
        return [place for name, text in pointers for place in editable.pointed_to(name, text)]

    @cached_property
    def _modules_at_source(self) -> list[Path]:
        return list(dict.fromkeys(editable.module_files(self._places)))

    @cached_property
    def _finding(self) -> Any:
        return self._look()

    def _look(self) -> Any:
        return surveyed(self.site, self._subject, self._compare)

    @property
    def _subject(self) -> str:
        """The name of its metadata's folder, which importlib has no public way to tell."""
        return getattr(getattr(self.distribution, "_path", None), "name", self.name)

    def _compare(self, survey: Survey) -> tuple[list[Edit], str]:
        if self._is_developed:
            return [], ""
        return Comparison(survey, self._subject).finding(lambda: self.files)

    def _text(self, name: str) -> str:
        return self.distribution.read_text(name) or ""
