"""A job's state, as its events tell it."""

import enum
import re
from dataclasses import dataclass, field, replace

from condorctl_core.model import holds
from condorctl_core.model.events import Event
from condorctl_core.model.holds import Cause, Hold
from condorctl_core.model.records import Ad, JobId
from condorctl_core.text import printable


class State(enum.Enum):
    IDLE = "idle"
    RUNNING = "running"
    HELD = "held"
    EXITED = "exited"
    REMOVED = "removed"
    LOST = "lost"
    # In a DAG: DAGMan is yet to submit it, or never will.
    BLOCKED = "blocked"
    SKIPPED = "not run"

    @property
    def is_final(self) -> bool:
        return self in (State.EXITED, State.REMOVED, State.LOST, State.SKIPPED)


SUBMIT, EXECUTE, EVICT, TERMINATE, IMAGE_SIZE, SHADOW_EXCEPTION = 0, 1, 4, 5, 6, 7
ABORT, HOLD, RELEASE, REMOTE_ERROR, RECONNECT_FAILED, TRANSFER = 9, 12, 13, 21, 24, 40
GENERIC = 8

_NEEDED_BY_THE_NEXT = (EVICT, REMOTE_ERROR, RECONNECT_FAILED, TRANSFER)
_SENT_BACK = "Finished transferring output"
_SAME_MOMENT_SECONDS = 10

_STATE_AFTER = {
    EXECUTE: State.RUNNING,
    EVICT: State.IDLE,
    SHADOW_EXCEPTION: State.IDLE,
    RECONNECT_FAILED: State.IDLE,
    RELEASE: State.IDLE,
    HOLD: State.HELD,
    TERMINATE: State.EXITED,
    ABORT: State.REMOVED,
}
# A job in any other status, such as one that waits for shared files, is yet to start.
_STATE_OF_STATUS = {3: State.REMOVED, 4: State.EXITED, 5: State.HELD}
_STATE_OF_STATUS |= dict.fromkeys((2, 6, 7), State.RUNNING)

# How often the queue is asked what the log may have missed, and for which attributes.
RECONCILE_SECONDS = 60
AD_ATTRIBUTES = (
    *("JobStatus", "HoldReason", "HoldReasonCode", "HoldReasonSubCode", "RemoveReason"),
    *("ExitCode", "ExitSignal", "RemoteHost", "LastRemoteHost"),
    *("VacateReason", "VacateReasonCode", "VacateReasonSubCode"),
)

_NODE = re.compile(r"SlotName: \S+@(\S+)")
_ALIAS = re.compile(r"host: <(?:[^>]*alias=([\w.-]+)|\[?([\w.:]+?)\]?:\d+[?>])")
_EXIT = re.compile(r"\((return value|signal) (\d{1,5})\)")
_CODES = re.compile(r"Code (\d{1,6}) Subcode (-?\d{1,10})$")
_NO_REASON = re.compile(rf"\s*({_CODES.pattern}|\d+ +- +Run Bytes)")
_EVICTION_REASON = re.compile(
    r"Run Bytes Received By Job\n\t(?:Reason: )?(?!Partitionable)(.*?)(?:\n\tPartitionable|\Z)",
    re.DOTALL,
)
_CLOCK = r"(\d{1,6}) (\d\d):(\d\d):(\d\d)"
_CPU_TIMES = re.compile(rf"Usr {_CLOCK}, Sys {_CLOCK} +- +Run Remote Usage")
_MEMORY = re.compile(r"(\d{1,15}) +- +MemoryUsage of job")
# What run/dag/rows.sh logs for a sweep's job.
_JOINS_PACK = re.compile(r"condorssh: is task (\d{1,6}) of the pack ([0-9a-f]{16})")
_LEAVES_PACK = "condorssh: has left its pack"
_ENDS_IN_PACK = re.compile(
    r"condorssh: has ended with exit code (\d{1,5}), after seconds (\d{1,9}) to (\d{1,9}) .*"
)


