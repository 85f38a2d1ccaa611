"""Snakemake's classes, as far as we use them. It ships no type information of its own.

Names with an underscore, and those after them, are only for this package.
"""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from types import FunctionType
from typing import Any, Protocol, TypeAlias, TypeVar

_T = TypeVar("_T")

Script: TypeAlias = Any
# A list whose items may also have names, such as a job's inputs or resources.
NamedList: TypeAlias = Any


class Rule(Protocol):
    name: str
    basedir: Any
    benchmark: str | None
    is_checkpoint: bool
    output: NamedList
    params: NamedList
    resources: Mapping[str, Any]
    workflow: Any

    def __hash__(self) -> int: ...

    cache: Any
    conda_env: object
    expand_params: Callable[..., Any]
    expand_resources: Callable[..., Any]
    group: str | None
    is_producer: Callable[[str], bool]
    is_shell: bool
    norun: bool
    run_func: FunctionType
    run_func_src: str | None
    script: str | None
    shadow_depth: str | None
    shellcmd: str | None


class Job(Protocol):
    """One job or, if it `is_group`, several. Only a group has `jobs`, `toposorted` and `groupid`,
    and only a single job has a `rule`."""

    name: str
    jobid: int
    rule: Rule
    attempt: int
    benchmark: str | None
    input: NamedList
    is_local: bool
    log: NamedList
    output: NamedList
    params: NamedList
    priority: int
    resources: NamedList
    restart_times: int
    threads: int
    wildcards: NamedList
    groupid: str
    jobs: Iterable["Job"]
    toposorted: list[list["Job"]]

    def is_group(self) -> bool: ...
    def __hash__(self) -> int: ...

    _params: NamedList | None
    benchmark_repeats: int | None
    check_protected_output: Callable[[], Coroutine[None, None, None]]
    conda_env: Any
    conda_env_spec: Any
    container_img: Any
    container_img_url: str | None
    env_modules: Any
    has_unfinished_queue_input: Callable[[], bool]
    is_service: bool
    postprocess: Callable[..., Coroutine[None, None, None]]
    register: Callable[[], None]
    wildcards_dict: dict[str, str]


class Workflow(Protocol):
    config: Any
    dryrun: bool
    touch: bool
    main_snakefile: str
    rules: Iterable[Rule]
    scheduler: Any
    config_settings: Any
    dag_settings: Any
    deployment_settings: Any
    execution_settings: Any
    output_settings: Any
    remote_execution_settings: Any
    resource_settings: Any
    scheduling_settings: Any
    storage_settings: Any
    workflow_settings: Any

    def is_local(self, rule: Rule) -> bool: ...

    _build_dag: Callable[[], None]
    _localrules: set[str]
    _onsuccess: Callable[[str], None]
    basedir: str
    configfiles: list[str]
    dag: Any
    included: Iterable[Any]
    localrules: Callable[[str], None]
    persistence: Any
    sourcecache: Any
    storage_registry: Any

    def async_run(self, work: Coroutine[None, None, _T]) -> _T: ...
