"""Queues the tasks of one command, and leaves them there."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from condorctl_core.access_point import AccessPoint, words
from condorctl_core.condor.submit import Submission, plain_name, render
from condorctl_core.config import Config
from condorctl_core.errors import LinkError, SubmitError
from condorctl_core.files.digests import DigestCache
from condorctl_core.files.traffic import Traffic
from condorctl_core.jobs.program import Probe
from condorctl_core.liveness import SignOfLife
from condorctl_core.outcome import Outcome
from condorctl_core.pipeline.builder import Builder
from condorctl_core.pipeline.context import Context
from condorctl_core.pipeline.janitor import close_tasks
from condorctl_core.pipeline.job import Job, Ticket, new_id
from condorctl_core.pipeline.keeper import StoreKeeper
from condorctl_core.pipeline.opening import close_context, open_context
from condorctl_core.pipeline.parcel import Parcel, make_parcel
from condorctl_core.pipeline.preparer import Preparer
from condorctl_core.pipeline.sender import Sender
from condorctl_core.pool_files import lending
from condorctl_core.run import Run
from condorctl_core.task import Task
from condorctl_core.text import counted, printable

ORDER_FILE = "order.json"

# The keys of a config that shape submit text.
_POLICY_KEYS = {
    *("extra_submit_attributes", "submit_commands", "runtime_attribute"),
    *("gpu_tiers", "gpu_pin", "host_domain", "required_arch"),
}


@dataclass(frozen=True)
class Order:
    """All that it takes to submit a job again. It lies in the job's folder, not in the journal."""

    submission: Submission
    policy: dict[str, Any]
    options: tuple[str, ...]

    @classmethod
    def of(cls, submission: Submission, config: Config, options: Sequence[str]) -> "Order":
        policy = config.model_dump(mode="json", include=_POLICY_KEYS)
        return cls(replace(submission, name=plain_name(submission.name)), policy, tuple(options))

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()


@dataclass
class Submitted:
    """Hears what the sender has to say. Nothing is tried again: the user is there to decide."""

    context: Context
    jobs: list[Job] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def staged(self, jobs: list[Job]) -> None:
        """The journal is all that needs to know."""

    def queued(self, jobs: list[Job]) -> None:
        self.jobs += jobs

    def refused(self, jobs: list[Job], reason: str) -> None:
        close_tasks(self.context, [(job, job.tasks) for job in jobs])
        self.problems.append(f"{counted(len(jobs), 'job')} could not be submitted. {reason}")

    def inputs_changed(self, jobs: list[Job], digests: set[str]) -> None:
        tickets = (ticket for job in jobs for ticket in job.waiting.values())
        files = (file for ticket in tickets for file in ticket.current.stored_files())
        origins = [file.origin for file in files if file.digest in digests and file.origin]
        for origin in origins:
            self.context.digests.forget(origin)
        name = printable(str(origins[0])) if origins else "An input"
        self.refused(jobs, f"{name} changed while it was sent. Submit again once it is complete.")

    def unsendable(self, tickets: list[Ticket], reason: str) -> None:
        self.problems.append(reason)

    def postpone(self, jobs: list[Job], limit: str) -> bool:
        if limit == "store":
            advice = "Pull finished jobs, and run `condorctl-core clean`."
            self.context.warn_once(limit, f"The store goes beyond `store_limit`. {advice}")
        return False

    def raise_problems(self) -> None:
        if self.problems:
            raise SubmitError("\n".join(list(dict.fromkeys(self.problems))[:5]))


@contextmanager
def new_run(
    access_point: AccessPoint, kind: str, traffic: Traffic | None = None, schedd: str | None = None
) -> Iterator[Context]:
    """While it lasts, no other command takes the run's unanswered submissions for lost."""
    if schedd:
        access_point.config = access_point.config.model_copy(update={"schedd": schedd})
    context = open_context(access_point, kind, traffic=traffic)
    sign_of_life = SignOfLife(context.run.id)
    try:
        context.journal.save([context.run])
        yield context
    except LinkError as error:
        raise LinkError(
            f"{error} Before you submit again, `condorctl-core queue` shows whether the job "
            "reached the queue."
        ) from None
    finally:
        close_context(context)
        sign_of_life.end()


def submit(
    access_point: AccessPoint,
    tasks: Sequence[Task],
    options: Sequence[str] = (),
    traffic: Traffic | None = None,
) -> Submitted:
    """`options` are for condor_submit. Some jobs may be queued even if there are problems."""

    def enclose_order(parcel: Parcel) -> None:
        order = Order.of(parcel.submission, access_point.config, options)
        parcel.folder_files[ORDER_FILE] = order.encode()

    with new_run(access_point, "command", traffic) as context:
        builder = Builder(context.arch, partial(_run_and_wait, access_point))
        tickets = _prepared(tasks, Preparer(context.config, context.digests, builder))
        submitted = Submitted(context)
        sender = Sender(context, StoreKeeper(context), submitted, options, enclose_order)
        sender.send(tickets, in_waves=False)
    return submitted


def submit_text(tasks: Sequence[Task], config: Config) -> str:
    """What `submit` would hand to condor_submit, but for the pin, which needs the pool."""
    digests = DigestCache()
    try:
        tickets = _prepared(
            tasks, Preparer(config, digests, Builder(config.required_arch or "X86_64"))
        )
    finally:
        digests.close()
    parcels = (make_parcel([ticket.current], ticket.attempt, config) for ticket in tickets)
    return render([parcel.submission for parcel in parcels], config, new_id())


def probe_path(access_point: AccessPoint, path: str) -> Probe:
    reply = access_point.call(words("probe_path", path)).decode(errors="surrogateescape")
    home, _, kind = reply.partition("\n")
    return Probe(home, bool(kind))


def _run_and_wait(access_point: AccessPoint, tasks: Sequence[Task]) -> list[Outcome]:
    """For what must be compiled before the user's job can be queued."""
    was_patient = access_point.is_patient
    with lending.offered(access_point), Run(access_point.config) as run:
        futures = run.submit_all([(task, None) for task in tasks])
    if was_patient:
        access_point.be_patient()
    return [future.result() for future in futures]


def _prepared(tasks: Sequence[Task], preparer: Preparer) -> list[Ticket]:
    tickets = [Ticket(task) for task in tasks]
    for ticket in tickets:
        preparer.prepare(ticket)
    return tickets
