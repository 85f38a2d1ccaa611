"""The tasks that `rm` has taken back before they began, for their workflow's next call to read.

They lie in the run's folder on the laptop, so they outlast the records that `clean` deletes.
"""

import json
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "withdrawn-"


def note(folder: Path, tasks: Iterable[tuple[str, str]]) -> None:
    """By their names and labels."""
    # The project may have been moved or deleted.
    with suppress(FileNotFoundError):
        (folder / f"{_PREFIX}{secrets.token_hex(4)}").write_text(json.dumps(list(tasks)), "utf-8")


@contextmanager
def taken(folder: Path) -> Iterator[set[tuple[str, str]]]:
    """Each is given until a caller has dealt with it."""
    tasks, files = set[tuple[str, str]](), []
    for file in folder.glob(f"{_PREFIX}*"):
        # `rm` may be writing it, or another call may have taken it.
        with suppress(FileNotFoundError, ValueError):
            tasks.update((name, label) for name, label in json.loads(file.read_text("utf-8")))
            files.append(file)
    yield tasks
    for file in files:
        file.unlink(missing_ok=True)
