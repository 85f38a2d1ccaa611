"""Gives each of the machine's actions to its worker."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from condorctl_core.model.paths import event_log
from condorctl_core.run.machine import actions
from condorctl_core.run.machine.actions import Action, Close, Plan, Send, ToDeliver
from condorctl_core.run.machine.messages import Failed, Post, TimeHasPassed
from condorctl_core.run.pool.context import Context
from condorctl_core.run.pool.store_limit import StoreLimit
from condorctl_core.run.prepare.task_preparer import Preparer
from condorctl_core.run.workers import closer
from condorctl_core.run.workers.collecting import Collecting
from condorctl_core.run.workers.following import Following
from condorctl_core.run.workers.late_packs import LatePacks
from condorctl_core.run.workers.preparing import Preparing
from condorctl_core.run.workers.sending import Sending
from condorctl_core.run.workers.submitter import Queuing
from condorctl_core.run.workers.worker import LARGE_BYTES, Worker

_LEVELS = {"warning": logging.WARNING, "remark": logging.INFO, "detail": logging.DEBUG}

_log = logging.getLogger(__name__)


class Workers:
    """Does each action in the caller's thread. That is all that a command or a run's end needs."""

    def __init__(self, context: Context, post: Post) -> None:
        self._context = context
        self._post = post
        self._store_limit = StoreLimit(context)
        self.sending = Sending(context, self._store_limit, post)
        self.queuing = Queuing(context, post)
        self.close = partial(closer.close, context, self._store_limit, post)

    def do(self, action: Action) -> None:
        match action:
            case actions.Say(text, level, None):
                _log.log(_LEVELS[level], "%s", text)
            case actions.Say(text, _, topic):
                self._context.warn_once(topic, text)
            case Plan():
                self.sending.plan([action])
            case Send():
                self.sending.send([action])
            case actions.Queue():
                self.queuing.queue(action)
            case actions.Settle():
                self.queuing.settle(action)
            case Close():
                self.close([action])
            case actions.Remove():
                closer.remove(self._context, self._post, action)


class ThreadedWorkers(Workers):
    """Until it is stopped, it has threads that keep small jobs clear of large transfers.

    The rests are how long fetching and closing may pause, so that their batches grow.
    """

    def __init__(
        self,
        context: Context,
        preparer: Preparer,
        post: Post,
        fetching_rest: Callable[[], float],
        closing_rest: Callable[[], float],
        note_start: Callable[[Mapping[int, int]], None],
    ) -> None:
        super().__init__(context, post)
        self._is_stopped = False
        self._note_start = note_start

        def fail(error: Exception) -> None:
            post(Failed(error))

        self._preparing = Preparing(context, preparer, post, fail)
        self._following = Following(context, event_log(context.run.id), post, fail)
        self._late_packs = LatePacks(context, post)
        self._collecting = Collecting(context, self._store_limit, post, note_start)
        self._plan = Worker("plan", self.sending.plan, fail)
        self._plan_larger = Worker("plan larger", self.sending.plan, fail)
        self._send = Worker("send", self.sending.send, fail)
        self._send_large = Worker("send large", self.sending.send, fail)
        self._ask_the_schedd = Worker("queue", self._each_in_turn, fail)
        self._note_starts = Worker[tuple[int, int]](
            "note starts", lambda pairs: note_start(dict(pairs)), fail
        )
        self._fetch = Worker("fetch", self._collecting.fetch, fail, fetching_rest)
        self._deliver = Worker("deliver", self._collecting.deliver, fail)
        self._deliver_large = Worker("deliver large", self._deliver_each, fail)
        self._close = Worker[Close]("close", self.close, fail, closing_rest)
        self._close_at_once = Worker[Close]("close at once", self.close, fail)

    def do(self, action: Action) -> None:  # noqa: C901 - one case for each
        match action:
            case _ if self._is_stopped:
                self._do_at_once(action)
            case actions.Prepare():
                self._preparing.small.put(action.tasks)
            case Plan(tasks, suspects):
                # The caller renders a larger task again, and may be waiting for another task.
                for worker, may_wait in (self._plan, False), (self._plan_larger, True):
                    if chosen := [task for task in tasks if task.is_rendered_again == may_wait]:
                        worker.put([Plan(chosen, suspects)])
            case Send(is_large=True):
                self._send_large.put([action])
            case Send():
                self._send.put([action])
            case actions.Queue() | actions.Settle() | actions.LookBack():
                self._ask_the_schedd.put([action])
            case actions.Wake(seconds):
                timer = threading.Timer(seconds, self._post, [TimeHasPassed()])
                timer.daemon = True
                timer.start()
            case actions.Watch(jobs):
                self._following.watch(jobs)
            case actions.WatchPack():
                self._late_packs.watch(action)
            case actions.Forget(jobs):
                self._following.watcher.forget(jobs)
                self._late_packs.forget(job.id for job in jobs)
            case actions.NoteStart(stages):
                self._note_starts.put(stages.items())
            case actions.Fetch():
                self._late_packs.forget(task.job.id for task in action.tasks)
                self._fetch.put(action.tasks)
            case actions.Deliver(ended):
                # A pack's files enter the store together, which two workers must not do at once.
                large = {task.position.job for task in ended if task.size > LARGE_BYTES}
                self._deliver.put(task for task in ended if task.position.job not in large)
                self._deliver_large.put(task for task in ended if task.position.job in large)
            case Close(is_urgent=True):
                self._close_at_once.put([action])
            case Close():
                self._close.put([action])
            case _:
                super().do(action)

    def finish_closing(self, seconds: float) -> None:
        self._close.drain(seconds)

    def stop(self, seconds: float) -> None:
        """Waits only for a submission that is under way."""
        workers: list[Worker[Any]] = [
            self._preparing.small,
            self._preparing.large,
            self._following.follower,
        ]
        workers += (value for value in vars(self).values() if isinstance(value, Worker))
        for worker in workers:
            worker.stop()
        self._following.stop()
        self._late_packs.stop()
        self.queuing.stop(seconds)
        self._context.access_point.interrupt()
        for worker in workers:
            # A thread may be hashing a huge file or be stuck at a prompt. It can do no more harm.
            worker.drain(seconds=2)
        self._is_stopped = True

    def _do_at_once(self, action: Action) -> None:
        match action:
            case actions.NoteStart(stages):
                self._note_start(stages)
            case actions.Fetch(tasks):
                self._collecting.fetch(tasks)
            case actions.Deliver(ended):
                self._deliver_each(ended)
            case _:
                super().do(action)

    def _each_in_turn(self, batch: Sequence[Action]) -> None:
        for action in batch:
            if isinstance(action, actions.LookBack):
                self._following.look_back(action.jobs)
            else:
                Workers.do(self, action)

    def _deliver_each(self, tasks: Sequence[ToDeliver]) -> None:
        by_size = sorted(tasks, key=lambda task: task.size)
        if small := [task for task in by_size if task.size <= LARGE_BYTES]:
            self._collecting.deliver(small)
        for task in by_size[len(small) :]:
            self._collecting.deliver([task])
