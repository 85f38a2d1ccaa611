"""A job's state in plain words, with the next step."""

import math
import textwrap
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from condorctl_core.commands.control import read_submit_records
from condorctl_core.commands.layout import is_cache
from condorctl_core.commands.streams import remote_files, result_of
from condorctl_core.condor.schedd import read_defaults
from condorctl_core.condor.waiting import Kind, find_obstacle
from condorctl_core.model import paths, policy
from condorctl_core.model.endings import NO_REASON, End, Ending, judge, removal
from condorctl_core.model.holds import Cause
from condorctl_core.model.job import Job, how_to_release, how_to_step_in
from condorctl_core.model.policy import advice_for, is_fault
from condorctl_core.model.progress import State
from condorctl_core.model.records import Attempt
from condorctl_core.model.results import Result
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import Request
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.run.pool.context import Context
from condorctl_core.text import counted, printable, some_of
from condorctl_core.units import format_seconds

_STDERR_BYTES = 4096
_STDERR_LINES = 15
_NOT_FOUND = 127
_HOW_TO_CHANGE = {
    "command": "run `condorctl-core rm {}`, and submit it anew",
    "existing": "run `condorctl-core rm {}`, correct the submit file, and submit it anew",
    "workflow": "correct the rule's resources, stop Snakemake, and run the same command again",
}


def title(job: Job) -> str:
    name, others = job.tasks[0].title, len(job.tasks) - 1
    return printable(f"{name} and {others} more" if others else name)


def state_word(job: Job) -> str:
    # A run removes the job that it has given up, as DAGMan's policy does.
    was_given_up = any(t.failure and t.hold not in (None, Cause.USER.value) for t in job.tasks)
    if was_given_up or (job.progress.state is State.HELD and job.left_the_queue):
        return "failed"
    if job.progress.state is not State.EXITED:
        return str(job.progress.state.value)
    has_failed = job.progress.exit_code != 0 or any(t.failure for t in job.tasks)
    return "failed" if has_failed else "done"


def verdict(context: Context, job: Job) -> str:
    """What became of a job. For one that went wrong, with the end of its stderr."""
    counts = {"was evicted": job.progress.evicted, "went on from a checkpoint": job.resumed}
    past = " and ".join(
        f"{what} {counted(count, 'time')}" for what, count in counts.items() if count
    )
    lines = [_present(context, job)]
    if past:
        lines.append(f"It {past}.")
    if job.record.replaced_by:
        lines.append(f"It was resubmitted as {job.record.replaced_by}.")
    return "\n".join(lines)


def _present(context: Context, job: Job) -> str:
    progress, job_id = job.progress, job.shown_id
    place = f" on {progress.node}" if progress.node else ""
    if state_word(job) == "done":
        return f"{title(job)} succeeded{place} (job {job_id})."
    if progress.state is State.RUNNING:
        return "\n".join([f"{title(job)} is running{place} (job {job_id}).", *_requeues(job)])
    if progress.state is State.IDLE:
        return "\n".join([f"{title(job)} is waiting (job {job_id}).", *_requeues(job)])
    if progress.state is State.BLOCKED:
        return (
            f"{title(job)} waits for DAGMan: for an earlier job, or for room within --jobs. After "
            "a failure it starts only with --keep-going."
        )
    if progress.state is State.SKIPPED:
        return _skipped(context, job)
    end = _hold(context, job) if progress.state is State.HELD else _failure(context, job, place)
    # What a job prints of a stand-in would only mislead.
    was_misled = context.run.kind == "command" and job.tasks[0].failure
    parts = [f"{title(job)} {end.failure}", "" if was_misled else _stderr(context, job), end.advice]
    has_run = job.progress.state is State.EXITED or state_word(job) == "failed"
    if has_run and job.has_folder and not (job.record.is_foreign or job.record.visits):
        parts.append(how_to_step_in(job_id))
    return "\n".join(part for part in parts if part)


def why(context: Context, job: Job) -> str:
    """Like `verdict`, and it asks the pool about a job that waits."""
    if job.progress.state is not State.IDLE:
        return verdict(context, job)
    waited = format_seconds(max(0, time.time() - job.record.created))
    lines = [f"{title(job)} is waiting (job {job.record.job_id}), submitted {waited} ago."]
    lines += _requeues(job)
    is_explained = job.progress.requeue and is_fault(job.progress.requeue)
    return "\n".join(lines if is_explained else [*lines, _obstacle(context, job)])


def _requeues(job: Job) -> list[str]:
    if not (requeue := job.progress.requeue):
        return []
    times = counted(max(job.progress.evictions, 1), "time")
    story = f"It was put back in the queue {times}, last for this: {requeue.reason or NO_REASON}"
    return [story, advice_for(requeue)] if is_fault(requeue) else [story]


def _skipped(context: Context, job: Job) -> str:
    return (
        f"{title(job)} was not started, since an earlier job failed, the DAG was removed, or "
        f"HTCondor refused it. {_how_to_go_on_with_dag(context, job)}"
    )


def _how_to_go_on_with_dag(context: Context, job: Job) -> str:
    log = f"{context.config.remote_workdir}/{paths.dag_file(job.record.run)}.dagman.out"
    return f"DAGMan's log is {log}. Run `snakemake` again to go on."