@dataclass
class Progress:
    """`moments` holds when it was submitted, matched, started, stopped and ended. `usage` holds
    the rows of HTCondor's resource table, such as "Memory" in MB and "Disk" in KB.

    `evictions` counts how often it was put back in the queue since its last hold, and `requeue`
    says why that last happened. `reason` says why it was removed. `evicted` counts all evictions,
    and `resumed` the starts after it had sent files back.
    """

    state: State = State.IDLE
    node: str | None = None
    # All that it has started on.
    nodes: frozenset[str] = frozenset()
    exit_code: int | None = None
    signal: int | None = None
    hold: Hold | None = None
    requeue: Hold | None = None
    reason: str = ""
    evictions: int = 0
    evicted: int = 0
    resumed: int = 0
    # That count at each time that it sent files back, as it does for a checkpoint.
    saves: list[int] = field(default_factory=list)
    changes: int = 0
    # How often DAGMan had tried the job again after a failure.
    retries: int = 0
    # If it is that of a DAG's pack, the position of the job's one task in that.
    place_in_pack: int | None = None
    # While a pack has a sweep's row: its submission id, and its job's id if that can be asked.
    pack: str | None = None
    pack_job: JobId | None = None
    moments: dict[str, float] = field(default_factory=dict)
    usage: dict[str, float] = field(default_factory=dict)
    _previous: Event | None = field(default=None, repr=False, compare=False)

    @property
    def is_held_by_user(self) -> bool:
        return self.state is State.HELD and self.hold is not None and self.hold.cause is Cause.USER

    @property
    def is_sending_back(self) -> bool:
        return self.state is State.RUNNING and self._is_after("transferring output")

    @property
    def is_receiving(self) -> bool:
        """Its inputs are on their way to its node."""
        return self.state is State.IDLE and self._is_after("transferring input")

    def _is_after(self, words: str) -> bool:
        return self._previous is not None and self._previous.title.startswith(f"Started {words}")

    @property
    def stop(self) -> Hold | None:
        """What keeps it from running, if it is held or was put back in the queue."""
        return {State.HELD: self.hold, State.IDLE: self.requeue}.get(self.state)

    def copy(self) -> "Progress":
        return replace(self, saves=[*self.saves], moments={**self.moments}, usage={**self.usage})

    def apply(self, event: Event) -> None:
        # The history tells of an end that cannot be read here.
        if self.state.is_final or (event.code == TERMINATE and not _EXIT.search(event.text)):
            return
        if event.code == GENERIC:
            self._note_pack(event)
            return
        if event.code == EXECUTE and self.pack:
            # Its pack's claim has lapsed.
            self.place_in_pack = self.pack = self.pack_job = None
        self._note_state(event)
        if event.time is not None and (moment := _moment(event)):
            self.moments[moment] = event.time
        if event.code in (EXECUTE, TRANSFER):
            self._note_node(event)
        elif event.code in (EVICT, SHADOW_EXCEPTION, RECONNECT_FAILED):
            self._note_eviction(event)
        elif event.code == TERMINATE and (ending := _EXIT.search(event.text)):
            number = int(ending[2])
            self.exit_code, self.signal = (
                (None, number) if ending[1] == "signal" else (number, None)
            )
        elif event.code == HOLD:
            self.hold = Hold(_reason(event), *_codes(event))
            self.requeue, self.evictions = None, 0
            self.saves = [0] * len(self.saves)
        elif event.code == ABORT:
            self.reason = _reason(event)
        self._note_usage(event)
        self._note_save(event)
        self._previous = event if event.code in _NEEDED_BY_THE_NEXT else None

    def _note_pack(self, event: Event) -> None:
        if joining := _JOINS_PACK.fullmatch(event.title):
            self.place_in_pack, self.pack = int(joining[1]), joining[2]
            return
        if ending := _ENDS_IN_PACK.fullmatch(event.title):
            self.state, self.exit_code = State.EXITED, int(ending[1])
            if began := self.moments.get("started"):
                self.moments |= {"started": began + int(ending[2]), "ended": began + int(ending[3])}
        elif event.title == _LEAVES_PACK and self.pack:
            self.node = None
            self.moments.pop("started", None)
            if self.state is State.RUNNING:
                self.state = State.IDLE
        else:
            return
        self.place_in_pack = self.pack = self.pack_job = None
        self.changes += 1

    def follow_pack(self, job_id: JobId | None, pack: "Progress") -> None:
        """A row counts as running from its pack's start until the pack's results are handed out."""
        if self.state not in (State.IDLE, State.RUNNING):
            return
        can_be_asked = pack.state in (State.IDLE, State.RUNNING) and not pack.is_sending_back
        self.pack_job = job_id if can_be_asked else None
        if pack.state is State.RUNNING and "started" in pack.moments:
            self.state, self.node = State.RUNNING, pack.node
            self.moments["started"] = pack.moments["started"]
        self.changes += 1

    def _note_state(self, event: Event) -> None:
        if event.code == EXECUTE and self.state is State.IDLE and self.saves:
            self.resumed += 1
        # A job that is held or removed on its node is logged as evicted first.
        if event.code in (HOLD, ABORT) and self._was_just_evicted(event):
            self.evicted -= 1
        if event.code in _STATE_AFTER:
            self.state = _STATE_AFTER[event.code]
            self.changes += 1

    def _was_just_evicted(self, event: Event) -> bool:
        previous = self._previous
        if not (previous and previous.code == EVICT and self.evicted):
            return False
        return (event.time or 0) - (previous.time or 0) < _SAME_MOMENT_SECONDS

    def _note_save(self, event: Event) -> None:
        previous = self._previous
        if event.title.startswith(_SENT_BACK):
            self.saves.append(self.evictions)
        elif previous and previous.title.startswith(_SENT_BACK):
            # A node that fails sends the job's streams back first, and those are no checkpoint.
            seconds = (event.time or 0) - (previous.time or 0)
            if event.title.startswith("Error") and seconds < _SAME_MOMENT_SECONDS:
                self.saves.pop()

    def _note_eviction(self, event: Event) -> None:
        previous = self._previous
        is_counted = event.code == EVICT and previous and previous.code == RECONNECT_FAILED
        # An exit that the job's own policy repeats is logged as an eviction too.
        if is_counted or "terminated and was requeued" in event.text:
            return
        self.evictions += 1
        self.evicted += 1
        self.requeue = _why_evicted(event, previous)

    def _note_usage(self, event: Event) -> None:
        if event.code == IMAGE_SIZE and (memory := _MEMORY.search(event.text)):
            self.usage["Memory"] = max(self.usage.get("Memory", 0), int(memory[1]))
        if event.code in (EVICT, TERMINATE):
            self.usage |= _usage_table(event)
            if times := _CPU_TIMES.search(event.text):
                pairs = zip(times.groups(), (86400, 3600, 60, 1) * 2, strict=True)
                self.usage["CpuSeconds"] = sum(int(count) * unit for count, unit in pairs)

    def reconcile(self, ad: Ad) -> None:
        """Take the state from the queue or the history, for when the log has missed an event."""
        # The row's own job only waits meanwhile.
        if self.pack and self.state is State.RUNNING and _number(ad, "JobStatus") == 1:
            return
        self.state = _STATE_OF_STATUS.get(_number(ad, "JobStatus") or 0, State.IDLE)
        if slot := ad.get("RemoteHost") or ad.get("LastRemoteHost"):
            self.node = printable(str(slot).rpartition("@")[2])
        if self.state is State.HELD:
            self.hold = _reason_in_ad(ad, "HoldReason")
        elif self.state is State.REMOVED:
            self.reason = printable(str(ad.get("RemoveReason", "")))
        elif self.state is State.EXITED:
            self.exit_code, self.signal = _number(ad, "ExitCode"), _number(ad, "ExitSignal")
        elif (why := _reason_in_ad(ad, "VacateReason")).is_requeue:
            # A node that turns a job away leaves no event.
            self.requeue = why

    def _note_node(self, event: Event) -> None:
        if slot := _NODE.search(event.text):
            self.node = printable(slot[1])
        elif address := _ALIAS.search(event.text):
            self.node = address[1] or address[2]
        if self.node and event.code == EXECUTE:
            self.nodes |= {self.node}


