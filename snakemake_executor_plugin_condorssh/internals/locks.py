"""The locks that Snakemake puts on a working folder, as files or in a database."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    needs,
    private,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Workflow


@needs(
    Feature.SIGNED_LOCKS,
    "persistence.file:FilePersistence._lockdir",
    "persistence.db:DbPersistence._read_locks",
)
def lock_holders(workflow: Workflow) -> list[tuple[str, Callable[[], None]]]:
    """The first line of each lock file, or its like in a database, with a way to remove it."""
    persistence = workflow.persistence
    if not _has_database(workflow):
        files = sorted(Path(persistence._lockdir).glob("*.lock"))
        return [(_first_line(file), functools.partial(file.unlink, True)) for file in files]
    kinds = {kind for kind, _ in persistence._read_locks()} - {"input", "output"}
    return [(line, functools.partial(_delete_lock_rows, persistence, line)) for line in kinds]


@needs(
    Feature.SIGNED_LOCKS,
    "persistence.file:FilePersistence._write_locks",
    "persistence.db:DbPersistence._write_locks",
)
def sign_locks(workflow: Workflow, signature: str) -> None:
    """Begin each lock file that this process writes with a line: the signature, then the kind.

    A database has only rows of a kind and a path. Each gets a twin, whose kind is that line.
    """
    persistence = workflow.persistence
    write = persistence._write_locks

    def write_locks(kind: str, keys: Iterable[str]) -> None:
        line, paths = f"{signature} {kind}", list(keys)
        if _has_database(workflow):
            write(kind, paths)
            write(line, paths)
        else:
            write(kind, [line, *paths])

    persistence._write_locks = write_locks


@needs(Feature.SIGNED_LOCKS, "persistence.db:DbPersistence")
def _has_database(workflow: Workflow) -> bool:
    return isinstance(workflow.persistence, private("persistence.db:DbPersistence"))


def _first_line(file: Path) -> str:
    try:
        with file.open(errors="replace") as stream:
            return stream.readline(200)
    except OSError:
        return ""


@needs(Feature.SIGNED_LOCKS, "persistence.db:LockORM", "persistence.db:Session")
def _delete_lock_rows(persistence: Any, line: str) -> None:
    row, kind = private("persistence.db:LockORM"), line.split()[-1]
    with private("persistence.db:Session")(persistence.engine) as session:
        for twin in session.query(row).filter_by(namespace=persistence.namespace, lock_type=line):
            if lock := session.get(row, (twin.namespace, twin.file_path, kind)):
                session.delete(lock)
            session.delete(twin)
        session.commit()
