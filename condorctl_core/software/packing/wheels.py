"""Installs Python packages for the nodes into a tree, with uv."""

import csv
import os
import posixpath
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from condorctl_core.errors import SoftwareError
from condorctl_core.software.builds import building
from condorctl_core.software.builds.cache import downloads_folder
from condorctl_core.software.builds.target import Target
from condorctl_core.software.builds.tree import NO_PACKAGE, PREFIX, Symlink, Tree
from condorctl_core.software.installs import editable, edits, layouts
from condorctl_core.software.installs.edits import Edit
from condorctl_core.software.installs.installed import Installed, parse_requirements
from condorctl_core.software.installs.requirements import Requirements, local_path
from condorctl_core.software.packing.compiling import Compiler, FromCondaForge
from condorctl_core.software.registries.uv_program import for_nodes, uv

# uv lays out a prefix for the interpreter that it is given, whatever version the wheels are for.
_STAGED_SITE = layouts.site_of(sys.version_info[:2])
_ONLY_WHEELS = "--only-binary=:all:"
# They name the laptop's folders and perhaps a login, or differ between projects.
_NOT_SENT = (".lock", "direct_url.json", "uv_cache.json", "REQUESTED")
# In a RECORD, these would make one package differ from project to project.
_LAPTOPS_ROWS = re.compile(
    rb"(?m)^.*(/__pycache__/|/(REQUESTED|direct_url\.json|uv_cache\.json),).*\n"
)
_SCRIPT_ROW = re.compile(rb"(?m)^((?:\.\./)+bin/[^,]+),[^\r\n]*")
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
    from_conda_forge: FromCondaForge

    def install(self, wanted: Requirements) -> None:
        """Like pip, this keeps what the tree already has, unless a requirement rules it out."""
        building.current().phase = "installing Python packages"
        if not wanted.names_source:
            with suppress(SoftwareError):
                self._install(wanted.lines, wanted, _ONLY_WHEELS)
                return
        try:
            with self._staging() as (prefix, _):
                plan = self._uv_install(wanted.lines, wanted, prefix, "--dry-run")
        except SoftwareError as error:
            raise SoftwareError(f"Its Python packages cannot be resolved.\n{error}") from error
        pins = re.findall(r"^ \+ (.+)$", plan, re.MULTILINE)
        in_place = [pin for pin in pins if local_path(pin) in wanted.editable_folders]
        others = [pin for pin in pins if pin not in in_place]
        self._install_pins(others, self._without_wheels(others, wanted), wanted)
        if in_place:
            self._install(
                [f"-e {pin.partition(' @ ')[2]}" for pin in in_place], wanted, "--no-deps"
            )

    def pins(self) -> list[str]:
        """Of what it has installed."""
        pins = []
        for folder, name, metadata in self._metadata():
            file = self.tree.entries.get(f"{folder}/METADATA")
            if file and file.package == package_of(name):
                pins.append(f"{name}=={BytesHeaderParser().parsebytes(metadata)['Version']}")
        return pins

    def mirror(self, installed: Sequence[Installed], linux_only: Sequence[str]) -> None:
        """The laptop's packages at their versions: its own files where those will do."""
        building.current().phase = "installing Python packages"
        context = Requirements((), Path())
        foreign = {
            one.pin: one for one in installed if not one.travels_as_it_is(self.python, self.target)
        }
        lacking = self._without_wheels(list(foreign), context)
        for pin in lacking:
            if foreign[pin].files and not foreign[pin].has_compiled_code:
                del foreign[pin]
        copied = {one.name: one for one in installed if one.pin not in foreign}
        for metadata, name, _ in list(self._metadata()):
            if canonicalize_name(name) in copied:
                self._uninstall(metadata)
        for number, one in enumerate(copied.values(), 1):
            building.current().phase = f"copying Python package {number} of {len(copied)}"
            with self.tree.package(package_of(one.name)):
                self._copy(one)
        building.current().phase = "installing Python packages"
        self._install_pins(list(foreign), [pin for pin in lacking if pin in foreign], context)
        if further := [*linux_only, *self._needed_only_on_nodes(foreign.values())]:
            self.install(Requirements(further, Path()))
        for one in installed:
            with self.tree.package(package_of(one.name)):
                for edit in one.edits:
                    self._carry(edit, one, is_replaced=one.pin in foreign)
            one.check_unchanged()

    def _carry(self, edit: Edit, one: Installed, is_replaced: bool) -> None:
        """What the user has done to a package's file, if that is right for the nodes' build."""
        place, file = layouts.from_site(edit.path, self.path), one.site / edit.path
        if place is None or edit.path in one.pointers:
            return
        if edit.kind == "deleted":
            self.tree.entries.pop(place, None)
        elif edit.kind == "link":
            self.tree.entries[place] = Symlink(edit.content)
        elif not edits.is_for_machine(file, self.target.machine):
            raise edits.unfit(edit, one.site)
        else:
            # A script's first line names the environment, so no two builds have the same.
            if is_replaced and edit.kind == "changed" and not place.startswith("bin/"):
                edits.check_fit(edit, one.site, self.tree, place)
            add_installed_file(self.tree, place, file)

    def _needed_only_on_nodes(self, replaced: Iterable[Installed]) -> Iterator[str]:
        """The index's build may need more than the laptop's, as PyTorch's needs CUDA."""
        on_laptop = {one.name: one.requirements for one in replaced}
        for _, name, metadata in self._metadata():
            if (known := on_laptop.get(canonicalize_name(name))) is None:
                continue
            texts = BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist", [])
            for requirement in parse_requirements(map(str, texts)):
                if requirement not in known and "extra" not in str(requirement.marker):
                    yield str(requirement)

    def _without_wheels(self, pins: Sequence[str], context: Requirements) -> list[str]:
        def has_wheels(some: Sequence[str]) -> bool:
            lines, options = [*context.index_options, *some], ("--dry-run", "--no-deps")
            with suppress(SoftwareError):
                self._uv_install(lines, context, Path(empty), _ONLY_WHEELS, *options)
                return True
            return False

        sources = [pin for pin in pins if " @ " in pin and not pin.endswith(".whl")]
        others = [pin for pin in pins if pin not in sources]
        with tempfile.TemporaryDirectory(dir=downloads_folder("staging")) as empty:
            if not others or has_wheels(others):
                return sources
            found = building.side_by_side(has_wheels, [[pin] for pin in others])
        return sources + [pin for pin, has_one in zip(others, found, strict=True) if not has_one]

    def _install_pins(
        self, pins: Sequence[str], sources: Sequence[str], context: Requirements
    ) -> None:
        wheels = Compiler(self.python, self.target, context, self.from_conda_forge).wheels(sources)
        lines = [*(pin for pin in pins if pin not in sources), *map(Path.as_uri, wheels)]
        if lines:
            self._install([*context.index_options, *lines], context, _ONLY_WHEELS, "--no-deps")

    def _install(self, lines: Sequence[str], context: Requirements, *options: str) -> None:
        with self._staging() as (prefix, stand_ins):
            self._uv_install(lines, context, prefix, *options)
            kept = [folder for folder in stand_ins if (folder / _STAND_IN).exists()]
            for folder in kept:
                shutil.rmtree(folder)
            staged = distributions(path=[str(prefix / _STAGED_SITE)])
            installed = [Installed("", distribution) for distribution in staged]
            for one in installed:
                self._check(one)
            for folder in stand_ins.keys() - kept:
                self._uninstall(stand_ins[folder])
            self._take(prefix, installed)
            for one in installed:
                self._point_to_source(one)
                recorded = _recorded(one.distribution.read_text("RECORD") or "")
                if any(map(layouts.is_launcher, recorded)):
                    with self.tree.package(package_of(one.distribution.name)):
                        self._write_entry_points(one)

    def _uv_install(
        self, lines: Sequence[str], context: Requirements, prefix: Path, *options: str
    ) -> str:
        nodes = for_nodes(self.python, self.target)
        arguments = "pip", "install", "--requirements=-", f"--prefix={prefix}", *nodes, *options
        return uv(*arguments, requirements=lines, folder=context.folder).stderr

    @contextmanager
    def _staging(self) -> Iterator[tuple[Path, dict[Path, str]]]:
        with tempfile.TemporaryDirectory(dir=downloads_folder("staging")) as prefix:
            yield Path(prefix), self._write_stand_ins(Path(prefix, _STAGED_SITE))

    def _copy(self, one: Installed) -> None:
        for path, file in one.files.items():
            if (place := layouts.from_site(path, self.path)) and file.name not in _NOT_SENT:
                add_installed_file(self.tree, place, file)
        self._point_to_source(one)
        self._write_entry_points(one)

    def _write_entry_points(self, one: Installed) -> None:
        for entry_point in one.distribution.entry_points.select(group="console_scripts"):
            self.tree.write_entry_point(entry_point.name, entry_point.value)

    def _point_to_source(self, one: Installed) -> None:
        for name, text in one.pointers.items():
            self.tree.write(f"{self.path}/{name}", editable.relocated(name, text).encode())

    def _metadata(self) -> Iterator[tuple[str, str, bytes]]:
        """The folder, name and metadata of each distribution in the tree."""
        pattern = re.escape(self.path) + r"/[^/]+\.(dist-info/METADATA|egg-info(/PKG-INFO)?)"
        for path, file in self.tree.files(pattern).items():
            metadata = self.tree.read(file)
            name = str(BytesHeaderParser().parsebytes(metadata)["Name"])
            yield path.removesuffix("/METADATA").removesuffix("/PKG-INFO"), name, metadata

    def _write_stand_ins(self, site: Path) -> dict[Path, str]:
        """Show uv the metadata of the tree's distributions. Gives each one's original."""
        stand_ins = {}
        for original, name, metadata in self._metadata():
            version = str(BytesHeaderParser().parsebytes(metadata)["Version"])
            name, version = re.sub(r"\W+", "_", name).lower(), re.sub(r"[^\w.+!]", "_", version)
            stand_in = site / f"{name}-{version}.dist-info"
            stand_in.mkdir(parents=True, exist_ok=True)
            (stand_in / "METADATA").write_bytes(metadata)
            (stand_in / _STAND_IN).touch()
            names = ("METADATA", "RECORD", _STAND_IN)
            record = "".join(f"{stand_in.name}/{name},,\n" for name in names)
            (stand_in / "RECORD").write_text(record, "utf-8")
            stand_ins[stand_in] = original
        return stand_ins

    def _check(self, one: Installed) -> None:
        fitting = f"-any$|linux.*_{self.target.machine}"
        if one.tags and not any(re.search(fitting, tag) for tag in one.tags):
            raise SoftwareError(
                f"{one.distribution.name} has compiled code, and no wheel for these nodes. "
                "Take it from a conda channel."
            )

    def _uninstall(self, metadata: str) -> None:
        for record in self.tree.files(re.escape(metadata) + "/RECORD").values():
            for path in _recorded(self.tree.read(record).decode(errors="replace")):
                self.tree.entries.pop(posixpath.normpath(f"{self.path}/{path}"), None)
        self.tree.drop(re.escape(metadata) + "(/.*)?")

    def _take(self, prefix: Path, installed: Sequence[Installed]) -> None:
        packages = {}
        for one in installed:
            package = package_of(one.distribution.name)
            for path in _recorded(one.distribution.read_text("RECORD") or ""):
                packages[posixpath.normpath(f"{_STAGED_SITE}/{path}")] = package
        for folder, _, names in os.walk(prefix):
            for file in (Path(folder, name) for name in names if name not in _NOT_SENT):
                path = file.relative_to(prefix).as_posix()
                with self.tree.package(packages.get(path, NO_PACKAGE)):
                    if path.startswith(f"{_STAGED_SITE}/"):
                        path = self.path + path.removeprefix(_STAGED_SITE)
                    if not layouts.is_launcher(path):
                        add_installed_file(self.tree, layouts.as_on_linux(path, self.python), file)


def package_of(distribution: str) -> str:
    """Its name in a tree, where a conda package may have the same."""
    return f"pip:{canonicalize_name(distribution)}"


def _recorded(record: str) -> list[str]:
    return [row[0] for row in csv.reader(record.splitlines()) if row]


def add_installed_file(tree: Tree, path: str, file: Path) -> None:
    """Copy a file that an installer wrote. A script for the laptop's Python gets the node's."""
    if path.startswith("bin/") and (shebang := _PYTHON_SHEBANG.match(data := file.read_bytes())):
        tree.write_script(path, f"#!{PREFIX}/bin/python\n".encode() + data[shebang.end() :])
    elif path.endswith(".dist-info/RECORD"):
        tree.write(path, _LAPTOPS_ROWS.sub(b"", _SCRIPT_ROW.sub(rb"\1,,", file.read_bytes())))
    else:
        tree.copy(path, file)
