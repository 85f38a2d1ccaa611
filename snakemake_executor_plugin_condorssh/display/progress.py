"""Shows what a run is doing: live on a terminal, otherwise in a line of the log now and then."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from functools import partial

from snakemake.logging import logger

from condorctl_core import Run
from condorctl_core.run.status import Overview
from condorctl_core.units import MB, format_bytes
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.display.status_line import StatusLine
from snakemake_executor_plugin_condorssh.internals import Workflow

_TERMINAL_SECONDS = 0.5
_FIRST_LOG_SECONDS, _LOG_SECONDS = 5, 30
# Counting looks at every task, so a large run is counted less often.
_SECONDS_FOR_EACH_TASK = 0.002
_BAR_CELLS = 10
_LONG_BYTES = 8 * MB


def describe(overview: Overview, with_bars: bool) -> str:
    """The reason comes last, where a narrow terminal cuts the line."""
    if not overview.counts:
        return ""
    counts = ", ".join(f"{count:,} {place}" for place, count in overview.counts.items())
    parts = [f"Pool: {counts}."]
    long = {way: sizes for way, sizes in overview.transfers.items() if sizes[1] >= _LONG_BYTES}
    for direction, (done, due) in long.items():
        cells = _BAR_CELLS * done // due
        bar = f"[{'#' * cells:.<{_BAR_CELLS}}] " if with_bars else ""
        parts.append(f"{direction.title()}: {bar}{100 * done // due}% of {format_bytes(due)}.")
    return " ".join(" ".join([*parts, overview.why]).split())


class Progress:
    """`current_run` gives None while there is none."""

    def __init__(self, workflow: Workflow, current_run: Callable[[], Run | None]) -> None:
        self._workflow = workflow
        self._current_run = current_run
        self._is_over = threading.Event()

    def show(self, hooks: ExitStack) -> None:
        """Until `hooks` is closed."""
        if not internals.logs.wants_progress(self._workflow):
            return
        line = self._status_line(hooks)
        work = partial(self._show_live, line) if line else self._show_in_log
        threading.Thread(target=work, name="condorssh progress", daemon=True).start()
        hooks.callback(self._is_over.set)

    def _status_line(self, hooks: ExitStack) -> StatusLine | None:
        handler = internals.logs.terminal_handler()
        if handler is None or os.environ.get("TERM") == "dumb":
            return None
        line = StatusLine(handler.stream, self._must_give_way)
        hooks.callback(handler.setStream, handler.setStream(line.above(handler.stream)))
        if sys.stdout.isatty():
            hooks.enter_context(redirect_stdout(line.above(sys.stdout)))
        if sys.stderr.isatty():
            hooks.enter_context(redirect_stderr(line.above(sys.stderr)))
        hooks.callback(line.show, "")
        internals.logs.before_local_jobs(self._workflow, partial(line.show, ""))
        return line

    def _must_give_way(self) -> bool:
        run = self._current_run()
        return self._is_over.is_set() or run is None or run.status.is_reconnecting

    def _show_live(self, line: StatusLine) -> None:
        # A terminal that has been closed is no reason to fail.
        with suppress(OSError):
            for text in self._texts(_TERMINAL_SECONDS, with_bars=True):
                line.show("" if internals.logs.has_local_jobs(self._workflow) else text)

    def _show_in_log(self) -> None:
        shown, due = "", 0.0
        for text in self._texts(_FIRST_LOG_SECONDS, with_bars=False):
            if text and text != shown and time.monotonic() >= due:
                shown, due = text, time.monotonic() + _LOG_SECONDS
                logger.info(text)

    def _texts(self, seconds: float, with_bars: bool) -> Iterator[str]:
        tasks = 0
        while not self._is_over.wait(max(seconds, tasks * _SECONDS_FOR_EACH_TASK)):
            run = self._current_run()
            overview = run.status.overview() if run else Overview({}, "", {})
            tasks = sum(overview.counts.values())
            if not self._is_over.is_set():
                yield describe(overview, with_bars)
