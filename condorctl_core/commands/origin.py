"""What was typed for a command's jobs, from which `resubmit` makes their tasks again.

Arguments and variables may be secret. So it lies on the access point, beside the manifests that
hold them too, and the journal has only its digest.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from condorctl_core.commands.description import Description, tasks_for
from condorctl_core.errors import TaskError
from condorctl_core.model import paths
from condorctl_core.model.config import Config
from condorctl_core.model.records import RunRecord
from condorctl_core.model.task import GpuRequest, Request, Task
from condorctl_core.remote.access_point import AccessPoint, in_workdir, words
from condorctl_core.remote.ssh.session import Payload
from condorctl_core.run.pool.context import Context
from condorctl_core.text import printable

_KEPT = (
    *("script", "arguments", "name", "inputs", "outputs", "environment", "passed_variables"),
    *("conda", "container", "checkpoint_exit_code", "checkpoint_files", "remote_folder"),
)


def keep(context: Context, description: Description) -> None:
    """For a new run, before it has jobs."""
    run, rows = context.run, description.labelled_rows
    settings = context.config.model_dump(
        mode="json", exclude=set(run.connection), exclude_defaults=True
    )
    kept = {name: getattr(description, name) for name in _KEPT}
    record = {"typed": kept, "rows": rows, "cuda": description.needs_cuda, "config": settings}
    if description.table and description.table.is_file():
        record["table"] = [description.table.resolve(), _digest(description.table)]
    data = json.dumps(record, default=str).encode()
    store = f"cat >{paths.description(run.id)}"
    script = in_workdir(words("mkdir", "-p", paths.run_folder(run.id)), store)
    context.access_point.call(script, Payload.of(data))
    run.description = hashlib.sha256(data).hexdigest()
    context.journal.save([run])


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@dataclass(frozen=True)
class Origin:
    _access_point: AccessPoint
    _folder: str
    _record: dict[str, Any]

    @classmethod
    def of(cls, access_point: AccessPoint, run: RunRecord) -> Self:
        request = words("print_from", "+1", paths.description(run.repeats or run.id))
        data = access_point.call(in_workdir(request))
        # It names the files to send, so the access point's word is not enough.
        if hashlib.sha256(data).hexdigest() != run.description:
            raise TaskError("What was typed for this job is not on record. Submit it anew.")
        return cls(access_point, run.folder, json.loads(data))

    @property
    def has_its_folder(self) -> bool:
        return Path(self._folder).is_dir()

    def take_config(self) -> None:
        """Go by the first submission's settings, as for `environment` and `shared_paths`."""
        own = self._access_point.config.model_dump()
        self._access_point.config = Config.model_validate(own | self._record["config"])

    def edited_table(self) -> str | None:
        """The file of `--each`, if it is no longer what the rows were read from."""
        name, digest = self._record.get("table", ("", ""))
        return name if Path(name).is_file() and _digest(Path(name)) != digest else None

    def tasks(self, requests: Mapping[str, Request]) -> Sequence[Task]:
        """For the rows of these labels, with the files as they are now."""
        if not self.has_its_folder:
            raise TaskError(
                f"--fresh takes the files from {printable(self._folder)}, where the job was "
                "submitted, and that folder is gone. Move it back, or submit the job anew."
            )
        typed, rows = self._record["typed"], self._record["rows"]
        cuda = self._record["cuda"] or any(own.gpus.count for own in requests.values())
        description = replace(
            Description(**typed),
            conda=typed["conda"] and Path(typed["conda"]),
            request=Request(gpus=GpuRequest(int(cuda))),
            rows={label: rows[label] for label in requests},
        )
        with chdir(self._folder):
            tasks = tasks_for(self._access_point, description)
        return [replace(task, request=requests[task.label]) for task in tasks]
