"""A rule's `conda:`, `container:` and `envmodules:`."""

import types
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_condorssh.internals.names import (
    Feature,
    has,
    needs,
    private,
    replaced,
    require,
)
from snakemake_executor_plugin_condorssh.internals.rules import is_local
from snakemake_executor_plugin_condorssh.internals.shapes import Job, Rule, Workflow


@dataclass(frozen=True)
class Deployment:
    """A job's software directives, as far as `--sdm` switches them on."""

    conda_file: str | None = None
    conda_name: str | None = None
    conda_in_image: str | None = None
    image: str | None = None
    modules: Callable[[str], str] | None = None


@needs(
    Feature.SOFTWARE,
    "jobs:Job.conda_env",
    "jobs:Job.container_img_url",
    "jobs:Job.env_modules",
    "deployment.conda:Env.is_externally_managed",
    "deployment.conda:Env.is_containerized",
    "deployment.conda:Env.address",
)
def deployment(workflow: Workflow, job: Job) -> Deployment:
    if not has(Feature.SOFTWARE):
        if _may_deploy(workflow, job.rule):
            require(Feature.SOFTWARE)
        return Deployment()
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


def image_folder(workflow: Workflow) -> Path:
    """Where a local run keeps the images that it has pulled."""
    chosen = getattr(workflow.deployment_settings, "apptainer_prefix", None)
    return Path(chosen or ".snakemake/singularity").absolute()


def _may_deploy(workflow: Workflow, rule: Rule) -> bool:
    """For a Snakemake that deploys software through plugins. What is unknown counts as yes."""
    specs = getattr(rule, "software_env_specs", ...)
    has_directive = specs is ... or (specs is not None and not specs.is_empty())
    methods = workflow.deployment_settings.deployment_method
    return has_directive and bool(methods() if callable(methods) else methods)


@needs(Feature.SOFTWARE, "jobs:Job.conda_env_spec")
def directive_of(job: Job) -> Hashable:
    """Tells apart the jobs of one rule whose `conda:` depends on wildcards."""
    return job.conda_env_spec if has(Feature.SOFTWARE) else None


@needs(Feature.SOFTWARE, "deployment.conda:Env.file")
def read_conda_file(workflow: Workflow, job: Job, suffix: str | None = None) -> bytes | None:
    """The job's environment file, or its sibling with that suffix. Either may be a URL."""
    file = job.conda_env.file
    file = file.replace_suffix([".yaml", ".yml"], suffix) if suffix else file
    if suffix and (file is None or not workflow.sourcecache.exists(file)):
        return None
    with workflow.sourcecache.open(file, "rb") as stream:
        return bytes(stream.read())


@needs(
    Feature.SOFTWARE,
    "dag:DAG.create_conda_envs",
    "dag:DAG.pull_container_imgs",
    "deployment.conda:Env.conda",
    "deployment.conda:Env._get_content",
    "workflow:Workflow.conda_base_path",
)
@contextmanager
def software_only_for_local_jobs(workflow: Workflow) -> Iterator[None]:
    """Keep Snakemake from needing conda or apptainer on the laptop for the pool's jobs."""
    if not has(Feature.SOFTWARE):
        yield
        return

    def local_jobs(dag: Any) -> list[Job]:
        return [job for job in dag.jobs if is_local(workflow, job.rule)]

    def create_conda_envs(dag: Any, *_: Any, **__: Any) -> None:
        for env in {job.conda_env for job in local_jobs(dag)} - {None}:
            if not env.is_externally_managed and not workflow.touch:
                env.create(workflow.dryrun)

    def pull_container_imgs(dag: Any, *_: Any, **__: Any) -> None:
        for image in {job.container_img for job in local_jobs(dag)} - {None}:
            image.pull(workflow.dryrun)

    dag_class, env_class = private("dag:DAG"), private("deployment.conda:Env")
    read = env_class._get_content

    def content(env: Any) -> Any:
        # For its records, Snakemake would call `conda env export`.
        return f"name: {env.address}\n".encode() if env.is_externally_managed else read(env)

    with ExitStack() as stack:
        stack.enter_context(replaced(dag_class, "create_conda_envs", create_conda_envs))
        stack.enter_context(replaced(dag_class, "pull_container_imgs", pull_container_imgs))
        if not any(rule.conda_env and is_local(workflow, rule) for rule in workflow.rules):
            no_conda = types.SimpleNamespace(platform="linux-64")
            stack.enter_context(replaced(env_class, "conda", no_conda))
            stack.enter_context(replaced(env_class, "_get_content", content))
            stack.enter_context(replaced(type(workflow), "conda_base_path", None))
        yield


@needs(Feature.SOFTWARE, "jobs:Job.conda_env_spec", "jobs:Job.container_img_url")
def named_by(job: Job) -> tuple[object, ...]:
    """Equal for jobs of one rule that name the same software."""
    return (job.conda_env_spec, job.container_img_url) if has(Feature.SOFTWARE) else ()
