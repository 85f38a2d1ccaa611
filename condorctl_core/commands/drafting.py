"""From what a user typed to tasks, each in its copy of the project."""

import logging
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Self

from condorctl_core.commands.description import Description, job_path, output_patterns
from condorctl_core.commands.inputs import arrange, image_named
from condorctl_core.commands.placeholders import fill, fill_paths, is_number
from condorctl_core.commands.pool_inputs import Measure, find_on_pool
from condorctl_core.commands.program import Probe, find_program, in_tree, probe_path
from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of, place_of
from condorctl_core.model.config import Config
from condorctl_core.model.task import (
    Checkpoint,
    Command,
    LaptopFile,
    Request,
    Software,
    Source,
    Task,
)
from condorctl_core.project.commits import Commits
from condorctl_core.project.learning.clues import Reason
from condorctl_core.project.part import Part
from condorctl_core.project.review.notices import Notices
from condorctl_core.project.view import standalone
from condorctl_core.project.view.draft import Draft
from condorctl_core.project.view.views import Views
from condorctl_core.project.wording import Wording
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.pool_files.describing import describe
from condorctl_core.software.recipes.conda import CondaEnvironment

_LARGEST_SCRIPT = 1 << 20
# No glob, no shell, and no path that leaves the working folder.
_PLAIN = re.compile(r"(?!.*(\.\./|(^|[=,:])/))[\w.=,:+/-]*")

_log = logging.getLogger(__name__)


class CommandWording(Wording):
    def subject(self, name: str) -> str:
        return name

    def to_send(self, name: str) -> str:
        return f"submit it with `--input {shlex.quote(name)}`"

    def to_leave_out(self, name: str) -> str:
        return f"submit it with `--leave-out {shlex.quote(name)}`"

    def to_pass(self, variable: str) -> str:
        return f"submit it with `--env {variable}`"

    def to_bring_software(self) -> str:
        return "bring it with --conda or --container"

    def to_keep_new(self) -> str:
        return "name it with --output"

    def to_keep_change(self, name: str) -> str:
        return "make the same change here"


def _for_node(text: str, values: Mapping[str, str]) -> str:
    return slashed.for_node(fill(text, values))


