"""How a task ended."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from condorctl_core.model.facts import Facts
from condorctl_core.model.results import Traces
from condorctl_core.model.task import Task
from condorctl_core.model.usage import Usage
from condorctl_core.text import printable

NOT_STARTED = "was not started, since another job has failed."


@dataclass(frozen=True, eq=False)
class Outcome:
    """`failure` continues a sentence that begins with the task's name, and is None on success.

    `stdout` and `stderr` are files on the laptop, or None if nothing was printed. `undeclared`
    lists new files that stayed on the node. `usage` has the executions of each command, by its
    position in the task. `node_root` is where the task's tree lay on the node.
    `retries` counts the tries that DAGMan had made before this one. `placed` has the outputs
    and side files that stay on the access point, by their paths there. `deleted_temps` are the
    outputs that a DAG has used up. If it `has_saved`, it left a checkpoint or retry files.
    `setup_fault` is "image", "software" or "job_setup" if it failed there, before its command.
    `created` is when its job was made, which for an adopted one was in an earlier run.
    `last_words` is the end of a failed task's stderr.
    """

    task: Task
    failure: str | None = None
    advice: str = ""
    job_id: str | None = None
    node: str | None = None
    exit_code: int | None = None
    failed_command: int | None = None
    stdout: Path | None = None
    stderr: Path | None = None
    undeclared: Sequence[str] = ()
    usage: Mapping[int, Sequence[Usage]] = field(default_factory=dict)
    node_root: str = ""
    retries: int = 0
    placed: Mapping[str, Facts] = field(default_factory=dict)
    traces: Traces = field(default_factory=Traces)
    deleted_temps: frozenset[str] = frozenset()
    has_saved: bool = False
    setup_fault: str | None = None
    created: float = 0
    last_words: str = ""

    @property
    def succeeded(self) -> bool:
        return self.failure is None

    @property
    def message(self) -> str:
        """What happened, the end of stderr, and the next step. Safe to show on a terminal."""
        headline = f"{printable(self.task.title)} {self.failure or 'succeeded.'}"
        stderr = textwrap.indent(self.last_words, "  ") if self.failure and self.stderr else ""
        return "\n".join(part for part in (headline, stderr, self.advice) if part)
