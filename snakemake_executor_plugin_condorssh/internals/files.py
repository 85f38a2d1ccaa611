"""The flags of files, and Snakemake's records and backups of outputs."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    has,
    needs,
    private,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Job, Workflow


@needs(Feature.CORE, "io:is_flagged")
def is_flagged(file: str, *flags: str) -> bool:
    has_flag = private("io:is_flagged")
    return any(has_flag(file, flag) for flag in flags)


def is_temporary(workflow: Workflow, file: str) -> bool:
    return is_flagged(file, "temp") and not workflow.storage_settings.notemp


@needs(Feature.CORE, "jobs:Job.check_protected_output", "workflow:Workflow.async_run")
def check_unprotected(workflow: Workflow, jobs: list[Job]) -> None:
    async def check() -> None:
        for job in jobs:
            await job.check_protected_output()

    workflow.async_run(check())


@needs(Feature.CORE, "io:_IOFile.remove", "workflow:Workflow.async_run")
def remove(workflow: Workflow, files: list[Any]) -> None:
    """As Snakemake does with the outputs and logs before a local job."""

    async def remove_each() -> None:
        for file in files:
            with suppress(FileNotFoundError):
                await file.remove(remove_non_empty_dir=False)

    if files:
        workflow.async_run(remove_each())


@needs(Feature.CORE, "jobs:Job.register")
def mark_incomplete(job: Job) -> None:
    """Its outputs stay, and Snakemake will not take them for finished."""
    job.register()


@needs(Feature.CORE, "persistence:PersistenceBase._unmark_incomplete")
def unmark_incomplete(workflow: Workflow, job: Job) -> None:
    for file in job.output:
        workflow.persistence._unmark_incomplete(record_key(workflow, file))


@needs(Feature.CORE, "persistence:PersistenceBase._get_key")
def record_key(workflow: Workflow, file: str) -> str:
    """The name under which Snakemake keeps its marks on an output."""
    return str(workflow.persistence._get_key(file))


@needs(Feature.CORE, "persistence:PersistenceBase._filter_incomplete_keys")
def is_marked_incomplete(workflow: Workflow, key: str) -> bool:
    return bool(workflow.persistence._filter_incomplete_keys([key]))


@needs(Feature.CORE, "persistence:PersistenceBase._filter_incomplete_keys")
def marked_incomplete(workflow: Workflow, files: list[str]) -> list[str]:
    by_key = {record_key(workflow, file): file for file in files}
    keys = workflow.persistence._filter_incomplete_keys(by_key) if files else ()
    return [by_key[key] for key in sorted(keys)]


@needs(Feature.CORE, "persistence:PersistenceBase.metadata")
def recorded_span(workflow: Workflow, file: str) -> tuple[float, float]:
    """When a job last began the output, and its time when that job had finished. Else zeros."""
    record = workflow.persistence.metadata(file)
    end = float((record and record.endtime) or 0)
    return float((record and record.starttime) or end), end


@needs(Feature.CORE, "persistence:PersistenceBase._read_record")
def recorded_end(workflow: Workflow, key: str) -> float:
    """The end of `recorded_span`, by the `record_key`."""
    record = workflow.persistence._read_record(key)
    return float((record and record.endtime) or 0)


@needs(Feature.START_TIMES, "persistence:PersistenceBase._get_recorded_starttime")
def record_starts_from(workflow: Workflow, starts: dict[str, float]) -> None:
    """Snakemake takes the time of its mark for a job's start. It is to use up these times, by
    `record_key`, where they are earlier."""
    if not has(Feature.START_TIMES):
        return
    time_of_mark = workflow.persistence._get_recorded_starttime

    def start(key: str) -> float | None:
        return min(filter(None, (time_of_mark(key), starts.pop(key, None))), default=None)

    workflow.persistence._get_recorded_starttime = start


@needs(Feature.UPDATES, "persistence:FileBackupMixin.cleanup_backup")
def drop_backup(workflow: Workflow, file: str) -> None:
    workflow.persistence.cleanup_backup(Path(file))


@needs(Feature.UPDATES, "persistence:FileBackupMixin.backup_output")
def back_up(workflow: Workflow, file: str) -> None:
    """Snakemake restores the backup if the job fails."""
    workflow.persistence.backup_output(Path(file))


@needs(Feature.UPDATES, "persistence:FileBackupMixin._get_backup_path")
def backup_path(workflow: Workflow, file: str) -> Path:
    return Path(workflow.persistence._get_backup_path(Path(file)))


@needs(Feature.UPDATES, "persistence:FileBackupMixin.restore_output")
def restore_instead(
    workflow: Workflow, is_ours: Callable[[Path], bool], restore: Callable[[Path], bool]
) -> None:
    """Have `restore` called for some update() outputs of failed jobs. True spares the file."""
    if not has(Feature.UPDATES):
        return
    usual = workflow.persistence.restore_output
    was_ours = False

    def restore_output(path: Path) -> bool:
        nonlocal was_ours
        was_ours = is_ours(path)
        return bool((restore if was_ours else usual)(path))

    def is_true(record: logging.LogRecord) -> bool:
        return not (was_ours and str(record.msg).startswith("Restored previous version of "))

    workflow.persistence.restore_output = restore_output
    logger.addFilter(is_true)
