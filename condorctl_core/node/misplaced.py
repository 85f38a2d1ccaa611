"""Notices a task that cannot be right, because a path does not lead where it does on the laptop.

What can be mended is mended. Each finding continues a sentence that begins with "it".
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator

from condorctl_core.node import files, rerooting, stand_ins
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
_HEADER = r"(?i)\s*([#@%]|//|<!--)|[^/]*\b(command|cmd|argv|call|cwd|pwd)[\w ]*\W?\s*[:=]"
_REPORTS = ".html", ".htm", ".svg"
# They only tell what has happened: the titles of columns of numbers, and a notebook's outputs.
_TITLES = r"\A(#.*\n)*+(?=.*\t.*\t).*\n(?=([^/\n]*\t[\d.]+\n){3})"
_PRINTED = r'(?s)\n   "outputs": \[\n.*?(\n   \]|\Z)'
_REMARK = r"\s*#"
_SCRIPTS = ".py", ".sh", ".bash", ".R", ".r", ".Rmd", ".jl", ".pl", ".awk"
_START = r"(?:(?<![\w.~/})])|(?<=file://))"
_REST = r"""[^\t\n\r,;"'`|<>]*"""
_QUOTED = r"""(?:'[^'\n]*|"[^"\n]*)"""
_A_PATH = rf"(?:{ROOT}/(?!\.)|\bpwd\b|\$\{{?PWD\b|\brealpath\b|\breadlink -[fem])"
_TOP = rf"{ROOT}(?P<top>/[^\W_]*)"
_AS_PATTERN = (
    rf"""\bsed\b[^\n;]*?[\s'"]s([^\w\s/])(?:(?!\1)[^\n])*{_TOP}""",
    rf"\$\{{\w+[#%/]+[^}}\n]*{_TOP}",
    # After -f comes a file, and so it does after a redirection in awk.
    rf"""\b(?:awk|grep)(?:\s+-\S+)*(?<!f)\s+{_QUOTED}?(?<![<>]")(?<![<>] "){_TOP}""",
)
_MEASURES = r"\b(?:md5|sha\d+)(?:sum\b|\()|\bcksum\b|\bwc -[cm]"
_AS_TEXT = (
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
    inputs = [path for path in _inputs(work) if path not in guessed]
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


def mend_outputs(work: Work, paths: list[str]) -> None:
    """Takes the root out, unless another output may have a file's checksum, size or offsets."""
    if not (work.has_laptop_paths and work.root and work.status == 0):
        return
    if not (rooted := list(_with_root(work, paths))):
        return
    scripts = [command.script for stage in work.task.stages for command in stage]
    script_files = [path for path in _inputs(work) if path.endswith(_SCRIPTS)]
    scripts += [text for _, text in texts(work, script_files, containing="")]
    is_measured = any(re.search(_MEASURES, script) for script in scripts)
    indexed = {top for top, ending in map(os.path.splitext, paths) if ending in (".fai", ".idx")}
    for path in rooted:
        if path.endswith(_REPORTS) or not (is_measured or path in indexed):
            rerooting.replace(work.path(path), _root_of_a_path(work), "")


def mend_checkpoint(work: Work) -> None:
    """The node that wrote it may have had the tree in a folder."""
    for path, text in texts(work, _saved(work), containing="/tree"):
        for line in lines_with("/tree", text):
            if found := _other_root_in(work, line):
                rerooting.replace(work.path(path), f"{re.escape(found[0])}(?=/)", work.root)
                break


def check_outputs(work: Work) -> None:
    """Takes back what only a success hands back."""
    if not (work.has_laptop_paths and work.root and work.status == 0):
        return
    task, records = work.task, work.result.records
    # The other logs are data, unless there are too many to watch.
    logs = task.logs if len(task.watched_logs) == _MOST_WATCHED_LOGS else task.watched_logs
    made = [one for one in records if one.kind in ("file", "folder", "link")]
    results = [one for one in made if not files.is_at_or_below(one.path, logs)]
    if path := next(_with_root(work, [one.path for one in results]), None):
        dropped = {one for one in results if not task.patterns or one.path in task.logs}
        records[:] = [one for one in records if one not in dropped]
        _refuse(work, f"writes absolute paths into /{path}", work.clash)


def _refuse(work: Work, finding: str, obstacle: str) -> None:
    """With no `obstacle`, only this node is one."""
    work.result.add("misplaced", finding, obstacle)
    work.status, work.is_misplaced, work.needs_namespace = 1, True, not obstacle


def _inputs(work: Work) -> list[str]:
    stored = [path for path, given in work.given.items() if len(given) == _DIGEST_LENGTH]
    return stored + [one.path for one in work.task.inputs if one.kind in ("rename", "duplicate")]


def _saved(work: Work) -> list[str]:
    """The files of its checkpoint, which another node may have written."""
    if not work.task.checkpoint_paths:
        return []
    from condorctl_core.node import checkpoints

    tops = (top for top in checkpoints.existing_paths(work) if top not in work.task.watched_logs)
    found = (work.place_of(file) for top in tops for file, _ in files.walk(work.path(top)))
    return [path for path in found if work.given.get(path) not in stand_ins.FILE_KINDS]


def _earlier_root(work: Work, paths: Iterable[str]) -> str | None:
    """Earlier releases let a job succeed that had listed files by their paths on its node."""
    for path, text in data_texts(work, paths, containing="/tree"):
        for line in lines_with("/tree", text):
            found = _other_root_in(work, line)
            # In containers, all nodes have the same scratch folder.
            if not found or found[0] == work.folder:
                continue
            # Anywhere but in a field of a list or sheet, it is a part of a message or record.
            if re.fullmatch(r'([^\t,;:]*[\t,;])*\s*"?', line[: found.start()]):
                return f"has an input, /{path}, that lists files by their paths on an earlier node"
    return None


def _other_root_in(work: Work, line: str) -> re.Match[str] | None:
    top = re.escape(work.task.workdir.partition("/")[0])
    for found in re.finditer(rf"(?:/[\w.@+-]+){{1,30}}?/tree\d+(?=/{top}/)", line):
        if found[0] != work.root and not os.path.lexists(work.path(found[0][1:])):
            return found
    return None


def _in_commands(work: Work) -> str | None:
    for command in (command for stage in work.task.stages for command in stage):
        if _uses_a_path_as_text(command.script) or _seeks_a_path_in_vain(work, command.script):
            return "uses a path of your machine as mere text"
        if name := _unreachable_in(work, command.script, _REMARK):
            return f"names {name}"
    assert work.task.view
    for path in work.task.view.in_values:
        if _is_only_in_tree(work, os.path.normpath(path)):
            return f"finds the path {path} in its config"
    return None


def _in_inputs(work: Work, paths: Iterable[str]) -> str | None:
    for path, text in data_texts(work, paths, containing=""):
        is_script = path.endswith(_SCRIPTS)
        if name := _unreachable_in(work, text, _REMARK if is_script else _HEADER):
            return f"finds the path {name} in /{path}"
        if is_script and _uses_a_path_as_text(text):
            return f"uses a path of your machine as mere text in /{path}"
    return None


def _with_root(work: Work, paths: Iterable[str]) -> Iterator[str]:
    """It may have lost its first slash."""
    root, pattern = work.root[1:], _root_of_a_path(work).removeprefix("/")
    for path, text in texts(work, paths, containing=root):
        if any(re.search(pattern, line) for line in lines_with(root, text)):
            yield path


def _root_of_a_path(work: Work) -> str:
    """No local run would have the same path for a temporary file either."""
    return rf"{re.escape(work.root)}(?=/(?!\.tmp\b|\.sources/))"


def _uses_a_path_as_text(script: str) -> bool:
    return any(re.search(pattern, script) for pattern in _AS_TEXT)


def _seeks_a_path_in_vain(work: Work, script: str) -> bool:
    """A pattern has the root, and so has what the command finds by itself. An input has not."""
    for found in (found for pattern in _AS_PATTERN for found in re.finditer(pattern, script)):
        for path in _inputs(work):
            start = _start_of(work, path)
            may_hide_it = b"\0" in start and not found[0].startswith("$")
            if os.fsencode(found["top"]) in start or may_hide_it:
                return True
    return False


def data_texts(
    work: Work, paths: Iterable[str], containing: str = "/"
) -> Iterator[tuple[str, str]]:
    """Those in which a job may look for paths to use."""
    for path, text in texts(work, (one for one in paths if not one.endswith(_REPORTS)), containing):
        yield path, re.sub(_PRINTED if path.endswith(".ipynb") else _TITLES, "", text)


def _start_of(work: Work, path: str) -> bytes:
    status = files.status_of(work.path(path))
    if not (status and stat.S_ISREG(status.st_mode) and status.st_mode & 0o400):
        return b""
    with open(work.path(path), "rb") as file:
        return file.read(min(status.st_size, _MOST_BYTES))


def texts(work: Work, paths: Iterable[str], containing: str = "/") -> Iterator[tuple[str, str]]:
    """The starts of text files and pickles, but for logs. Other formats keep paths in headers."""
    for path in paths:
        if _LOG.search(path.removeprefix(f"{work.task.workdir}/")):
            continue
        data = _start_of(work, path)
        if os.fsencode(containing) not in data or data.startswith(b"%PDF"):
            continue
        if data.startswith(rerooting.PICKLE_STARTS):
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
    job = work.sandbox.job
    is_a_copy = not job.is_project_shared and files.is_at_or_below(path[1:], [work.task.workdir])
    if files.is_at_or_below(path, job.shared_paths) and not is_a_copy:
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
