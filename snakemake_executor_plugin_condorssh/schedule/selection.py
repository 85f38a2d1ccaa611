"""Holds a rule's jobs back until its scouts have reported, and lets a pack count as one job.

It wraps Snakemake's choice of ready jobs, so for Snakemake a job that is held back has not started.
Snakemake is shown one job of each pack, which holds its place in `--jobs`.
"""

import math
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from condorctl_core import Outcome, Request, Run
from condorctl_core.errors import TaskError
from condorctl_core.model import scouts
from condorctl_core.model.records import RuleRecord
from condorctl_core.model.scouts import Pack, Scouting
from condorctl_core.model.snapshot import fingerprint
from condorctl_core.project.review import hints
from condorctl_core.text import counted, printable
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Rule, Workflow
from snakemake_executor_plugin_condorssh.rules import resources

_LOOK_AGAIN_SECONDS = 1
_NEVER_PACKED_UNASKED = re.compile(r"gpu|gres|^checkpoint_", re.IGNORECASE)
_NOT_FOUND = 127
# Before `&&`, these are no condition.
_PREPARATION = re.compile(r"\b(mkdir|cd|export|source|module|set|echo) [^;&|\n]*&&")
# These decide where a program is found.
_SETUP = r"PATH=|\b(source|module|activate|eval)\b|(?<![^\s;&])\. "


@cache
def rule_version(rule: Rule) -> str:
    """Changes with what the rule runs."""
    text, _ = internals.rules.template(rule)
    script = b""
    with suppress(OSError, ValueError):
        script = Path(str(rule.basedir), text).read_bytes() if rule.script else b""
    return fingerprint([text, internals.rules.run_source(rule), script.hex()])


