"""The machine's one entrance, and the steps that lead from one part of it to another."""

from collections.abc import Sequence
from typing import assert_never

from condorctl_core.model.progress import State
from condorctl_core.run.machine import (
    adopting,
    cancelling,
    closing,
    ending,
    handing_back,
    messages,
    queuing,
    starting,
)
from condorctl_core.run.machine.actions import (
    Action,
    Actions,
    Collect,
    EndLookBack,
    GiveUp,
    Remove,
    Say,
    Watch,
    Work,
)
from condorctl_core.run.machine.messages import Message
from condorctl_core.run.machine.state import JobState, RunState, TaskState
from condorctl_core.text import counted


def handle(state: RunState, message: Message) -> list[Action]:
    """After a stop or a failure, what is reported is still recorded, but no work is started."""
    actions = list(_handle(state, message))
    if state.is_salvaging:
        return [
            action
            for action in actions
            if isinstance(action, Collect) or not isinstance(action, Work)
        ]
    if state.is_stopped or state.error:
        return [action for action in actions if not isinstance(action, Work)]
    return actions


def _handle(state: RunState, message: Message) -> Actions:  # noqa: C901 - one case for each
    match message:
        case messages.Submitted(tasks):
            yield from starting.take_in(state, tasks)
            if state.error:
                yield GiveUp(state.error)
        case messages.Prepared(ready):
            yield from _adopt_or_plan(state, ready)
        case messages.Unsendable(numbers, reason):
            yield from starting.fail(state, [state.tasks[number] for number in numbers], reason)
        case messages.Planned(jobs):
            yield from starting.open_jobs(state, jobs)
        case messages.Sent(ids, resumed):
            yield from queuing.queue(state, _jobs(state, ids), resumed)
        case messages.NotSent(ids, reason):
            yield from starting.refuse(state, _jobs(state, ids), reason)
        case messages.InputsChanged(ids, digests):
            yield from starting.read_again(state, _jobs(state, ids), digests)
        case messages.StoreIsFull(ids):
            yield from starting.wait_for_the_store(state, _jobs(state, ids))
        case messages.TimeHasPassed():
            state.is_waiting_for_the_queue = False
            yield from starting.resume(state, 1)
        case messages.Answered(batch) | messages.Settled(batch):
            if batch in state.unanswered:
                yield from _take_answer(state, message)
        case messages.LookBackWanted():
            yield from adopting.begin_to_look_back(state)
        case messages.LookedBack():
            yield from _end_look_back(state)
        case messages.TakenOver(ids):
            yield from _become_owner(state, _jobs(state, ids))
        case messages.News(news):
            yield from ending.take_news(state, news)
        case messages.HandedBack(name, last):
            for job in _jobs(state, [name]):
                yield from handing_back.take_over(state, job, last)
        case messages.WindingDown(numbers):
            yield from handing_back.wind_down(state, [state.tasks[number] for number in numbers])
        case messages.Fetched():
            yield from ending.judge(state, message)
        case messages.Delivered():
            yield from ending.finish(state, message)
        case messages.Released(number, cause, has_failed):
            yield from ending.release(state, state.tasks[number], cause, has_failed)
        case messages.TakenBack(name, reason):
            yield from ending.take_back(state, name, reason)
        case messages.Cancelled(number):
            yield from cancelling.cancel(state, state.tasks[number])
        case messages.Removed():
            yield from _note_removal(state)
        case messages.Salvaged():
            yield from _close_the_removed(state)
        case messages.Closed(ids, dropped):
            state.dropped.difference_update(dropped)
            yield from _go_on_without(state, _jobs(state, ids))
        case messages.Failed(error):
            yield from _give_up(state, error)
        case messages.Stopped():
            state.is_stopped = True
        case messages.RunEnds(how, salvages):
            state.is_salvaging = salvages
            yield from _begin_to_end(state, how)
        case _:
            assert_never(message)


def _jobs(state: RunState, ids: Sequence[str]) -> list[JobState]:
    """A worker that was slow to stop may speak of one that is closed."""
    return [state.jobs[name] for name in ids if name in state.jobs]


