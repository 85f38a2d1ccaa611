"""Tells the user what goes with a task or stays behind, each thing once in a run."""

import os
import re
from collections.abc import Callable, Hashable, Iterator

from condorctl_core.laptop.slashed import place_of
from condorctl_core.model.task import Command
from condorctl_core.project.layout import Project
from condorctl_core.project.review.hints import secret_stays
from condorctl_core.project.scan import MOST_STAND_INS, is_unlisted
from condorctl_core.project.texts.habits import Habit
from condorctl_core.project.view.draft import Draft
from condorctl_core.text import WarnOnce, counted, printable
from condorctl_core.units import format_bytes

_LOCALE_VARIABLES = ("LC_ALL", "LC_COLLATE", "LANG")
_SORT = re.compile(r"(^|[|;&(\n])\s*sort\b")


class Notices:
    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self.say = WarnOnce(show)
        # For each name of tasks, the sizes of the files that they get without declaring them.
        self._sizes: dict[str, dict[str, int]] = {}
        self._projects: dict[str, Project] = {}

    def note(self, draft: Draft) -> None:
        """For each draft that is sent."""
        self._projects[draft.task.name] = draft.views.project
        sizes = self._sizes.setdefault(draft.task.name, {})
        for path in draft.clues.undeclared:
            if path not in sizes and os.path.isfile(path):
                sizes[path] = os.path.getsize(path)
        for topic, message in _about(draft):
            self.say(topic, printable(message))

    def sum_up(self) -> None:
        """A line for each name, with the largest files first."""
        by_name, self._sizes = self._sizes, {}
        for name, sizes in by_name.items():
            if largest_first := sorted(sizes, key=lambda path: (-sizes[path], path)):
                project = self._projects[name]
                amount = f"{counted(len(sizes), 'file')} ({format_bytes(sum(sizes.values()))})"
                self._show(
                    f"{printable(project.wording.subject(name))} also gets {amount} that it does "
                    f"not declare: {project.some_paths(largest_first)}."
                )


def _about(draft: Draft) -> Iterator[tuple[Hashable, str]]:
    task, project = draft.task, draft.views.project
    for remark in draft.remarks:
        yield remark, remark
    for name in draft.secrets:
        yield ("secret", name), f"{draft.subject}: {secret_stays(name, project)}"
    if unlisted := _tested_in_vain(draft):
        yield (
            "unlisted",
            f"The project has more than {MOST_STAND_INS:,} files. {draft.subject} finds those in "
            f"{project.some_paths(unlisted)} if it opens or lists them, or if its texts name them "
            "or their folder. A mere test for any other is false.",
        )
    if (collation := _laptop_collation()) and any(map(_sorts_by_default, task.commands())):
        yield (
            "collation",
            f"{draft.subject} sorts in the C locale on the pool, and here it would use "
            f"{collation}. If the order matters, set LC_ALL in the command.",
        )


def _tested_in_vain(draft: Draft) -> list[str]:
    """The folders whose names a job lacks, if it tests for names."""
    view = draft.task.view
    if not view or Habit.TESTS_NAMES not in draft.clues.habits:
        return []
    return [one for one in draft.views.sources.unlisted if is_unlisted(view.find(place_of(one)))]


def _laptop_collation() -> str | None:
    name = next(filter(None, map(os.environ.get, _LOCALE_VARIABLES)), "C")
    return None if name.partition(".")[0] in ("C", "POSIX") else name


def _sorts_by_default(command: Command) -> bool:
    has_locale = any(
        name in command.environment or name in command.from_shell or name in command.script
        for name in _LOCALE_VARIABLES
    )
    return not has_locale and bool(_SORT.search(command.script))