class Selection:
    """All but `note_outcome` is called on the scheduler's thread. `connect` gives the run."""

    def __init__(
        self, workflow: Workflow, connect: Callable[[], Run], ask_for_a_round: Callable[[], None]
    ) -> None:
        self._workflow = workflow
        self._connect = connect
        self._ask_for_a_round = ask_for_a_round
        self._may_decide: Callable[[], bool] = lambda: False
        self._scouting: dict[str, Scouting] = {}
        self._faults: dict[Job, Hashable] = {}
        self._packs: dict[Job, Pack] = {}
        # The jobs of each pack that have not ended. They hold one place among --jobs.
        self._companions: dict[Job, set[Job]] = {}
        self._timer: threading.Timer | None = None
        self.packed_unasked: set[str] = set()
        self._refused = Counter[str]()

    def steer(self, may_decide: Callable[[], bool]) -> None:
        """Unless it `may_decide`, only `pack=` has an effect."""
        self._may_decide = may_decide
        if internals.has(internals.Feature.STEERING):
            internals.scheduler.steer_selection(self._workflow, self._select, self._frees_its_place)

    def plan_dag(self, jobs: Iterable[Job], may_decide: bool) -> None:
        """A DAG has no scouts, so it packs only what the journal knows."""
        self._may_decide = lambda: may_decide
        by_rule = defaultdict[str, list[Job]](list)
        for job in (job for job in jobs if not job.is_group()):
            by_rule[job.name].append(job)
        for own in by_rule.values():
            if (plan := self._plan(own)).size > 1 and plan.seconds:
                self._packs |= dict.fromkeys(own, plan)

    def with_pack(self, job: Job, request: Request) -> Request:
        if (pack := self._packs.get(job)) and not request.gpus.count:
            return replace(request, pack=pack.size, pack_seconds=pack.seconds)
        return request

    def note_outcome(self, job: Job, outcome: Outcome) -> None:
        if outcome.failure and not job.is_group() and job.name in self._scouting:
            self._faults[job] = _fault_of_any_job(job, outcome)

    def note_end(self, job: Job, has_failed: bool) -> None:
        self._packs.pop(job, None)
        fault = self._faults.pop(job, None)
        scouting = None if job.is_group() else self._scouting.get(job.name)
        if has_failed and job.attempt <= job.restart_times:
            return
        if scouting is None:
            return
        is_stopping = not self._workflow.execution_settings.keep_going
        is_a_scout = len(scouting.faults) < scouts.SCOUTS
        scouting.note_end(not has_failed, fault)
        if is_a_scout and not scouting.successes and (is_stopping or scouting.common_fault):
            self._connect().take_back(job.name, "the rule's first jobs have failed")

    def is_doomed(self, job: Job) -> bool:
        """Whether it would fail as its rule's scouts have."""
        scouting = None if job.is_group() else self._scouting.get(job.name)
        fault = scouting and scouting.common_fault
        is_doomed = isinstance(fault, tuple) and fault[0] == internals.software.named_by(job)
        self._refused[job.name] += is_doomed
        return is_doomed

    def refusals(self) -> Iterator[str]:
        for name, count in (+self._refused).items():
            yield printable(
                f"Rule {name} fails whatever the job, so {counted(count, 'job')} were not queued."
            )

    def _select(
        self, ready: Iterable[Job], usual: Callable[[Iterable[Job]], list[Job]]
    ) -> list[Job]:
        by_rule, packs = defaultdict[str, list[Job]](list), dict[Job, list[Job]]()
        for job in ready:
            if job.is_group() or job.is_local:
                packs[job] = [job]
            else:
                by_rule[job.name].append(job)
        plans = {}
        for name, jobs in self._not_held_back(by_rule).items():
            plans[name] = plan = self._plan(jobs)
            starts = range(0, len(jobs), plan.size)
            packs |= {jobs[start]: jobs[start : start + plan.size] for start in starts}
        chosen = [packs[first] for first in (usual(packs) if packs else ())]
        for pack in (pack for pack in chosen if pack[0].name in plans and not pack[0].is_group()):
            self._note_start(pack, plans[pack[0].name])
        return [job for pack in chosen for job in pack]

    def _not_held_back(self, by_rule: dict[str, list[Job]]) -> dict[str, list[Job]]:
        """Jobs that wait for their scouts must not lose their places to less urgent ones."""
        allowed, least_priority = {}, -math.inf
        for name, jobs in by_rule.items():
            jobs.sort(key=lambda job: (-job.priority, job.jobid))
            allowed[name] = self._allowed(name, jobs)
            waiting = set(jobs).difference(allowed[name])
            least_priority = max([least_priority, *(job.priority for job in waiting)])
        urgent = {
            name: [job for job in jobs if job.priority >= least_priority]
            for name, jobs in allowed.items()
        }
        return {name: jobs for name, jobs in urgent.items() if jobs}

    def _note_start(self, pack: list[Job], plan: Pack) -> None:
        name, companions = pack[0].name, set(pack)
        if (scouting := self._scouting.get(name)) and not scouting.is_over:
            scouting.scouts.update(pack)
        if len(pack) > 1:
            self._companions |= dict.fromkeys(pack, companions)
        if len(pack) > 1 and plan.seconds:
            self._packs |= dict.fromkeys(pack, plan)
            self.packed_unasked.add(name)

    def _frees_its_place(self, job: Job) -> bool:
        companions = self._companions.pop(job, {job})
        companions.remove(job)
        return not companions

    def _allowed(self, name: str, jobs: list[Job]) -> list[Job]:
        """Those of a rule's ready jobs that need not wait for its scouts."""
        now = time.monotonic()
        if name not in self._scouting:
            if not self._needs_scouts(jobs):
                return jobs
            self._scouting[name] = Scouting(now)
        scouting = self._scouting[name]
        allowed = scouting.admit(jobs, now, lambda: self._connect().status.is_running(name))
        if not scouting.is_over:
            self._look_again_soon()
        return allowed

    def _needs_scouts(self, jobs: list[Job]) -> bool:
        if len(jobs) <= scouts.HANDFUL or not self._may_decide() or self._measure(jobs[0].rule):
            return False
        # A run that was killed has been past that.
        return not self._connect().earlier.has_jobs_named(jobs[0].name)

    def _measure(self, rule: Rule) -> RuleRecord | None:
        return scouts.measured(self._connect().status.experience(rule.name), rule_version(rule))

    def _plan(self, jobs: list[Job]) -> Pack:
        rule, workflow = jobs[0].rule, self._workflow
        # Each of its jobs must be counted against such a limit.
        if len(jobs) == 1 or not internals.scheduler.resource_limits(workflow).keys().isdisjoint(
            rule.resources
        ):
            return Pack(1)
        if "pack" in rule.resources:
            # A bad value is reported when the job is rendered.
            with suppress(TaskError):
                return Pack(resources.pack_size(dict(jobs[0].resources.items())))
            return Pack(1)
        if not self._may_decide() or any(map(_NEVER_PACKED_UNASKED.search, rule.resources)):
            return Pack(1)
        known, limit = self._measure(rule), internals.scheduler.job_limit(workflow)
        return scouts.pack_for(known, len(jobs), limit, self._connect().status.slots_for)

    def _look_again_soon(self) -> None:
        if not (self._timer and self._timer.is_alive()):
            self._timer = threading.Timer(_LOOK_AGAIN_SECONDS, self._wake)
            self._timer.daemon = True
            self._timer.start()

    def _wake(self) -> None:
        self._timer = None
        self._ask_for_a_round()


def _fault_of_any_job(job: Job, outcome: Outcome) -> Hashable:
    """What the job lacked, with its software, if the rule's other jobs must lack that too."""
    lack = outcome.setup_fault
    if lack is None and outcome.exit_code == _NOT_FOUND:
        text = internals.rules.template(job.rule)[0]
        programs = hints.programs_not_found(hints.last_words(outcome))
        lack = next((program for program in programs if always_calls(text, program)), None)
    return lack and (internals.software.named_by(job), lack)


def always_calls(command: str, program: str) -> bool:
    """Whether the command names the program itself, and nothing before it can skip it, or make
    the name mean another program in another job."""
    call = re.search(rf"(?<![^\s;|&()<>]){re.escape(program)}(?![^\s;|&()<>])", command)
    if not call or re.search(r"\b(if|case|while|until)\b|\|\|", command):
        return False
    setup = f"{_SETUP}|cd " if "/" in program else _SETUP
    if re.search(rf"({setup})[^;&|\n]*[{{$]", command[: call.start()]):
        return False
    before = _PREPARATION.sub("", command[: call.start()])
    return not re.search(r"\b(for|exit|xargs|find|parallel)\b|&&", before)
