"""Lets the short rows of a sweep share jobs, with no help from the laptop.

Each row is queued as a job of its own first, and that stays its id and its way out. A small DAG
then runs packs, each of which has a first try at rows that still wait; see rows.sh. So a row whose
pack fails, or is never made, runs as it would have without packs.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from condorctl_core.condor.watcher import constraints
from condorctl_core.errors import CondorctlError, SubmitError, TaskError
from condorctl_core.model import paths, scouts
from condorctl_core.model.job import Job
from condorctl_core.model.policy import user_command_names
from condorctl_core.model.prepared import PreparedJob, PreparedTask
from condorctl_core.model.records import Attempt
from condorctl_core.model.task import Task
from condorctl_core.run.dag import dag_file
from condorctl_core.run.dag.handover import send_dag
from condorctl_core.run.machine.actions import ToPlan
from condorctl_core.run.pool.context import Context, new_id
from condorctl_core.run.prepare.job_preparer import prepare_job
from condorctl_core.run.prepare.staging import stage
from condorctl_core.run.workers.sending import packs

_PACKS_PER_REQUEST = 20
# Any other setting of the user's may be meant for each row's own job.
_FIT_FOR_A_PACK = {"requirements", "rank"}
_ABOUT_EACH_JOB = {
    *("max_idle", "max_materialize", "max_retries", "retry_until", "success_exit_code"),
    *("on_exit_hold", "on_exit_remove"),
}
_WATCHED_ROWS = 30
# A row that takes longer starts again alone, and so this much work may be lost in each pack.
_MOST_ROW_SECONDS = 4 * scouts.ENOUGH_SECONDS
# How long a pack waits for a slot. If it asks for more disk than its rows, there may be none.
_IDLE_SECONDS, _IDLE_SECONDS_IF_LARGER = 2 * 3600, 600

_log = logging.getLogger(__name__)


def plan(context: Context, tasks: Sequence[Task]) -> scouts.Pack:
    """Before their jobs are queued, since those must be able to make way for a pack."""
    count = sum(_can_share(context, task) for task in tasks)
    if context.run.pack and count:
        pack = scouts.Pack(context.run.pack)
    elif context.config.scouts:
        pack = scouts.pack_for_rows(count)
    else:
        pack = scouts.Pack(1)
    if context.run.pack > 1 and not count and len(tasks) > 1:
        _log.warning(
            "--pack has no effect here. Jobs with GPUs, checkpoints, options for condor_submit or "
            "HTCondor's own rules for retries each run alone."
        )
    context.packs_rows = pack.size > 1
    return pack


def _can_share(context: Context, task: Task) -> bool:
    request = task.request
    if not task.label or task.checkpoint or request.gpus.count or context.options:
        return False
    if user_command_names(request, context.config) & _ABOUT_EACH_JOB:
        return False
    # A row that is cut short with its pack runs again, and would meet its files in a shared folder.
    is_in_place = task.workdir.startswith("/")
    is_plain = not is_in_place and request.submit_commands.keys() <= _FIT_FOR_A_PACK
    return is_plain or bool(context.run.pack)


def offer_packs(
    context: Context, queued: Sequence[Job], tasks: Mapping[str, PreparedTask], pack: scouts.Pack
) -> None:
    """The jobs run whatever happens here. `tasks` are by label."""
    if pack.size == 1:
        return
    rows = {job: tasks[job.tasks[0].label] for job in queued if job.tasks[0].label in tasks}
    jobs = [job for job, prepared in rows.items() if _can_share(context, prepared.task)]
    plans = [ToPlan(n, _for_pack(rows[job], pack), Attempt(), None) for n, job in enumerate(jobs)]
    groups = {new_id(): group for group in packs(plans) if len(group) > 1}
    for name, group in groups.items():
        for place, member in enumerate(group):
            record = jobs[member.number].record
            record.pack, record.place_in_pack = name, place
    # By these, `clean` finds the packs' folders.
    context.journal.amend((job.record for job in jobs), "pack", "place_in_pack")
    try:
        _hand_over(context, jobs, groups, len(queued), pack)
    except CondorctlError as error:
        level = logging.WARNING if context.run.pack else logging.DEBUG
        _log.log(level, "Each row runs as a job of its own, since packing failed: %s", error)


def _for_pack(row: PreparedTask, pack: scouts.Pack) -> PreparedTask:
    """A row that is far slower than the scouts must not keep its fellows' results waiting."""
    task = row.snapshot.task
    runtime = task.request.runtime_seconds
    if pack.seconds:
        runtime = min(runtime or _MOST_ROW_SECONDS, _MOST_ROW_SECONDS)
    request = replace(
        task.request,
        pack=pack.size,
        pack_seconds=pack.seconds,
        runtime_seconds=runtime,
        auto_retry=False,
    )
    return replace(row, snapshot=replace(row.snapshot, task=replace(task, request=request)))


def _hand_over(
    context: Context,
    jobs: Sequence[Job],
    groups: Mapping[str, Sequence[ToPlan]],
    row_count: int,
    pack: scouts.Pack,
) -> None:
    names, steps = [], []
    for prepared in _staged(context, jobs, groups):
        names.append(prepared.id)
        steps += prepared.preparations
    if not names:
        return
    run_id = context.run.id
    watched = [job.id for job in jobs[:_WATCHED_ROWS]] if pack.seconds else []
    lines = dag_file.rows_text(names, watched, row_count, pack.size, run_id)
    submit_file = send_dag(context, lines, new_id(), max_jobs=None)
    batch = paths.batch_folder(run_id, new_id())
    receipt = context.schedd.submit(batch, "", [*steps, submit_file])
    if not receipt.job_ids:
        # They would keep the rows' files in the store.
        context.access_point.ask_about("job_delete", names)
        raise SubmitError(f"HTCondor did not start DAGMan. It says: {receipt.message}")


def _staged(
    context: Context, jobs: Sequence[Job], groups: Mapping[str, Sequence[ToPlan]]
) -> Iterator[PreparedJob]:
    """Their files are in the store, since each row has needed them."""
    names = list(groups)
    for start in range(0, len(names), _PACKS_PER_REQUEST):
        ready = []
        for name in names[start : start + _PACKS_PER_REQUEST]:
            members = {jobs[member.number]: member.prepared for member in groups[name]}
            # Rows that cannot share a job, as for the size of its manifest, run alone.
            with suppress(TaskError):
                ready.append(_prepared_pack(context, name, members))
        if ready:
            stage(context, ready)
        yield from ready


def _prepared_pack(context: Context, name: str, members: Mapping[Job, PreparedTask]) -> PreparedJob:
    snapshots = [prepared.snapshot for prepared in members.values()]
    pack = prepare_job(snapshots, Attempt(), context.config, name, python=context.python())
    disk_mb = pack.submission.request.disk_mb or 0
    is_larger = any(job.record.granted["disk"] < disk_mb for job in members)
    idle_seconds = _IDLE_SECONDS_IF_LARGER if is_larger and not context.run.pack else _IDLE_SECONDS
    texts = {
        "members": "".join(f"{job.id} {job.record.job_id}\n" for job in members),
        "selection": " || ".join(constraints(list(members))),
        "pack.sub": dag_file.row_pack_text(pack, idle_seconds, context.config, context.run.id),
    }
    pack.folder_files |= {file: text.encode() for file, text in texts.items()}
    return pack
