"""Tells Snakemake and the user how jobs ended."""

import os
import textwrap
from collections.abc import Hashable
from itertools import filterfalse
from typing import Any

from snakemake.logging import logger
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from condorctl_core.laptop.tails import tail
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.usage import Usage
from condorctl_core.project.review.hints import hints, secret_stays
from condorctl_core.project.review.notices import Notices
from condorctl_core.project.scan import MOST_STAND_INS
from condorctl_core.text import printable, some_of
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.display import failures, printed
from snakemake_executor_plugin_condorssh.internals import Job
from snakemake_executor_plugin_condorssh.render.software_survey import warn_of_unsendable
from snakemake_executor_plugin_condorssh.render.task import Rendering, members_of, title
from snakemake_executor_plugin_condorssh.rules import resources


class Reporter:
    def __init__(self, executor: Any) -> None:
        self._executor = executor
        self._workflow = executor.workflow
        self._notices = Notices(logger.warning)
        # For each kind of failure, the job that has explained it.
        self._explained: dict[Hashable, str] = {}

    def say_once(self, topic: Hashable, message: str) -> None:
        self._notices.say(topic, message)

    def sum_up(self) -> None:
        self._notices.sum_up()

    def rendered(self, rendering: Rendering) -> None:
        self._notices.note(rendering)
        for member, provision in rendering.provisions.items():
            warn_of_unsendable(member, provision, self.say_once)
        if rendering.is_lineage_cut:
            self.say_once(
                "lineage",
                f"More than {MOST_STAND_INS:,} files are made before rule {rendering.task.name}. "
                "Its jobs find them if they name, open or list them, but not all of them if they "
                "only test whether one exists.",
            )
        if any(member.resources.get("job_wrapper") for member in rendering.members):
            self.say_once(
                "job_wrapper",
                "The resource `job_wrapper` is ignored, since no Snakemake starts on the nodes. "
                "Put its set-up lines into `job_setup` in the pool's config.",
            )
        for member in rendering.members:
            own = resources.known(dict(member.resources.items()))
            for remark in resources.remarks(own, internals.rules.guessed_resources(member.rule)):
                self.say_once(remark, printable(f"Rule {member.rule.name}: {remark}"))

    def unsendable(self, job: Job, reason: str) -> None:
        name = f"Group {job.groupid}" if job.is_group() else f"Rule {title(job)}"
        self._fail(job, name, f"cannot be sent to the pool. {reason}")

    def not_queued(self, job: Job, notice: str) -> None:
        """It gets no retry either. One `notice` stands for all such jobs."""
        self.say_once(notice, printable(notice))
        job.attempt = job.restart_times + 1
        self._executor.report_job_error(SubmittedJobInfo(job), msg=internals.logs.Brief())

    def ended(self, job: Job, rendering: Rendering, outcome: Outcome) -> None:
        rendering.storage.note_outcome(rendering.members, outcome)
        printed.show_stdout(outcome.stdout, outcome.task.title)
        name = f"Group {outcome.task.title}" if job.is_group() else f"Rule {outcome.task.title}"
        if outcome.retries:
            # Snakemake must not grant these tries once more.
            job.attempt += outcome.retries
        if outcome.failure:
            if job.is_group() and outcome.failed_command in range(len(rendering.members)):
                culprit = title(rendering.members[outcome.failed_command or 0])
                name = f"Rule {culprit} in group {outcome.task.name}"
            self._fail(job, name, self._story(rendering, outcome), outcome)
            return
        printed.show_stderr(outcome.stderr, outcome.task.title)
        expected = filterfalse(rendering.makers.is_deleted_temp, rendering.expected)
        if missing := [file for file in expected if not rendering.storage.exists(file)]:
            # Snakemake would wait for them in vain, and hold up all other jobs meanwhile.
            lines = [_missing_outputs(missing, outcome)]
            lines += (secret_stays(name, rendering.views.project) for name in rendering.secrets)
            self._fail(job, name, "\n".join(lines), outcome)
            return
        try:
            for number, member in enumerate(rendering.members):
                if member.benchmark:
                    measurements = list(map(_measurement, outcome.usage.get(number, ())))
                    internals.jobs.write_benchmark(self._workflow, member, measurements)
                    if stored := rendering.storage.stored(member.benchmark):
                        stored.store_object()
                internals.cache.store_in_cache(self._workflow, member)
        except (OSError, WorkflowError) as error:
            self._fail(job, name, f"ran, but its results could not be saved: {error}")
        else:
            self._executor.report_job_success(SubmittedJobInfo(job))

    def _story(self, rendering: Rendering, outcome: Outcome) -> str:
        lines = [outcome.failure, textwrap.indent(tail(outcome.stderr), "  ")]
        # If the command was misled or never ran, a log would only distract.
        if outcome.exit_code and not self._workflow.output_settings.show_failed_logs:
            lines += failures.ends_of_logs(outcome)
        lines += *rendering.storage.ends_of_logs(rendering.members), outcome.advice
        lines += hints(outcome, rendering.secrets, rendering.views.project)
        return "\n".join(filter(None, lines))

    def _fail(self, job: Job, name: str, story: str, outcome: Outcome | None = None) -> None:
        """`story` continues a sentence that begins with `name`."""
        kind, message = failures.kind_of(story, members_of(job), outcome), f"{name} {story}"
        job_id = outcome and outcome.job_id
        if kind in self._explained and not self._workflow.output_settings.show_failed_logs:
            first, where = self._explained[kind], f" (job {job_id})" if job_id else ""
            how = "again" if first == name else f"like {first[0].lower()}{first[1:]}"
            message = internals.logs.Brief(printable(f"{name} failed {how}{where}."))
        else:
            self._explained[kind], lines = name, [message]
            if outcome and job_id:
                lines += failures.what_is_left(outcome, job.attempt <= job.restart_times)
                lines.append(failures.way_in(outcome))
            message = printable("\n".join(lines))
        if job.is_group():
            # Snakemake drops the message of a group.
            logger.error(message)
        self._executor.report_job_error(SubmittedJobInfo(job), msg=message)


def _missing_outputs(missing: list[str], outcome: Outcome) -> str:
    message = (
        f"ended well on {outcome.node} (job {outcome.job_id}), but is missing output "
        f"files: {some_of(missing)}. Check that its command writes them."
    )
    if any(map(os.path.islink, missing)):
        message += " A link must point to an input or to another output."
    return message


def _measurement(usage: Usage) -> dict[str, Any]:
    return {
        "running_time": max(usage.seconds, 0.0001),
        "max_rss": usage.resident_mb,
        "max_vms": usage.virtual_mb,
        "max_uss": usage.private_mb,
        "max_pss": usage.proportional_mb,
        "io_in": usage.read_bytes / MB,
        "io_out": usage.written_bytes / MB,
        "cpu_usage": 100 * usage.cpu_seconds,
        "cpu_time": usage.cpu_seconds,
    }
