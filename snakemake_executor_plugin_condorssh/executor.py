"""The class that Snakemake calls. All its work is done by the driver."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import ExecMode


@contextmanager
def as_workflow_errors() -> Iterator[None]:
    """Snakemake shows its own error class without a traceback."""
    from condorctl_core.errors import CondorctlError

    try:
        yield
    except CondorctlError as error:
        raise WorkflowError(str(error)) from None


def refuse_windows() -> None:
    """There, Snakemake renders commands for cmd.exe, with backslashes in their paths."""
    from condorctl_core.laptop import system

    with as_workflow_errors():
        system.refuse_on_windows("Snakemake's executor for condorssh")


# Not a RemoteExecutor: that class polls, whereas our jobs report themselves.
class Executor(RealExecutor):
    def __post_init__(self) -> None:
        refuse_windows()
        from snakemake_executor_plugin_condorssh.driver import Driver
        from snakemake_executor_plugin_condorssh.startup import prepared_late

        with as_workflow_errors(), ExitStack() as hooks:
            hooks.enter_context(prepared_late(self.workflow))
            self._driver = Driver(self)
            self._hooks = hooks.pop_all()

    def schedule(self, run_scheduler: Callable[[], bool]) -> bool:
        """Called by us, in place of the scheduler's loop. Gives whether all went well."""
        with as_workflow_errors(), self._hooks:
            return self._driver.schedule(run_scheduler)

    def run_jobs(self, jobs: list[Any]) -> None:
        with as_workflow_errors():
            self._driver.start(jobs)

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def handle_job_success(self, job: Any) -> None:
        self._driver.release(job, has_failed=False)

    def handle_job_error(self, job: Any) -> None:
        self._driver.release(job, has_failed=True)

    def shutdown(self) -> None:
        with as_workflow_errors():
            self._driver.finish()

    def cancel(self) -> None:
        # Snakemake also calls this when it has crashed, which is no reason to lose running jobs.
        is_wish = isinstance(sys.exc_info()[1], KeyboardInterrupt | SystemExit | None)
        keep_running = getattr(self.executor_settings, "keep_running", False)
        with as_workflow_errors():
            self._driver.abort(remove_jobs=is_wish and not keep_running)

    @property
    def cores(self) -> str:
        return "all"

    def get_exec_mode(self) -> Any:
        return ExecMode.REMOTE

    def get_python_executable(self) -> str:
        return sys.executable
