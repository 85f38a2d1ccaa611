"""Brings the results of a command's jobs to the laptop. They stay on the pool until `clean`."""

import logging
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from condorctl_core.commands import salvaging, summary_table
from condorctl_core.commands.existing import gathering
from condorctl_core.commands.layout import Wishes, for_its_try, is_cache, subfolder
from condorctl_core.commands.metrics import Metrics
from condorctl_core.commands.replacing import Replacing, explain_unseen
from condorctl_core.commands.tracking import Tracker, is_active, is_running
from condorctl_core.commands.tries import all_tries
from condorctl_core.commands.verdicts import state_word
from condorctl_core.condor.submit import plain_name
from condorctl_core.errors import ResultError, TaskError
from condorctl_core.laptop import disks, slashed
from condorctl_core.laptop.files import file_digest
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.laptop.slashed import path_of
from condorctl_core.model import paths
from condorctl_core.model.job import Job
from condorctl_core.model.progress import State
from condorctl_core.model.records import TaskRecord
from condorctl_core.model.results import Position, Report
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import Link
from condorctl_core.project.delivery import Delivery, bypass_names
from condorctl_core.project.placing import REPLACED, Placer, free_place, unused
from condorctl_core.remote.access_point import in_workdir
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.fetching import admission, download, fetch_reports
from condorctl_core.text import counted, printable, some_of

_JOBS_PER_ROUND = 500
_STAYED = (
    "Files outside a job's folder have stayed on the node: %s. To get one, write it below that."
)
_DELETED = "A job has deleted %s on its node only."
_SKIPPED = (
    "A job has looked into %s, and ran without what is in there, since that is not sent unasked. "
    "To send it, add --input. To run without it, add --leave-out."
)

_log = logging.getLogger(__name__)


@dataclass
class Pulled:
    folder: Path
    metrics: Metrics
    files: int = 0
    size: int = 0
    has_logs: bool = False
    table: Path | None = None
    checkpoints: list[Path] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # The files that each remark is about.
    remarks: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    replaced: list[Path] = field(default_factory=list)


@dataclass
class _Plan:
    """`places` has a folder and a name below it for each file and link, by its path in the task.

    `blocked` are the names whose places are not free.
    """

    job: Job
    task: TaskRecord
    report: Report
    places: dict[str, tuple[Path, str]] = field(default_factory=dict)
    blocked: list[str] = field(default_factory=list)
    is_whole: bool = True


def pull(tracker: Tracker, folder: Path | None, wishes: Wishes) -> Pulled:
    """Of a job that has not succeeded, it gives the checkpoint too. A workflow collects its own
    results, unless they are of a release whose jobs it no longer adopts."""
    context, jobs, first = tracker.context, tracker.jobs, tracker.jobs[0]
    is_workflow = context.run.kind == "workflow"
    number = first.record.cluster or first.record.run if is_workflow else tracker.first_id
    usual = f"{plain_name(first.tasks[0].name)}-{number}"
    pulled = Pulled(
        folder or Path("runs", usual if subfolder(first) else for_its_try(usual, first)),
        Metrics(jobs if is_sweep(tracker) else (), wishes.metrics),
    )
    unfinished = [job for job in jobs if state_word(job) != "done" and job.has_folder]
    if not (is_workflow or any(job.has_folder or is_active(job) for job in jobs)):
        raise ResultError("`condorctl-core clean` has deleted these results. Submit the job again.")
    _keep_tries_apart(tracker, pulled.folder, wishes, is_users=folder is not None)
    if is_sweep(tracker):
        _point_out_gaps(tracker, pulled.folder)
    pulled.checkpoints = salvaging.pull_checkpoints(tracker, unfinished, pulled.folder)
    # A pack is over within minutes, and each look into it takes a second.
    for job in (job for job in unfinished if not job.progress.pack):
        if is_running(job) or (is_workflow and job.progress.node):
            salvaging.pull_logs(tracker, job, pulled.folder)
            pulled.has_logs = True
    ready = [job for job in jobs if job.record.is_open and not is_active(job)]
    if is_workflow:
        ready = [job for job in ready if job.tasks[0].unkeyed is None and job.progress.node]
    if is_workflow and not (ready or pulled.has_logs or pulled.checkpoints):
        raise TaskError(
            "This job belongs to a workflow. Run the same `snakemake` command again to collect it."
        )
    if ready:
        _pull_results(context, ready, wishes, pulled)
    if pulled.has_logs and tracker.is_whole and is_sweep(tracker):
        _write_table(tracker, pulled)
    return pulled


