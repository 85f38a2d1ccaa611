"""A bar for long transfers, on a terminal only."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from condorctl_core.remote.traffic import Direction, Traffic

_QUIET_SECONDS = 0.3


@contextmanager
def shown_traffic() -> Iterator["Traffic"]:
    from condorctl_core.remote.traffic import Traffic

    if not sys.stderr.isatty():
        yield Traffic()
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task, started = bar.add_task(""), dict[str, float]()

    def show(direction: "Direction", done: int, due: int) -> None:
        title = "Uploading" if direction == "up" else "Downloading"
        bar.update(task, description=title, completed=done, total=due)
        if done >= due:
            started.pop(direction, None)
            if bar.live.is_started:
                bar.stop()
        elif time.monotonic() - started.setdefault(direction, time.monotonic()) > _QUIET_SECONDS:
            bar.start()

    try:
        yield Traffic(show)
    finally:
        if bar.live.is_started:
            bar.stop()
