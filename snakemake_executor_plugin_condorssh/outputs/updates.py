"""`update()` outputs. A job changes a copy on its node, so the user's file needs no backup."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from snakemake.logging import logger

from condorctl_core.laptop.files import delete
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.snapshot import fingerprint
from condorctl_core.project.layout import Project
from condorctl_core.text import printable, some_of
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.outputs.merging import Merge, read_version
from snakemake_executor_plugin_condorssh.outputs.spare_copies import keep

_RECORDS = Path(".snakemake/condorssh/updates-1")


def updated_files(members: Iterable[Job]) -> list[str]:
    files = (file for member in members for file in member.output)
    return [
        f
        for f in files
        if internals.files.is_flagged(f, "update") and internals.storage.is_on_laptop(f)
    ]


def forget_recorded_updates(workflow: Workflow) -> None:
    """An update that Snakemake has recorded, in whatever run, must never be taken back."""
    for record in _RECORDS.glob("*.json"):
        merge, key = Merge.recorded_in(record)
        if not internals.files.is_marked_incomplete(workflow, key):
            merge.forget()


class Updates:
    def __init__(self, workflow: Workflow, project: Project) -> None:
        self._workflow = workflow
        self._project = project
        self._merges: dict[Path, list[Merge]] = {}
        self._in_storage: set[Path] = set()
        internals.files.restore_instead(workflow, self._merges.__contains__, self._take_back)

    def merges(self, file: str) -> list[Merge]:
        """For the file, and then for what it leads to if it is a link."""
        return self._merges.get(Path(file), [])

    def begin(self, members: list[Job]) -> None:
        """Note what the job is given."""
        files = updated_files(members)
        for file in files:
            if Path(file) not in self._merges:
                self._merges[Path(file)] = self._new_merges(file)
        for file in files:
            if internals.storage.storage_object(file):
                self._in_storage.add(Path(file))
                internals.storage.fetch_newest(self._workflow, file)
            for merge in self.merges(file):
                merge.begin()
            self._keep_backup(file)

    def back_up_in_place(self, members: list[Job]) -> None:
        """A node changes these files themselves, as a local job would."""
        for file in updated_files(members):
            if not self.merges(file) and os.path.exists(file):
                del self._merges[Path(file)]
                internals.files.back_up(self._workflow, file)

    def apply(self, members: list[Job], outcome: Outcome) -> Outcome:
        """All of the job's changes or none. Gives a failure if the user's are in the way."""
        files = updated_files(members)
        if outcome.failure or not files:
            return outcome
        for file in filter(internals.storage.storage_object, files):
            internals.storage.fetch_newest(self._workflow, file)
        merges = [merge for file in files for merge in self.merges(file)]
        conflicts = {merge: paths for merge in merges if (paths := merge.conflicts())}
        if conflicts:
            return _refused(outcome, conflicts)
        for merge in merges:
            merge.apply()
        return outcome

    def end(self, members: list[Job], has_failed: bool, has_started: Callable[[Job], bool]) -> None:
        """Once Snakemake has recorded the job's end."""
        for member in members:
            files = updated_files([member])
            if files and has_failed and has_started(member):
                # The old version would pass for the job's result.
                internals.files.mark_incomplete(member)
            for file in files:
                for merge in self._merges.pop(Path(file), []):
                    if not has_failed:
                        merge.forget()

    def _new_merges(self, file: str) -> list[Merge]:
        folder, name = os.path.split(self._project.plain(file).rstrip("/"))
        if os.path.isabs(folder) and self._project.is_in_place(os.path.join(folder, name)):
            return []
        own = Path(os.path.realpath(folder), name)
        target = Path(os.path.realpath(own))
        paths = [own] if target == own or self._project.is_in_place(str(target)) else [own, target]
        key = internals.files.record_key(self._workflow, file)
        return [
            Merge(path, _RECORDS / f"{fingerprint(str(path))[:16]}.json", key) for path in paths
        ]

    def _keep_backup(self, file: str) -> None:
        """Only the user can tell an edit from what a killed local job has half written."""
        backup = internals.files.backup_path(self._workflow, file)
        if not backup.exists():
            return
        if read_version(backup) == read_version(Path(os.path.realpath(file))):
            delete(backup)
            return
        kept = keep(backup, backup.name)
        logger.warning(
            printable(
                f"{file} has changed since an interrupted run began to update it, and stays as it "
                f"is. If that run left it half written, the version from before is {kept}."
            )
        )

    def _take_back(self, path: Path) -> bool:
        """For a failed job. Gives whether there is a file, which Snakemake must then spare."""
        for merge in self._merges[path]:
            merge.take_back()
        if path in self._in_storage and os.path.lexists(path):
            # With a local copy here, Snakemake would delete the original from storage.
            delete(path)
        return path in self._in_storage or os.path.lexists(path)


def _refused(outcome: Outcome, conflicts: dict[Merge, list[str]]) -> Outcome:
    kept = []
    for merge in conflicts:
        if os.path.lexists(merge.incoming):
            kept.append(str(keep(merge.incoming, merge.path.name)))
        merge.forget()
    changed = [os.path.relpath(path) for paths in conflicts.values() for path in paths]
    advice = f"Your version stays, and the job's is {some_of(kept) or 'no file'}. "
    return replace(
        outcome,
        failure=f"ended well (job {outcome.job_id}), but {some_of(changed)} was changed here too.",
        advice=advice + "Run the same command to update your version.",
    )
