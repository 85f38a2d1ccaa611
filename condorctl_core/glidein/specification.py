"""A glidein: the pilots of one submission. Messages name the command line's options."""

import math
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from condorctl_core.condor.classad import literal
from condorctl_core.errors import TaskError
from condorctl_core.glidein.systems import SYSTEMS, System

MAX_COUNT = 1000
MAX_SCRIPT_BYTES = 1 << 20
DEFAULT_MB_PER_CPU = 2048
# HTCondor wants a disk request, and holds a pilot whose jobs together go over it.
SANDBOX_MB = 4096
# A node hands out memory in such steps.
MEMORY_STEP_MB = 128
# The amounts that a pilot's jobs divide among them.
SHARED = "gpus", "cpus", "memory_mb", "disk_mb"
UNLIMITED = 10**9
_SHORTEST_WALLTIME = 10
_LONGEST_GRACE = 300
_SECONDS_TO_JOIN = 60

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_LINE = r"[^\0\n\r]*[^\0\n\r\\]"
_COLLECTOR = r"(\w[\w.-]*|\[[\da-fA-F:]+\])(:\d{1,5})?(\?sock=[\w.-]+)?"
_TARBALL = re.compile(r"\.(tar(\.\w+)?|tgz)$")
# What matching depends on, and the slot settings that share the labels' prefix.
_RESERVED_LABEL = re.compile(
    r"(total\w*|condorssh\w*|name|machine|mytype|myaddress|state|activity|arch|opsys|cpus|memory"
    r"|disk|gpus|start|requirements|rank|user|execute|startd_attrs)",
    re.IGNORECASE,
)


def job_name(glidein_id: str) -> str:
    """PBS shows 15 characters of a name."""
    return f"pilot-{glidein_id}"


@dataclass(frozen=True, order=True)
class Size:
    """What a job asks for, or what a pilot has for jobs. The scarcest comes first."""

    gpus: int = 0
    cpus: int = 1
    memory_mb: int = DEFAULT_MB_PER_CPU
    disk_mb: int = UNLIMITED
    seconds: int = UNLIMITED

    def without(self, job: "Size", count: int = 1) -> "Size":
        """What is left of this room once `count` such jobs run in it."""
        left = {name: max(0, getattr(self, name) - count * getattr(job, name)) for name in SHARED}
        return replace(self, **left)


