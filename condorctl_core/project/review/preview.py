"""Shows what would leave the laptop, for a dry run. Nothing is built or sent."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from condorctl_core.condor.suitability import foreseen, in_force
from condorctl_core.laptop import slashed
from condorctl_core.model.prerequisites import in_words
from condorctl_core.model.task import Ingredient, LaptopFile, Request
from condorctl_core.project.layout import Project
from condorctl_core.project.learning.clues import Reason
from condorctl_core.project.view.draft import Draft
from condorctl_core.software.locales import LOCALE_VARIABLES
from condorctl_core.text import counted, printable, some_of
from condorctl_core.units import format_bytes


@dataclass
class Preview:
    """Of some tasks together. A file that several of them get is sent, and counted, once.

    `files` has the sizes by the laptop's paths. `secrets` are variables that stay here.
    """

    project: Project
    files: dict[Reason, dict[str, int]] = field(default_factory=dict)
    software: dict[str, Ingredient] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)
    secrets: set[str] = field(default_factory=set)
    _seen: set[str] = field(default_factory=set)
    # One of the tasks' requests. If any has a GPU, so does this.
    _request: Request | None = None

    def add(self, draft: Draft) -> None:
        for source in (*draft.task.inputs.values(), draft.task.image):
            if (
                isinstance(source, LaptopFile)
                and (path := slashed.of(source.path)) not in self._seen
            ):
                self._seen.add(path)
                reason = draft.clues.reasons.get(path, Reason.DECLARED)
                self.files.setdefault(reason, {})[path] = _size(source.path)
        for command in draft.task.commands():
            self.variables.update(set(command.from_shell) - LOCALE_VARIABLES - {"TZ"})
            for recipe in command.software:
                if recipe.fingerprint not in self._seen:
                    self._seen.add(recipe.fingerprint)
                    self.software |= {part.title: part for part in recipe.describe()}
        self.secrets.update(draft.secrets)
        if self._request is None or draft.task.request.gpus.count:
            self._request = draft.task.request

    def lines(self, most_files: int = 0) -> list[str]:
        """With a line of its own for up to `most_files` of each reason, the largest first."""
        lines = []
        for reason in filter(self.files.__contains__, Reason):
            lines += self._about_files(reason, most_files)
        for part in sorted(self.software.values(), key=lambda part: -(part.size or 0)):
            size = "size unknown until built" if part.size is None else format_bytes(part.size)
            lines.append(f"Software: {part.title} ({size}), since {part.reason}")
        lines += self._about_nodes()
        if self.variables:
            lines.append(f"Variables of your shell: {', '.join(sorted(self.variables))}")
        if self.secrets:
            lines.append(f"Not sent, as they look like secrets: {', '.join(sorted(self.secrets))}")
        return list(map(printable, lines)) or ["nothing"]

    def as_json(self) -> dict[str, object]:
        files = [
            {"path": path, "bytes": size, "reason": reason.value}
            for reason, sizes in self.files.items()
            for path, size in sizes.items()
        ]
        software = [
            {"name": part.title, "bytes": part.size, "reason": part.reason}
            for part in self.software.values()
        ]
        return {
            "files": files,
            "software": software,
            "software_needs": self._about_nodes(),
            "variables": sorted(self.variables),
        }

    def _about_nodes(self) -> list[str]:
        if self._request is None or self._request.ignore_software_needs:
            return []
        lines, parts = [], self.software.values()
        request = replace(self._request, prerequisites=foreseen(parts, self.project.config))
        if prerequisites := in_force(request):
            lines.append(f"Only on nodes that can run it: {in_words(prerequisites)}")
        unknown = [part.title for part in parts if part.prerequisites is None]
        if unknown and request.gpus.count:
            lines.append(f"Which GPUs can run {some_of(unknown)} is known once that is built")
        return lines

    def _about_files(self, reason: Reason, most: int) -> list[str]:
        sizes = self.files[reason]
        paths = sorted(sizes, key=lambda path: (-sizes[path], path))
        amount = f"{counted(len(paths), 'file')} ({format_bytes(sum(sizes.values()))})"
        heading = f"{amount}, since {reason.value}:"
        if not most:
            return [f"{heading} {self.project.some_paths(paths)}"]
        rows = [
            f"  {format_bytes(sizes[path]):>9}  {self.project.shown(path)}" for path in paths[:most]
        ]
        if len(paths) > most:
            rows.append(f"  and {len(paths) - most:,} more")
        return [heading, *rows]


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def preview_of(project: Project, drafts: Iterable[Draft]) -> Preview:
    preview = Preview(project)
    for draft in drafts:
        preview.add(draft)
    return preview
