"""The arguments and options that `submit` and `run` share."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from condorctl_core.cli.options import ConfigOption, JsonOption, SubmitOptions
from condorctl_core.cli.resource_options import ResourceOptions, Texts, option
from condorctl_core.errors import TaskError

if TYPE_CHECKING:
    from condorctl_core.commands.description import Description
    from condorctl_core.model.config import Config


@dataclass
class JobOptions(ResourceOptions):
    script: Annotated[
        str, typer.Argument(metavar="SCRIPT", help="A local file, or a program on the pool.")
    ]
    arguments: Annotated[
        Texts, typer.Argument(metavar="-- ARGS", help="Reach the script unchanged.")
    ] = None
    inputs: Annotated[
        Texts,
        option(
            "--input", "PATH", "Send a file, folder, URL or condorssh://PATH at once. Repeatable."
        ),
    ] = None
    outputs: Annotated[
        Texts,
        option("--output", "GLOB", "Bring back only this, not every new file. Repeatable."),
    ] = None
    left_out: Annotated[
        Texts, option("--leave-out", "GLOB", "Run as if this did not exist. Repeatable.")
    ] = None
    job_name: Annotated[str | None, option("--job-name", "NAME", "Otherwise the script's.")] = None
    environment: Annotated[
        Texts,
        option("--env", "NAME[=VALUE]", "Without a value, yours, also as 'WANDB_*'. Repeatable."),
    ] = None
    packages: Annotated[
        Texts, option("--package", "NAME", "Also send this installed package, or all. Repeatable.")
    ] = None
    conda: Annotated[Path | None, option("--conda", "FILE", "A conda environment file.")] = None
    container: Annotated[
        str | None, option("--container", "IMAGE", "A .sif file, a path on the pool or a URL.")
    ] = None
    submit_options: SubmitOptions = None
    checkpoint_exit_code: Annotated[
        int | None,
        option("--checkpoint-exit-code", "N", "Means: save, and start again.", min=1, max=255),
    ] = None
    checkpoint_files: Annotated[
        Texts, option("--checkpoint-file", "PATH", "What a checkpoint keeps. Repeatable.")
    ] = None
    count: Annotated[int | None, option("--count", "N", "A sweep of N jobs, with {index}.")] = None
    each: Annotated[
        Path | None, option("--each", "TABLE", "A job for each row of a CSV file, with {column}.")
    ] = None
    grid: Annotated[
        Texts, option("--grid", "NAME=A,B", "A job for each combination, with {NAME}. Repeatable.")
    ] = None
    pack: Annotated[
        int | None,
        option("--pack", "N", "Run N rows in each HTCondor job. 1 turns that off.", min=1, max=500),
    ] = None
    no_transfer: Annotated[
        bool, option("--no-transfer", None, "Run in a folder that the nodes share.")
    ] = False
    remote_dir: Annotated[
        str | None,
        option("--remote-dir", "DIR", "That folder. Otherwise a pool script's own, or your home."),
    ] = None
    dry_run: Annotated[
        bool, option("--dry-run", None, "Show what would be sent, and connect to nothing.")
    ] = False
    config: ConfigOption = None
    as_json: JsonOption = False

    def description(self, outputs: Sequence[str], config: "Config") -> "Description":
        from condorctl_core.commands.description import Description
        from condorctl_core.commands.resources import variables
        from condorctl_core.model.task import Request

        self._check_combinations()
        typed = [text for text in self.environment or () if "=" in text]
        passed = [text for text in self.environment or () if "=" not in text]
        return Description(
            script=self.script,
            arguments=self.arguments or (),
            name=self.job_name,
            inputs=self.inputs or (),
            outputs=outputs,
            left_out=self.left_out or (),
            environment=variables(typed),
            passed_variables=variables(passed),
            request=Request(auto_retry=self.auto_retry),
            resources=self.resources(),
            packages=[name for text in self.packages or () for name in text.split(",") if name],
            conda=self.conda,
            container=self.container,
            checkpoint_exit_code=self.checkpoint_exit_code,
            checkpoint_files=self.checkpoint_files or (),
            remote_folder=self._remote_folder(is_local=config.transport == "local"),
            count=self.count,
            table=self.each,
            grid=self.grid or (),
            is_dry_run=self.dry_run,
        )

    def _check_combinations(self) -> None:
        moves_files = self.inputs or self.outputs or self.left_out or self.checkpoint_files
        is_in_place = self.no_transfer or self.remote_dir is not None
        problems = {
            "SCRIPT is empty. Name the script to run.": not self.script,
            "--count and --each both make a sweep. Keep one.": self.count is not None and self.each,
            "--count and --grid both make a sweep. For repeats, add an axis such as --grid "
            "seed=1,2,3.": self.count is not None and self.grid,
            "With --no-transfer, files stay in their folder. Remove --input, --output, "
            "--leave-out and --checkpoint-file.": is_in_place and moves_files,
            "--package adds to your own environment, which is not sent with --conda, --container "
            "or --no-transfer. Remove it.": (
                self.packages and (self.conda or self.container or is_in_place)
            ),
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
