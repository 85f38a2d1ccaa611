"""One job's params, resources and benchmark."""

import types
from pathlib import PurePath
from typing import Any

from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    needs,
    private,
)
from snakemake_executor_plugin_condorssh.internals.rules import (
    guessed_resources,
    resource_text,
    takes,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Job, Workflow

# What Snakemake puts for a value that was to be computed from a missing file.
UNKNOWN = "<TBD>"


@needs(Feature.DETACHING, "jobs:Job.has_unfinished_queue_input")
def awaits_queue(job: Job) -> bool:
    return bool(job.has_unfinished_queue_input())


@needs(Feature.DETACHING, "jobs:Job._params")
def evaluate_anew(job: Job, attempt: int) -> None:
    """Forget params and resources, which may have been computed from files that are gone."""
    job.attempt = attempt
    for member in job.jobs if job.is_group() else [job]:
        member._params = None


@needs(Feature.CORE, "rules:Rule.expand_resources")
def computed_tmpdir(job: Job) -> object:
    """What a local job would get. For any other, Snakemake leaves a computed one unknown."""
    if resource_text(job.rule.resources["tmpdir"]) == "system_tmpdir":
        return None
    return job.rule.expand_resources(job.wildcards_dict, job.input, job.attempt).get("tmpdir")


@needs(Feature.CORE, "rules:Rule.expand_params")
def params_given(job: Job, resources: Any) -> Any:
    """The job's params, if it had these resources."""
    if not has_params_of(job, "resources"):
        return job.params
    stand_in = types.SimpleNamespace(resources=resources)
    return job.rule.expand_params(job.wildcards_dict, job.input, job.output, stand_in)[0]


def has_params_of(job: Job, argument: str) -> bool:
    """Whether a function among the params takes that argument."""
    return any(takes(param, argument) for param in job.rule.params if callable(param))


def has_unknown_params(job: Job) -> bool:
    """An unknown `tmpdir` does not count, since rendering fills it in."""
    resources = type(job.resources)(fromdict=dict(job.resources.items()) | {"tmpdir": "tmp"})
    params = params_given(job, resources)
    texts = (value for value in params if isinstance(value, str | PurePath | list | tuple | dict))
    return any(UNKNOWN in str(text) for text in texts)


def unknown_resources(job: Job) -> set[str]:
    return {name for name, value in job.resources.items() if value == UNKNOWN} - {"tmpdir"}


def has_unknown_values(job: Job) -> bool:
    unknown = unknown_resources(job) - guessed_resources(job.rule)
    return has_unknown_params(job) or bool(unknown)


def benchmark_repeats(job: Job) -> int:
    return int(job.benchmark_repeats or 0)


def is_service(job: Job) -> bool:
    return bool(job.is_service)


@needs(
    Feature.BENCHMARKS,
    "iocontainers:Namedlist._plainstrings",
    "benchmark:BenchmarkRecord",
    "benchmark:write_benchmark_records",
)
def write_benchmark(workflow: Workflow, job: Job, measurements: list[dict[str, Any]]) -> None:
    records = []
    for measurement in measurements:
        record = private("benchmark:BenchmarkRecord")(
            **measurement, input=job.input._plainstrings()
        )
        record.data_collected, record.process_gone = True, True
        record.jobid, record.rule_name, record.threads = job.jobid, job.rule.name, job.threads
        record.wildcards, record.params, record.resources = job.wildcards, job.params, job.resources
        records.append(record)
    write = private("benchmark:write_benchmark_records")
    write(records, str(job.benchmark), workflow.output_settings.benchmark_extended)
