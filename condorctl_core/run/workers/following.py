"""Follows the jobs' events, on copies of the jobs, and passes on what it learns."""

from collections.abc import Callable, Sequence

from condorctl_core.condor.watcher import Watcher
from condorctl_core.model.job import Job
from condorctl_core.run.machine.messages import JobNews, LookedBack, News, Post
from condorctl_core.run.pool.context import Context
from condorctl_core.run.workers.worker import Worker


class Following:
    def __init__(
        self, context: Context, main_log: str, post: Post, on_error: Callable[[Exception], None]
    ) -> None:
        self._post = post
        self._is_following = False
        self.watcher = Watcher(context.schedd, main_log, self._report)
        self.follower: Worker[bool] = Worker("follow", lambda _: self.watcher.follow(), on_error)

    def look_back(self, jobs: Sequence[Job]) -> None:
        self.watcher.watch(list(jobs))
        self.watcher.catch_up()
        self.watcher.reconcile()
        self._post(LookedBack())

    def watch(self, jobs: Sequence[Job]) -> None:
        """Does not wait for the network."""
        self.watcher.watch(list(jobs))
        if not self._is_following:
            self._is_following = True
            self.follower.put([True])

    def stop(self) -> None:
        self.follower.stop()
        self.watcher.stop()

    def _report(self, jobs: list[Job]) -> None:
        # Under the lock, newer news can never be posted before older.
        with self.watcher.lock:
            news = [
                JobNews(job.id, job.progress.copy(), job.record.job_id, job.left_the_queue)
                for job in jobs
            ]
            if news:
                self._post(News(news))
