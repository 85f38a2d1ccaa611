"""Gets a whole DAG to the access point: job folders, missing files, then DAGMan itself."""

import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import resources

from condorctl_core.condor import submit
from condorctl_core.errors import RemoteError, SubmitError, TaskError
from condorctl_core.laptop import tars
from condorctl_core.model import paths
from condorctl_core.model.dag_inputs import note_awaited_inputs
from condorctl_core.model.job import Job
from condorctl_core.model.prepared import Maker, Predecessor, PreparedJob, PreparedTask
from condorctl_core.model.records import Attempt, JobRecord, Record, TaskRecord
from condorctl_core.model.snapshot import Awaited, Snapshot
from condorctl_core.model.task import Task, TaskOutput
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.remote.ssh.session import Payload
from condorctl_core.run.dag import dag_file
from condorctl_core.run.dag.packs import companions, members_text
from condorctl_core.run.dag.step import Step
from condorctl_core.run.machine import learning
from condorctl_core.run.machine.actions import ToPlan
from condorctl_core.run.machine.messages import InputsChanged, NotSent, Sent, StoreIsFull
from condorctl_core.run.pool.context import Context, new_id
from condorctl_core.run.pool.targeting import Targeting
from condorctl_core.run.prepare.job_preparer import prepare_job
from condorctl_core.run.prepare.staging import new_job, stage
from condorctl_core.run.prepare.task_preparer import Preparer
from condorctl_core.run.workers.dispatch import Workers
from condorctl_core.run.workers.sending import packs
from condorctl_core.text import printable

_JOBS_PER_REQUEST = 500
_PACKS_PER_REQUEST = 20
_MOST_TRIAL_SUBMISSIONS = 50
_SCRIPT = (
    *("remote/store.sh", "remote/job_folders.sh", "remote/kept_folders.sh"),
    *("run/dag/packs.sh", "run/dag/rows.sh", "run/dag/node.sh"),
)