def _write_table(tracker: Tracker, pulled: Pulled) -> None:
    for job in tracker.jobs:
        if not job.record.is_open:
            pulled.metrics.take_pulled(job, pulled.folder / subfolder(job))
    table = summary_table.render(tracker.jobs, pulled.folder, pulled.metrics)
    name = f"sweep-{tracker.first_id}.csv"
    _keep_if_edited(pulled.folder / name)
    if _write(table, pulled.folder, name):
        pulled.table = pulled.folder / name
        _sign_of_ours(pulled.table).touch()
    else:
        pulled.problems.append(f"Something is in the way of {name}. Move that away and pull again.")


def _keep_if_edited(table: Path) -> None:
    if table.is_file() and not _sign_of_ours(table).exists():
        copy = unused(table.with_name(f"edited-{table.name}"), like=table)
        shutil.copyfile(table, copy)
        notice = "%s may have your edits, so that version is kept as %s."
        _log.warning(notice, printable(str(table)), printable(copy.name))


def _sign_of_ours(table: Path) -> Path:
    """An empty file that exists if `pull` has written a table with these contents."""
    folder = cache_folder() / "tables"
    folder.mkdir(exist_ok=True)
    return folder / file_digest(table)


def is_sweep(tracker: Tracker) -> bool:
    return tracker.context.run.kind == "command" and bool(subfolder(tracker.jobs[0]))


def _keep_tries_apart(tracker: Tracker, top: Path, wishes: Wishes, is_users: bool) -> None:
    """What a failed try has left would pass for a result of the one that succeeded."""
    tries = _other_tries(tracker, top)
    if tries and is_users and not is_sweep(tracker):
        _log.warning(
            "%s also has the files of another try (%s), and those that this try does not "
            "replace stay. To see only this try's, give another --local-out.",
            *(printable(str(top)), tries[""]),
        )
        return
    tops = [top, *(routed for _, routed in wishes.routes if is_sweep(tracker))]
    folders = {one / own: name for own, name in tries.items() for one in tops}
    moved = [
        str(folder.rename(unused(Path(f"{folder}.{name}"))))
        for folder, name in folders.items()
        if folder.is_dir()
    ]
    if moved:
        _log.warning("The files of earlier tries are now in %s.", some_of(moved))


def _other_tries(tracker: Tracker, top: Path) -> dict[str, str]:
    """The subfolders that are about to be filled, with the try that is there already."""
    if tracker.context.run.kind != "command":
        return {}
    records = all_tries(tracker.context.journal, tracker.context.run)
    logs = {f"job-{record.job_id}.out" for record in records}
    logs -= {f"job-{job.record.job_id}.out" for job in tracker.jobs}
    tries = {}
    for job in tracker.jobs:
        folder = top / subfolder(job)
        has_files = job.has_folder and (is_running(job) or not is_active(job))
        if has_files and folder.is_dir() and (found := logs.intersection(os.listdir(folder))):
            tries[subfolder(job)] = max(found).removesuffix(".out")
    return tries


def _point_out_gaps(tracker: Tracker, top: Path) -> None:
    """Where the rows' folders will not hold what the table says."""
    own = f"sweep-{tracker.sweep_id()}.csv"
    others = [table.name for table in sorted(top.glob("sweep-*.csv")) if table.name != own]
    if others and not (top / own).exists():
        _log.warning(
            "%s has the results of another sweep (%s), and files of the same name replace them. "
            "Give each sweep a --local-out of its own.",
            *(printable(str(top)), some_of(others)),
        )
    cleaned = [job for job in tracker.jobs if not (job.has_folder or is_active(job))]
    if lacking := [job for job in cleaned if not (top / subfolder(job)).is_dir()]:
        _log.warning(
            "%s lacks the results of %s, which `clean` has deleted from the pool. If you have "
            "pulled them before, give that folder as --local-out.",
            *(printable(str(top)), counted(len(lacking), "job")),
        )


