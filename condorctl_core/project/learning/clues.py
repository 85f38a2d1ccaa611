"""What a job's texts say about it, kept until its result shows what it really did."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from condorctl_core.laptop import slashed
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model.outcome import Outcome
from condorctl_core.project.texts.habits import Habit
from condorctl_core.project.texts.mentions import ParamText


class Reason(Enum):
    """Why files' contents leave the laptop. Each goes on from "since"."""

    DECLARED = "you have named them as inputs"
    CODE = "it runs or imports them"
    NAMED = "its command or script names them"
    READ = "an earlier job has read them"
    EARNED = "they go with what an earlier job has read"
    SHARED = "it may need them, and git tracks them or they came from the pool"
    UNATTENDED = "it may need them, and gets no second try"
    LEFT = "it left them the last time"


@dataclass(frozen=True, slots=True)
class Clues:
    """Paths are real ones of the laptop. The folders and `prefixes` are as in `Findings`.

    `reasons` say why each file goes that it does not declare, and `undeclared` are those of them
    that are not its code.
    """

    wildcards: Sequence[Mapping[str, str]]
    params: Sequence[ParamText]
    read_below: Sequence[str]
    prefixes: Sequence[str]
    mentioned_folders: Sequence[str]
    habits: Habit
    is_left_out: Callable[[str], bool]
    reasons: Mapping[str, Reason] = field(default_factory=dict)

    @property
    def undeclared(self) -> list[str]:
        expected = Reason.CODE, Reason.LEFT
        return [path for path, reason in self.reasons.items() if reason not in expected]

    def listed(self, outcome: Outcome, roots: Sequence[str]) -> set[str]:
        """Python lists the folders that it imports from, which alone means nothing."""
        listed = {path_of(path) for path in outcome.traces.listed}
        if Habit.LISTS_A_COMPUTED_FOLDER in self.habits:
            return listed
        modules = (path_of(path) for path in outcome.task.inputs if path.endswith(".py"))
        imported_from = {*map(os.path.dirname, modules), *map(slashed.realpath, roots)}
        return listed - (imported_from - self.may_list(outcome))

    def may_list(self, outcome: Outcome) -> set[str]:
        """The folders that its text spells out for that."""
        folders = set(self.mentioned_folders)
        if Habit.LISTS_ITS_WORKING_FOLDER in self.habits:
            folders.add(path_of(outcome.task.workdir))
        return folders
