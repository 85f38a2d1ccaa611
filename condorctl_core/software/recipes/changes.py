"""What the user has changed in a conda environment, as a last part of its twin."""

import hashlib
import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from condorctl_core.model.task import Bundle, Ingredient
from condorctl_core.model.task_paths import folders_above
from condorctl_core.software.builds.cache import cached_build, fingerprint_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.builds.tree import NO_PACKAGE, File, Symlink, Tree
from condorctl_core.software.installs import edits, layouts
from condorctl_core.software.installs.conda_edits import Stray
from condorctl_core.software.installs.edits import ACTIVATION_SCRIPT, Edit
from condorctl_core.software.installs.prefix import Prefix
from condorctl_core.software.registries.package import Package
from condorctl_core.software.texts.secret_variables import without_secrets
from condorctl_core.text import printable, some_of

_REMOVED_AT_ONCE = 500


@dataclass(frozen=True)
class Changes:
    """For a job that gets these `packages`, and perhaps the programs that were added by hand."""

    prefix: Prefix
    packages: frozenset[str]
    with_programs: bool
    left_strays: frozenset[str] = frozenset()

    @cached_property
    def edits(self) -> list[Edit]:
        of_packages = (edit for found in self._by_package.values() for edit in found)
        return [*of_packages, *(edit for stray in self._strays for edit in stray.edits)]

    @cached_property
    def secrets(self) -> frozenset[str]:
        files = (self.prefix.folder / edit.path for edit in self.edits if _is_a_script(edit))
        cleaned = (without_secrets(file.read_bytes()) for file in files if file.is_file())
        return frozenset(name for script in cleaned for name in script.secrets)

    def as_300347a_counted(self) -> list[tuple[str, int, int]] | None:
        """For its keys. None if there are changes that its jobs did not get."""
        known = {
            path: files
            for path, files in self.prefix.strays_of_300347a.items()
            if self.with_programs or path.startswith("etc")
        }
        for edit in self.edits:
            if edit.kind != "added" or known.keys().isdisjoint(
                {edit.path, *folders_above([edit.path])}
            ):
                return None
        statuses = ((file, file.stat()) for files in known.values() for file in files)
        return [(str(file), status.st_size, status.st_mtime_ns) for file, status in statuses]

    def describe(self) -> list[Ingredient]:
        if not self.edits:
            return []
        paths = [edit.path for found in self._by_package.values() for edit in found]
        paths += (stray.path for stray in self._strays)
        files = (self.prefix.folder / edit.path for edit in self.edits if edit.kind != "link")
        size = sum(file.stat().st_size for file in files if file.is_file())
        return [Ingredient(printable(some_of(paths)), "you have changed or added that there", size)]

    def build(self, available: Mapping[str, Package], target: Target) -> Bundle:
        """`available` has the nodes' package for each name."""
        installed = self.prefix.packages
        replaced = {
            name: available[name]
            for name in self._by_package
            if name in available and available[name].url != installed[name].url
        }
        is_foreign = bool({one.subdir for one in installed.values()} - {"noarch", target.subdir})

        def build_in(folder: Path) -> Bundle:
            for name, other in replaced.items():
                self._check_fit(self._by_package[name], other, folder)
            left = [stray for stray in self._strays if is_foreign and self._is_compiled(stray)]
            unfit = {edit for stray in left for edit in stray.edits}
            # Its changes go with a package that Linux does without.
            for name in self._by_package.keys() - available.keys():
                unfit.update(self._by_package[name])
            bundle = self._pack([one for one in self.edits if one not in unfit], folder, target)
            remarks = [f"nothing in place of {one.path}, which was compiled here" for one in left]
            return replace(bundle, remarks="\n".join(remarks))

        folder, others = self.prefix.folder, [one.file_name for one in replaced.values()]
        name = fingerprint_of("changes", str(folder), self.edits, others, is_foreign)
        return cached_build(f"your changes to the environment {folder}", name, target, build_in)

    @cached_property
    def _by_package(self) -> dict[str, list[Edit]]:
        found = {name: self.prefix.edits_of(name) for name in sorted(self.packages)}
        return {name: of_package for name, of_package in found.items() if of_package}

    @cached_property
    def _strays(self) -> list[Stray]:
        return [
            stray
            for stray in self.prefix.strays
            if stray.edits and (self.with_programs or not stray.path.startswith("bin/"))
            if stray.path not in self.left_strays
            if not stray.hosts or not self.packages.isdisjoint(stray.hosts)
        ]

    def _is_compiled(self, stray: Stray) -> bool:
        files = (self.prefix.folder / edit.path for edit in stray.edits if edit.kind == "added")
        return any(map(edits.is_compiled, files))

    def _check_fit(self, found: Sequence[Edit], other: Package, folder: Path) -> None:
        from condorctl_core.software.registries import linking

        with Tree(folder) as tree:
            linking.link(tree, [other], self.prefix.python.version)
            for edit in found:
                if edit.kind == "changed":
                    edits.check_fit(edit, self.prefix.folder, tree, self._place_of(edit))

    def _pack(self, found: Sequence[Edit], folder: Path, target: Target) -> Bundle:
        from condorctl_core.software.packing import archive

        removed, strays = [], {edit: one.path for one in self._strays for edit in one.edits}
        with Tree(folder) as tree:
            # If all were deletions, there would be nothing to unpack.
            tree.write("conda-meta/history", b"")
            for edit in found:
                parent, name = posixpath.split(f"env/{self._place_of(edit)}")
                if name.endswith(".py") and edit.kind != "added":
                    # All sources have one time on a node, so Python could take this for fresh.
                    removed.append(shlex.quote(f"{parent}/__pycache__/{name[:-2]}") + "*.pyc")
                if edit.kind == "deleted":
                    removed.append(shlex.quote(f"{parent}/{name}"))
                elif edit.kind == "link":
                    tree.entries[edit.path] = Symlink(edit.content)
                else:
                    with tree.package(strays.get(edit, NO_PACKAGE)):
                        self._copy(edit, tree)
            bundle = archive.pack(tree, target, "", stem="changes")
        starts = range(0, len(removed), _REMOVED_AT_ONCE)
        lines = [f"rm -f {' '.join(removed[at : at + _REMOVED_AT_ONCE])}" for at in starts]
        return replace(bundle, install="\n".join([*lines, bundle.install]))

    def _place_of(self, edit: Edit) -> str:
        return layouts.as_on_linux(edit.path, self.prefix.python.version)

    def _copy(self, edit: Edit, tree: Tree) -> None:
        prefix, source = str(self.prefix.folder), self.prefix.folder / edit.path
        if _is_a_script(edit):
            tree.write(edit.path, without_secrets(source.read_bytes()).text)
            file = tree.entries[edit.path]
            assert isinstance(file, File)
            tree.entries[edit.path] = replace(file, placeholder=prefix, is_executable=True)
        else:
            tree.copy(self._place_of(edit), source, text_placeholder=prefix)
        with source.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != edit.content:
                raise edits.changed_meanwhile(source)


def _is_a_script(edit: Edit) -> bool:
    return edit.kind in ("changed", "added") and bool(ACTIVATION_SCRIPT.fullmatch(edit.path))
