"""What a job's texts say about it, kept until its result shows what it really did."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from condorctl_core.outcome import Outcome
from snakemake_executor_plugin_condorssh.mentions import Habits
from snakemake_executor_plugin_condorssh.params import ParamText


@dataclass(frozen=True, slots=True)
class Clues:
    """Paths are real ones of the laptop. `read_below` and `prefixes` are as in `Findings`.

    `likely` are the files that only a DAG would have been sent. `undeclared` are those that this
    job is sent, but for its code.
    """

    wildcards: Sequence[dict[str, str]]
    params: Sequence[ParamText]
    read_below: Sequence[str]
    prefixes: Sequence[str]
    habits: Habits
    is_left_out: Callable[[str], bool]
    likely: Sequence[str] = ()
    undeclared: Sequence[str] = ()

    def listed(self, outcome: Outcome, roots: Sequence[str]) -> set[str]:
        """Python lists the folders that it imports from, which alone means nothing."""
        listed = {f"/{path}" for path in outcome.traces.listed}
        if self.habits.lists:
            return listed
        modules = (f"/{path}" for path in outcome.task.inputs if path.endswith(".py"))
        return listed - {*map(os.path.dirname, modules), *map(os.path.realpath, roots)}

    def may_have_listed_more(self, outcome: Outcome) -> bool:
        """Whether its text lists folders, and its node could not show all that it did."""
        return self.habits.lists and (outcome.traces.is_blind or outcome.traces.was_walked)