def _adopt_or_plan(state: RunState, ready: Sequence[messages.Ready]) -> Actions:
    adopted: list[JobState] = []
    fresh: list[TaskState] = []
    outdated: dict[int, list[closing.Closing]] = {}
    for item in ready:
        task = state.tasks[item.number]
        task.prepared, task.is_large, task.stale = item.prepared, item.is_large, ()
        task.differences = {job: check.other_work for (job, _), check in item.checks.items()}
        yield from adopting.claim(state, task, item.checks, outdated.setdefault(item.number, []))
        if task.job:
            adopted.append(task.job)
    closings = (entry for of_task in outdated.values() for entry in of_task)
    yield from closing.close(state, closings, is_urgent=True)
    for task in (state.tasks[item.number] for item in ready):
        # An outdated job may be writing to a shared folder, so it goes before its successor comes.
        leaving = [job for job, _ in outdated[task.number] if job.is_closing]
        if task.job:
            continue
        if leaving:
            leaving[0].successors.append(task)
        else:
            fresh.append(task)
    yield from starting.plan(state, fresh)
    if adopted:
        yield Say(f"Picked up {counted(len(set(adopted)), 'job')} of an earlier run.", "remark")
        yield Watch([])
        yield from ending.look_at(state, adopted)
        yield from cancelling.recall(state, adopted)


def _take_answer(state: RunState, answer: messages.Answered | messages.Settled) -> Actions:
    if isinstance(answer, messages.Answered):
        yield from queuing.take_answer(state, answer)
    else:
        yield from queuing.note_ids(state, answer.batch, answer.job_ids)
        yield from adopting.look_back_once_settled(state)
    if state.ending in ("complete", "cancel") and not state.unanswered:
        yield from _end(state)


def _end_look_back(state: RunState) -> Actions:
    state.is_looking_back, state.has_looked_back = False, True
    tasks, state.held_back = state.held_back, []
    yield EndLookBack()
    yield from adopting.close_the_used(state)
    yield from starting.start(state, tasks)


def _become_owner(state: RunState, jobs: Sequence[JobState]) -> Actions:
    for job in jobs:
        job.record.owner, job.record.goal = state.run.id, state.run.goal
    yield from closing.close(
        state, [(job, job.unwanted) for job in jobs if job.unwanted is not None]
    )
    if state.ending:
        yield from _close_the_rest(state)


def _go_on_without(state: RunState, jobs: Sequence[JobState]) -> Actions:
    yield from closing.note_closed(state, jobs)
    yield from queuing.submit_next(state)
    yield from starting.plan(state, [task for job in jobs for task in job.successors])
    # A job that never reached the queue has made no room.
    if room := sum(job.record.job_id is not None for job in jobs):
        yield from starting.resume(state, 2 * room)
    elif not state.is_waiting_for_the_queue:
        yield from starting.resume(state, 0)


def _give_up(state: RunState, error: Exception) -> Actions:
    """The jobs stay in the queue, for the next run to adopt."""
    if not (state.is_stopped or state.error):
        state.error = error
        yield GiveUp(error)


def _begin_to_end(state: RunState, how: str) -> Actions:
    state.ending = how
    for task in state.tasks.values():
        if task.has_ended and not task.awaits_release:
            yield from closing.release(state, task)
    if how != "leave" and state.unanswered:
        yield from adopting.settle(state)
    else:
        yield from _end(state)


def _end(state: RunState) -> Actions:
    if state.ending == "complete":
        yield from closing.pass_on_jobs_kept_open(state)
        yield from closing.close_jobs_kept_open(state)
        yield from adopting.drop_the_unclaimed(state)
    if state.ending != "cancel":
        yield from cancelling.close_the_cancelled(state)
        yield from _close_the_rest(state)
        return
    # Until they are out of the queue, they stay open for the next run.
    jobs = state.removable()
    submitted = [job for job in jobs if job.record.run == state.run.id and job.record.batch]
    # The tag also finds a job whose id could not be learned.
    by_tag = any(job.is_queued or job.record.job_id is None for job in submitted)
    others = [job.copy() for job in jobs if job.record.run != state.run.id]
    saving = [job.copy() for job in submitted if job.record.checkpoints]
    packs = [job.copy() for job in jobs if state.is_salvaging and _is_running_pack(job)]
    if packs:
        yield Say(
            f"Fetching what {counted(len(packs), 'pack')} of jobs had finished. "
            "A second Ctrl-C gives that up."
        )
    yield Remove(others, by_tag, saving, packs)


def _is_running_pack(job: JobState) -> bool:
    return len(job.tasks) > 1 and job.is_queued and job.progress.state is State.RUNNING


def _note_removal(state: RunState) -> Actions:
    for job in state.removable():
        job.left_the_queue = True
    if state.is_salvaging:
        yield from ending.salvage(state)
    else:
        yield from _close_the_removed(state)


def _close_the_removed(state: RunState) -> Actions:
    state.is_salvaging, jobs = False, state.removable()
    yield from closing.close(state, [(job, job.tasks) for job in jobs])
    yield from _close_the_rest(state)


def _close_the_rest(state: RunState) -> Actions:
    """The workers may have stopped before they got to some."""
    jobs = [job for job in state.jobs.values() if job.is_closing]
    if jobs or state.dropped:
        yield closing.close_action(state, jobs)
