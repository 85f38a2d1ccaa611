"""Puts jobs into the queue at most once, whatever happens to the link or the schedd."""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

from condorctl_core.condor import submit
from condorctl_core.condor.balancer import PlacedJob
from condorctl_core.model import paths
from condorctl_core.model.prepared import Submission
from condorctl_core.model.progress import State
from condorctl_core.model.records import JobId
from condorctl_core.run.machine import cancelling, starting
from condorctl_core.run.machine.actions import Actions, Queue, Save, Say, Wake, Watch
from condorctl_core.run.machine.messages import Answered
from condorctl_core.run.machine.state import JobState, RunState
from condorctl_core.text import printable

_TOO_MANY_AT_ONCE = re.compile(r"MAX_JOBS_PER_SUBMISSION")
_QUEUE_FULL = re.compile(r"MAX_JOBS_PER_OWNER|MAX_JOBS_SUBMITTED")
_QUEUE_FULL_PAUSE_SECONDS = 30


def queue(state: RunState, jobs: Sequence[JobState], resumed: Collection[str]) -> Actions:
    for job in jobs:
        job.is_sent = True
        if job.id in resumed and job.prepared and job.prepared.predecessor:
            job.record.resumed_at_start = job.prepared.predecessor.resumed + 1
    state.sent += jobs
    yield from cancelling.recall(state, jobs)
    yield from submit_next(state)


def take_answer(state: RunState, answer: Answered) -> Actions:
    jobs = state.unanswered[answer.batch]
    for job in jobs:
        job.record.queued, job.record.pin = answer.time, answer.pins.get(job.id)
    yield from note_ids(state, answer.batch, answer.job_ids)
    state.submitting = None
    if answer.job_ids:
        yield from _follow(state, jobs)
    elif answer.refusal is None:
        state.groups.appendleft(jobs)
    else:
        yield from _after_refusal(state, jobs, answer.refusal)
    yield from cancelling.recall(state, jobs)
    yield from submit_next(state)


def note_ids(state: RunState, batch: str, job_ids: Mapping[str, JobId]) -> Actions:
    jobs = state.unanswered.pop(batch)
    for job in jobs:
        job.record.cluster, job.record.proc = job_ids.get(job.id, (None, None))
    # Another run may have taken over one of the others meanwhile.
    yield Save([job.record for job in jobs if state.owns(job)])


def submit_next(state: RunState) -> Actions:
    # A pack that falls apart must not make more jobs than the user has allowed.
    room = state.batch_size if state.most_jobs is None else state.most_jobs - len(state.in_queue)
    if state.submitting or state.is_stopped or state.error or room <= 0:
        return
    if not state.groups:
        state.groups += _grouped(
            state.sent, lambda submission: submit.cluster_kind(submission, state.config)
        )
        state.sent = []
    if not state.groups:
        return
    group = state.groups.popleft()
    count = min(room, state.batch_size)
    jobs, rest = group[:count], group[count:]
    if rest:
        state.groups.appendleft(rest)
    state.batch_count += 1
    batch = paths.batch_folder(state.run.id, f"{jobs[0].id}-{state.batch_count}")
    for row, job in enumerate(jobs):
        job.record.batch, job.record.row = batch, row
    state.submitting, state.unanswered[batch] = batch, jobs
    # With the intent on record, a lost answer can be asked for again.
    yield Save([job.record for job in jobs])
    prepared = [job.prepared for job in jobs if job.prepared]
    has_gpus = any(job.record.gpus for job in jobs)
    placed, finished = _other_gpu_jobs(state) if has_gpus else ([], [])
    yield Queue(batch, [job.copy().record for job in jobs], prepared, placed, finished)


def _follow(state: RunState, jobs: Sequence[JobState]) -> Actions:
    for job in jobs:
        if job.prepared and job.record.gpus:
            state.gpu_jobs.append((job, job.prepared.submission.request))
        job.prepared = None
    if not state.follows_its_jobs:
        return
    for job in jobs:
        for task in job.waiting.values():
            yield Say(f"{printable(task.task.title)} is job {job.record.job_id}.", "detail")
    state.in_queue.update(jobs)
    yield Watch([job.copy() for job in jobs])


def _after_refusal(state: RunState, jobs: list[JobState], refusal: str) -> Actions:
    half = len(jobs) // 2
    if half and _TOO_MANY_AT_ONCE.search(refusal):
        state.batch_size = half
        state.groups.appendleft(jobs)
    elif half and _QUEUE_FULL.search(refusal):
        state.groups.extendleft([jobs[half:], jobs[:half]])
    elif _QUEUE_FULL.search(refusal):
        jobs += [job for group in (*state.groups, state.sent) for job in group]
        state.groups.clear()
        state.sent = []
        yield from _wait_for_the_queue(state, jobs, refusal)
    else:
        # One job's bad request fails a whole submission, so each request is tried by itself.
        variants = _grouped(
            jobs, lambda submission: tuple(submit.job_commands(submission, state.config).items())
        )
        if len(variants) > 1:
            state.groups.extendleft(reversed(variants))
        else:
            yield from starting.refuse(state, jobs, refusal)


def _wait_for_the_queue(state: RunState, jobs: list[JobState], refusal: str) -> Actions:
    if not state.follows_its_jobs:
        yield from starting.refuse(state, jobs, refusal)
        return
    notice = "The schedd allows no more jobs of yours at the moment. The rest wait for room."
    yield from starting.postpone(state, jobs, notice)
    # The queue may be full of jobs that are not this run's.
    state.is_waiting_for_the_queue = True
    yield Wake(_QUEUE_FULL_PAUSE_SECONDS)


def _grouped(
    jobs: Sequence[JobState], key: Callable[[Submission], Hashable]
) -> list[list[JobState]]:
    groups: dict[Hashable, list[JobState]] = {}
    for job in jobs:
        assert job.prepared
        groups.setdefault(key(job.prepared.submission), []).append(job)
    return list(groups.values())


def _other_gpu_jobs(state: RunState) -> tuple[list[PlacedJob], list[str]]:
    placed, finished = [], []
    for job, request in state.gpu_jobs:
        machine = job.progress.node if job.progress.state is State.RUNNING else job.record.pin
        if not job.is_queued:
            finished.append(str(job.record.job_id))
        elif machine:
            placed.append(PlacedJob(machine, request, str(job.record.job_id)))
    return placed, finished