def _failure(context: Context, job: Job, place: str) -> End:
    progress, job_id = job.progress, job.shown_id
    if recorded := next((t.failure for t in job.tasks if t.failure), None):
        return End(recorded, job.tasks[0].advice if context.run.kind == "command" else "")
    if progress.state is State.REMOVED:
        return removal(job_id, progress)
    if progress.state is State.LOST:
        fetch = f"`condorctl-core pull {job_id}` fetches what it left."
        return End(
            f"is not in the queue, and neither the log nor the history says why (job {job_id}).",
            _how_to_go_on_with_dag(context, job) if job.dagman else fetch,
        )
    how = f"signal {progress.signal}" if progress.signal else f"exit code {progress.exit_code}"
    end = End(f"failed{place} with {how} (job {job_id}).")
    if context.run.kind == "command" and job.record.is_open:
        result = result_of(context, job, 0)
        ending = Ending(job_id, progress, result, Request(), job.record.granted)
        judged = judge(ending, Attempt(), context.config.model_copy(update={"node_retries": 0}))
        end = judged if isinstance(judged, End) and judged.failure else end
        advice = "\n".join(filter(None, [end.advice, job.tasks[0].advice]))
        if progress.exit_code == _NOT_FOUND and not advice:
            advice = "A command was not found on the node. Bring it with --conda or --container."
        end = replace(end, advice="\n".join(filter(None, [advice, *_what_is_left(job, result)])))
    return end


def _what_is_left(job: Job, result: Result) -> Iterator[str]:
    def listed(files: Iterable[str]) -> str:
        shown = (file for file in files if not is_cache(file))
        return some_of([file.removeprefix(f"{job.tasks[0].workdir}/") for file in shown])

    if made := listed(path for path, one in result.made.items() if isinstance(one, StoredFile)):
        yield f"It left {made}, which `condorctl-core pull {job.shown_id}` fetches."
    if result.has_saved:
        yield f"`condorctl-core resubmit {job.shown_id}` goes on from its checkpoint."
    elif result.undeclared:
        yield (
            f"{listed(result.undeclared)} stayed on the node. --output brings such a file back, "
            "and --checkpoint-file keeps it for `resubmit`."
        )


def _hold(context: Context, job: Job) -> End:
    hold, job_id = job.progress.hold, job.shown_id
    assert hold
    cause = "" if hold.cause in (Cause.USER, Cause.UNKNOWN) else f", {hold.cause.value}"
    how = "was stopped" if job.left_the_queue else "is on hold"
    failure = f"{how}{cause} (job {job_id}): {hold.reason}"
    if job.awaits_release:
        return End(failure, "The pool is about to try it again, because of --auto-retry.")
    if hold.cause is Cause.USER:
        return End(failure, f"{advice_for(hold)} {how_to_release(job)}")
    if context.run.kind != "command":
        is_fixed_by_flags = hold.cause in (Cause.MEMORY, Cause.DISK, Cause.TIME)
        if context.run.kind == "existing" and is_fixed_by_flags:
            return End(failure, "Ask for more in the submit file, and submit it again.")
        return End(failure, advice_for(hold))
    again = f"`condorctl-core resubmit {job_id}"
    if shortage := policy.shortage_of(job.progress, job.record.granted):
        resource, had, wanted = shortage
        return End(failure, f"It had {had} MB. Give it more: {again} --{resource.name} {wanted}MB`")
    if hold.cause is Cause.TIME:
        minutes = math.ceil(2 * (job.record.runtime or 12 * 3600) / 60)
        return End(failure, f"Give it more time: {again} --runtime {minutes}m`")
    if hold.cause in (Cause.NODE, Cause.CONTACT, Cause.REFUSED, Cause.ACCESS_POINT_FULL):
        return End(failure, f"{advice_for(hold)} `condorctl-core release {job_id}` tries again.")
    return End(
        failure,
        f"{advice_for(hold)} `condorctl-core release {job_id}` tries the job again as it is. To "
        f"change it, run `condorctl-core rm {job_id}` and submit it anew.",
    )


def _stderr(context: Context, job: Job) -> str:
    files = remote_files(context, job, "stderr", job.tasks) if job.has_folder else []
    if not files:
        return ""
    requests = (words("print_from", _STDERR_BYTES, file) for file in files)
    lines = printable(context.access_point.call(in_workdir(*requests))).splitlines()
    return textwrap.indent("\n".join(lines[-_STDERR_LINES:]), "  ")


def _obstacle(context: Context, job: Job) -> str:
    fix = "Ask for less, or for something else."
    if context.run.kind == "command":
        fix = f"Change that with `condorctl-core resubmit {job.record.job_id}`, or submit anew."
    job_id = job.progress.pack_job if job.progress.pack else job.record.job_id
    if not job_id:
        return (
            "It is to share a job with other short rows, which is about to be queued. If this "
            f"lasts, `condorctl-core resubmit {job.shown_id}` runs it alone."
        )
    arch = context.arch or read_defaults(context.access_point).arch
    kind, text = find_obstacle(context.schedd, job_id, _request(context, job), arch)
    advice = {
        Kind.NO_SLOTS: " Some pools get machines only once jobs wait, so wait on.",
        Kind.TOO_MUCH: f" {fix}",
        Kind.SOFTWARE: "",
        Kind.CONDITIONS: "\nSome pools get other machines once jobs wait. Otherwise, to change "
        f"what it asks for, {_HOW_TO_CHANGE[context.run.kind].format(job.record.job_id)}. "
        "Requirements may also come from `submit_commands` in the pool's config.",
        Kind.REFUSED: " The site may want an attribute or a project name: see its documentation.",
        Kind.BUSY: " Nothing needs correcting, though a smaller request may start sooner. "
        "`condorctl-core check` shows what is idle.",
    }
    return text + advice[kind]


def _request(context: Context, job: Job) -> Request | None:
    if context.run.kind == "existing" or job.is_dagman:
        return None
    request = read_submit_records(context, [job])[0].submission.request
    return replace(
        request, machine=request.machine and context.config.machine_name(request.machine)
    )
