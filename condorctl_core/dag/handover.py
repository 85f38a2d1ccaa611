"""Gets a whole DAG to the access point: job folders, missing files, then DAGMan itself."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import resources

from condorctl_core.access_point import in_workdir, words
from condorctl_core.condor import submit
from condorctl_core.dag import text
from condorctl_core.dag.recognition import note_awaited_inputs
from condorctl_core.dag.step import Step
from condorctl_core.errors import RemoteError, SubmitError, TaskError
from condorctl_core.files import tars
from condorctl_core.files.snapshot import Awaited
from condorctl_core.model import paths
from condorctl_core.model.records import JobRecord, TaskRecord
from condorctl_core.pipeline.context import Context
from condorctl_core.pipeline.janitor import close_tasks
from condorctl_core.pipeline.job import Job, Ticket, new_id
from condorctl_core.pipeline.keeper import StoreKeeper
from condorctl_core.pipeline.parcel import Parcel, make_parcel
from condorctl_core.pipeline.preparer import Preparer
from condorctl_core.pipeline.queuer import submit_batch
from condorctl_core.pipeline.staging import Shipment, new_job, stage, upload
from condorctl_core.ssh.session import Payload
from condorctl_core.task import Task, TaskOutput
from condorctl_core.text import printable

_JOBS_PER_REQUEST = 500
_MOST_TRIAL_SUBMISSIONS = 50


class Handover:
    """`steps` are in an order in which they could run."""

    def __init__(
        self, context: Context, preparer: Preparer, keeper: StoreKeeper, steps: Sequence[Step]
    ) -> None:
        self._context = context
        self._preparer = preparer
        self._keeper = keeper
        self._steps = {new_id(): step for step in steps}
        self._ids = {step.task: job for job, step in self._steps.items()}
        record = JobRecord(new_id(), context.run.id, context.run.id, created=time.time())
        record.is_dagman, record.log = True, paths.dag_log(context.run.id)
        self._dagman = Job(record, [TaskRecord(record.id, 0, "", "DAGMan", "", is_open=False)])
        self._jobs: list[Job] = []
        self._offers: dict[Task, dict[str, str]] = {step.task: {} for step in steps}
        self._takers: dict[Task, set[str]] = {step.task: set() for step in steps}
        self._tried: set[object] = set()

    def hand_over(self, max_jobs: int | None, keep_going: bool) -> str:
        """Gives DAGMan's job id. If this fails, nothing has started."""
        context, ids = self._context, list(self._steps)
        for step in self._steps.values():
            self._preparer.start_builds(step.task)
        for job, step in self._steps.items():
            with _naming(step.task):
                self._prepare(job, step)
        context.digests.save()
        context.journal.save([self._dagman.record, *self._dagman.tasks])
        try:
            for start in range(0, len(ids), _JOBS_PER_REQUEST):
                self._send([self._shipment(job) for job in ids[start : start + _JOBS_PER_REQUEST]])
            self._submit(max_jobs, keep_going)
        except (TaskError, SubmitError):
            self._withdraw()
            raise
        finally:
            # This run waits for none of them.
            for step in self._steps.values():
                self._preparer.tickets.pop(step.task, None)
        return str(self._dagman.record.job_id)

    def _withdraw(self) -> None:
        for job in self._jobs:
            job.left_the_queue = True
        close_tasks(self._context, [(job, job.tasks) for job in (*self._jobs, self._dagman)])

    def _prepare(self, job: str, step: Step) -> None:
        if any(parent not in self._preparer.tickets for parent in step.parents()):
            raise TaskError("It needs a task that does not come before it in the DAG.")
        ticket = self._preparer.tickets[step.task] = Ticket(step.task)
        self._preparer.prepare(ticket)
        for path, entry in ticket.current.entries.items():
            source = step.task.inputs.get(path)
            if isinstance(entry, Awaited) and isinstance(source, TaskOutput):
                self._offers[source.task][entry.path] = entry.offer
                self._takers[source.task].add(f"{job} {entry.offer}\n")
        for parent in step.parents() if step.task.view else ():
            offer = self._offers[parent]["."] = f"lineage-{self._ids[parent]}"
            self._takers[parent].add(f"{job} {offer}\n")

    def _shipment(self, job_id: str) -> Shipment:
        context, step = self._context, self._steps[job_id]
        ticket = self._preparer.tickets[step.task]
        with _naming(step.task):
            parcel = self._parcel(job_id, step, ticket)
        job = new_job(context, [ticket], parcel)
        job.record.dagman, job.record.log = self._dagman.id, self._dagman.log
        job.record.parents = [self._ids[parent] for parent in step.parents()]
        note_awaited_inputs(job.tasks[0], ticket, self._ids)
        self._jobs.append(job)
        return job, parcel

    def _parcel(self, job_id: str, step: Step, ticket: Ticket) -> Parcel:
        config, run_id = self._context.config, self._context.run.id
        first = replace(ticket.current, offers=self._offers[step.task])
        files = {
            "counts": b"0 0\n",
            "takers": "".join(sorted(self._takers[step.task])).encode(),
            # HTCondor would not make an empty folder.
            "made/.keep": b"",
        }
        parcels, previous = [], None
        for number, task in enumerate((step.task, *step.retries)):
            if task is previous:
                continue
            parcel = make_parcel([first.for_rebuilt(task)], ticket.attempt, config, job_id)
            submit_text = text.node_text(parcel, task.request, config, run_id)
            files[f"try-{number}/manifest.tar"] = parcel.folder_files.pop("manifest.tar")
            files[f"try-{number}/job.sub"] = submit_text.encode()
            parcels.append(parcel)
            previous = task
        parcels[0].folder_files |= files
        return parcels[0]

    def _send(self, shipments: list[Shipment]) -> None:
        context = self._context
        missing, unreadable = stage(context, shipments)
        for job, reason in unreadable.items():
            raise TaskError(f"{printable(job.tasks[0].name)} cannot be handed over. {reason}")
        parcels = [parcel for _, parcel in shipments]
        needs = {digest: file for parcel in parcels for digest, file in parcel.needs.items()}
        uploads = {digest: needs[digest] for digest in missing}
        if not self._keeper.make_room(sum(file.size for file in uploads.values())):
            message = "The DAG's inputs do not fit within `store_limit`. Going beyond it."
            context.warn_once("beyond the store's limit", message)
        for digest in upload(context, self._keeper, parcels, uploads):
            name = printable(str(uploads[digest].origin))
            raise TaskError(f"{name} changed while it was sent. Try again once it is complete.")
        if preparations := [step for parcel in parcels for step in parcel.preparations]:
            context.access_point.call(in_workdir(*preparations))
        for job, parcel in shipments:
            self._try_out(job, parcel)

    def _try_out(self, job: Job, parcel: Parcel) -> None:
        """A mistake in a rule's request would otherwise show only when the laptop is gone."""
        own = submit.job_commands(parcel.submission, self._context.config)
        kind = tuple(item for item in own.items() if item[0] not in submit.SIZES)
        if kind in self._tried or len(self._tried) >= _MOST_TRIAL_SUBMISSIONS:
            return
        self._tried.add(kind)
        try:
            self._context.access_point.call(in_workdir(words("dag_try_node", job.id)))
        except RemoteError as error:
            raise SubmitError(
                f"HTCondor refuses the jobs of {printable(job.tasks[0].name)}, so nothing was "
                f"handed over. It says: {error.stderr}"
            ) from None

    def _submit(self, max_jobs: int | None, keep_going: bool) -> None:
        context, record, run_id = self._context, self._dagman.record, self._context.run.id
        lines = text.dag_text(self._steps, run_id, context.config.node_retries, keep_going)
        package = resources.files("condorctl_core")
        parts = "files/store.sh", "files/job_folders.sh", "dag/node.sh"
        script = (package.joinpath(name).read_bytes() for name in parts)
        dag = paths.dag_file(run_id)
        files = {dag: "\n".join([*lines, ""]).encode(), paths.node_script(run_id): b"".join(script)}
        options = ["-batch-name", f"condorssh-{run_id}", "-maxjobs", str(max_jobs or 0)]
        for command in text.manager_commands(record.id, context.config, run_id):
            options += ["-append", command]
        requests = words("receive_jobs", self._dagman.log), words("dag_prepare", dag, *options)
        context.access_point.call(in_workdir(*requests), Payload.of(tars.archive(files)))

        chosen = [f"submit_file={dag}.condor.sub"]
        refusal = context.access_point.patiently(
            lambda: submit_batch(context, [record], "", chosen)
        )
        if refusal is not None:
            raise SubmitError(
                f"HTCondor refuses to start DAGMan. The site may not allow it. It says: {refusal}"
            )
        for job in self._jobs:
            job.record.queued = record.queued
        context.journal.save(job.record for job in self._jobs)


@contextmanager
def _naming(task: Task) -> Iterator[None]:
    try:
        yield
    except TaskError as error:
        raise TaskError(f"{printable(task.title)} cannot be handed over. {error}") from None
