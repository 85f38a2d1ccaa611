"""Queues the tasks of one command, and leaves them there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from condorctl_core.access_point import AccessPoint, words
from condorctl_core.condor.submit import render
from condorctl_core.config import Config
from condorctl_core.errors import LinkError, SubmitError
from condorctl_core.files.digests import DigestCache
from condorctl_core.files.traffic import Traffic
from condorctl_core.jobs.program import Probe
from condorctl_core.liveness import SignOfLife
from condorctl_core.model.job import Job
from condorctl_core.model.records import Attempt
from condorctl_core.outcome import Outcome
from condorctl_core.pool_files import lending
from condorctl_core.run.builder import Builder
from condorctl_core.run.context import Context, new_id
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine import messages
from condorctl_core.run.machine.state import RunState
from condorctl_core.run.opening import close_context, open_context
from condorctl_core.run.prepared_job import prepare_job
from condorctl_core.run.prepared_task import Preparer
from condorctl_core.run.run import Run
from condorctl_core.run.workers.crew import Crew
from condorctl_core.task import Task


@dataclass(frozen=True)
class Submitted:
    """Some jobs may be queued even if there are problems."""

    context: Context
    jobs: list[Job]
    problems: list[str]

    def raise_problems(self) -> None:
        if self.problems:
            raise SubmitError("\n".join(list(dict.fromkeys(self.problems))[:5]))


def queue(context: Context, first: messages.Submitted | messages.Planned) -> Submitted:
    """Runs a workflow's state machine, in this thread, until the jobs are in the queue."""
    state = RunState(context.run, context.config)
    loop = Loop(state, context.journal, lambda action: crew.do(action))
    crew = Crew(context, loop.post)
    loop.work_off(first)
    queued: list[Job] = [job for job in state.jobs.values() if job.record.job_id]
    return Submitted(context, queued, state.refusals)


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
    """`options` are for condor_submit."""
    with new_run(access_point, "command", traffic) as context:
        context.options = options
        builder = Builder(context.arch, partial(_run_and_wait, access_point))
        prepared = map(Preparer(context.config, context.digests, builder).prepare, tasks)
        new = [messages.NewTask(n, one.task, prepared=one) for n, one in enumerate(prepared)]
        return queue(context, messages.Submitted(new))


def submit_text(tasks: Sequence[Task], config: Config) -> str:
    """What `submit` would hand to condor_submit, but for the pin, which needs the pool."""
    digests = DigestCache()
    try:
        preparer = Preparer(config, digests, Builder(config.required_arch or "X86_64"))
        jobs = [prepare_job([preparer.prepare(task).snapshot], Attempt(), config) for task in tasks]
    finally:
        digests.close()
    return render([job.submission for job in jobs], config, new_id())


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