def _pull_results(context: Context, ready: list[Job], wishes: Wishes, pulled: Pulled) -> None:
    pulled.has_logs = True
    pulled.folder.mkdir(parents=True, exist_ok=True)
    if context.run.kind == "existing":
        _pull_existing(context, ready, wishes, pulled)
    else:
        for start in range(0, len(ready), _JOBS_PER_ROUND):
            _pull_round(context, ready[start : start + _JOBS_PER_ROUND], wishes, pulled)
        for first in {job.log: job for job in reversed(ready)}.values():
            log = context.access_point.ask("print_from", "+1", first.log)
            _write(log, pulled.folder, f"job-{first.record.cluster}.log")
    for remark, names in pulled.remarks.items():
        if names:
            _log.warning(remark, some_of(sorted(names)))
    if pulled.replaced:
        kept = some_of([slashed.relpath(file) for file in pulled.replaced])
        _log.warning("Results have replaced files of yours, which are kept as %s.", printable(kept))
    for pattern in wishes.unmet():
        _log.warning("No result matches --output %s.", printable(pattern))


def _pull_existing(context: Context, jobs: list[Job], wishes: Wishes, pulled: Pulled) -> None:
    """The jobs may share folders and logs, so the first one brings the files of all."""
    context.access_point.call(in_workdir(*gathering(context, jobs)))
    [plan] = _deliver(context, jobs[:1], wishes, pulled)
    if not pulled.problems:
        # The originals are still in their folder, so the store need not keep copies.
        own = paths.job_folder(jobs[0].id)
        context.access_point.ask("rm", "-rf", f"{own}/needs", f"{own}/out")
        context.store.drop({file.digest for file in plan.report.result.stored_files()})
    _mark_collected(context, jobs if plan.is_whole else [])


def _pull_round(context: Context, jobs: list[Job], wishes: Wishes, pulled: Pulled) -> None:
    plans = _deliver(context, jobs, wishes, pulled)
    lacking = {plan.job.id for plan in plans if not plan.is_whole}
    _mark_collected(context, [job for job in jobs if job.id not in lacking])


def _deliver(context: Context, jobs: list[Job], wishes: Wishes, pulled: Pulled) -> list[_Plan]:
    scratch = context.folder / "incoming"
    scratch.mkdir(parents=True, exist_ok=True)
    tasks = [(job, task) for job in jobs for task in job.tasks]
    with tempfile.TemporaryDirectory(dir=scratch) as streams:
        reports = fetch_reports(
            context.access_point,
            {Position(job.id, task.position) for job, task in tasks},
            lambda position, name: Path(streams, f"{position.job}.{name}"),
        )
        plans = [_Plan(job, task, reports[Position(job.id, task.position)]) for job, task in tasks]
        for plan in plans:
            _check_result(plan, pulled)
            _choose_places(plan, context.run.kind, wishes, pulled)
            if context.run.kind == "command":
                _keep_streams(plan, Path(streams), pulled.folder)
    deliveries = [
        Delivery(
            f"{plan.job.id}.{plan.task.position}",
            plan.report.result.made,
            {path: top / name for path, (top, name) in plan.places.items()},
            scratch,
        )
        for plan in plans
    ]
    requests = admission((plan.job.id, plan.report.result) for plan in plans)
    for delivery in deliveries:
        delivery.prepare()
    incomplete = download(context.store, deliveries, requests)
    for plan, delivery in zip(plans, deliveries, strict=True):
        if delivery in incomplete:
            delivery.discard()
            _fail(plan, pulled, "An output was damaged or deleted. Run `condorctl-core resubmit`.")
        else:
            _place(context, plan, delivery, pulled)
        if plan.blocked:
            _fail(plan, pulled, _about_blocked(plan))
    return plans


def _keep_streams(plan: _Plan, streams: Path, top: Path) -> None:
    files = {"out": streams / f"{plan.job.id}.stdout", "err": streams / f"{plan.job.id}.stderr"}
    for number, file in enumerate(plan.report.earlier_transcripts, 1):
        files[f"try-{number}"] = file
    for suffix, file in files.items():
        file.touch()
        name = f"{subfolder(plan.job)}job-{plan.job.record.job_id}.{suffix}"
        if not _keep(file, top, name):
            plan.blocked.append(name)


def _about_blocked(plan: _Plan) -> str:
    return printable(
        f"Something is in the way of {some_of(plan.blocked)}, which is still only on the pool. "
        f"Move that away and run `condorctl-core pull {plan.job.record.job_id}`, or give it "
        "another --local-out."
    )


