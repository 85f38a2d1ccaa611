"""The arguments and options that `submit` and `run` share."""

import inspect
import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from condorctl_core.cli.options import (
    ConfigOption,
    CpusOption,
    DiskOption,
    MemoryOption,
    RuntimeOption,
    SubmitOptions,
)
from condorctl_core.errors import TaskError

if TYPE_CHECKING:
    from condorctl_core.config import Config
    from condorctl_core.jobs.description import Description
    from condorctl_core.task import Request, Software

Texts = list[str] | None


def _option(name: str, metavar: str | None, help_text: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=help_text, **limits)


@dataclass
class JobOptions:
    script: Annotated[
        str, typer.Argument(metavar="SCRIPT", help="A local file, or a program on the pool.")
    ]
    arguments: Annotated[
        Texts, typer.Argument(metavar="-- ARGS", help="Reach the script unchanged.")
    ] = None
    inputs: Annotated[Texts, _option("--input", "PATH", "A file, folder or URL. Repeatable.")] = (
        None
    )
    outputs: Annotated[
        Texts,
        _option("--output", "GLOB", "Bring back only this, not every new file. Repeatable."),
    ] = None
    job_name: Annotated[str | None, _option("--job-name", "NAME", "Otherwise the script's.")] = None
    cpus: CpusOption = None
    memory: MemoryOption = None
    disk: DiskOption = None
    runtime: RuntimeOption = None
    gpus: Annotated[int | None, _option("--gpus", "N", "GPUs.", min=0)] = None
    gpu_model: Annotated[
        Texts, _option("--gpu-model", "MODEL", "Any of these, such as A100,H100.")
    ] = None
    gpu_memory: Annotated[
        str | None, _option("--gpu-memory", "SIZE", "At least this much on the card.")
    ] = None
    gpu_capability: Annotated[
        float | None, _option("--gpu-capability", "X.Y", "At least this one.", min=0, max=1000)
    ] = None
    platform: Annotated[str | None, _option("--platform", "HOST", "Run on this machine.")] = None
    no_auto_target: Annotated[
        bool, _option("--no-auto-target", None, "Leave the choice of a GPU machine to HTCondor.")
    ] = False
    environment: Annotated[
        Texts, _option("--env", "NAME[=VALUE]", "A variable; without a value, yours. Repeatable.")
    ] = None
    conda: Annotated[Path | None, _option("--conda", "FILE", "A conda environment file.")] = None
    container: Annotated[
        str | None, _option("--container", "IMAGE", "A .sif file, a path on the pool or a URL.")
    ] = None
    requirements: Annotated[
        Texts, _option("--requirements", "EXPR", "A condition on the machine. Repeatable.")
    ] = None
    rank: Annotated[str | None, _option("--rank", "EXPR", "Which machines to prefer.")] = None
    notify: Annotated[str | None, _option("--notify", "EMAIL", "Mail when the job ends.")] = None
    settings: Annotated[
        Texts, _option("--set", "KEY=VALUE", "Any submit command or +Attribute. Repeatable.")
    ] = None
    submit_options: SubmitOptions = None
    checkpoint_exit_code: Annotated[
        int | None,
        _option("--checkpoint-exit-code", "N", "Means: save, and start again.", min=1, max=255),
    ] = None
    checkpoint_files: Annotated[
        Texts, _option("--checkpoint-file", "PATH", "What a checkpoint keeps. Repeatable.")
    ] = None
    count: Annotated[int | None, _option("--count", "N", "A sweep of N jobs, with {index}.")] = None
    each: Annotated[
        Path | None, _option("--each", "TABLE", "A job for each row of a CSV file, with {column}.")
    ] = None
    no_transfer: Annotated[
        bool, _option("--no-transfer", None, "Run in a folder that the nodes share.")
    ] = False
    remote_dir: Annotated[
        str | None,
        _option("--remote-dir", "DIR", "That folder. Otherwise a pool script's own, or your home."),
    ] = None
    dry_run: Annotated[
        bool, _option("--dry-run", None, "Print the submit text, and connect to nothing.")
    ] = False
    config: ConfigOption = None

    def description(self, outputs: Sequence[str], config: "Config") -> "Description":
        from condorctl_core.jobs.description import Description
        from condorctl_core.jobs.resources import Resources, variables

        self._check_combinations()
        given = {field.name: getattr(self, field.name) for field in fields(Resources)}
        request = Resources(**given).request()
        return Description(
            script=self.script,
            arguments=self.arguments or (),
            name=self.job_name,
            inputs=self.inputs or (),
            outputs=outputs,
            environment=variables(self.environment or ()),
            request=request,
            software=self._software(request),
            container=self.container,
            checkpoint_exit_code=self.checkpoint_exit_code,
            checkpoint_files=self.checkpoint_files or (),
            remote_folder=self._remote_folder(is_local=config.transport == "local"),
            count=self.count,
            table=self.each,
            is_dry_run=self.dry_run,
        )

    def _check_combinations(self) -> None:
        moves_files = self.inputs or self.outputs or self.checkpoint_files
        is_in_place = self.no_transfer or self.remote_dir is not None
        problems = {
            "SCRIPT is empty. Name the script to run.": not self.script,
            "--count and --each both make a sweep. Keep one.": self.count is not None and self.each,
            "With --no-transfer, files stay in their folder. Remove --input, --output and "
            "--checkpoint-file.": is_in_place and moves_files,
            "--checkpoint-exit-code needs --checkpoint-file, to name what is saved.": (
                self.checkpoint_exit_code and not (is_in_place or self.checkpoint_files)
            ),
        }
        for problem, applies in problems.items():
            if applies:
                raise TaskError(problem)

    def _remote_folder(self, is_local: bool) -> str | None:
        if self.remote_dir is not None or not self.no_transfer:
            return self.remote_dir
        if is_local:
            return os.getcwd()
        is_on_the_pool = self.script.startswith("/") and not os.path.exists(self.script)
        return posixpath.dirname(self.script) if is_on_the_pool else "~"

    def _software(self, request: "Request") -> tuple["Software", ...]:
        if self.conda is None:
            return ()
        from condorctl_core.software.conda import CondaEnvironment

        return (CondaEnvironment.from_file(self.conda, cuda=bool(request.gpus.count)),)


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of JobOptions in place of the command's first parameter."""
    shared = inspect.signature(JobOptions).parameters
    parameters = [*shared.values(), *list(inspect.signature(command).parameters.values())[1:]]

    def flat(**values: Any) -> None:
        command(JobOptions(**{name: values.pop(name) for name in shared}), **values)

    flat.__doc__ = command.__doc__
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat
