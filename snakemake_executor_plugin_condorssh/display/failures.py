"""Words a failed job's message, and tells which failures are alike."""

import os
import re
import textwrap
from collections.abc import Hashable, Iterator, Sequence

from condorctl_core.laptop.tails import tail
from condorctl_core.model.job import how_to_step_in
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task_paths import top_of
from condorctl_core.project.outlines import CACHES
from condorctl_core.text import printable, some_of
from snakemake_executor_plugin_condorssh.internals import Job

_LOG_LINES = 10


def kind_of(message: str, members: Sequence[Job], outcome: Outcome | None) -> Hashable:
    """Equal for messages that differ only in wildcards, numbers and the node."""
    values = {str(value) for member in members for value in member.wildcards}
    values |= {outcome.node_root, outcome.node or ""} if outcome else set()
    for value in sorted(filter(None, values), key=len, reverse=True):
        message = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", "", message)
    rules = tuple(member.rule.name for member in members)
    return rules, outcome and outcome.exit_code, re.sub(r"\d+", "", message)


def ends_of_logs(outcome: Outcome) -> Iterator[str]:
    """A rule that has a log usually prints nothing else."""
    files = (own.destination for own in outcome.task.outputs if not own.is_result)
    for file in [file for file in files if file and file.is_file() and file.stat().st_size][:2]:
        end = textwrap.indent(tail(file, lines=_LOG_LINES), "  ")
        yield f"{os.path.relpath(str(file))} ends with:\n{end}"


def what_is_left(outcome: Outcome, will_be_retried: bool) -> Iterator[str]:
    task, stayed = outcome.task, outcome.traces.stayed
    if task.checkpoint and outcome.has_saved:
        yield (
            f"Its next try goes on from its checkpoint. `condorctl-core pull {outcome.job_id}` "
            f"gives that, and `condorctl-core rm --discard {outcome.job_id}` gives it up."
        )
    elif task.checkpoint and outcome.exit_code:
        yield "It has saved no checkpoint, so its next try starts from zero."
    made = {*(output.path for output in task.outputs), *task.transient}
    files = [path for path in stayed if stayed[path] == "file" and not CACHES.search(f"/{path}")]
    files = [path for path in files if not (task.checkpoint and task.checkpoint.covers(path))]
    if partial := [os.path.relpath(f"/{path}") for path in files if top_of(path, made)]:
        yield f"It had begun {some_of(partial)}, which --keep-incomplete would bring back."
    if not (others := [path for path in files if not top_of(path, made)]):
        return
    names = [os.path.relpath(f"/{path}") for path in others]
    is_kept = all(path in outcome.traces.kept for path in others)
    folder = outcome.traces.kept_folder if is_kept else None
    if will_be_retried and outcome.has_saved and not task.checkpoint:
        yield f"It left {some_of(names)}, which its retry finds."
    else:
        where = f", which is kept in {os.path.relpath(folder)}" if folder else " on the node"
        yield (
            f"It left {some_of(names)}{where}. To keep a file for the next try, add "
            f'`resources: checkpoint_files="{names[0]}"`.'
        )


def way_in(outcome: Outcome) -> str:
    """An output names the task in every try, and also in a pack."""
    outputs = [own.destination for own in outcome.task.outputs if own.is_result]
    if not (outputs and outputs[0]):
        return how_to_step_in(str(outcome.job_id))
    # Under --directory, the user's shell is elsewhere.
    is_here = os.path.realpath(os.environ.get("PWD", ".")) == os.getcwd()
    path = os.path.relpath(outputs[0]) if is_here else str(outputs[0])
    return printable(how_to_step_in(f"./{path}" if re.fullmatch(r"-.*|[\da-f.]+", path) else path))