class Drafter:
    """For the rows of a description, by their labels, with the working folder as it is now.

    Without `measure`, files on the access point are not looked at, and take no disk. If it
    `is_unattended`, nobody waits to make a second try. `requests` replace the description's.
    """

    def __init__(
        self,
        description: Description,
        config: Config,
        probe: Callable[[str], Probe],
        measure: Measure | None = None,
        is_unattended: bool = True,
        requests: Mapping[str, Request] | None = None,
    ) -> None:
        self.description = description
        self.name = description.name or Path(description.script).stem or "job"
        self.notices = Notices(partial(_log.warning, "%s"))
        self._requests = requests or description.requests
        self._config = config
        self._commits = Commits()
        self._is_unattended = is_unattended
        self._home = cache(lambda: probe(".").home)
        self._program = find_program(description.script, config, probe)
        rows = description.labelled_rows.values()
        names = [name for values in rows for name in fill_paths(description.inputs, values)]
        self._on_pool = find_on_pool([*names, description.container or ""], self._home, measure)
        self._image = image_named(description.container, self._on_pool)
        self._software: tuple[Software, ...] = ()
        if description.conda:
            self._software = (
                CondaEnvironment.from_file(description.conda, description.needs_cuda),
            )

    @classmethod
    def at(
        cls,
        access_point: AccessPoint,
        description: Description,
        config: Config,
        is_unattended: bool,
        requests: Mapping[str, Request] | None = None,
    ) -> Self:
        probe, measure = partial(probe_path, access_point), partial(describe, access_point)
        return cls(description, config, probe, measure, is_unattended, requests)

    @cached_property
    def views(self) -> Views:
        views = standalone.open_project(slashed.getcwd(), self._config, CommandWording())
        views.is_unattended = self._is_unattended
        return views

    def first_tries(self) -> list[Task]:
        """Of all rows. What an abandoned job of the same name has lacked is not theirs."""
        if self.description.remote_folder is None:
            for label in self._requests:
                self.views.needs.forget_tries((self.name, label))
        return self.tasks(self._requests)

    def tasks(self, labels: Iterable[str]) -> list[Task]:
        if self.description.remote_folder is not None:
            return [self._in_place(label, self.description.remote_folder) for label in labels]
        return [draft.task for draft in self.drafts(labels)]

    def drafts(self, labels: Iterable[str]) -> Iterator[Draft]:
        """Reading a row's texts takes milliseconds, and most rows differ only in numbers."""
        by_kind: dict[Hashable, Draft] = {}
        for label in labels:
            sketch, kind = self._sketch(label), self._kind(label)
            if kind in by_kind:
                yield standalone.render_like(by_kind[kind], sketch)
                continue
            by_kind[kind] = draft = self._with_commit(standalone.render(self.views, sketch))
            self.notices.note(draft)
            yield draft

    def draft(self, label: str) -> Draft:
        return standalone.render(self.views, self._sketch(label))

    def _with_commit(self, draft: Draft) -> Draft:
        source = self._program.source
        script = slashed.realpath(source.path) if isinstance(source, LaptopFile) else None
        code = [path for path, reason in draft.clues.reasons.items() if reason is Reason.CODE]
        commit = self._commits.of(slashed.realpath(self.views.project.cwd), script, code)
        return replace(draft, task=replace(draft.task, commit=commit))

    def _kind(self, label: str) -> Hashable:
        """It is the same for rows that need the same."""
        description, values = self.description, self.description.labelled_rows[label]
        if not self.views.needs.are_alike_for_all((self.name, label)):
            return label
        without_numbers = {
            name: "0" if is_number(value) else value for name, value in values.items()
        }
        paths = *description.inputs, *description.left_out, *description.checkpoint_files
        kind: list[Hashable] = [bool(self._requests[label].gpus.count), *fill_paths(paths, values)]
        for text in *description.arguments, *description.environment.values():
            filled = _for_node(text, values)
            if filled == text or self._may_name_a_file(filled):
                kind.append(filled)
            else:
                kind.append((fill(text, without_numbers), "names nothing"))
        return tuple(kind)

    def _may_name_a_file(self, text: str) -> bool:
        if not _PLAIN.fullmatch(text):
            return True
        paths = map(self.views.project.absolute, filter(None, re.split("[=,:]", text)))
        with_prefix = self.views.surroundings.with_prefix
        return any(os.path.lexists(path) or with_prefix(f"{path}.") for path in paths)

    def _sketch(self, label: str) -> standalone.Sketch:
        description, project, source = self.description, self.views.project, self._program.source
        values = description.labelled_rows[label]
        text = "\n".join(
            [self._script_text, *(_for_node(text, values) for text in description.arguments)]
        )
        inputs = arrange(fill_paths(description.inputs, values), project, self._on_pool, text)
        left_out = [
            *fill_paths(description.left_out, values),
            *map(path_of, inputs.placed),
        ]
        script = None
        if isinstance(source, LaptopFile):
            # As the user would start it.
            script = slashed.normpath(slashed.expanduser(description.script))
            if not (slashed.isabs(script) or script.startswith("../")):
                script = f"./{script}"
            word = shlex.quote(slashed.for_node(script))
        else:
            place = f".sources/{os.path.basename(description.script)}"
            word = in_tree(place)
            if source:
                inputs.placed[place] = source
        outputs = [job_path(name, "--output") for name in fill_paths(description.outputs, values)]
        return standalone.Sketch(
            self._task(
                label, word, place_of(project.cwd) or "root", inputs.placed, outputs or ["*"]
            ),
            Part(self.name, description.public_values(label), left_out),
            inputs.at_once,
            script=script,
            variables=description.taken_variables,
            software=self._software if self._software or self._image else None,
            packages=description.packages,
            may_launch=not description.is_dry_run,
        )

    @cached_property
    def _script_text(self) -> str:
        if not isinstance(source := self._program.source, LaptopFile):
            return ""
        with source.path.open(encoding="utf-8", errors="replace") as stream:
            return stream.read(_LARGEST_SCRIPT)

    def _in_place(self, label: str, folder: str) -> Task:
        """It runs in a folder that the nodes share, and gets only its script."""
        if not folder.startswith("/"):
            folder = posixpath.join(self._home(), folder.removeprefix("~").lstrip("/"))
        place, source = (
            f"program/{os.path.basename(self.description.script)}",
            self._program.source,
        )
        return self._task(label, in_tree(place), folder, {place: source} if source else {}, ())

    def _task(
        self, label: str, word: str, workdir: str, inputs: dict[str, Source], outputs: Sequence[str]
    ) -> Task:
        """`word` is where the shell finds the script."""
        description, values = self.description, self.description.labelled_rows[label]
        arguments = [shlex.quote(_for_node(text, values)) for text in description.arguments]
        typed = {name: _for_node(text, values) for name, text in description.environment.items()}
        passed = {
            name: slashed.for_node(text) for name, text in description.passed_variables.items()
        }
        command = Command(
            " ".join([self._program.start(word), *arguments]),
            environment=passed | typed,
            software=self._software,
        )
        checkpoint, saved = None, fill_paths(description.checkpoint_files, values)
        if description.checkpoint_exit_code is not None or saved:
            names = (job_path(name, "--checkpoint-file") for name in saved)
            paths = tuple(workdir if name == "*" else f"{workdir}/{name}" for name in names)
            checkpoint = Checkpoint(description.checkpoint_exit_code, paths)
        return Task(
            name=self.name,
            label=label,
            stages=((command,),),
            inputs=inputs,
            patterns=output_patterns(outputs),
            workdir=workdir,
            image=self._image,
            checkpoint=checkpoint,
            request=self._requests[label],
            parameters=description.parameters(label),
        )
