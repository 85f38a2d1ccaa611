"""What a job's texts say about it, kept until its result shows what it really did."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from condorctl_core.model.outcome import Outcome
from snakemake_executor_plugin_condorssh.habits import Habit
from snakemake_executor_plugin_condorssh.params import ParamText


@dataclass(frozen=True, slots=True)
class Clues:
    """Paths are real ones of the laptop. The folders and `prefixes` are as in `Findings`.

    `undeclared` are the files that this job is sent, but for its code.
    """

    wildcards: Sequence[dict[str, str]]
    params: Sequence[ParamText]
    read_below: Sequence[str]
    prefixes: Sequence[str]
    mentioned_folders: Sequence[str]
    habits: Habit
    is_left_out: Callable[[str], bool]
    undeclared: Sequence[str] = ()

    def listed(self, outcome: Outcome, roots: Sequence[str]) -> set[str]:
        """Python lists the folders that it imports from, which alone means nothing."""
        listed = {f"/{path}" for path in outcome.traces.listed}
        if Habit.LISTS_A_COMPUTED_FOLDER in self.habits:
            return listed
        modules = (f"/{path}" for path in outcome.task.inputs if path.endswith(".py"))
        imported_from = {*map(os.path.dirname, modules), *map(os.path.realpath, roots)}
        return listed - (imported_from - self.may_list(outcome))

    def may_list(self, outcome: Outcome) -> set[str]:
        """The folders that its text spells out for that."""
        folders = set(self.mentioned_folders)
        if Habit.LISTS_ITS_WORKING_FOLDER in self.habits:
            folders.add(f"/{outcome.task.workdir}")
        return folders
