"""Orders of events that the simulation meets too rarely, or not at all."""

from queue import SimpleQueue

from condorctl_core.model.job import Job
from condorctl_core.model.prepared import PreparedTask
from condorctl_core.model.records import JobRecord, RunRecord, TaskRecord
from condorctl_core.model.task import Command, Task
from condorctl_core.run.loop import Loop
from condorctl_core.run.machine import actions, adopting, handling, messages
from condorctl_core.run.machine.state import RunState, TaskState
from support.simulation.world import CONFIG


class FullJournal:
    def save(self, records):
        raise OSError("the disk is full")


def state_with_a_job(*tasks):
    state = RunState(RunRecord("run", "workflow", "", "", "", "", 0), CONFIG)
    adopting.inherit(state, [Job(JobRecord("job", "earlier", "run"), list(tasks))])
    return state


def test_no_task_waits_for_the_room_of_a_pack_that_stays_open():
    adopted, unasked = (TaskRecord("job", at, "key", "rule", str(at)) for at in range(2))
    state, task = state_with_a_job(adopted, unasked), Task("rule", ((Command(""),),))
    job = state.jobs["job"]
    state.tasks[0] = TaskState(0, task, None, {}, True, job=job, record=adopted, has_ended=True)
    state.postponed = [TaskState(1, task, None, {}, True, PreparedTask(task, None, "key"))]
    save, plan = handling.handle(state, messages.Released(0))
    assert save == actions.Save([adopted]) and [one.number for one in plan.tasks] == [1]


def test_a_failure_reaches_the_caller_though_the_journal_fails_too():
    state = state_with_a_job()
    done, error = SimpleQueue(), OSError("cannot write an output")
    loop = Loop(state, FullJournal(), done.put)
    loop.post(messages.Failed(error))
    loop.post(messages.Closed(["job"]))
    loop.start()
    loop.stop()
    assert done.get_nowait() == actions.GiveUp(error)
