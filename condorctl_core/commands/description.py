"""What a user typed for a script, and the rows of its sweep."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from condorctl_core.commands import grid, sweep
from condorctl_core.commands.placeholders import Values, names_in
from condorctl_core.commands.resources import Resources
from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed
from condorctl_core.model.task import Request
from condorctl_core.model.task_paths import is_inside
from condorctl_core.text import printable, titled

_SECRET = re.compile(r"token|secret|passw|credential|(?<![a-z])key|key(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Description:
    """Paths are as they were typed. With `remote_folder` the job runs there, and nothing moves.

    `resources` change `request`, for each row of a sweep. Nothing is filled into
    `passed_variables`. `rows`, by their labels, stand in for `count`, `table` and `grid`.
    """

    script: str
    arguments: Sequence[str] = ()
    name: str | None = None
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    left_out: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    request: Request = field(default_factory=Request)
    container: str | None = None
    checkpoint_exit_code: int | None = None
    checkpoint_files: Sequence[str] = ()
    remote_folder: str | None = None
    count: int | None = None
    table: Path | None = None
    is_dry_run: bool = False
    grid: Sequence[str] = ()
    rows: Mapping[str, Values] | None = None
    resources: Resources = field(default_factory=Resources)
    passed_variables: Mapping[str, str] = field(default_factory=dict)
    conda: Path | None = None
    packages: Sequence[str] = ()
    # Those of the shell that an earlier try had. Its script may have been edited since.
    taken_variables: Sequence[str] = ()

    @cached_property
    def labelled_rows(self) -> Mapping[str, Values]:
        """For each job. One that is no sweep has no label and no values, so its braces stay."""
        if self.rows is not None:
            return self.rows
        texts = [*self._texts(), *self.environment.values(), *self.resources.texts()]
        wanted = names_in(texts)
        points = grid.points(self.grid, wanted, self.arguments)
        if self.table:
            rows = sweep.read_table(self.table, texts, points)
        elif self.grid:
            rows = sweep.with_index(points)
            sweep.point_out_unfilled("--grid has no", wanted - {*rows[0]})
        elif self.count is not None:
            rows = sweep.numbered(self.count)
            sweep.point_out_unfilled("--count gives only {index} and no", wanted - {"index"})
        else:
            return {"": {}}
        return {str(number): values for number, values in enumerate(rows)}

    @cached_property
    def requests(self) -> dict[str, Request]:
        """By label."""
        requests = {}
        for label, values in self.labelled_rows.items():
            try:
                requests[label] = self.resources.for_row(values).request(self.request)
            except TaskError as error:
                if not (label and names_in(self.resources.texts())):
                    raise
                row = titled(f"row {int(label) + 1}", "", self.parameters(label))
                raise TaskError(f"In {printable(row)}: {error}") from None
        return requests

    @property
    def needs_cuda(self) -> bool:
        return any(request.gpus.count for request in self.requests.values())

    def public_values(self, label: str) -> dict[str, str]:
        """Those that may be shown and recorded."""
        values = self.labelled_rows[label].items()
        return {name: value for name, value in values if name not in self._secret_columns}

    def parameters(self, label: str) -> dict[str, str]:
        values = self.public_values(label)
        if values.get("index") == label:
            del values["index"]
        return values

    @cached_property
    def _secret_columns(self) -> set[str]:
        texts = self.environment.items()
        secret = names_in(text for name, text in texts if _SECRET.search(name))
        return secret - names_in(self._texts())

    def _texts(self) -> list[str]:
        paths = *self.inputs, *self.outputs, *self.left_out, *self.checkpoint_files
        return [*self.arguments, *paths]


def output_patterns(outputs: Sequence[str]) -> tuple[str, ...]:
    """A name with brackets may be meant as it is written."""
    return tuple(dict.fromkeys(form for name in outputs for form in (name, glob.escape(name))))


def job_path(name: str, option: str) -> str:
    """A path or glob below the job's folder, in its plain spelling."""
    path = slashed.normpath(name)
    if path != "." and (slashed.isabs(path) or not is_inside(path)):
        raise TaskError(
            f"{option} {printable(name)} lies outside the job's folder. Give a relative path "
            "without `..`."
        )
    return "*" if path == "." else path
