"""Notices a task that cannot be right, because a path does not lead where it does on the laptop.

Each finding continues a sentence that begins with "it".
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator

from condorctl_core.node import files
from condorctl_core.node.root import ROOT
from condorctl_core.node.state import Work

_DIGEST_LENGTH = 64
_MOST_BYTES = 1 << 20
# Every node looks into these, so it must be quick.
_MOST_INPUTS = 200
_MOST_NAMES = 100_000
# As in run/prepare/manifest_writer.py.
_MOST_WATCHED_LOGS = 8
_LOG = re.compile(r"(^|/)logs?/|[._](log|err|stderr|stdout)(\.txt)?$", re.IGNORECASE)
# A tool's note on how it was called.
_HEADER = r"(?i)\s*([#@%]|//|<!--)|[^/]*\b(command|cmd|argv)[\w ]*\W?\s*[:=]"
_REMARK = r"\s*#"
_SCRIPTS = ".py", ".sh", ".bash", ".R", ".r", ".Rmd", ".jl", ".pl", ".awk"
_START = r"(?:(?<![\w.~/})])|(?<=file://))"
_REST = r"""[^\t\n\r,;"'`|<>]*"""
_QUOTED = r"""(?:'[^'\n]*|"[^"\n]*)"""
_A_PATH = rf"(?:{ROOT}/(?!\.)|\bpwd\b|\$\{{?PWD\b|\brealpath\b|\breadlink -[fem])"
_AS_TEXT = (
    # As a pattern.
    rf"""\bsed\b[^\n;]*?[\s'"]s([^\w\s/])(?:(?!\1)[^\n])*{ROOT}""",
    rf"\$\{{\w+[#%/]+[^}}\n]*{ROOT}",
    rf"\b(?:awk|grep)(?:\s+-\S+)*\s+{_QUOTED}?{ROOT}",
    # Hashed, measured or cut.
    rf"(?:\b(?:echo|printf)\b[^\n;|&<`(]*(?:\$\()?{_A_PATH}|\bpwd\b|\brealpath\b)[^\n;|&]*\|\s*"
    r"""(?:md5sum|sha\d*sum|cksum|base64|wc -[cm]|cut -[bc]|cut[^\n;|]*-d\s*['"]?/)""",
    r"\b(?:md5|sha\d+|crc32)\([^\n]*\b(?:getcwd|cwd|abspath|realpath|resolve|absolute)\("
    r"(?![^\n]*\.read)",
)


def check_before(work: Work) -> None:
    """Of the inputs that were only guessed, those count that it turns out to read."""
    if not (work.task.view and work.has_laptop_paths):
        return
    guessed = set(work.task.view.guessed)
    inputs = [path for path, given in work.given.items() if len(given) == _DIGEST_LENGTH]
    inputs += [one.path for one in work.task.inputs if one.kind in ("rename", "duplicate")]
    inputs = [path for path in inputs if path not in guessed]
    if finding := _earlier_root(work, inputs[:_MOST_INPUTS]):
        _refuse(work, finding, "input")
    elif work.root and (finding := _in_commands(work) or _in_inputs(work, inputs + _saved(work))):
        _refuse(work, finding, work.clash)


def check_guesses(work: Work) -> None:
    has_run = not (work.is_misplaced or work.is_misled or work.is_stopped)
    if work.has_laptop_paths and work.root and has_run:
        used = [record.path for record in work.result.records if record.kind == "used"]
        if finding := _in_inputs(work, used):
            _refuse(work, finding, work.clash)


def check_outputs(work: Work) -> None:
    """Takes back what only a success hands back."""
    if not (work.has_laptop_paths and work.root and work.status == 0):
        return
    task, records = work.task, work.result.records
    # The other logs are data, unless there are too many to watch.
    logs = task.logs if len(task.watched_logs) == _MOST_WATCHED_LOGS else task.watched_logs
    made = [one for one in records if one.kind in ("file", "folder", "link")]
    results = [one for one in made if not files.is_at_or_below(one.path, logs)]
    if finding := _in_outputs(work, [one.path for one in results]):
        dropped = {one for one in results if not task.patterns or one.path in task.logs}
        records[:] = [one for one in records if one not in dropped]
        _refuse(work, finding, work.clash)


def _refuse(work: Work, finding: str, obstacle: str) -> None:
    """With no `obstacle`, only this node is one."""
    work.result.add("misplaced", finding, obstacle)
    work.status, work.is_misplaced, work.needs_namespace = 1, True, not obstacle


def _saved(work: Work) -> list[str]:
    """Another node may have written the laptop's paths into a checkpoint."""
    if not work.task.checkpoint_paths:
        return []
    from condorctl_core.node import checkpoints

    tops = (top for top in checkpoints.existing_paths(work) if top not in work.task.watched_logs)
    return [work.place_of(file) for top in tops for file, _ in files.walk(work.path(top))]


def _earlier_root(work: Work, paths: Iterable[str]) -> str | None:
    """Earlier releases let a job succeed that had listed files by their paths on its node."""
    top = work.task.workdir.partition("/")[0]
    for path, text in texts(work, paths, containing="/tree"):
        for line in lines_with("/tree", text):
            found = re.search(rf"(/[^\s,;\"'=]*/tree\d+)/{re.escape(top)}/", line)
            if not found or found[1] == work.folder or os.path.lexists(work.path(found[1][1:])):
                continue
            # With more words before it, it is a part of a message.
            if len(re.split(r"""[\t,;"']""", line[: found.start()])[-1].split()) < 2:
                return f"has an input, /{path}, that lists files by their paths on an earlier node"
    return None


def _in_commands(work: Work) -> str | None:
    for command in (command for stage in work.task.stages for command in stage):
        if _uses_a_path_as_text(command.script):
            return "uses a path of your machine as mere text"
        if name := _unreachable_in(work, command.script, _REMARK):
            return f"names {name}"
    assert work.task.view
    for path in work.task.view.in_values:
        if _is_only_in_tree(work, os.path.normpath(path)):
            return f"finds the path {path} in its config"
    return None


def _in_inputs(work: Work, paths: Iterable[str]) -> str | None:
    for path, text in texts(work, paths):
        is_script = path.endswith(_SCRIPTS)
        if name := _unreachable_in(work, text, _REMARK if is_script else _HEADER):
            return f"finds the path {name} in /{path}"
        if is_script and _uses_a_path_as_text(text):
            return f"uses a path of your machine as mere text in /{path}"
    return None


def _in_outputs(work: Work, paths: Iterable[str]) -> str | None:
    """No local run would have the same path for a temporary file either."""
    for path, text in texts(work, paths, containing=work.root):
        for line in lines_with(work.root, text):
            if re.search(rf"{re.escape(work.root)}/(?!\.tmp\b|\.sources/)", line):
                return f"writes absolute paths into /{path}"
    return None


def _uses_a_path_as_text(script: str) -> bool:
    return any(re.search(pattern, script) for pattern in _AS_TEXT)


def texts(work: Work, paths: Iterable[str], containing: str = "/") -> Iterator[tuple[str, str]]:
    """The starts of text files and pickles, but for logs. Other formats keep paths in headers."""
    for path in paths:
        if _LOG.search(path.removeprefix(f"{work.task.workdir}/")):
            continue
        status = files.status_of(work.path(path))
        if not (status and stat.S_ISREG(status.st_mode) and status.st_mode & 0o400):
            continue
        with open(work.path(path), "rb") as file:
            data = file.read(min(status.st_size, _MOST_BYTES))
        if os.fsencode(containing) not in data:
            continue
        if data.startswith((b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")):
            yield path, re.sub(rb"(?s)\x8c.|[^ -~]", b"\n", data).decode()
        elif b"\0" not in data:
            yield path, os.fsdecode(data)


def lines_with(part: str, text: str, skipped: str = _HEADER) -> Iterator[str]:
    return (line for line in text.splitlines() if part in line and not re.match(skipped, line))


def _unreachable_in(work: Work, text: str, skipped: str) -> str | None:
    """The first absolute path that leads to something in the tree, but not on the node."""
    tops = {path.partition("/")[0] for path in work.given if not path.startswith(".")}
    pattern = rf"{_START}(?=(/(?:{'|'.join(map(re.escape, sorted(tops)))})/{_REST}))"
    lines = lines_with("/", text, skipped)
    names = (name for line in lines for name in re.findall(pattern, line))
    for name in list(dict.fromkeys(names))[:_MOST_NAMES]:
        # It may have spaces, or be followed by other words.
        for path in dict.fromkeys((name.rstrip(), re.split(r"[\s:)\]}]", name)[0])):
            if _is_only_in_tree(work, os.path.normpath(path)):
                return path
    return None


def _is_only_in_tree(work: Work, path: str) -> bool:
    """A new name in one of the user's folders counts too: an output, a glob or a prefix."""
    view = work.task.view
    assert view
    if files.is_at_or_below(path, work.sandbox.job.shared_paths):
        return False
    above = files.with_parents([work.task.workdir, view.real_home[1:]]) - {work.task.workdir}
    if path[1:] in above:
        return False
    ours, nodes = files.status_of(work.folder + path), files.status_of(path)
    if ours and nodes:
        is_file = stat.S_ISREG(ours.st_mode) and stat.S_ISREG(nodes.st_mode)
        return is_file and int(ours.st_mtime) != int(nodes.st_mtime)
    folder = os.path.dirname(path)
    is_in_known_folder = folder[1:] not in above and os.path.isdir(work.folder + folder)
    return bool(ours) or (is_in_known_folder and not os.path.exists(folder))