def _place(context: Context, plan: _Plan, delivery: Delivery, pulled: Pulled) -> None:
    job_id, result = str(plan.job.record.job_id), plan.report.result
    replaced = Path(context.run.folder, REPLACED, f"job-{job_id}")
    judge = Replacing(context, plan.job, result).judge
    placer = Placer(job_id, plan.task.workdir, replaced, judge, result.traces.changed)

    def put(path: str, file: Path) -> None:
        top, name = plan.places[path]
        pulled.metrics.take(plan.job, name, file)
        if not placer.put(file, top, name):
            plan.blocked.append(name)

    delivery.hand_over(put)
    sizes = [file.size for _, file in delivery.files()]
    pulled.files += len(sizes)
    pulled.size += sum(sizes)
    pulled.replaced += [replaced / name for name in placer.moved]
    if placer.unseen:
        _fail(plan, pulled, explain_unseen(plan.job, placer.unseen))


def _check_result(plan: _Plan, pulled: Pulled) -> None:
    job, result = plan.job, plan.report.result
    if plan.report.problem:
        _fail(plan, pulled, plan.report.problem)
    elif result.fault:
        _fail(plan, pulled, f"The node {result.fault}. Run `condorctl-core resubmit`.")
    elif job.progress.exit_code == 0 and result.exit_code is None and not job.record.is_foreign:
        _fail(plan, pulled, "Its result is missing. Run `condorctl-core resubmit`.")


def _choose_places(plan: _Plan, kind: str, wishes: Wishes, pulled: Pulled) -> None:
    job, result = plan.job, plan.report.result
    prefix = "" if job.record.is_foreign else f"{plan.task.workdir}/"
    row = "" if kind == "workflow" else subfolder(job)
    if kind == "command" and not (prefix.startswith("/") or result.traces.has_met_a_stand_in):
        strays = [path for path in result.undeclared if not path.startswith(prefix)]
        deleted = [path for path in result.traces.deleted if os.path.lexists(path_of(path))]
        for remark, found in (
            (_STAYED, strays),
            (_DELETED, deleted),
            (_SKIPPED, result.traces.skipped),
        ):
            pulled.remarks[remark] |= {
                slashed.relpath(path_of(one), path_of(prefix)) for one in found
            }
    wanted: dict[Path, dict[str, str]] = defaultdict(dict)
    for path, entry in sorted(result.made.items()):
        is_result = kind == "workflow" or path.startswith(prefix)
        if not (is_result and isinstance(entry, StoredFile | Link)):
            continue
        name = path.removeprefix(prefix)
        if is_cache(name) and not any(map(is_cache, wishes.patterns)):
            continue
        top = wishes.folder_for(name, pulled.folder)
        if top is None:
            plan.is_whole = False
        else:
            wanted[top][name] = path
    for top, files in wanted.items():
        _name_places(plan, files, top, row)


def _name_places(plan: _Plan, files: dict[str, str], top: Path, row: str) -> None:
    """`files` has their paths in the task, by the names that they have there."""
    if others := disks.other_names(files, top):
        _log.warning(disks.about_other_names(others))
        bypass_names(plan.report.result.made, {files[name] for name in others})
    for name, path in files.items():
        name = others.get(name, name)
        if free_place(top, row + name):
            plan.places[path] = top / row, name
        else:
            plan.blocked.append(row + name)


def _fail(plan: _Plan, pulled: Pulled, problem: str) -> None:
    plan.is_whole = False
    pulled.problems.append(f"Job {plan.job.record.job_id}: {problem}")


def _write(data: bytes, top: Path, name: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "data").write_bytes(data)
        return _keep(Path(scratch, "data"), top, name)


def _keep(file: Path, top: Path, name: str) -> bool:
    place = free_place(top, name)
    if place:
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=place.parent, prefix=".condorssh-") as beside:
            Path(shutil.copyfile(file, Path(beside, "part"))).replace(place)
    return place is not None


def _mark_collected(context: Context, jobs: Sequence[Job]) -> None:
    """A held job may still go on, and make more."""
    over = [job for job in jobs if job.progress.state is not State.HELD]
    for job in over:
        job.record.is_collected = True
    context.journal.amend((job.record for job in over), "is_collected")
