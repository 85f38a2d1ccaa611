"""Which rules cannot go to the pool: those that stay on the laptop, and those that are refused."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from snakemake.logging import logger

from condorctl_core.errors import TaskError
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Rule, Workflow
from snakemake_executor_plugin_condorssh.render.pickling import obstacle
from snakemake_executor_plugin_condorssh.rules.resources import may_use_gpu

_unannounced: WeakKeyDictionary[Rule, str] = WeakKeyDictionary()


def keep_on_laptop(workflow: Workflow) -> None:
    """Make local the `run:` rules whose body cannot be sent, and templates inside groups."""
    for rule in workflow.rules:
        kind = internals.rules.kind(rule)
        if kind == "template_engine":
            internals.rules.make_local(workflow, rule)
        is_for_pool = kind == "run" and not workflow.is_local(rule)
        if is_for_pool and (reason := obstacle(internals.rules.rule_function(rule))):
            _unannounced[rule] = reason
            internals.rules.make_local(workflow, rule)


def check_jobs(jobs: Iterable[Job]) -> None:
    """Refuse what cannot run anywhere, and say once which rules run on the laptop unasked."""
    for job in jobs:
        name = job.rule.name
        if not job.is_local and internals.rules.kind(job.rule) == "cwl":
            raise TaskError(
                f"Rule {name} uses `cwl:`, which cannot run on the pool. Add `localrule: True`."
            )
        if not job.is_local:
            internals.rules.require_features(job.rule)
        if reason := _unannounced.pop(job.rule, None):
            if may_use_gpu(internals.rules.declared_resources(job.rule)):
                raise TaskError(
                    f"Rule {name} asks for a GPU, but its `run:` body cannot be sent to the pool: "
                    f"{reason}. Pass what it needs through `params:`, or use `script:`."
                )
            logger.warning(f"Rule {name} runs on this machine, because {reason}.")
