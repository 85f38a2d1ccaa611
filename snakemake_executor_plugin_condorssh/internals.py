"""Every private Snakemake name that we use, and nothing else.

The rest of the plugin uses only the executor interface, what Snakemake documents for Snakefiles,
and this module. `check` refuses a Snakemake in which any of it has changed.
"""

import functools
import importlib
import inspect
import io
import logging
import operator
import os
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, TypeAlias, cast
from unittest.mock import patch

import snakemake.api  # First, because the modules below it import each other in a circle.
from snakemake_interface_common.exceptions import WorkflowError

Job: TypeAlias = Any
Rule: TypeAlias = Any
Workflow: TypeAlias = Any
Script: TypeAlias = Any

NEWEST_TESTED = "9.27.2"
# What Snakemake puts for a value that was to be computed from a missing file.
UNKNOWN = "<TBD>"

_NAMES = {
    "api": ["DAGApi.execute_workflow"],
    "benchmark": ["BenchmarkRecord", "write_benchmark_records"],
    "checkpoints": ["Checkpoint.get"],
    "dag": [
        "DAG.create_conda_envs",
        "DAG.pull_container_imgs",
        "DAG.needrun_jobs",
        "DAG.get_job_group",
        "DAG.retrieve_storage_inputs",
        "DAG.handle_ensure",
        "DAG.handle_storage",
        "DAG.handle_temp",
    ],
    "deployment.conda": ["Env.conda", "Env.is_externally_managed", "Env._get_content"],
    "exceptions": ["CacheMissException"],
    "io": ["is_flagged", "_IOFile.is_storage", "_IOFile.protect"],
    "iocontainers": ["Snakemake", "Namedlist._plainstrings", "Namedlist._take_names"],
    "jobs": [
        "Job.check_protected_output",
        "Job.remove_existing_output",
        "Job.conda_env_spec",
        "Job.postprocess",
    ],
    "notebook": ["notebook", "get_exec_class"],
    "persistence": [
        "FileBackupMixin._get_backup_path",
        "FileBackupMixin.restore_output",
        "PersistenceBase._filter_incomplete_keys",
        "PersistenceBase._get_key",
    ],
    "persistence.db": ["DbPersistence._read_locks", "LockORM", "Session"],
    "persistence.file": ["FilePersistence._write_locks"],
    "resources": ["Resources.DEFAULTS"],
    "rules": ["Rule.expand_params", "Rule.expand_resources"],
    "scheduling.job_scheduler": [
        "JobScheduler._error_jobs",
        "JobScheduler._finish_jobs",
        "JobScheduler._free_resources",
        "JobScheduler.job_selector",
        "JobScheduler.update_available_resources",
    ],
    "script": ["script", "ScriptBase._execute_cmd", "PythonScript"],
    "shell": ["shell._get_process_prefix", "shell._process_suffix", "shell._process_prefix"],
    "workflow": [
        "Workflow.conda_base_path",
        "Workflow._build_dag",
        "Workflow.async_run",
        "Workflow.included",
    ],
    "wrapper": ["wrapper"],
}
_SCRIPT_OBJECT_PARAMETERS = (
    *("input_", "output", "params", "wildcards", "threads", "resources", "log", "config"),
    *("rulename", "bench_iteration", "scriptdir"),
)
_UNUSED_ARGUMENTS = (
    *("conda_env", "container_img", "env_modules", "bench_record", "shadow_dir"),
    *("edit_notebook", "conda_base_path", "runtime_paths"),
)
_MACHINERY = ("workflow", "dag", "jobs", "rules", "checkpoints", "common", "modules", "storage")


def _name(module: str, name: str) -> Any:
    return operator.attrgetter(name)(importlib.import_module(f"snakemake.{module}"))


def _refusal(what: str) -> Exception:
    error: Exception = WorkflowError(
        f"condorssh cannot work with Snakemake {snakemake.__version__}: {what}. Upgrade condorssh, "
        f"or install snakemake=={NEWEST_TESTED}."
    )
    return error


def check() -> None:
    for module, names in _NAMES.items():
        for name in names:
            try:
                loaded = importlib.import_module(f"snakemake.{module}")
                functools.reduce(inspect.getattr_static, name.split("."), loaded)
            except (ImportError, AttributeError):
                raise _refusal(f"it has no snakemake.{module}.{name}") from None
    parameters = tuple(inspect.signature(_name("iocontainers", "Snakemake")).parameters)
    if parameters != _SCRIPT_OBJECT_PARAMETERS:
        raise _refusal("the `snakemake` object of scripts has other fields")


def check_rules(workflow: Workflow) -> None:
    """Each rule's function must take only the arguments whose meaning we know."""
    known = {*_UNUSED_ARGUMENTS, *_job_arguments(None, workflow)}
    for rule in workflow.rules:
        if unknown := set(_parameters(rule.run_func)) - known:
            raise _refusal(f"its rules take the argument `{min(unknown)}`")


