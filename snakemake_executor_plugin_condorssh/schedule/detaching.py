"""`--condorssh-detach`: turns the jobs that are left into the steps of a DAG."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter

from snakemake.logging import logger

from condorctl_core import Run
from condorctl_core.errors import SubmitError, TaskError
from condorctl_core.model.task import Request, Task
from condorctl_core.run.dag.step import Step, Throttle
from condorctl_core.software.texts.commands import CODE
from condorctl_core.text import counted, printable, some_of
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.display.reporter import Reporter
from snakemake_executor_plugin_condorssh.graph.expendable import is_used_only_by
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.render.task import Renderer, Rendering, members_of
from snakemake_executor_plugin_condorssh.schedule.old_outputs import OldOutputs
from snakemake_executor_plugin_condorssh.schedule.selection import Selection

_BEHIND_OTHERS = "needs a job that waits"
_GUESSES_MATTER = (
    "may use the memory or disk that --default-resources guesses from inputs not yet made "
    "(give `mem_mb` and `disk_mb` fixed values to avoid that)"
)
_MOST_REASONS = 20


class _MustWaitError(Exception):
    """Continues a sentence about the job."""


@dataclass
class Plan:
    """`waiting` has the reason why each of the other jobs is left to the next call.

    `guessing` are rules that get the pool's default memory in place of Snakemake's guess.
    """

    with_pack: Callable[[Job, Request], Request]
    steps: dict[Job, Step] = field(default_factory=dict)
    renderings: list[Rendering] = field(default_factory=list)
    waiting: dict[Job, str] = field(default_factory=dict)
    guessing: set[str] = field(default_factory=set)

    def waiting_text(self) -> str:
        counts = Counter(
            (reason == _BEHIND_OTHERS, member.rule.name, reason)
            for job, reason in self.waiting.items()
            for member in members_of(job)
            if internals.rules.kind(member.rule) != "none" or member.output
        )
        lines = [
            printable(f"  {counted(counts[key], 'job')} of rule {key[1]}, which {key[2]}")
            for key in sorted(counts)[:_MOST_REASONS]
        ]
        if len(counts) > _MOST_REASONS:
            lines.append(f"  and {len(counts) - _MOST_REASONS} more rules")
        return "\n".join(["These wait for the next call:", *lines]) if lines else ""


def detach(
    workflow: Workflow,
    run: Run,
    renderer: Renderer,
    old_outputs: OldOutputs,
    reporter: Reporter,
    selection: Selection,
) -> None:
    """Old outputs stay until their jobs are collected."""
    graph = internals.dag.remaining_graph(workflow)
    plan = _make_plan(workflow, renderer, selection, graph, old_outputs)
    _announce(plan, reporter)
    if plan.steps:
        new = [job for job in graph if not old_outputs.is_pending(job)]
        old_outputs.note_submission(list(plan.steps))
        old_outputs.note_pending(list(plan.waiting))
        old_outputs.clear_now(filter(renderer.needs_clearing_first, plan.steps))
        try:
            _hand_over(workflow, run, plan)
        except (TaskError, SubmitError):
            old_outputs.give_up(new)
            raise
    else:
        logger.warning("No job can be handed over. Run the command without --condorssh-detach.")
    if waiting := plan.waiting_text():
        logger.warning(waiting)


def _announce(plan: Plan, reporter: Reporter) -> None:
    for rendering in plan.renderings:
        reporter.rendered(rendering)
    if plan.guessing:
        logger.warning(
            f"--default-resources cannot see the inputs of {some_of(sorted(plan.guessing))} yet. "
            "Their jobs start with `default_memory`, and get more if they need it."
        )


def _hand_over(workflow: Workflow, run: Run, plan: Plan) -> None:
    max_jobs = internals.scheduler.job_limit(workflow)
    dagman = run.detach(list(plan.steps.values()), max_jobs, workflow.execution_settings.keep_going)
    logger.warning(
        f"Handed {counted(len(plan.steps), 'job')} to DAGMan (job {dagman}). "
        f"This machine may now be switched off.\n{how_to_follow(run.id)}"
    )


def how_to_follow(run_id: str) -> str:
    return (
        f"  To follow:  condorctl-core queue, or condorctl-core why|logs|report {run_id}\n"
        "  To collect: the same command without --condorssh-detach or --force*, at any time\n"
        f"  To stop:    condorctl-core rm {run_id}"
    )


def _make_plan(
    workflow: Workflow,
    renderer: Renderer,
    selection: Selection,
    parents: dict[Job, set[Job]],
    old_outputs: OldOutputs,
) -> Plan:
    plan = Plan(selection.with_pack)
    order = list(TopologicalSorter(parents).static_order())
    for job in order:
        if reason := _obstacle(workflow, renderer, job, parents[job], plan):
            plan.waiting[job] = reason
    candidates = [job for job in order if job not in plan.waiting]
    old_outputs.check(candidates)
    makers = {parent for job in candidates for parent in parents[job]}
    with old_outputs.out_of_sight(candidates, list(makers)):
        renderer.refresh()
        selection.plan_dag(candidates, may_decide=renderer.project.config.scouts)
        _add_steps(workflow, renderer, plan, candidates, parents)
    # What a checkpoint adds may need any temp() file.
    if not any(member.rule.is_checkpoint for job in order for member in members_of(job)):
        _mark_expendable(workflow, plan)
    return plan


def _add_steps(
    workflow: Workflow,
    renderer: Renderer,
    plan: Plan,
    candidates: list[Job],
    parents: dict[Job, set[Job]],
) -> None:
    limits = internals.scheduler.resource_limits(workflow)
    for job in candidates:
        try:
            if not plan.waiting.keys().isdisjoint(parents[job]):
                raise _MustWaitError(_BEHIND_OTHERS)
            after = tuple(plan.steps[parent].task for parent in parents[job])
            first, *retries = _tries(renderer, job, plan, has_parents=bool(after))
        except _MustWaitError as reason:
            plan.waiting[job] = str(reason)
            continue
        plan.steps[job] = Step(first, tuple(retries), after, _throttle(job, limits))
        for member in members_of(job):
            renderer.expect_outputs(member, first)


def _mark_expendable(workflow: Workflow, plan: Plan) -> None:
    handed_over = {member for job in plan.steps for member in members_of(job)}
    renderings = {rendering.task: rendering for rendering in plan.renderings}
    for job, step in plan.steps.items():
        outputs = renderings[step.task].expendable.items()
        paths = (path for path, own in outputs if is_used_only_by(handed_over, workflow, *own))
        plan.steps[job] = replace(step, expendable=tuple(paths))


def _obstacle(
    workflow: Workflow, renderer: Renderer, job: Job, parents: set[Job], plan: Plan
) -> str | None:
    members = members_of(job)
    inputs = [file for member in members for file in member.input]
    if internals.scheduler.has_failed(workflow, job):
        return "has failed"
    if any(internals.files.is_flagged(file, "checkpoint_target") for file in inputs):
        return "depends on a checkpoint's result"
    if any(internals.jobs.awaits_queue(member) for member in members):
        return "takes its input from a queue"
    if any(map(renderer.makers.is_deleted_temp, inputs)):
        return "needs a temp() file that the last DAG has deleted"
    if job.is_local:
        return "runs on this machine"
    if any(
        internals.files.is_flagged(file, "update") for member in members for file in member.output
    ):
        return "updates an output in place"
    if not plan.waiting.keys().isdisjoint(parents):
        return _BEHIND_OTHERS
    makers = [member for parent in parents for member in members_of(parent)]
    by_products = {file for one in makers for file in (*one.log, one.benchmark) if file}
    if not by_products.isdisjoint(inputs):
        return "reads another job's log or benchmark"
    made = {file for one in makers for file in one.output}
    if any(CODE.fullmatch(file) for file in made.intersection(inputs)):
        return "has a script as input that is not made yet"
    return None


def _tries(renderer: Renderer, job: Job, plan: Plan, has_parents: bool) -> list[Task]:
    """The task for each attempt. Where the attempt changes nothing, it is the same object."""
    tasks: list[Task] = []
    previous: object = None
    for attempt in range(job.attempt, job.restart_times + 2):
        try:
            internals.jobs.evaluate_anew(job, attempt)
            values = [dict(member.resources.items()) for member in members_of(job)]
            if values == previous:
                tasks.append(tasks[-1])
                continue
            previous = values
            renderer.fetch_inputs(job)
            rendering = _render(renderer, job, plan)
        except _MustWaitError:
            raise
        except Exception as error:  # the rule's own code may raise anything
            if not has_parents:
                raise
            cause = str(error).strip().splitlines()[:1] or [type(error).__name__]
            raise _MustWaitError(f"cannot be worked out without its inputs: {cause[0]}") from None
        if not tasks:
            plan.renderings.append(rendering)
        tasks.append(rendering.task)
    return tasks


def _render(renderer: Renderer, job: Job, plan: Plan) -> Rendering:
    guessing = []
    for member in members_of(job):
        if internals.jobs.has_unknown_params(member):
            raise _MustWaitError("has params that read an input not yet made")
        unknown = internals.jobs.unknown_resources(member)
        guessed = internals.rules.guessed_resources(member.rule)
        if own := sorted(unknown - guessed, key=lambda name: "_mb" not in name):
            raise _MustWaitError(f"computes `{own[0]}` from an input not yet made")
        if unknown & guessed:
            guessing.append(member)
    rendering = renderer.render(job)
    scripts = (command.script for command in rendering.task.commands())
    is_opaque = any(internals.rules.kind(member.rule) != "shell" for member in guessing)
    if is_opaque or any(internals.jobs.UNKNOWN in script for script in scripts):
        raise _MustWaitError(_GUESSES_MATTER)
    plan.guessing.update(member.rule.name for member in guessing)
    request = plan.with_pack(job, rendering.task.request)
    return replace(rendering, task=replace(rendering.task, request=request))


def _throttle(job: Job, limits: dict[str, int]) -> Throttle | None:
    """DAGMan has one category for each job, so several limits of --resources share theirs."""
    uses = {name: job.resources.get(name) for name in limits}
    counts = [limits[name] // use for name, use in uses.items() if isinstance(use, int) and use > 0]
    return Throttle("resources", max(1, min(counts))) if counts else None
