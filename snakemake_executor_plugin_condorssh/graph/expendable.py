"""`temp()` outputs that a DAG may delete once it has used them, so that they never come here."""

from collections.abc import Container

from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow


def is_expendable(workflow: Workflow, job: Job, file: str) -> bool:
    """Whether nothing on this machine has to look at that output."""
    return (
        internals.files.is_temporary(workflow, file)
        and internals.storage.storage_object(file) is None
        and not internals.files.is_flagged(file, "touch", "ensure", "report", "protected", "update")
        and not internals.cache.may_be_cached(workflow, job)
        and not internals.dag.is_target(workflow, file)
        and not any(map(_looks_here, internals.dag.users(workflow, job, file)))
    )


def is_used_only_by(jobs: Container[Job], workflow: Workflow, maker: Job, file: str) -> bool:
    return all(user in jobs for user in internals.dag.users(workflow, maker, file))


def _looks_here(user: Job) -> bool:
    if user.is_local or not user.output or internals.jobs.has_params_of(user, "input"):
        return True
    computed = internals.rules.resources_from_input(user.rule)
    # A job can do without Snakemake's guess, unless it may be told of it.
    command = user.rule.shellcmd
    if (
        command
        and "resources" not in command
        and not internals.jobs.has_params_of(user, "resources")
    ):
        computed -= internals.rules.guessed_resources(user.rule)
    return bool(computed)
