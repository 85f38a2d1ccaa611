"""Runs a task's stages in order, and the commands of each together."""

import os
import signal
import time
from contextlib import suppress

from condorctl_core.node import children, disk, files
from condorctl_core.node.commands import Execution
from condorctl_core.node.manifest import Command
from condorctl_core.node.peeking import Peephole
from condorctl_core.node.programs import Calls
from condorctl_core.node.state import Work
from condorctl_core.node.watching import Watch

_ROUND_SECONDS = 0.5
# After a failure, for commands that ignore SIGTERM.
_KILL_AFTER_SECONDS = 10


class Stages:
    """A visitor's have no `peephole`, and no time limit."""

    def __init__(self, work: Work, watch: Watch | None, peephole: Peephole | None) -> None:
        self._work = work
        self._watch = watch
        self._calls = Calls(work)
        self._peephole = peephole
        self._children = work.sandbox.children
        limit = work.sandbox.job.task_seconds
        self._deadline = time.monotonic() + limit if limit and peephole else None
        self._executions: list[Execution] = []
        # The status and the number of the command that failed first.
        self._failure: tuple[int, int] | None = None
        self._failed_at = 0.0
        self._is_asked_to_stop = False
        self._stragglers: list[int] = []

    def run(self) -> None:
        """Sets the work's status. No process of the task is left, so no file changes any more."""
        try:
            if all(map(self._run_stage, self._work.task.stages)):
                self._work.status = 0
        except BaseException:
            children.send(signal.SIGKILL, self._groups)
            raise
        finally:
            children.send(signal.SIGKILL, self._stragglers)

    @property
    def _groups(self) -> list[int]:
        return [group for execution in self._executions for group in execution.groups]

    def _run_stage(self, commands: list[Command]) -> bool:
        work = self._work
        if work.is_stopped:
            return False
        _clear_places([path for command in commands for path in command.written_in_place])
        in_order = sorted(commands, key=lambda command: not command.is_service)
        self._executions = [Execution(work, command) for command in in_order]
        services = [one for one in self._executions if one.command.is_service]
        awaited = self._executions[len(services) :]
        self._advance()
        while any(execution.status is None for execution in awaited):
            self._wait()
            self._advance()
            self._keep_limits()
        code = work.task.checkpoint_code
        if work.is_stopped and code and awaited and awaited[-1].status == code:
            work.status = code
        children.send(signal.SIGTERM, (group for one in services for group in one.groups))
        if not self._await_stragglers():
            work.status = 1
            work.result.add("failed", "background")
            return False
        disk.check()
        if self._failure:
            disk.check_closely()
            work.status, number = self._failure
            work.result.add("command", number)
        return not (self._failure or work.is_stopped)

    def _wait(self) -> None:
        running = [one for one in self._executions if one.status is None]
        descriptors = [one.progress for one in running if one.progress is not None]
        if self._watch:
            descriptors.append(self._watch.descriptor)
        seconds = min(one.due for one in running) - time.monotonic()
        self._children.wait(min(seconds, _ROUND_SECONDS), descriptors)

    def _advance(self) -> None:
        for execution in self._executions:
            if execution.status is None:
                execution.advance(may_start=not (self._failure or self._work.is_stopped))
                if execution.status:
                    self._fail(execution.status, execution)

    def _fail(self, status: int, execution: Execution | None = None) -> None:
        """Among several commands, one that fails must stop the others at once."""
        if self._failure or self._work.is_stopped:
            return
        running = (one for one in reversed(self._executions) if one.status is None)
        execution = execution or next(running, self._executions[-1])
        self._failure, self._failed_at = (status, execution.command.number), time.monotonic()
        if any(one.status is None for one in self._executions):
            children.send(signal.SIGTERM, self._groups)

    def _keep_limits(self) -> None:
        work, now = self._work, time.monotonic()
        is_misled = self._watch and (self._watch.should_stop() or self._calls.should_stop())
        if all(execution.status is not None for execution in self._executions):
            return
        if work.is_stopped:
            self._pass_on_stop()
        elif self._failure:
            if now - self._failed_at > _KILL_AFTER_SECONDS:
                children.send(signal.SIGKILL, self._groups)
        elif awaited := self._awaited_in_vain():
            work.say(f"{awaited} was never made, and no process is left that could make it.")
            self._fail(1)
        elif is_misled:
            self._fail(1)
        elif self._deadline and now > self._deadline:
            work.result.add("late")
            self._fail(1)
        if self._peephole:
            self._peephole.update(work)

    def _awaited_in_vain(self) -> str | None:
        unfinished = [one for one in self._executions if one.status is None]
        if any(one.groups for one in unfinished) or self._children.reap():
            return None
        missing = [one.missing_paths() for one in unfinished]
        return os.path.basename(missing[0][0]) if all(missing) else None

    def _pass_on_stop(self) -> None:
        if self._is_asked_to_stop:
            return
        self._is_asked_to_stop = True
        if self._work.task.checkpoint_paths:
            from condorctl_core.node import stopping

            wrappers = [one.wrapper_pid for one in self._executions if one.wrapper_pid]
            stopping.ask_to_save(self._work, self._groups, wrappers)
        else:
            children.send(signal.SIGTERM, self._groups)

    def _await_stragglers(self) -> bool:
        self._stragglers = []
        if not self._children.reap() and not children.send(0, self._groups):
            return True
        from condorctl_core.node.stragglers import Stragglers

        stragglers = Stragglers(self._work, self._groups, has_failed=bool(self._failure))
        is_whole = stragglers.wait(self._pause)
        self._stragglers = [process.pid for process in stragglers.left]
        return is_whole

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and self._children.reap():
            self._children.wait(left, [self._watch.descriptor] if self._watch else [])
            if self._watch:
                self._watch.should_stop()
            if self._peephole:
                self._peephole.update(self._work)
            if self._work.is_stopped:
                self._pass_on_stop()


def _clear_places(outputs: list[str]) -> None:
    """What cannot be deleted is the command's to stumble over."""
    for path in outputs:
        if path.endswith("/"):
            files.remove(path.rstrip("/"))
        else:
            with suppress(OSError):
                os.unlink(path)
    # A log may lie in a folder that is an output.
    for path in outputs:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path.rstrip("/")), exist_ok=True)
