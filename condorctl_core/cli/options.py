"""Options that many commands take."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from condorctl_core.remote.access_point import AccessPoint

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="The pool's config. Otherwise $CONDORCTL_CONFIG, ./condorctl.yaml, ./config.yaml "
        "or the one in your config folder.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def connect(config_file: Path | None) -> "AccessPoint":
    """The access point that --config leads to. Use it as a context manager."""
    from condorctl_core.config_file import load_config
    from condorctl_core.remote.access_point import AccessPoint

    return AccessPoint(load_config(config_file))


WAYS_TO_NAME = (
    "A cluster (5000), one of its jobs (5000.1) or a run id. In the job's folder also its name, "
    "its rule, its parameters (lr=0.1,seed=2) or an output's path."
)
WhatArgument = Annotated[
    str | None,
    typer.Argument(metavar="[WHAT]", help=f"{WAYS_TO_NAME} Otherwise this folder's latest."),
]
JobConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The job's pool, if the id alone does not tell."),
]
SubmitOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--submit-option",
        metavar="WORDS",
        help="Passed to condor_submit, as in --submit-option='-batch-name a'. Repeatable.",
    ),
]
RetriesOption = Annotated[
    int | None,
    typer.Option(
        "--pull-retries",
        metavar="N",
        min=0,
        max=10**6,
        help="Give up after N x S seconds. 0 only looks. Without it there is no limit.",
    ),
]
IntervalOption = Annotated[
    float,
    typer.Option("--pull-interval", metavar="S", min=0, max=86400, help="See --pull-retries."),
]
MetricsOption = Annotated[
    str | None,
    typer.Option(
        "--metrics",
        metavar="FILE",
        help="Each row's JSON file for a sweep's table. Otherwise metrics.json.",
    ),
]
LocalOutOption = Annotated[
    Path | None,
    typer.Option(
        "--local-out", metavar="DIR", help="For the results. Otherwise runs/<job-name>-<cluster>."
    ),
]


def submit_words(options: list[str] | None) -> list[str]:
    try:
        return [word for option in options or () for word in shlex.split(option)]
    except ValueError as error:
        raise typer.BadParameter(f"{error}.", param_hint="--submit-option") from None