@dataclass(frozen=True, kw_only=True)
class Glidein:
    """Sizes are in MB and durations in seconds. Without an `owner`, anybody's jobs run.

    `headers` and `settings` are the user's lines for the batch system and for HTCondor's daemons,
    and `setup`, `wrapper`, `closing` and `submit_command` are shell. All else is text.
    Pilots that are `meant_for` jobs of some size let smaller ones wait.
    """

    id: str = field(default_factory=lambda: secrets.token_hex(4))
    system_name: str
    collector: str
    condor: str | None
    owner: str | None
    count: int = 1
    cpus: int | None = None
    memory: int | None = None
    memory_per_cpu: int | None = None
    margin_mb: int = 0
    margin_percent: int = 5
    gpus: int = 0
    disk: int | None = None
    whole_node: bool = False
    partition: str | None = None
    parallel_environment: str = "smp"
    walltime: int = 4 * 3600
    reference_host: str | None = None
    idle: int = 600
    scratch: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    headers: tuple[str, ...] = ()
    omitted_headers: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    wrapper: str | None = None
    closing: tuple[str, ...] = ()
    start_script: bytes | None = field(default=None, repr=False)
    submit_command: str | None = None
    meant_for: Size | None = None
    use_ccb: bool = True
    keep_logs: bool = False

    def __post_init__(self) -> None:
        self._check_text()
        self._check_amounts()
        self._check_start()
        if self.reference_host and "{reference_host}" not in "".join(self.system.headers):
            raise TaskError(f"{self.system.title} has no --reference-host. Leave it out.")
        if self.partition and self.system.has_schedd:
            raise TaskError("HTCondor has no --partition. Use --header 'requirements = ...'.")
        own_lines = [("--header", line) for line in self.headers]
        for option, line in [*own_lines, ("--submit-command", self.submit_command or "")]:
            if re.search(rf"(?<!\S)(?:{self.system.reserved})", line):
                raise TaskError(
                    f"{option} {line!r} changes what pilots are found or timed by. Remove it. "
                    "--count and --walltime set their number and time."
                )
        for name in filter(_RESERVED_LABEL.fullmatch, self.labels):
            raise TaskError(f"--label {name} would replace what a pilot advertises. Rename it.")

    @property
    def system(self) -> System:
        return SYSTEMS[self.system_name]

    @property
    def has_tarball(self) -> bool:
        return bool(_TARBALL.search(self.condor or ""))

    @property
    def granted_cpus(self) -> int | None:
        """None stands for all that the node has."""
        if self.memory and self.memory_per_cpu:
            return max(self.cpus or 1, math.ceil(self.memory / self.memory_per_cpu))
        return self.cpus or (None if self.whole_node else 1)

    @property
    def granted_memory(self) -> int | None:
        """None stands for all that the node has."""
        if not self.memory_per_cpu and (self.memory or self.whole_node):
            return self.memory
        return (self.memory_per_cpu or DEFAULT_MB_PER_CPU) * (self.granted_cpus or 1)

    @property
    def offer(self) -> Size:
        """What each pilot has for jobs. Of a whole node, only the least is known."""
        return Size(
            self.gpus,
            self.granted_cpus or 1,
            self.without_margin(self.granted_memory or DEFAULT_MB_PER_CPU),
            self.disk or (SANDBOX_MB if self.system.has_schedd else UNLIMITED),
            max(0, self.walltime - self.grace - _SECONDS_TO_JOIN),
        )

    def without_margin(self, memory: int) -> int:
        """As pilot.sh reckons."""
        return memory - memory * self.margin_percent // 100 - self.margin_mb

    def with_margin(self, memory: int) -> int:
        return math.ceil((memory + self.margin_mb) * 100 / (100 - self.margin_percent))

    @property
    def submission(self) -> str:
        """The shell line that submits. Other tools have LSF's command end in `<`."""
        return f"{(self.submit_command or self.system.submit).rstrip(' <')} {self.system.script}"

    @property
    def grace(self) -> int:
        """How long before its walltime a pilot starts to leave."""
        return min(_LONGEST_GRACE, max(self.walltime // 10, _SHORTEST_WALLTIME // 2))

    def _check_text(self) -> None:
        _require("--system", [self.system_name], "|".join(SYSTEMS), f"one of {', '.join(SYSTEMS)}")
        _require("--collector", self.collector.split(","), _COLLECTOR, "a host or host:port")
        _require("--condor", [self.condor], _LINE, "a path on the cluster")
        _require("--owner", [self.owner], r"\w[\w.+-]*(@[\w.:-]+)?", "a user or user@domain")
        _require("--partition", [self.partition], r"[\w@*][\w.,@*-]*", "a partition's name")
        _require("--pe", [self.parallel_environment], r"\w[\w.*-]*", "a parallel environment")
        # HTCondor's configuration cannot carry other paths.
        _require("--scratch", [self.scratch], r"(~/)?[\w/.+=@-]+", "a path without spaces or $")
        _require("--label", self.labels, _NAME, "a name of letters, digits and underscores")
        literal(list(self.labels.values()))  # Refuses what HTCondor cannot carry.
        _require("--env", self.environment, _NAME, "a variable's name")
        # HTCondor would silently keep such a variable from the jobs.
        for name in (name for name, value in self.environment.items() if "\n" in value):
            raise TaskError(f"--env {name} has a line end, which jobs cannot inherit. Remove it.")
        _require("--header", self.headers, _LINE, "one line")
        _require("--omit-header", self.omitted_headers, _LINE, "a part of a header")
        _require("--wrapper", [self.wrapper], _LINE, "one line")
        _require("--submit-command", [self.submit_command], r"\s*[^\s<][^\0\n\r]*", "one command")
        _require("--reference-host", [self.reference_host], r"\w[\w.-]*", "a host or host model")
        _require("--condor-setting", self.settings, _LINE, "one line")

    def _check_amounts(self) -> None:
        if not 1 <= self.count <= MAX_COUNT:
            raise TaskError(f"--count is {self.count}. Give 1 to {MAX_COUNT:,}.")
        if self.walltime < _SHORTEST_WALLTIME:
            raise TaskError("--walltime leaves a pilot no time to start. Give some minutes.")
        if self.memory_per_cpu and not self.granted_cpus:
            raise TaskError("--memory-per-cpu needs --cpus, also with --whole-node.")
        memory = self.granted_memory
        if self.margin_percent >= 100 or (memory and memory <= self.margin_mb):
            raise TaskError("--memory-margin leaves no memory for jobs. Lower it.")

    def _check_start(self) -> None:
        if self.start_script is None:
            if not self.condor:
                raise TaskError("--condor is missing. Give the path of HTCondor on the cluster.")
        elif len(self.start_script) > MAX_SCRIPT_BYTES:
            raise TaskError("--start-script is over 1 MB. Keep large files on the cluster.")
        elif not re.match(rb"#![^\r\n]+\n", self.start_script):
            raise TaskError(
                "--start-script cannot be run. Begin it with a line such as #!/bin/bash, and save "
                "it with Unix line ends."
            )


def _require(option: str, values: Iterable[str | None], pattern: str, expectation: str) -> None:
    for value in values:
        if value is not None and not re.fullmatch(pattern, value, re.ASCII):
            raise TaskError(f"{option}: {value!r} is not {expectation}. Correct it.")
