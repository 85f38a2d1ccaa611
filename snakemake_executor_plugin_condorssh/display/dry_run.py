"""What `--dry-run` adds: for each rule, what its jobs would be sent."""

from collections.abc import Callable, Hashable

from snakemake.logging import logger
from snakemake_interface_common.exceptions import WorkflowError

from condorctl_core.errors import ConfigError, TaskError
from condorctl_core.model.config import Config
from condorctl_core.project.review.preview import preview_of
from condorctl_core.text import counted, printable
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Rule, Workflow
from snakemake_executor_plugin_condorssh.render.software_survey import survey
from snakemake_executor_plugin_condorssh.render.task import Renderer, title

# So that a dry run of a large workflow stays quick.
_MOST_JOBS_OF_A_RULE = 20


def show_dry_run(workflow: Workflow, load_config: Callable[[], Config]) -> None:
    """It needs no config, builds nothing, and does not fail."""
    try:
        config = load_config()
    except ConfigError:
        config = Config(transport="local")
    unfinished = internals.dag.unfinished_jobs(workflow)
    jobs = [job for job in unfinished if not internals.rules.is_local(workflow, job.rule)]
    if not jobs:
        return
    renderer = Renderer(workflow, config, envvars={})
    renderer.software.may_launch = False
    warnings: dict[Hashable, str] = {}
    try:
        survey(renderer.software, jobs, warnings.__setitem__)
        renderer.refresh()
    except (TaskError, WorkflowError) as error:
        warnings[None] = str(error)
    else:
        by_rule: dict[Rule, list[Job]] = {}
        for job in sorted(jobs, key=title):
            by_rule.setdefault(job.rule, []).append(job)
        summaries = (_summary(renderer, rule, of_rule) for rule, of_rule in by_rule.items())
        heading = "What would be sent to the pool, besides the inputs that are yet to be made:"
        logger.info("\n".join([heading, *summaries]))
    for warning in warnings.values():
        logger.warning(warning)


def _summary(renderer: Renderer, rule: Rule, jobs: list[Job]) -> str:
    amount = counted(len(jobs), "job")
    if len(jobs) > _MOST_JOBS_OF_A_RULE:
        amount = f"the first {_MOST_JOBS_OF_A_RULE} of {amount}"
    lines = _what_is_sent(renderer, jobs[:_MOST_JOBS_OF_A_RULE])
    return "\n    ".join([printable(f"  Rule {rule.name}, {amount}:"), *lines])


def _what_is_sent(renderer: Renderer, jobs: list[Job]) -> list[str]:
    if internals.rules.kind(jobs[0].rule) == "wrapper":
        return ["its inputs, and what its wrapper names. A dry run does not download that."]
    try:
        return preview_of(renderer.project, map(renderer.render, jobs)).lines()
    except Exception as error:  # noqa: BLE001 - the rule's own code, which may read its inputs
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        return [printable(f"This cannot be worked out yet: {cause}")]