# Hooks


def around_execution(executor: str, context: Callable[[Workflow], Any]) -> None:
    """Enter `context(workflow)` whenever that executor is asked for, dry runs included."""
    dag_api = _name("api", "DAGApi")
    original = inspect.unwrap(dag_api.execute_workflow)

    @functools.wraps(original)
    def execute_workflow(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (args[0] if args else kwargs.get("executor")) != executor:
            return original(self, *args, **kwargs)
        with context(self.workflow_api._workflow):
            return original(self, *args, **kwargs)

    dag_api.execute_workflow = execute_workflow


def before_dag(workflow: Workflow, action: Callable[[], None]) -> None:
    """Run `action` once the Snakefile is read, and before the folder is locked."""
    build = workflow._build_dag

    def build_dag() -> None:
        action()
        build()

    workflow._build_dag = build_dag


def before_every_dag(action: Callable[[Workflow], None]) -> None:
    workflow_class = _name("workflow", "Workflow")
    build = workflow_class._build_dag

    def build_dag(workflow: Workflow) -> None:
        action(workflow)
        build(workflow)

    workflow_class._build_dag = build_dag


def on_reading_a_checkpoint(action: Callable[[str], None]) -> None:
    """Give `action` each output of a finished checkpoint that the workflow asks for."""
    checkpoint_class = _name("checkpoints", "Checkpoint")
    get = checkpoint_class.get

    def get_with_action(checkpoint: Any, /, **wildcards: object) -> Any:
        job = get(checkpoint, **wildcards)
        for file in job.output:
            action(file)
        return job

    checkpoint_class.get = get_with_action


def is_local(workflow: Workflow, rule: Rule) -> bool:
    """Snakemake's own answer is yes for every rule under --dry-run and --touch."""
    return rule.group is None and (rule.name in workflow._localrules or rule.norun)


@contextmanager
def software_only_for_local_jobs(workflow: Workflow) -> Iterator[None]:
    """Keep Snakemake from needing conda or apptainer on the laptop for the pool's jobs."""

    def local_jobs(dag: Any) -> list[Job]:
        return [job for job in dag.jobs if is_local(workflow, job.rule)]

    def create_conda_envs(dag: Any, *_: Any, **__: Any) -> None:
        for env in {job.conda_env for job in local_jobs(dag)} - {None}:
            if not env.is_externally_managed and not workflow.touch:
                env.create(workflow.dryrun)

    def pull_container_imgs(dag: Any, *_: Any, **__: Any) -> None:
        for image in {job.container_img for job in local_jobs(dag)} - {None}:
            image.pull(workflow.dryrun)

    read = _name("deployment.conda", "Env._get_content")

    def content(env: Any) -> Any:
        # For its records, Snakemake would call `conda env export`.
        return f"name: {env.address}\n".encode() if env.is_externally_managed else read(env)

    with ExitStack() as stack:
        stack.enter_context(patch("snakemake.dag.DAG.create_conda_envs", create_conda_envs))
        stack.enter_context(patch("snakemake.dag.DAG.pull_container_imgs", pull_container_imgs))
        if not any(rule.conda_env and is_local(workflow, rule) for rule in workflow.rules):
            no_conda = types.SimpleNamespace(platform="linux-64")
            stack.enter_context(patch("snakemake.deployment.conda.Env.conda", no_conda))
            stack.enter_context(patch("snakemake.deployment.conda.Env._get_content", content))
            stack.enter_context(patch("snakemake.workflow.Workflow.conda_base_path", None))
        yield


def rerun_incomplete(workflow: Workflow) -> None:
    workflow.dag_settings.force_incomplete = True


def lift_default_rate_limit(workflow: Workflow) -> None:
    """The default of 100 jobs a second is meant for single submissions. Ours are batched."""
    settings = workflow.scheduling_settings
    limit = settings.max_jobs_per_timespan
    if limit is not None and (limit.max_jobs, limit.timespan) == (100, 1):
        settings.max_jobs_per_timespan = None


def select_jobs_with(workflow: Workflow, choose: Callable[[Iterable[Job], int], list[Job]]) -> None:
    """Let `choose(ready, room)` pick jobs, if `--jobs` is the only limit and the scheduler is one
    of Snakemake's own. Any other limit needs their knapsack solvers."""
    scheduler = workflow.scheduler
    limits = {name for name, limit in scheduler.global_resources.items() if limit != sys.maxsize}
    is_builtin = type(scheduler._scheduler).__module__.startswith("snakemake.")
    if limits - {"_nodes"} or scheduler.job_rate_limiter or not is_builtin:
        return

    def job_selector(ready: Iterable[Job]) -> list[Job]:
        with scheduler._lock:
            chosen = choose(ready, scheduler.resources["_nodes"])
            scheduler.update_available_resources(chosen)
        return chosen

    scheduler.job_selector = job_selector


def skip_empty_rounds(workflow: Workflow) -> None:
    """Each job that ends asks for a round of the scheduler, though one round handles them all."""
    scheduler = workflow.scheduler
    finish_jobs = scheduler._finish_jobs

    def finish_all_jobs() -> None:
        while scheduler._open_jobs.acquire(blocking=False):
            pass
        finish_jobs()

    scheduler._finish_jobs = finish_all_jobs


def in_each_round(workflow: Workflow, action: Callable[[], None]) -> Callable[[], None]:
    """Have `action` called on the scheduler's thread. Gives a way to ask for a round."""
    scheduler = workflow.scheduler
    error_jobs = scheduler._error_jobs

    def act_first() -> None:
        action()
        error_jobs()

    scheduler._error_jobs = act_first
    ask: Callable[[], None] = scheduler._open_jobs.release
    return ask


def steer_selection(
    workflow: Workflow,
    select: Callable[[Iterable[Job], Callable[[Iterable[Job]], list[Job]]], list[Job]],
    exempt: set[Job],
) -> None:
    """Let `select(ready, usual)` pick jobs. Those in `exempt` have taken no resources."""
    scheduler = workflow.scheduler
    usual, free = scheduler.job_selector, scheduler._free_resources
    scheduler.job_selector = lambda ready: select(ready, usual)
    scheduler._free_resources = lambda job: exempt.remove(job) if job in exempt else free(job)


@contextmanager
def around_scheduling(
    workflow: Workflow, action: Callable[[Any, Callable[[], bool]], bool]
) -> Iterator[None]:
    """Have `action(executor, schedule)` called in place of the scheduler's loop."""
    scheduler_class = _name("scheduling.job_scheduler", "JobScheduler")
    original = scheduler_class.schedule

    def schedule(scheduler: Any) -> bool:
        loop: Callable[[], bool] = functools.partial(original, scheduler)
        return action(scheduler._executor, loop) if scheduler.workflow is workflow else loop()

    with patch.object(scheduler_class, "schedule", schedule):
        yield


def has_running_jobs(workflow: Workflow) -> bool:
    return bool(workflow.scheduler.running)


def has_failed(workflow: Workflow, job: Job) -> bool:
    return job in workflow.scheduler.failed


def job_limit(workflow: Workflow) -> int | None:
    limit: int = workflow.scheduler.global_resources["_nodes"]
    return None if limit == sys.maxsize else limit


def resource_limits(workflow: Workflow) -> dict[str, int]:
    """What --resources allows at a time."""
    limits = workflow.scheduler.global_resources.items()
    return {name: limit for name, limit in limits if limit != sys.maxsize and name[0] != "_"}


def skip_onsuccess(workflow: Workflow) -> None:
    workflow._onsuccess = lambda _: None


def lock_holders(workflow: Workflow) -> list[tuple[str, Callable[[], None]]]:
    """The first line of each lock file, or its like in a database, with a way to remove it."""
    persistence = workflow.persistence
    if not _has_database(workflow):
        files = sorted(Path(persistence._lockdir).glob("*.lock"))
        return [(_first_line(file), functools.partial(file.unlink, True)) for file in files]
    kinds = {kind for kind, _ in persistence._read_locks()} - {"input", "output"}
    return [(line, functools.partial(_delete_lock_rows, persistence, line)) for line in kinds]


def sign_locks(workflow: Workflow, signature: str) -> None:
    """Begin each lock file that this process writes with a line: the signature, then the kind.

    A database has only rows of a kind and a path. Each gets a twin, whose kind is that line.
    """
    persistence = workflow.persistence
    write = persistence._write_locks

    def write_locks(kind: str, keys: Iterable[str]) -> None:
        line, paths = f"{signature} {kind}", list(keys)
        if _has_database(workflow):
            write(kind, paths)
            write(line, paths)
        else:
            write(kind, [line, *paths])

    persistence._write_locks = write_locks


def _has_database(workflow: Workflow) -> bool:
    return isinstance(workflow.persistence, _name("persistence.db", "DbPersistence"))


def _first_line(file: Path) -> str:
    try:
        with file.open(errors="replace") as stream:
            return stream.readline(200)
    except OSError:
        return ""


def _delete_lock_rows(persistence: Any, line: str) -> None:
    row, kind = _name("persistence.db", "LockORM"), line.split()[-1]
    with _name("persistence.db", "Session")(persistence.engine) as session:
        for twin in session.query(row).filter_by(namespace=persistence.namespace, lock_type=line):
            if lock := session.get(row, (twin.namespace, twin.file_path, kind)):
                session.delete(lock)
            session.delete(twin)
        session.commit()


def make_local(workflow: Workflow, rule: Rule) -> None:
    rule.group = None
    workflow.localrules(rule.name)


# The DAG


def all_jobs(workflow: Workflow) -> Iterable[Job]:
    jobs: Iterable[Job] = workflow.dag.jobs
    return jobs


def dag_version(workflow: Workflow) -> object:
    """Changes when a checkpoint changes the DAG."""
    return len(workflow.dag.jobs), len(workflow.dag)


def unfinished_jobs(workflow: Workflow) -> list[Job]:
    return list(workflow.dag.needrun_jobs())


def remaining_graph(workflow: Workflow) -> dict[Job, set[Job]]:
    """Each job or group that is still to run, with those of them that it waits for."""
    dag = workflow.dag
    units = {job: dag.get_job_group(job) or job for job in unfinished_jobs(workflow)}
    graph: dict[Job, set[Job]] = {unit: set() for unit in units.values()}
    for job, unit in units.items():
        graph[unit] |= {units[parent] for parent in dag.dependencies[job] if parent in units}
        graph[unit].discard(unit)
    return graph


def parents(workflow: Workflow, job: Job) -> Iterable[Job]:
    found: Iterable[Job] = workflow.dag.dependencies.get(job, ())
    return found


def upstream_among(workflow: Workflow, candidates: Iterable[Job], jobs: Iterable[Job]) -> set[Job]:
    """The candidates that these jobs wait for, directly or not, even if they are finished."""
    wanted, seen, waiting = set(candidates), set[Job](), deque(jobs)
    # The nearest first, and no further than needed: a job that gathers may have 10,000 parents.
    while waiting and not wanted <= seen:
        parents = workflow.dag.dependencies[waiting.popleft()].keys() - seen
        seen |= parents
        waiting += parents
    return wanted & seen


def is_upstream(workflow: Workflow, earlier: Job, job: Job) -> bool:
    return bool(upstream_among(workflow, [earlier], [job]))


def awaits_queue(job: Job) -> bool:
    return bool(job.has_unfinished_queue_input())


def evaluate_anew(job: Job, attempt: int) -> None:
    """Forget params and resources, which may have been computed from files that are gone."""
    job.attempt = attempt
    for member in job.jobs if job.is_group() else [job]:
        member._params = None


def computed_tmpdir(job: Job) -> object:
    """What a local job would get. For any other, Snakemake leaves a computed one unknown."""
    if _expression(job.rule.resources["tmpdir"]) == "system_tmpdir":
        return None
    return job.rule.expand_resources(job.wildcards_dict, job.input, job.attempt).get("tmpdir")


def params_given(job: Job, resources: Any) -> Any:
    """The job's params, if it had these resources."""
    if not any(map(_takes_resources, filter(callable, job.rule.params))):
        return job.params
    stand_in = types.SimpleNamespace(resources=resources)
    return job.rule.expand_params(job.wildcards_dict, job.input, job.output, stand_in)[0]


def _takes_resources(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(one.name == "resources" or one.kind is one.VAR_KEYWORD for one in parameters)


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


def mark_incomplete(job: Job) -> None:
    """Its outputs stay, and Snakemake will not take them for finished."""
    job.register()


def is_unfinished(workflow: Workflow, job: Job) -> bool:
    return bool(workflow.dag.needrun(job) and not workflow.dag.finished(job))


def is_needed_outside(workflow: Workflow, job: Job, file: str, members: set[Job]) -> bool:
    consumers = workflow.dag.depending[job].items()
    return file in workflow.dag.targetfiles or any(
        file in files and other not in members and is_unfinished(workflow, other)
        for other, files in consumers
    )


def ended_well(workflow: Workflow) -> bool:
    scheduler = workflow.scheduler
    return not (scheduler._errors or scheduler._executor_error or scheduler._user_kill)


def goal(workflow: Workflow) -> list[object]:
    """The arguments that decide which jobs a call wants."""
    settings, config = workflow.dag_settings, workflow.config_settings
    selections = settings.targets, settings.until, settings.omit_from, settings.allowed_rules
    names = [sorted(map(str, selection or ())) for selection in selections]
    return [names, str(settings.batch), repr(config.config), list(map(str, config.configfiles))]


def source_cache_folders(workflow: Workflow) -> list[str]:
    """The cache of this call, then the lasting one, which may hold the first."""
    cache = workflow.sourcecache
    return [str(cache.runtime_cache_path), str(cache.cache_path)]


def local_basedir(workflow: Workflow) -> str | None:
    basedir = str(workflow.basedir)
    return basedir if os.path.isdir(basedir) else None


def loaded_files(workflow: Workflow) -> list[str]:
    """The Snakefiles and config files."""
    snakefiles = (file.get_path_or_uri(secret_free=True) for file in workflow.included)
    return [str(file) for file in (*snakefiles, *workflow.configfiles) if os.path.isfile(file)]


def keeps_incomplete(workflow: Workflow) -> bool:
    return bool(workflow.execution_settings.keep_incomplete)


def is_temporary(workflow: Workflow, file: str) -> bool:
    return is_flagged(file, "temp") and not workflow.storage_settings.notemp


# Files


def is_flagged(file: str, *flags: str) -> bool:
    return any(_is_flagged(file, flag) for flag in flags)


def _is_flagged(file: str, flag: str) -> bool:
    return bool(sys.modules["snakemake.io"].is_flagged(file, flag))


def is_on_laptop(file: Any) -> bool:
    """False for a `storage()` file that the command gets as a URL."""
    return not (getattr(file, "is_storage", False) and not file.storage_object.retrieve)


def storage_object(file: Any) -> Any:
    return file.storage_object if getattr(file, "is_storage", False) else None


def default_storage(workflow: Workflow) -> tuple[object, str]:
    """The default provider, if there is one, and what it puts in front of the workflow's paths."""
    prefix = workflow.storage_settings.default_storage_prefix or ""
    provider = workflow.storage_registry.default_storage_provider
    return provider, prefix if prefix.endswith("/") else f"{prefix}/"


def is_source(workflow: Workflow, name: str, name_in_storage: str) -> bool:
    """False for a file that an earlier, local run has made and that a rule can make again."""
    record = workflow.persistence.metadata(_name("io", "IOFile")(name))
    return not (record and any(rule.is_producer(name_in_storage) for rule in workflow.rules))


@dataclass(frozen=True)
class StorageContexts:
    """To be entered while Snakemake fetches inputs, ends a job, checks ensure(), and so on."""

    retrieving: Callable[[list[Job]], Any]
    finishing: Callable[[Job], Any]
    ensuring: Callable[[], Any]
    dropping_copies: Callable[[], Any]
    deleting_temp: Callable[[], Any]


@contextmanager
def around_storage(
    contexts: StorageContexts, protect_instead: Callable[[str], bool]
) -> Iterator[None]:
    def within(owner: type, name: str, context: Callable[..., Any]) -> Any:
        original = getattr(owner, name)

        async def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            with context(self, *args, **kwargs):
                return await original(self, *args, **kwargs)

        return patch.object(owner, name, method)

    def around_retrieval(dag: Any, jobs: Iterable[Job], *_: Any, **__: Any) -> Any:
        return contexts.retrieving(
            [one for job in jobs for one in (job.jobs if job.is_group() else [job])]
        )

    dag, file_class = _name("dag", "DAG"), _name("io", "_IOFile")
    protect = file_class.protect
    with (
        within(dag, "retrieve_storage_inputs", around_retrieval),
        within(_name("jobs", "Job"), "postprocess", lambda job, *_, **__: contexts.finishing(job)),
        within(dag, "handle_ensure", lambda *_, **__: contexts.ensuring()),
        within(dag, "handle_storage", lambda *_, **__: contexts.dropping_copies()),
        within(dag, "handle_temp", lambda *_, **__: contexts.deleting_temp()),
        patch.object(file_class, "protect", lambda file: protect_instead(file) or protect(file)),
    ):
        yield


def clear_outputs(workflow: Workflow, jobs: list[Job]) -> None:
    """What Snakemake does before a local job, and leaves to the executor for others."""

    async def clear() -> None:
        for job in jobs:
            await job.check_protected_output()
        for job in jobs:
            await job.remove_existing_output()

    workflow.async_run(clear())


def fetch_existing_inputs(workflow: Workflow, job: Job) -> None:
    """The job's `storage()` files, but for those that another job is yet to make."""
    if any(file.is_storage for file in job.input):
        workflow.async_run(workflow.dag.retrieve_storage_inputs([job], also_missing_internal=True))


def fetch_newest(workflow: Workflow, file: Any) -> None:
    """Bring the local copy of a `storage()` file up to date, if there is such a file."""

    async def fetch() -> None:
        if await file.exists_in_storage():
            await file.retrieve_from_storage()

    workflow.async_run(fetch())


def back_up(workflow: Workflow, file: str) -> None:
    """Snakemake restores the backup if the job fails."""
    workflow.persistence.backup_output(Path(file))


def backup_path(workflow: Workflow, file: str) -> Path:
    return Path(workflow.persistence._get_backup_path(Path(file)))


def restore_instead(
    workflow: Workflow, is_ours: Callable[[Path], bool], restore: Callable[[Path], bool]
) -> None:
    """Have `restore` called for some update() outputs of failed jobs. True spares the file."""
    usual = workflow.persistence.restore_output
    was_ours = False

    def restore_output(path: Path) -> bool:
        nonlocal was_ours
        was_ours = is_ours(path)
        return bool((restore if was_ours else usual)(path))

    def is_true(record: logging.LogRecord) -> bool:
        return not (was_ours and str(record.msg).startswith("Restored previous version of "))

    workflow.persistence.restore_output = restore_output
    _name("logging", "logger").addFilter(is_true)


def record_key(workflow: Workflow, file: str) -> str:
    """The name under which Snakemake keeps its marks on an output."""
    return str(workflow.persistence._get_key(file))


def is_marked_incomplete(workflow: Workflow, key: str) -> bool:
    return bool(workflow.persistence._filter_incomplete_keys([key]))


def marked_incomplete(workflow: Workflow, files: list[str]) -> list[str]:
    by_key = {record_key(workflow, file): file for file in files}
    keys = workflow.persistence._filter_incomplete_keys(by_key) if files else ()
    return [by_key[key] for key in sorted(keys)]


def recorded_span(workflow: Workflow, file: str) -> tuple[float, float]:
    """When a job last began the output, and its time when that job had finished. Else zeros."""
    record = workflow.persistence.metadata(file)
    end = float((record and record.endtime) or 0)
    return float((record and record.starttime) or end), end


def _cache(workflow: Workflow, job: Job) -> Any:
    # Snakemake caches local copies, and a file that stays on the pool has none.
    kinds = {type(storage_object(file)).__module__ for file in job.output}
    stays = any(kind.startswith("snakemake_storage_plugin_condorssh") for kind in kinds)
    cache = None if stays else job.rule.cache
    return (
        cache if workflow.workflow_settings.cache is not None and cache and cache.output else None
    )


def is_cached(workflow: Workflow, job: Job) -> bool:
    cache = None if job.is_group() else _cache(workflow, job)
    return bool(cache and workflow.async_run(cache.exists(job)))


def fetch_from_cache(workflow: Workflow, job: Job) -> bool:
    if cache := _cache(workflow, job):
        try:
            workflow.async_run(cache.fetch(job))
            return True
        except _name("exceptions", "CacheMissException"):
            pass
    return False


def store_in_cache(workflow: Workflow, job: Job) -> None:
    if cache := _cache(workflow, job):
        workflow.async_run(cache.store(job))


def write_benchmark(workflow: Workflow, job: Job, measurements: list[dict[str, Any]]) -> None:
    records = []
    for measurement in measurements:
        record = _name("benchmark", "BenchmarkRecord")(
            **measurement, input=job.input._plainstrings()
        )
        record.data_collected, record.process_gone = True, True
        record.jobid, record.rule_name, record.threads = job.jobid, job.rule.name, job.threads
        record.wildcards, record.params, record.resources = job.wildcards, job.params, job.resources
        records.append(record)
    write = _name("benchmark", "write_benchmark_records")
    write(records, str(job.benchmark), workflow.output_settings.benchmark_extended)


# Rules


def kind(rule: Rule) -> str:
    """The rule's directive: shell, script, wrapper, notebook, cwl, template_engine, run or none."""
    if rule.norun:
        return "none"
    directives = ("shell", "script", "wrapper", "notebook", "cwl", "template_engine")
    return next((name for name in directives if getattr(rule, f"is_{name}")), "run")


def declared_resources(rule: Rule) -> dict[str, object]:
    """A resource that is computed for each job has the value `...`."""
    items = rule.resources.items()
    return {name: ... if value.is_evaluable() else value.value for name, value in items}


def guessed_resources(rule: Rule) -> set[str]:
    """Those that `--default-resources` works out from the size of the inputs, in all spellings."""
    guesses = _name("resources", "Resources").DEFAULTS["full"].values()
    names = [name for name, value in rule.resources.items() if _expression(value) in guesses]
    stems = {name.removesuffix("_mb") for name in names} - {"tmpdir"}
    return {stem + unit for stem in stems for unit in ("", "_mb", "_mib")}


def _expression(resource: Any) -> str | None:
    """The text of a resource that was given on the command line."""
    function = inspect.unwrap(resource._evaluator) if resource.is_evaluable() else None
    if getattr(function, "__module__", None) != "snakemake.resources":
        return None
    return inspect.getclosurevars(cast(Callable[..., Any], function)).nonlocals.get("value")


def computes_from_input(rule: Rule) -> bool:
    """Whether some of its params or resources are functions, which may look at its inputs."""
    resources = (own for name, own in rule.resources.items() if name != "tmpdir")
    return any(map(callable, rule.params)) or any(own.is_evaluable() for own in resources)


def shadow_depth(rule: Rule) -> str | None:
    depth: str | None = rule.shadow_depth
    return depth


def benchmark_repeats(job: Job) -> int:
    return int(job.benchmark_repeats or 0)


def is_service(job: Job) -> bool:
    return bool(job.is_service)


@dataclass(frozen=True)
class Deployment:
    """A job's software directives, as far as `--sdm` switches them on."""

    conda_file: str | None = None
    conda_name: str | None = None
    conda_in_image: str | None = None
    image: str | None = None
    modules: Callable[[str], str] | None = None


def deployment(workflow: Workflow, job: Job) -> Deployment:
    methods = {method.name for method in workflow.deployment_settings.deployment_method}
    image = job.container_img_url if "APPTAINER" in methods else None
    modules = job.env_modules.shellcmd if "ENV_MODULES" in methods and job.env_modules else None
    env = job.conda_env if "CONDA" in methods else None
    if env is None:
        return Deployment(image=image, modules=modules)
    if env.is_externally_managed:
        return Deployment(conda_name=str(env.address), image=image, modules=modules)
    if env.is_containerized:
        return Deployment(conda_in_image=str(env.address), image=image, modules=modules)
    name = env.file.get_path_or_uri(secret_free=True)
    return Deployment(conda_file=str(name), image=image, modules=modules)


def read_conda_file(workflow: Workflow, job: Job, suffix: str | None = None) -> bytes | None:
    """The job's environment file, or its sibling with that suffix. Either may be a URL."""
    file = job.conda_env.file
    file = file.replace_suffix([".yaml", ".yml"], suffix) if suffix else file
    if suffix and (file is None or not workflow.sourcecache.exists(file)):
        return None
    with workflow.sourcecache.open(file, "rb") as stream:
        return bytes(stream.read())


# Rendering


@dataclass(frozen=True)
class ShellSettings:
    executable: str
    prefix: str
    suffix: str


def shell_settings(resources: Any) -> ShellSettings:
    shell = _name("shell", "shell")
    executable = resources.get("shell_exec") or shell.get_executable() or "sh"
    return ShellSettings(executable, shell._get_process_prefix(executable), shell._process_suffix)


def named_list(original: Any, values: Iterable[object]) -> Any:
    """A list of the original's class and names, with other values."""
    copy = type(original)(toclone=list(values))
    copy._take_names(original._get_names())
    return copy


def is_named_list(value: object) -> bool:
    return isinstance(value, _name("iocontainers", "Namedlist"))


def list_names(value: Any) -> list[object]:
    return list(value._get_names())


def is_machinery(value: object) -> bool:
    """Whether this is a part of the running Snakemake, such as `workflow` or `rules`."""
    package, _, module = str(type(value).__module__).partition(".")
    return package == "snakemake" and module.partition(".")[0] in _MACHINERY


def is_snakefile_namespace(namespace: Mapping[str, object]) -> bool:
    return isinstance(namespace.get("workflow"), _name("workflow", "Workflow"))


def is_snakefile_function(value: object) -> bool:
    if not isinstance(value, types.FunctionType):
        return False
    # Generated methods, such as a dataclass's, have other globals but no module either.
    return is_snakefile_namespace(value.__globals__) or not value.__module__


def rule_function(rule: Rule) -> types.FunctionType:
    function: types.FunctionType = rule.run_func
    return function


def run_source(rule: Rule) -> str:
    return str(rule.run_func_src or "")


def template(rule: Rule) -> tuple[str, dict[str, Any]]:
    """Its `shell:` text or the name of its script, and the values that all its jobs share."""
    shared = rule.run_func.__globals__ | {"params": rule.params}
    return str(rule.shellcmd or rule.script or ""), shared


def _parameters(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    required = (one for one in parameters if one.default is one.empty)
    return [one.name for one in required if one.kind is one.POSITIONAL_OR_KEYWORD]


def _job_arguments(job: Job | None, workflow: Workflow) -> dict[str, Any]:
    getters: dict[str, Callable[[Job], Any]] = {
        "input": lambda job: job.input._plainstrings(),
        "output": lambda job: job.output._plainstrings(),
        "log": lambda job: job.log._plainstrings(),
        "rule": lambda job: job.rule.name,
        "is_shell": lambda job: job.rule.is_shell,
        "basedir": lambda job: job.rule.basedir,
    }
    for name in ("params", "wildcards", "threads", "resources", "jobid"):
        getters[name] = operator.attrgetter(name)
    runtime_cache, cache = source_cache_folders(workflow)
    return {name: job and get(job) for name, get in getters.items()} | {
        "bench_iteration": None,
        "singularity_args": "",
        "use_singularity": False,
        "cleanup_scripts": True,
        "sourcecache_path": Path(cache),
        "runtime_sourcecache_path": Path(runtime_cache),
    }


def rule_arguments(workflow: Workflow, job: Job, resources: Any) -> dict[str, Any]:
    """What the local executor would pass to the rule's function, with no software around it."""
    arguments = dict.fromkeys(_UNUSED_ARGUMENTS) | _job_arguments(job, workflow)
    arguments |= {"resources": resources, "params": params_given(job, resources)}
    return {
        name: arguments[name]
        for name in job.rule.run_func.__code__.co_varnames
        if name in arguments
    }


def _with_globals(function: Any, **replacements: object) -> Callable[..., Any]:
    namespace = function.__globals__ | replacements
    code, defaults = function.__code__, function.__defaults__
    return types.FunctionType(code, namespace, function.__name__, defaults, function.__closure__)


def record_command(rule: Rule, arguments: Mapping[str, Any]) -> str:
    """Call a `shell:` rule with a `shell` that only notes its command.

    `job.shellcmd` will not do: it misses a module's own globals and f-strings.
    """
    commands = []

    def shell(command: str, *args: object, **kwargs: object) -> None:
        commands.append(_name("utils", "format")(command, *args, stepout=2, **kwargs))

    _with_globals(rule.run_func, shell=shell)(**arguments)
    return str(commands[0])


def record_script(rule: Rule, arguments: Mapping[str, Any]) -> Script:
    """Call a `script:`, `wrapper:` or `notebook:` rule, and catch the script before it runs."""
    scripts = []

    def recording(language: type) -> Callable[..., Any]:
        def construct(*args: object) -> object:
            scripts.append(language(*args))
            return types.SimpleNamespace(evaluate=lambda **_: None)

        return construct

    base = _name("script", "ScriptBase")
    classes = vars(sys.modules["snakemake.script"]).items()
    languages = {
        name: recording(value)
        for name, value in classes
        if isinstance(value, type) and issubclass(value, base)
    }
    script = _with_globals(_name("script", "script"), **languages)
    notebook_class = _name("notebook", "get_exec_class")
    _with_globals(
        rule.run_func,
        script=script,
        wrapper=_with_globals(_name("wrapper", "wrapper"), script=script),
        notebook=_with_globals(
            _name("notebook", "notebook"),
            get_exec_class=lambda name: recording(notebook_class(name)),
        ),
    )(**arguments)
    return scripts[0]


@dataclass(frozen=True)
class ScriptFacts:
    """`language` is Snakemake's class name. `location` is a path, or a URL if not `is_local`."""

    language: str
    has_python_preamble: bool
    name: str
    location: str
    folder: str
    is_local: bool
    cached_copy: str
    source: str


def script_facts(script: Script) -> ScriptFacts:
    language = type(script).__name__
    is_python = isinstance(script, _name("script", "PythonScript"))
    return ScriptFacts(
        language=language,
        has_python_preamble=is_python or language == "PythonJupyterNotebook",
        name=script.path.get_filename(),
        location=str(script.path.get_path_or_uri(secret_free=True)),
        folder=str(script.path.get_basedir().get_path_or_uri(secret_free=True)),
        is_local=bool(script.is_local),
        cached_copy=str(script.cache_path),
        source=script.source,
    )


def script_object(script: Script, folder: str) -> Any:
    """The `snakemake` object of a Python script."""
    values = [getattr(script, name.rstrip("_")) for name in _SCRIPT_OBJECT_PARAMETERS[:-1]]
    return _name("iocontainers", "Snakemake")(*values, folder)


def script_text(script: Script, config: Callable[[Any], Any], preamble: str | None = None) -> str:
    """The script as it would be run, with this preamble or Snakemake's own."""
    script.config = config(script.config) if preamble is None else script.config
    file = io.BytesIO()
    script.write_script(preamble or script.get_preamble(), file)
    return file.getvalue().decode()


def script_command(script: Script, file: str) -> str:
    """The command that starts the script, for languages that need no probe of the laptop."""
    commands = []

    def execute(command: str, **values: object) -> None:
        commands.append(_name("utils", "format")(command, **values))

    script._execute_cmd = execute
    script.execute_script(file)
    return str(commands[0])


# What Python jobs import on the node: `snakemake.shell`, and what Snakemake's preamble provides.
NODE_PACKAGES = (
    *("snakemake", "snakemake_interface_common", "snakemake_interface_logger_plugins"),
    *("snakemake_interface_storage_plugins", "snakemake_interface_executor_plugins", "tenacity"),
)
PREAMBLE_IMPORTS = (
    "from snakemake.logging import logger; from snakemake.iocontainers import Snakemake"
)


def shell_restorer(settings: ShellSettings) -> str:
    """Python that gives `shell()` on the node the Snakefile's settings."""
    return (
        "from snakemake.shell import shell; "
        f"shell.executable({settings.executable!r}); "
        f"shell._process_prefix, shell._process_suffix = {settings.prefix!r}, {settings.suffix!r}"
    )