def _moment(event: Event) -> str | None:
    if event.code == TRANSFER:
        started = {
            "Started transferring input": "matched",
            "Started transferring output": "stopped",
        }
        return started.get(event.title.removesuffix(" files"))
    moments = {SUBMIT: "submitted", EXECUTE: "started"}
    return "ended" if event.code in (TERMINATE, HOLD, ABORT) else moments.get(event.code)


def _reason(event: Event) -> str:
    lines = (line.strip() for line in event.body if not _NO_REASON.match(line))
    return printable(" ".join(lines))


def _codes(event: Event) -> tuple[int, ...]:
    # A reason may quote other codes, and HTCondor's own stand in the title or at the very end.
    found = _CODES.search(event.title) or _CODES.search(event.body[-1] if event.body else "")
    return tuple(map(int, found.groups())) if found else ()


def _why_evicted(event: Event, previous: Event | None) -> Hold:
    if event.code != EVICT:
        is_shadows = event.code == SHADOW_EXCEPTION
        return Hold(_reason(event), holds.SHADOW_ERROR if is_shadows else holds.NOT_RECONNECTED)
    found = _EVICTION_REASON.search(event.text)
    reason = printable(" ".join(found[1].split())) if found else ""
    if codes := _codes(event):
        return Hold(reason, *codes)
    # Before HTCondor 24.3, only the node's error has codes.
    if previous and previous.title.startswith("Error"):
        return Hold(reason or _reason(previous), *(_codes(previous) or [holds.STARTER_ERROR]))
    return Hold(reason, holds.VACATED)


def _number(ad: Ad, name: str) -> int | None:
    """An attribute may hold an expression, or anything else."""
    return value if isinstance(value := ad.get(name), int) else None


def _reason_in_ad(ad: Ad, name: str) -> Hold:
    codes = (_number(ad, f"{name}{part}") or 0 for part in ("Code", "SubCode"))
    return Hold(printable(str(ad.get(name, ""))), *codes)


def _usage_table(event: Event) -> dict[str, float]:
    """Cells may be blank, so the first column is found by where its heading ends."""
    usage, width = {}, 0
    for line in event.body:
        name, _, cells = line.partition(":")
        if "Partitionable Resources" in name:
            width = cells.find("Usage") + len("Usage")
        elif width and (cell := re.fullmatch(r" *(\d{1,15}(\.\d+)?)", cells[:width])):
            usage[name.partition("(")[0].strip()] = float(cell[1])
    return usage