class Handover:
    """`steps` are in an order in which they could run. Their jobs are never this run's to follow,
    so they pass the machine by. `save` writes to the journal."""

    def __init__(
        self,
        context: Context,
        preparer: Preparer,
        workers: Workers,
        save: Callable[[Sequence[Record]], None],
        predecessor: Callable[[PreparedTask], Predecessor | None],
        steps: Sequence[Step],
    ) -> None:
        self._context = context
        self._preparer = preparer
        self._targeting = Targeting(context)
        self._workers = workers
        self._save = save
        self._predecessor = predecessor
        self._prepared: dict[Task, PreparedTask] = {}
        self._steps = {new_id(): step for step in steps}
        self._ids = {step.task: job for job, step in self._steps.items()}
        record = JobRecord(new_id(), context.run.id, context.run.id, created=time.time())
        record.is_dagman, record.log = True, paths.dag_log(context.run.id)
        self._dagman = Job(record, [TaskRecord(record.id, 0, "", "DAGMan", "", is_open=False)])
        self._jobs: list[Job] = []
        self._offers: dict[Task, dict[str, str]] = {step.task: {} for step in steps}
        self._takers: dict[Task, set[str]] = {step.task: set() for step in steps}
        self._tried: set[object] = set()
        self._rules = {rule.name: rule for rule in context.journal.rules_of(context.run.project)}
        self._plans: list[ToPlan] = []
        self._packs: dict[str, list[str]] = {}

    def hand_over(self, max_jobs: int | None, keep_going: bool) -> str:
        """Gives DAGMan's job id. If this fails, nothing has started."""
        context, ids = self._context, list(self._steps)
        for step in self._steps.values():
            self._preparer.start_builds(step.task)
        for job, step in self._steps.items():
            with _naming(step.task):
                self._prepare(job, step)
        context.digests.save()
        self._save([self._dagman.record, *self._dagman.tasks])
        try:
            for start in range(0, len(ids), _JOBS_PER_REQUEST):
                self._send(dict(map(self._job, ids[start : start + _JOBS_PER_REQUEST])))
            self._send_packs(keep_going)
            self._submit(max_jobs, keep_going)
        except (TaskError, SubmitError):
            self._withdraw()
            raise
        return str(self._dagman.record.job_id)

    def _withdraw(self) -> None:
        jobs = [*self._jobs, self._dagman]
        tasks = [task for job in jobs for task in job.tasks]
        for task in tasks:
            task.is_open = False
        self._save(tasks)
        self._context.access_point.ask_about("job_delete", (job.id for job in jobs))
        for job in jobs:
            job.record.is_open = False
        self._save([job.record for job in jobs])

    def _prepare(self, job: str, step: Step) -> None:
        if any(parent not in self._prepared for parent in step.parents()):
            raise TaskError("It needs a task that does not come before it in the DAG.")
        makers = {parent: Maker(key=self._prepared[parent].key) for parent in step.parents()}
        prepared = self._prepared[step.task] = self._preparer.prepare(step.task, makers)
        for path, entry in prepared.snapshot.entries.items():
            source = step.task.inputs.get(path)
            if isinstance(entry, Awaited) and isinstance(source, TaskOutput):
                self._offers[source.task][entry.path] = entry.offer
                self._takers[source.task].add(f"{job} {entry.offer}\n")
        for path in step.expendable:
            self._offers[step.task][path] = Awaited(prepared.key, path).offer
        if not step.task.view:
            return
        for parent in step.parents():
            offer = self._offers[parent]["."] = self._lineage(parent)
            self._takers[parent].add(f"{job} {offer}\n")

    def _lineage(self, task: Task) -> str:
        return f"lineage-{self._ids[task]}"

    def _snapshot(self, step: Step) -> Snapshot:
        lineages = tuple(sorted(map(self._lineage, step.parents())))
        snapshot = self._prepared[step.task].snapshot
        return replace(snapshot, offers=self._offers[step.task], lineages=lineages)

    def _plan(self, step: Step) -> ToPlan:
        task, prepared = step.task, self._prepared[step.task]
        attempt = learning.remembered(self._rules.get(task.name), task, self._context.config)
        if attempt != Attempt():
            self._context.warn_once(f"{task.name} remembered", learning.notice(task, attempt))
        self._plans.append(
            ToPlan(len(self._plans), prepared, attempt, None, self._predecessor(prepared))
        )
        return self._plans[-1]

    def _job(self, job_id: str) -> tuple[Job, PreparedJob]:
        context, step = self._context, self._steps[job_id]
        plan = self._plan(step)
        prepared = plan.prepared
        with _naming(step.task):
            ready_job = self._prepared_job(job_id, step, plan)
        job = new_job(context, [prepared], plan.attempt, ready_job)
        job.record.dagman, job.record.log = self._dagman.id, self._dagman.log
        job.record.parents = [self._ids[parent] for parent in step.parents()]
        job.tasks[0].expendable = list(step.expendable)
        note_awaited_inputs(job.tasks[0], prepared, self._ids)
        self._jobs.append(job)
        return job, ready_job

    def _prepared_job(self, job_id: str, step: Step, plan: ToPlan) -> PreparedJob:
        config, first = self._context.config, self._snapshot(step)
        files = {
            "counts": b"0 0\n",
            "takers": "".join(sorted(self._takers[step.task])).encode(),
            # HTCondor would not make an empty folder.
            "made/.keep": b"",
        }
        if step.expendable:
            offers = (self._offers[step.task][path] for path in step.expendable)
            files["expendable"] = "".join(f"{offer}\n" for offer in offers).encode()
        ready, previous, python = [], None, self._context.python()
        for number, task in enumerate((step.task, *step.retries)):
            if task is previous:
                continue
            snapshots = [first.for_rebuilt(task)]
            ready_job = prepare_job(
                snapshots, plan.attempt, config, job_id, plan.predecessor, python
            )
            files |= self._files_of_a_try(number, ready_job, task)
            ready.append(ready_job)
            previous = task
        ready[0].folder_files |= files
        return ready[0]

    def _files_of_a_try(self, number: int, job: PreparedJob, task: Task) -> dict[str, bytes]:
        job.submission = self._targeting.for_its_software(job.submission)
        submit_text = dag_file.node_text(
            job, task.request, self._context.config, self._context.run.id
        )
        return {
            f"try-{number}/manifest.tar": job.folder_files.pop("manifest.tar"),
            f"try-{number}/job.sub": submit_text.encode(),
        }

    def _send_packs(self, keep_going: bool) -> None:
        """Their files are in the store by now, since each member has a job of its own too."""
        context, ids, steps = self._context, list(self._steps), list(self._steps.values())
        groups = companions(steps, keep_going)
        found = (pack for group in groups for pack in packs([self._plans[at] for at in group]))
        planned = [(new_id(), pack) for pack in found if len(pack) > 1]
        if not planned:
            return
        listing = "".join(f"{name}\n" for name, _ in planned).encode()
        archive = tars.compressed({paths.in_job(self._dagman.id, "packs"): listing})
        request = words("receive_jobs", paths.event_log(context.run.id))
        context.access_point.call(in_workdir(request), Payload.of(archive))
        for start in range(0, len(planned), _PACKS_PER_REQUEST):
            ready = []
            for name, pack in planned[start : start + _PACKS_PER_REQUEST]:
                members = {ids[plan.number]: steps[plan.number] for plan in pack}
                # Tasks that cannot share a job, as for the size of its manifest, run alone.
                with suppress(TaskError):
                    ready.append(self._prepared_pack(name, members, pack[0].attempt))
                    self._packs[name] = list(members)
            if ready:
                stage(context, ready)
                self._run_preparations(ready)

    def _prepared_pack(self, name: str, members: dict[str, Step], attempt: Attempt) -> PreparedJob:
        snapshots = list(map(self._snapshot, members.values()))
        job = prepare_job(
            snapshots, attempt, self._context.config, name, python=self._context.python()
        )
        files = self._files_of_a_try(0, job, snapshots[0].task)
        job.folder_files |= files | {"members": members_text(members)}
        return job

    def _run_preparations(self, jobs: Sequence[PreparedJob]) -> None:
        if preparations := [step for job in jobs for step in job.preparations]:
            self._context.access_point.call(in_workdir(*preparations))

    def _send(self, jobs: dict[Job, PreparedJob]) -> None:
        self._save([*(job.record for job in jobs), *(job.tasks[0] for job in jobs)])
        resumed = self._transfer(list(jobs.values()))
        self._run_preparations(list(jobs.values()))
        for job, prepared in jobs.items():
            if prepared.predecessor and job.id in resumed:
                job.record.resumed_at_start = prepared.predecessor.resumed + 1
            self._try_out(job, prepared)

    def _transfer(self, jobs: Sequence[PreparedJob], exempt: Container[str] = ()) -> Container[str]:
        """Gives the ids of those that start from a checkpoint."""
        match next(self._workers.sending.transfer(jobs, exempt, in_waves=False)):
            case NotSent(job_ids, reason):
                name = printable(self._steps[job_ids[0]].task.name)
                raise TaskError(f"{name} cannot be handed over. {reason}")
            case InputsChanged(_, digests):
                files = (file for job in jobs for file in job.needs.values())
                name = printable(str(next(file.origin for file in files if file.digest in digests)))
                raise TaskError(f"{name} changed while it was sent. Try again once it is complete.")
            case StoreIsFull(job_ids):
                message = "The DAG's inputs do not fit within `store_limit`. Going beyond it."
                self._context.warn_once("beyond the store's limit", message)
                return self._transfer(jobs, exempt=job_ids)
            case Sent(_, resumed):
                return resumed

    def _try_out(self, job: Job, prepared: PreparedJob) -> None:
        """A mistake in a rule's request would otherwise show only when the laptop is gone."""
        commands = submit.job_commands(prepared.submission, self._context.config)
        kind = tuple((name, value) for name, value in commands.items() if name not in submit.SIZES)
        if kind in self._tried or len(self._tried) >= _MOST_TRIAL_SUBMISSIONS:
            return
        self._tried.add(kind)
        try:
            self._context.access_point.ask("dag_try_node", job.id)
        except RemoteError as error:
            raise SubmitError(
                f"HTCondor refuses the jobs of {printable(job.tasks[0].name)}, so nothing was "
                f"handed over. It says: {error.stderr}"
            ) from None

    def _submit(self, max_jobs: int | None, keep_going: bool) -> None:
        context, record, run_id = self._context, self._dagman.record, self._context.run.id
        retries = context.config.node_retries
        lines = dag_file.dag_text(self._steps, self._packs, run_id, retries, keep_going)
        submit_file = send_dag(context, lines, record.id, max_jobs)

        answer = None
        while not (answer and (answer.job_ids or answer.refusal is not None)):
            record.batch = paths.batch_folder(run_id, new_id())
            self._save([record])
            answer = self._workers.queuing.submit([record], "", [submit_file])
        if not answer.job_ids:
            raise SubmitError(
                f"HTCondor refuses to start DAGMan. The site may not allow it. It says: "
                f"{answer.refusal}"
            )
        record.cluster, record.proc = answer.job_ids[record.id]
        records = [record, *(job.record for job in self._jobs)]
        for queued in records:
            queued.queued = answer.time
        self._save(records)


def send_dag(context: Context, lines: Iterable[str], job_id: str, max_jobs: int | None) -> str:
    """Gives the preparation with which a submission queues DAGMan's own job, as `job_id`."""
    run_id, package = context.run.id, resources.files("condorctl_core")
    script = (package.joinpath(name).read_bytes() for name in _SCRIPT)
    dag = paths.dag_file(run_id)
    files = {dag: "\n".join([*lines, ""]).encode(), paths.node_script(run_id): b"".join(script)}
    options = ["-batch-name", f"condorssh-{run_id}", "-maxjobs", str(max_jobs or 0)]
    for command in dag_file.manager_commands(job_id, context.config, run_id):
        options += ["-append", command]
    requests = words("receive_jobs", paths.dag_log(run_id)), words("dag_prepare", dag, *options)
    context.access_point.call(in_workdir(*requests), Payload.of(tars.compressed(files)))
    return f"submit_file={dag}.condor.sub"


@contextmanager
def _naming(task: Task) -> Iterator[None]:
    try:
        yield
    except TaskError as error:
        raise TaskError(f"{printable(task.title)} cannot be handed over. {error}") from None
