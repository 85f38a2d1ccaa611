"""Files behind `storage()`, and the hooks that keep ours on the pool."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    has,
    needs,
    private,
    replaced,
)
from snakemake_executor_plugin_condorssh.internals.shapes import Job, Workflow


@needs(Feature.CORE, "io:_IOFile.is_storage")
def is_on_laptop(file: Any) -> bool:
    """False for a `storage()` file that the command gets as a URL."""
    return not (getattr(file, "is_storage", False) and not file.storage_object.retrieve)


@needs(Feature.CORE, "io:_IOFile.storage_object")
def storage_object(file: Any) -> Any:
    return file.storage_object if getattr(file, "is_storage", False) else None


def default_storage(workflow: Workflow) -> tuple[object, str]:
    """The default provider, if there is one, and what it puts in front of the workflow's paths."""
    prefix = workflow.storage_settings.default_storage_prefix or ""
    provider = workflow.storage_registry.default_storage_provider
    return provider, prefix if prefix.endswith("/") else f"{prefix}/"


@needs(Feature.CORE, "dag:DAG.retrieve_storage_inputs")
def fetch_existing_inputs(workflow: Workflow, job: Job) -> None:
    """The job's `storage()` files, but for those that another job is yet to make."""
    if any(file.is_storage for file in job.input):
        workflow.async_run(workflow.dag.retrieve_storage_inputs([job], also_missing_internal=True))


@contextmanager
def taken_for_missing(files: Iterable[Any], jobs: Iterable[Job]) -> Iterator[None]:
    """As inputs of these jobs, those of the files that lie in storage seem not to exist."""
    queries = {stored.query for stored in filter(None, map(storage_object, files))}
    inputs = (storage_object(file) for job in jobs for file in job.input)
    objects = {id(stored): stored for stored in inputs if stored and stored.query in queries}

    def fail() -> int:
        raise FileNotFoundError

    for stored in objects.values():
        stored.exists, stored.size = lambda: False, fail
    try:
        yield
    finally:
        for stored in objects.values():
            del stored.exists, stored.size


@needs(Feature.UPDATES, "io:_IOFile.exists_in_storage", "io:_IOFile.retrieve_from_storage")
def fetch_newest(workflow: Workflow, file: Any) -> None:
    """Bring the local copy of a `storage()` file up to date, if there is such a file."""

    async def fetch() -> None:
        if await file.exists_in_storage():
            await file.retrieve_from_storage()

    workflow.async_run(fetch())


@needs(Feature.STORAGE, "io:IOFile")
def is_source(workflow: Workflow, name: str, name_in_storage: str) -> bool:
    """False for a file that an earlier, local run has made and that a rule can make again."""
    record = workflow.persistence.metadata(private("io:IOFile")(name))
    return not (record and any(rule.is_producer(name_in_storage) for rule in workflow.rules))


@needs(Feature.STORAGE, "workflow:Workflow._build_dag")
def before_every_dag(action: Callable[[Workflow], None]) -> None:
    workflow_class = private("workflow:Workflow")
    build = workflow_class._build_dag

    def build_dag(workflow: Workflow) -> None:
        action(workflow)
        build(workflow)

    workflow_class._build_dag = build_dag


@needs(Feature.STORAGE, "checkpoints:Checkpoint.get")
def on_reading_a_checkpoint(action: Callable[[str], None]) -> None:
    """Give `action` each output of a finished checkpoint that the workflow asks for."""
    checkpoint_class = private("checkpoints:Checkpoint")
    get = checkpoint_class.get

    def get_with_action(checkpoint: Any, /, **wildcards: object) -> Any:
        job = get(checkpoint, **wildcards)
        for file in job.output:
            action(file)
        return job

    checkpoint_class.get = get_with_action


@dataclass(frozen=True)
class StorageContexts:
    """To be entered while Snakemake fetches inputs, ends a job, checks ensure(), and so on."""

    retrieving: Callable[[list[Job]], Any]
    finishing: Callable[[Job], Any]
    ensuring: Callable[[], Any]
    dropping_copies: Callable[[], Any]
    deleting_temp: Callable[[], Any]


@needs(
    Feature.STORAGE,
    "dag:DAG.retrieve_storage_inputs",
    "dag:DAG.handle_ensure",
    "dag:DAG.handle_storage",
    "dag:DAG.handle_temp",
    "jobs:Job.postprocess",
    "io:_IOFile.protect",
)
@contextmanager
def around_storage(
    contexts: StorageContexts, protect_instead: Callable[[str], bool]
) -> Iterator[None]:
    if not has(Feature.STORAGE):
        yield
        return

    def within(owner: type, name: str, context: Callable[..., Any]) -> Any:
        original = getattr(owner, name)

        async def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            with context(self, *args, **kwargs):
                return await original(self, *args, **kwargs)

        return replaced(owner, name, method)

    def around_retrieval(dag: Any, jobs: Iterable[Job], *_: Any, **__: Any) -> Any:
        return contexts.retrieving(
            [one for job in jobs for one in (job.jobs if job.is_group() else [job])]
        )

    dag, file_class = private("dag:DAG"), private("io:_IOFile")
    protect = file_class.protect
    with (
        within(dag, "retrieve_storage_inputs", around_retrieval),
        within(private("jobs:Job"), "postprocess", lambda job, *_, **__: contexts.finishing(job)),
        within(dag, "handle_ensure", lambda *_, **__: contexts.ensuring()),
        within(dag, "handle_storage", lambda *_, **__: contexts.dropping_copies()),
        within(dag, "handle_temp", lambda *_, **__: contexts.deleting_temp()),
        replaced(file_class, "protect", lambda file: protect_instead(file) or protect(file)),
    ):
        yield
