"""Asks the packs that may be past their time which task is their last."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from condorctl_core.condor.backoff import Backoff
from condorctl_core.errors import CondorctlError
from condorctl_core.model import paths
from condorctl_core.remote.access_point import in_workdir, words
from condorctl_core.run.machine.actions import WatchPack
from condorctl_core.run.machine.messages import HandedBack, Post
from condorctl_core.run.pool.context import Context

_FIRST_PAUSE_SECONDS = 2


@dataclass
class _Watched:
    pack: WatchPack
    due: float


def _unanswered() -> Backoff:
    return Backoff(first=_FIRST_PAUSE_SECONDS, longest=600, growth=1.5)


class LatePacks:
    """A site may forbid `condor_tail`. Its packs then tell in their results, only later."""

    def __init__(self, context: Context, post: Post) -> None:
        self._context = context
        self._post = post
        self._watched: dict[str, _Watched] = {}
        # For all packs together, since a site that refuses one refuses them all.
        self._asking = _unanswered()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._work, name="condorssh packs", daemon=True)

    def watch(self, pack: WatchPack) -> None:
        due = time.monotonic() + pack.seconds + _FIRST_PAUSE_SECONDS
        self._watched[pack.job] = _Watched(pack, due)
        if self._thread.ident is None:
            self._thread.start()

    def forget(self, jobs: Iterable[str]) -> None:
        for job in jobs:
            self._watched.pop(job, None)

    def stop(self) -> None:
        self._stopped.set()

    def _work(self) -> None:
        while not self._stopped.wait(1):
            for watched in sorted(self._watched.copy().values(), key=lambda watched: watched.due):
                is_due = max(watched.due, self._asking.due) <= time.monotonic()
                if is_due and watched.pack.job in self._watched and not self._stopped.is_set():
                    self._ask(watched)

    def _ask(self, watched: _Watched) -> None:
        pack, context = watched.pack, self._context
        folder, file = paths.job_folder(pack.job), paths.watched("task")
        request = words("settle_last_task", context.schedd.name, pack.job_id, file, folder)
        # The run's other workers report a link that is lost.
        with suppress(CondorctlError):
            if (answer := context.access_point.call(in_workdir(request)).strip()).isdigit():
                self._post(HandedBack(pack.job, int(answer)))
                self.forget([pack.job])
                self._asking = _unanswered()
                return
        watched.due = time.monotonic()
        self._asking.note_question(watched.due)
