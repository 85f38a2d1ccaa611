"""Reads the runner's result. It comes from a node, so nothing in it is trusted."""

import posixpath
import re
import time
from dataclasses import replace
from functools import reduce

from condorctl_core.errors import ResultError
from condorctl_core.laptop import system
from condorctl_core.model.misplaced import Misplaced
from condorctl_core.model.results import Made, MadeFolder, Result, Traces
from condorctl_core.model.snapshot import MAX_FILES, StoredFile
from condorctl_core.model.task import ROOT, Link
from condorctl_core.model.task_paths import MAX_DEPTH, is_inside
from condorctl_core.model.usage import joined, parse_measured, parse_usage
from condorctl_core.text import printable
from condorctl_core.units import MB

MAX_RESULT_BYTES = 256 * MB
_DIGEST = "[0-9a-f]{64}"
# Mode, size, time and digest. The first release's runner gives no time.
_FILE = re.compile(
    rf"([0-7]{{1,4}}):(\d{{1,18}}):(?:(-?\d{{1,19}}(?:\.\d{{1,9}})?):)?({_DIGEST})", re.ASCII
)
# As far as a tar header goes.
_LATEST_TIME = 2**33 - 1
_FLAGS = {
    "stopped": "was_stopped",
    "saved": "has_saved",
    "late": "was_late",
    "unstarted": "is_unstarted",
}
_TRACES = (
    *("undeclared", "needed", "skipped", "used", "listed", "changed", "extended", "deleted"),
    *("lacked", "packages", "refused", "told", "shape", "blind", "cut"),
)


def parse_result(data: bytes) -> Result:
    fields = data.split(b"\0", 3 * (MAX_FILES + 10_000))
    if len(data) > MAX_RESULT_BYTES or b"\0" in fields[-1]:
        raise ResultError(
            f"The job made more than {MAX_FILES:,} output files. Pack them into an archive."
        )
    result = Result()
    # The last one has no end, so it is empty or was cut short by a full disk.
    texts = map(system.decoded, fields[:-1])
    for kind, detail, path in zip(texts, texts, texts, strict=False):
        try:
            _take(result, kind, detail, path)
        except ValueError:
            raise _malformed(f"{kind} {detail} {path}") from None
    for path in result.made:
        while path := posixpath.dirname(path):
            if not isinstance(result.made.get(path), MadeFolder | None):
                raise _malformed(f"files below {path}, which is no folder")
    _correct_clock(result)
    return result


def _correct_clock(result: Result) -> None:
    """A node whose clock is ahead must not leave files from the future."""
    if (ahead := result.ended - time.time()) <= 0:
        return
    for path, entry in result.made.items():
        if isinstance(entry, StoredFile) and result.started - 1 <= entry.mtime <= result.ended + 1:
            result.made[path] = replace(entry, mtime=entry.mtime - ahead)


def _take(result: Result, kind: str, detail: str, path: str) -> None:
    if kind in ("file", "folder", "link"):
        if path.count("/") >= MAX_DEPTH:
            raise _too_deep(path)
        if not is_inside(path) or path in result.made:
            raise ValueError
        result.made[path] = _made(kind, detail, result.root)
    elif kind in ("kept", "added"):
        _take_kept(result, kind, detail, path)
    elif kind == "start":
        result.started, result.root = _seconds(detail), path
    elif kind == "exit":
        result.exit_code, result.ended = int(detail), _seconds(path)
    elif kind in ("measured", "measured earlier", "usage"):
        _take_usage(result, kind, detail, path)
    elif kind in _TRACES:
        _take_trace(result.traces, kind, detail, path)
    elif kind in ("special", "left behind"):
        (result.special if kind == "special" else result.left_behind).append(path)
    else:
        _take_trouble(result, kind, detail, path)


def _take_usage(result: Result, kind: str, detail: str, path: str) -> None:
    if kind == "measured":
        result.usage.setdefault(int(path), []).append(parse_measured(detail))
    elif kind == "measured earlier":
        # These follow the last try's own.
        executions = result.usage.setdefault(int(path), [])
        executions[:1] = [reduce(joined, executions[:1], parse_measured(detail))]
    else:
        result.usage[int(path.removesuffix(".usage"))] = parse_usage(detail)


def _take_kept(result: Result, kind: str, detail: str, path: str) -> None:
    if is_inside(path) and isinstance(file := _made("file", detail, ""), StoredFile):
        result.kept[path] = file
        if kind == "added":
            result.traces.added.append(path)


def _take_trace(traces: Traces, kind: str, detail: str, path: str) -> None:
    if kind == "blind":
        traces.is_blind = True
    elif kind == "cut":
        traces.is_cut = True
    elif kind in ("lacked", "packages", "refused"):
        getattr(traces, kind).append(printable(detail[:200]))
    elif kind == "told":
        traces.told[path] = detail
    elif not is_inside(path):
        return
    elif kind == "undeclared":
        traces.stayed[path] = detail
    elif kind == "shape":
        mode, size = detail.split(":")
        traces.shapes[path] = int(mode, 8) & 0o777, abs(int(size))
    elif kind == "needed":
        traces.needed[path] = detail == "replaced"
    elif kind == "changed":
        traces.changed[path] = detail
    else:
        getattr(traces, kind).append(path)


def _take_trouble(result: Result, kind: str, detail: str, path: str) -> None:
    if kind == "damaged" and re.fullmatch(_DIGEST, detail):
        result.damaged.append(detail)
    elif kind == "misplaced":
        result.misplaced = Misplaced(printable(detail[:1000]), printable(path[:1000]))
    elif kind == "command":
        result.failed_command = int(detail)
    elif kind == "transcript":
        result.transcript = detail
    elif kind == "straggler":
        result.stragglers.append(detail[:200])
    elif flag := _FLAGS.get(kind):
        setattr(result, flag, True)
    elif name := {"host": "host", "failed": "failed_step", "fault": "fault"}.get(kind):
        setattr(result, name, printable(detail[:200]))


def _made(kind: str, detail: str, root: str) -> Made:
    if kind == "folder":
        return MadeFolder(int(detail, 8) & 0o777)
    if kind == "link" and detail:
        is_in_tree = root and f"{detail}/".startswith(f"{root}/")
        return Link(ROOT + detail.removeprefix(root) if is_in_tree else detail)
    if file := _FILE.fullmatch(detail):
        mtime = min(max(0, float(file[3])), _LATEST_TIME) if file[3] else time.time()
        return StoredFile(file[4], int(file[2]), int(file[1], 8) & 0o777, mtime)
    raise ValueError


def _seconds(text: str) -> float:
    # bash writes the decimal mark of the node's locale.
    if not re.fullmatch(r"\d{1,12}([.,]\d+)?", text):
        raise ValueError
    return float(text.replace(",", "."))


def _too_deep(path: str) -> ResultError:
    return ResultError(
        f"An output lies more than {MAX_DEPTH} folders deep, counted from the top of the job's "
        f"tree: {printable(path[:200])}... Pack that folder into an archive."
    )


def _malformed(what: str) -> ResultError:
    return ResultError(
        f"The node sent a result that is not allowed ({printable(what[:200])}), so none of it was "
        "written. Run the job again, and tell the pool's administrators if this repeats."
    )
