"""Snakemake's own log: its handlers, and how they word a failure. Logger plugins are left alone."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from snakemake.logging import logger

from snakemake_executor_plugin_condorssh.internals.names import Feature, has, needs, private
from snakemake_executor_plugin_condorssh.internals.shapes import Job, Workflow


class Brief(str):
    """A job's error message that is to be shown alone, without the job's description."""

    __slots__ = ()


class _ShorterErrors(logging.Formatter):
    def __init__(self, original: logging.Formatter) -> None:
        self._original = original
        self._explained: set[int] = set()

    def format(self, record: Any) -> str:
        if getattr(record, "event", None) != "job_error":
            return self._original.format(record)
        if record.rule_msg is not None:
            self._explained.add(record.jobid)
            is_brief = isinstance(record.rule_msg, Brief)
            return str(record.rule_msg) if is_brief else self._original.format(record)
        # Some versions repeat every failure at the end.
        if record.jobid in self._explained:
            return ""
        # Otherwise it would say "message: None".
        record = copy.copy(record)
        record.msg = ""
        return self._original.format(record)


@contextmanager
def shorter_errors() -> Iterator[None]:
    formatters = {handler: handler.formatter for handler in _own_handlers()}
    for handler, formatter in formatters.items():
        handler.setFormatter(formatter and _ShorterErrors(formatter))
    try:
        yield
    finally:
        for handler, formatter in formatters.items():
            handler.setFormatter(formatter)


@needs(Feature.OWN_LOG, "logging:ColorizingTextHandler")
def terminal_handler() -> Any:
    """None if the log goes to no terminal, or a logger plugin has that to itself."""
    for handler in _own_handlers():
        if isinstance(handler, private("logging:ColorizingTextHandler")) and handler.is_tty:
            return handler
    return None


@needs(Feature.OWN_LOG, "scheduling.job_scheduler:JobScheduler._local_executor")
def before_local_jobs(workflow: Workflow, action: Callable[[], None]) -> None:
    """They write straight to the terminal."""
    executor = workflow.scheduler._local_executor
    run_jobs = executor.run_jobs

    def act_first(jobs: list[Job]) -> None:
        action()
        run_jobs(jobs)

    executor.run_jobs = act_first


@needs(Feature.OWN_LOG, "scheduling.job_scheduler:JobScheduler.running")
def has_local_jobs(workflow: Workflow) -> bool:
    return any(job.is_local for job in list(workflow.scheduler.running))


def wants_progress(workflow: Workflow) -> bool:
    quiet = {one.name for one in workflow.output_settings.quiet or ()}
    return quiet.isdisjoint({"ALL", "PROGRESS"})


@needs(Feature.OWN_LOG, "logging:DefaultFormatter")
def _own_handlers() -> list[Any]:
    if not has(Feature.OWN_LOG):
        return []
    kinds = private("logging:DefaultFormatter"), _ShorterErrors
    return [handler for handler in logger.handlers if isinstance(handler.formatter, kinds)]


def hide_dropped_coroutines() -> None:
    """While it builds the DAG, Snakemake cannot ask for the size of inputs. It drops the question,
    which Python warns of, and asks again later."""
    warnings.filterwarnings("ignore", r"coroutine 'InputFiles\..* never awaited", RuntimeWarning)
