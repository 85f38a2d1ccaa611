"""Waits for tasks' software and reads their files. Large ones get a thread of their own."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from condorctl_core.errors import TaskError
from condorctl_core.model.results import Position
from condorctl_core.run.machine.actions import ToPrepare
from condorctl_core.run.machine.messages import Post, Prepared, Ready, Unsendable
from condorctl_core.run.pool.context import Context
from condorctl_core.run.prepare.task_preparer import Preparer
from condorctl_core.run.workers.worker import LARGE_BYTES, Worker


class Preparing:
    def __init__(
        self,
        context: Context,
        preparer: Preparer,
        post: Post,
        on_error: Callable[[Exception], None],
    ) -> None:
        self._context = context
        self._preparer = preparer
        self._post = post
        self.small = Worker("prepare", self._sort, on_error)
        self.large = Worker("prepare large", partial(self._prepare, is_large=True), on_error)

    def _sort(self, tasks: list[ToPrepare]) -> None:
        built: list[ToPrepare] = []
        waiting: dict[Future[Any], list[ToPrepare]] = defaultdict(list)
        for task in tasks:
            self._preparer.forget(task.stale)
            if builds := self._preparer.start_builds(task.task):
                waiting[builds[0]].append(task)
            else:
                built.append(task)
        for build, waiters in waiting.items():
            # Forgetting again would undo the build that it waits for.
            again = [replace(task, stale=()) for task in waiters]
            build.add_done_callback(partial(self._sort_again, again))
        large = self._large_among(built)
        self.large.put(task for task in built if task.number in large)
        self._prepare([task for task in built if task.number not in large], is_large=False)

    def _sort_again(self, tasks: list[ToPrepare], _: object) -> None:
        self.small.put(tasks)

    def _large_among(self, tasks: Sequence[ToPrepare]) -> set[int]:
        """What an earlier run has uploaded must not wait behind another's upload."""
        in_store, unsent = self._context.in_store, {}
        for task in tasks:
            # Preparing it will report a problem.
            with suppress(TaskError):
                unsent[task.number] = self._preparer.unsent(task.task, in_store)

        def is_large(number: int) -> bool:
            return sum(size for name, size in unsent[number] if name not in in_store) > LARGE_BYTES

        large = list(filter(is_large, unsent))
        if known := {name for number in large for name, _ in unsent[number] if name}:
            in_store |= known - self._context.store.missing(known)
        return set(filter(is_large, large))

    def _prepare(self, tasks: Sequence[ToPrepare], is_large: bool) -> None:
        ready = []
        for task in tasks:
            try:
                prepared = self._preparer.prepare(task.task, task.makers)
            except TaskError as error:
                self._post(Unsendable([task.number], str(error)))
                continue
            checks = {
                Position(job.id, record.position): self._preparer.compare(job, record, prepared)
                for job, record in task.earlier
            }
            ready.append(Ready(task.number, prepared, is_large, checks))
        self._context.digests.save()
        self._post(Prepared(ready))
