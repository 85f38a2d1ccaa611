"""Whether Python may print without its buffer, so that a running job can be watched.

Where its stdout is data, that would be slow, and would change the order of its lines and its
children's.
"""

import posixpath
import re

from condorctl_core.laptop.files import text_of
from condorctl_core.model.task import Command, LaptopFile, Source, Task, Text
from condorctl_core.units import MB

_BETWEEN_PIPELINES = re.compile(r"(?<!\\)\n|;|&&|\|\|")
_WORD = r"""("[^"]*"|'[^']*'|[^\s;|&)<>]+)"""
_TO_A_FILE = re.compile(rf"(?:(?<![2>])>>?|\|&?\s*tee(?:\s+-a)?\s)\s*{_WORD}")
_TO_A_PROGRAM = re.compile(r"\|(?!&?\s*tee\s)|\$\(|`|[<>]\(")
_FIRST_WORDS = re.compile(r"(?:^|\||\$\(|`)\s*([^\s|)`]+)")
_LARGEST_SCRIPT = MB
_COLLECTS_FROM_A_CHILD = re.compile(
    r"\b(stdout *=|capture_output|check_output|getoutput|popen\()|\b(shell|system)\([^\n]*[>|]"
)
_NO_PYTHON = {
    *("echo", "printf", "cat", "date", "ls", "wc", "sort", "head", "tail", "cut", "grep", "sed"),
    *("awk", "seq", "tee", "gzip", "zcat", "hostname", "pwd", "dirname", "basename", "nproc", ":"),
}


def prints_data(command: Command, task: Task) -> bool:
    """Whether a program that may be Python prints to anything but the job's streams or logs."""
    logs = {posixpath.basename(output.path) for output in task.outputs if not output.is_result}
    if _redirects(command.script, logs):
        return True
    for path, source in task.inputs.items():
        if path.endswith((".sh", ".bash")) and _redirects(_text_of(source), logs):
            return True
        is_started = path.endswith(".py") and posixpath.basename(path) in command.script
        if is_started and _COLLECTS_FROM_A_CHILD.search(_text_of(source)):
            return True
    return False


def _text_of(source: Source) -> str:
    if isinstance(source, LaptopFile):
        return text_of(source.path, _LARGEST_SCRIPT)
    return source.text if isinstance(source, Text) else ""


def _redirects(script: str, logs: set[str]) -> bool:
    for pipeline in _BETWEEN_PIPELINES.split(script):
        files = {posixpath.basename(word.strip("'\"")) for word in _TO_A_FILE.findall(pipeline)}
        is_data = files - logs - {"null", "stderr"} or _TO_A_PROGRAM.search(pipeline)
        if is_data and not _NO_PYTHON.issuperset(_FIRST_WORDS.findall(pipeline)):
            return True
    return False
