"""What lies among a Python's packages and belongs to none. Each counts as a package by itself."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.software.builds.cache import fingerprint_of
from condorctl_core.software.installs import editable, edits, python_edits
from condorctl_core.software.installs.edits import Edit
from condorctl_core.software.installs.installed import Installed
from condorctl_core.software.installs.survey import Survey, surveyed
from condorctl_core.software.texts.imports import scan_imports
from condorctl_core.units import MB

_OF_AN_INSTALLER = re.compile(
    r".*\.(dist-info|egg-info|egg-link|egg)|_virtualenv\.\w+|easy-install\.pth|README.*"
    r"|_uv_ephemeral_overlay\.pth|(\.\./)+bin/(python|pypy|pydoc|(de)?[aA]ctivate)[^/]*"
)
_CODE = re.compile(r".*\.(py|pyc|pth|so|pyd)|(\.\./)+bin/.*")
_STARTUP_MODULES = ("sitecustomize", "usercustomize")
# What these Pythons run at their start sets them up for the laptop.
_OF_THE_SYSTEM = re.compile(r"/(usr|opt/(homebrew|local)|Library|System|nix|home/linuxbrew)/")
# From the site-packages of a virtual environment.
_TOP = "../../.."
_BESIDE = ("bin", "etc", "share", "nltk_data")
_LARGEST_UNASKED = 20 * MB


class Loose(Installed):
    """All its files are `edits`. `entries` are its files and folders, from site-packages."""

    def __init__(self, site: Path, stem: str, entries: list[str]) -> None:
        # A folder that is not there, since it has no metadata.
        super().__init__(f"your {stem}", PathDistribution(site / "none.dist-info"))
        self._stem = stem
        self._entries = entries
        self.version = "0"
        self.is_portable = True
        self.files = {}
        self.requirements = []

    @cached_property
    def modules(self) -> frozenset[str]:
        if self.programs:
            return frozenset()
        names = {self._stem}
        for place in self._places:
            inside = (file for file in self._modules_at_source if place in file.parents)
            names.update(file.relative_to(place).parts[0].removesuffix(".py") for file in inside)
        # Data goes with the package that it is named after.
        return frozenset([*names, self._stem.removesuffix("_data")])

    @cached_property
    def programs(self) -> frozenset[str]:
        folder = f"{_TOP}/bin/"
        return frozenset(one.removeprefix(folder) for one in self._entries if folder in one)

    @cached_property
    def pointers(self) -> dict[str, str]:
        listings = [path for path in self._entries if path.endswith(".pth")]
        # A private one is not among the edits.
        return {path: self._read(path) for path in listings if self._has_edit_at(path)}

    @cached_property
    def is_for_all_jobs(self) -> bool:
        """Python runs it at its start, or it is a little data that any module may open."""
        if _OF_THE_SYSTEM.match(str(self.site)) and not (self.site / _TOP / "pyvenv.cfg").exists():
            return False
        if self._stem in _STARTUP_MODULES or self._startup_lines:
            return True
        if any(map(_CODE.fullmatch, self._entries)) or self._is_a_package:
            return False
        if not self.edits or self.size > _LARGEST_UNASKED:
            return False
        files = (edit.path for edit in self.edits if edit.kind == "added")
        return not any(_CODE.fullmatch(one) or edits.is_compiled(self.site / one) for one in files)

    @cached_property
    def undeclared_imports(self) -> frozenset[str]:
        files = [edit.path for edit in self.edits if edit.kind == "added"]
        texts = [
            self._read(path) for path in files if path.endswith(".py") or self._is_script(path)
        ]
        texts += [
            file.read_text("utf-8", "replace") for file in self.sources if file.suffix == ".py"
        ]
        # Any other such line names a folder beside it.
        beside = {re.split(r"[/.]", line.removeprefix("./"))[0] for line in self._startup_lines}
        return scan_imports([*texts, *self._startup_lines], [])[0] | beside

    @cached_property
    def _places(self) -> list[Path]:
        """Another Python's packages would be too many to go with each job's files."""
        places = (one for pair in self.pointers.items() for one in editable.pointed_to(*pair))
        return [place for place in places if not place.name.endswith("-packages")]

    @property
    def _is_a_package(self) -> bool:
        return (self.site / self._stem / "__init__.py").exists()

    @property
    def _startup_lines(self) -> list[str]:
        lines = (line for text in self.pointers.values() for line in text.splitlines())
        code = (line for line in lines if line.strip() and not line.startswith("#"))
        return [line for line in code if not slashed.isabs(line)]

    def _compare(self, survey: Survey) -> tuple[list[Edit], str]:
        found = [edit for path in self._entries for edit in edits.added(survey, path)]
        return found, ""

    @property
    def _subject(self) -> str:
        return fingerprint_of(self._entries)

    def _has_edit_at(self, path: str) -> bool:
        return any(edit.path == path for edit in self.edits)

    def _is_script(self, path: str) -> bool:
        return bool(self.programs) and not edits.is_compiled(self.site / path)

    def _read(self, path: str) -> str:
        return (self.site / path).read_text("utf-8", "replace")


def loose_in(site: Path) -> list[Loose]:
    by_stem = defaultdict(list)
    for path in surveyed(site, "loose", lambda survey: list(_unrecorded(survey))):
        name = path.removeprefix(f"{_TOP}/")
        if name != path and edits.is_the_project(site / _TOP):
            continue
        by_stem[name if "/" in name else name.partition(".")[0]].append(path)
    return [Loose(site, stem, entries) for stem, entries in by_stem.items()]


def _unrecorded(survey: Survey) -> Iterator[str]:
    site = survey.folder
    recorded = {*python_edits.recorded_in(site), *python_edits.condas_in(site)}
    # Older installers record only the modules' names.
    for info in (*site.glob("*.egg-info"), *site.glob("*.dist-info")):
        if not (info / "RECORD").exists():
            names = (PathDistribution(info).read_text("top_level.txt") or "").split()
            recorded.update(names, (f"{name}.py" for name in names))
    found = list(edits.unlisted(survey, "", recorded))
    if (site / _TOP / "pyvenv.cfg").exists():
        tops = tuple(f"{_TOP}/{name}" for name in _BESIDE)
        shared = {one for one in recorded if one.startswith(tops) and (site / one).is_dir()}
        for folder in sorted({*shared, f"{_TOP}/bin"}):
            found += edits.unlisted(survey, folder, recorded)
        found += (one for one in tops[1:] if one not in recorded and survey.status(one))
    for path in found:
        # A link that the user has made to a program elsewhere does not count.
        is_linked_program = path.startswith(f"{_TOP}/bin/") and os.path.islink(site / path)
        is_empty = (site / path).is_dir() and not any(edits.unlisted(survey, path, ()))
        if not (_OF_AN_INSTALLER.fullmatch(path) or is_linked_program or is_empty):
            yield path
