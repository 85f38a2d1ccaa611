"""What was typed for a command's jobs, from which `resubmit` makes their tasks again.

Arguments and variables may be secret. So it lies on the access point, beside the manifests that
hold them too, and the journal has only its digest.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from condorctl_core.commands.description import Description
from condorctl_core.commands.drafting import Drafter
from condorctl_core.errors import TaskError
from condorctl_core.laptop.files import file_digest
from condorctl_core.model import paths
from condorctl_core.model.config import Config
from condorctl_core.model.records import RunRecord
from condorctl_core.model.snapshot import fingerprint
from condorctl_core.model.task import GpuRequest, Request, Task
from condorctl_core.remote.access_point import AccessPoint, in_workdir, words
from condorctl_core.remote.ssh.session import Payload
from condorctl_core.run.pool.context import Context
from condorctl_core.text import printable

_KEPT = (
    *("script", "arguments", "name", "inputs", "outputs", "environment", "passed_variables"),
    *("conda", "container", "checkpoint_exit_code", "checkpoint_files", "remote_folder"),
    *("left_out", "packages"),
)
# They say which software a job gets.
_ACTIVATED = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX")


def keep(context: Context, description: Description, tasks: Sequence[Task]) -> None:
    """For a new run, before it has jobs."""
    run, rows = context.run, description.labelled_rows
    settings = context.config.model_dump(
        mode="json", exclude=set(run.connection), exclude_defaults=True
    )
    kept = {name: getattr(description, name) for name in _KEPT}
    record = {"typed": kept, "rows": rows, "cuda": description.needs_cuda, "config": settings}
    taken = {name for task in tasks for command in task.commands() for name in command.from_shell}
    record["shell"] = {
        "taken": {name: os.environ[name] for name in taken if name in os.environ},
        "activated": {name: os.environ[name] for name in _ACTIVATED if name in os.environ},
        "set": list(map(_disguised, os.environ)),
    }
    record["is_script_here"] = os.path.isfile(os.path.expanduser(description.script))
    if description.table and description.table.is_file():
        record["table"] = [description.table.resolve(), file_digest(description.table)]
    data = json.dumps(record, default=str).encode()
    store = f"cat >{paths.description(run.id)}"
    script = in_workdir(words("mkdir", "-p", paths.run_folder(run.id)), store)
    context.access_point.call(script, Payload.of(data))
    run.description = hashlib.sha256(data).hexdigest()
    context.journal.save([run])


def _disguised(name: str) -> str:
    return fingerprint(name)[:8]


@dataclass(frozen=True)
class Origin:
    _access_point: AccessPoint
    _folder: str
    _record: dict[str, Any]

    @classmethod
    def of(cls, access_point: AccessPoint, run: RunRecord) -> Self:
        data = access_point.ask("print_from", "+1", paths.description(run.repeats or run.id))
        # It names the files to send, so the access point's word is not enough.
        if hashlib.sha256(data).hexdigest() != run.description:
            raise TaskError("What was typed for this job is not on record. Submit it anew.")
        return cls(access_point, run.folder, json.loads(data))

    @property
    def has_its_folder(self) -> bool:
        return Path(self._folder).is_dir()

    def config(self) -> Config:
        """With the first submission's settings, as for `environment` and `shared_paths`."""
        settings = self._access_point.config.model_dump()
        return Config.model_validate(settings | self._record["config"])

    def edited_table(self) -> str | None:
        """The file of `--each`, if it is no longer what the rows were read from."""
        name, digest = self._record.get("table", ("", ""))
        return name if Path(name).is_file() and file_digest(Path(name)) != digest else None

    @contextmanager
    def drafter(
        self,
        requests: Mapping[str, Request],
        config: Config,
        is_fresh: bool = False,
        is_unattended: bool = True,
    ) -> Iterator[Drafter]:
        """For the rows of these labels. Within it, the process is where the job was submitted."""
        if not self.has_its_folder:
            raise TaskError(
                f"--fresh takes the files from {printable(self._folder)}, where the job was "
                "submitted, and that folder is gone. Move it back, or submit the job anew."
            )
        typed, rows = self._record["typed"], self._record["rows"]
        script = Path(self._folder, os.path.expanduser(typed["script"]))
        if self._record.get("is_script_here") and not script.is_file():
            raise TaskError(f"{printable(str(script))} is gone. Move it back, or submit anew.")
        cuda = self._record["cuda"] or any(request.gpus.count for request in requests.values())
        taken = self._record.get("shell", {}).get("taken", ())
        description = replace(
            Description(**typed),
            conda=typed["conda"] and Path(typed["conda"]),
            request=Request(gpus=GpuRequest(int(cuda))),
            rows={label: rows[label] for label in requests},
            taken_variables=[] if is_fresh else list(taken),
        )
        with chdir(self._folder), self._first_shell(is_fresh):
            yield Drafter.at(self._access_point, description, config, is_unattended, requests)

    @contextmanager
    def _first_shell(self, is_fresh: bool) -> Iterator[None]:
        """A fresh try keeps the variables that the first had, and may get further ones."""
        shell, now = self._record.get("shell", {}), dict(os.environ)
        if shell and not is_fresh:
            for name in now:
                if _disguised(name) not in shell["set"]:
                    del os.environ[name]
            os.environ.update(shell["activated"])
        os.environ.update(shell.get("taken", {}))
        try:
            yield
        finally:
            for name in os.environ.keys() - now.keys():
                del os.environ[name]
            os.environ.update(now)
