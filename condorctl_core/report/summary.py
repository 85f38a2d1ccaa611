"""A run in a few lines."""

from collections import Counter
from collections.abc import Iterable, Iterator

from condorctl_core.laptop.journal import Journal
from condorctl_core.model.endings import PACK_STOPPED, PACK_WAS_LATE
from condorctl_core.report.history import Fate, History, Phase, read_history
from condorctl_core.report.needs import Rule, amount, rules_of
from condorctl_core.run.space import space_notice
from condorctl_core.text import counted, printable, some_of
from condorctl_core.units import format_bytes

TIMED_PHASES = (Phase.WAITING, Phase.TRANSFERRING, Phase.RUNNING)

_MOST_COMPLAINTS = 5
_SETTINGS = {"memory": "mem_mb={}", "disk": "disk_mb={}"}
_FLAGS = {"memory": "--memory {}MB", "disk": "--disk {}MB"}


def closing_words(
    run_id: str, packed_unasked: Iterable[str] = (), notes: Iterable[str] = ()
) -> str:
    """What to say at the end of a workflow. Nothing, if no job reached the queue."""
    with Journal() as journal:
        history = read_history(journal, run_id)
    if not history.jobs:
        return ""
    times = (f"{duration(total(history, phase))} {phase.value}" for phase in TIMED_PHASES)
    lines = [
        f"On the pool: {tally(history)}, in {duration(history.end - history.start)}.",
        f"Time, summed over jobs: {', '.join(times)}.",
    ]
    if moved := traffic(history):
        lines.append(f"Files: {', '.join(f'{size} {what}' for what, size in moved.items())}.")
    lines += filter(None, (_savings(history, rule) for rule in packed_unasked))
    lines += notes
    rules = rules_of(history)
    found = list(complaints(history, rules))
    lines += found[:_MOST_COMPLAINTS]
    if len(found) > _MOST_COMPLAINTS:
        lines.append(f"The report has {len(found) - _MOST_COMPLAINTS} more such remarks.")
    lines += filter(None, [packing_hint(rules), space_notice(history.run)])
    return "\n  ".join([*lines, f"For a timeline and more: condorctl-core report {run_id}"])


def _savings(history: History, rule: str) -> str:
    jobs = (past for past in history.jobs if past.rule == rule)
    sizes = [sum(not task.replaced_because for task in past.job.tasks) for past in jobs]
    packs = [size for size in sizes if size > 1]
    if not packs:
        return ""
    return (
        f"Rule {printable(rule)} is short, so {counted(sum(packs), 'job')} shared {len(packs):,}, "
        f"which saved {counted(sum(packs) - len(packs), 'submission')}. `pack=1` prevents that."
    )


def fates(history: History) -> Counter[Fate]:
    """A task that its pack has not started has had no try there."""
    return Counter(
        past.fate(task)
        for past in history.jobs
        for task in past.job.tasks
        if task.replaced_because not in (PACK_WAS_LATE, PACK_STOPPED)
    )


def tally(history: History) -> str:
    """As users count: a task is a job, and a retry is no further one."""
    counts = fates(history)
    text = counted(counts.total() - counts[Fate.RETRIED], "job")
    notes = [f"{counts[fate]:,} {fate.value}" for fate in list(Fate)[1:] if counts[fate]]
    if counts.total() > len(history.jobs):
        last = (
            past for past in history.jobs if set(map(past.fate, past.job.tasks)) != {Fate.RETRIED}
        )
        notes.append(f"packed into {len(list(last)):,}")
    return f"{text} ({', '.join(notes)})" if notes else text


def total(history: History, phase: Phase) -> float:
    return sum(past.seconds(phase) for past in history.jobs)


def traffic(history: History) -> dict[str, str]:
    """Known once the run has ended. Outside a workflow, other commands do the downloading."""
    names = {"up": "uploaded", "down": "downloaded", "saved": "saved by reuse"}
    if history.run.kind != "workflow":
        del names["down"]
    counts = history.run.traffic
    return {what: format_bytes(counts[key]) for key, what in names.items() if key in counts}


def complaints(history: History, rules: list[Rule]) -> Iterator[str]:
    fixes = _SETTINGS if history.run.kind == "workflow" else _FLAGS
    for rule in rules:
        for resource, need in rule.needs.items():
            if need.complaint:
                fix = f" Try `{fixes[resource].format(need.better)}`." if need.better else ""
                yield f"{printable(rule.name)} {need.complaint}.{fix}"


def explanations(history: History, rules: list[Rule]) -> Iterator[str]:
    """Why each amount is suggested that no complaint explains, and why some rules get none."""
    fixes = _SETTINGS if history.run.kind == "workflow" else _FLAGS
    unjudged: dict[str, list[str]] = {}
    for rule in rules:
        for resource, need in rule.needs.items():
            if need.better and not need.complaint:
                used, asked = amount(resource, need.used or 0), amount(resource, need.asked)
                yield (
                    f"{printable(rule.name)} used at most {used} of its {asked} of {resource}. "
                    f"`{fixes[resource].format(need.better)}` is that and a quarter, rounded up."
                )
            # Disk is seldom measured well, and would only fill the list.
            elif need.doubt and resource == "memory":
                unjudged.setdefault(need.doubt, []).append(printable(rule.name))
    for doubt, names in unjudged.items():
        yield f"No advice on the memory of {', '.join(names)}: {doubt}."


def packing_hint(rules: list[Rule]) -> str:
    packs = {rule.name: rule.pack for rule in rules if rule.pack}
    if not packs:
        return ""
    return (
        f"The jobs of {some_of(list(packs))} are very short. With the resource "
        f"`pack={min(packs.values())}`, that many share one HTCondor job."
    )


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60:,} h {minutes % 60} min"
    if minutes:
        return f"{minutes} min {rest} s"
    return f"{round(seconds, 1 if seconds < 10 else None):g} s"
