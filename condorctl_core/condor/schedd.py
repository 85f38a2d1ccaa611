"""The queue of one schedd, through HTCondor's tools; schedd.sh is the other side."""

import json
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from condorctl_core.errors import RemoteError, ScheddUnavailableError
from condorctl_core.model.records import Ad, JobId
from condorctl_core.remote.access_point import AccessPoint, in_workdir, words
from condorctl_core.remote.ssh.session import Reply
from condorctl_core.text import printable

_TERSE = re.compile(r"^(\d+)\.(\d+) - \d+\.(\d+)\s*$", re.MULTILINE)
_UNAVAILABLE = re.compile(
    r"Can't find address|Failed to connect|Failed to fetch ads|Failed to end classad|CEDAR:"
    r"|Unable to locate|SECMAN:200[37]|Failed to create (cluster|proc)\s*$|Can't connect"
)
# A schedd that stops during a submission gives no reason, or only an error number.
_NO_REASON = re.compile(
    r"ERROR:\s*\Z|into the queue\.\s*\Z|Failed to queue job\.\s*\Z|for job \S+ \((32|104|110)\)"
)
# The status of `timeout`, from GNU and from Rust's coreutils.
_KILLED = ("137", "124")
_NOTHING_MATCHED = re.compile(r"Couldn't find/|not found|no jobs|Couldn't \w+ all jobs")
# A busy access point holds millions of old jobs.
_HISTORY_SCAN_LIMIT = 200_000
_LONGEST_PAUSE = 4


class Defaults(NamedTuple):
    """What HTCondor's tools assume on this login."""

    schedd: str
    arch: str


@dataclass(frozen=True)
class Receipt:
    """The answer to one submission. Unless it `is_certain`, only the queue can tell."""

    job_ids: list[JobId]
    message: str
    was_cut_off: bool
    claims_success: bool

    @classmethod
    def parse(cls, reply: bytes) -> "Receipt":
        status, _, output = printable(reply).partition("\n")
        job_ids = [
            JobId(int(cluster), proc)
            for cluster, first, last in _TERSE.findall(output)
            for proc in range(int(first), int(last) + 1)
        ]
        was_cut_off = status in ("", *_KILLED) or bool(
            _UNAVAILABLE.search(output) or _NO_REASON.search(output)
        )
        return cls(job_ids, _TERSE.sub("", output).strip(), was_cut_off, status == "0")

    @property
    def is_certain(self) -> bool:
        """Success with no ids that we can read, as from a site's wrapper, is no refusal."""
        return bool(self.job_ids) or not (self.was_cut_off or self.claims_success)


def read_defaults(access_point: AccessPoint) -> Defaults:
    schedd, _, arch = printable(access_point.call("print_defaults")).strip().rpartition(" ")
    return Defaults(schedd, arch)


def any_of(job_ids: Iterable[JobId]) -> str:
    """A constraint that selects exactly these jobs."""
    procs: dict[int, list[str]] = {}
    for job_id in job_ids:
        procs.setdefault(job_id.cluster, []).append(str(job_id.proc))
    return " || ".join(
        f"(ClusterId == {cluster} && member(ProcId, {{{','.join(numbers)}}}))"
        for cluster, numbers in procs.items()
    )


class Schedd:
    def __init__(self, access_point: AccessPoint, name: str) -> None:
        self.access_point = access_point
        self.name = name

    def submit(
        self, batch: str, text: str, preparations: Sequence[str] = (), options: Sequence[str] = ()
    ) -> Receipt:
        """Submit `text`, unless the folder `batch` shows that this was done already."""
        submit = words("submit_once", batch, self.name, text, *options)
        return Receipt.parse(self.access_point.call(in_workdir(*preparations, submit)))

    def settle(self, batch: str) -> Receipt:
        """Learn how a submission ended whose answer was never recorded."""
        return Receipt.parse(self.access_point.ask("settle_batch", batch))

    def queue(self, constraint: str, attributes: Sequence[str]) -> list[Ad]:
        return self._ads("condor_q", constraint, attributes)

    def history(self, constraint: str, attributes: Sequence[str], limit: int) -> list[Ad]:
        limits = ("-match", limit, "-scanlimit", _HISTORY_SCAN_LIMIT)
        try:
            return self._ads("condor_history", constraint, attributes, *limits)
        except ScheddUnavailableError:
            raise
        except RemoteError:
            # A site need not keep a history, and a new schedd has no history file yet.
            return []

    def remove(self, constraint: str) -> None:
        self._act("condor_rm", constraint)

    def await_departure(self, constraint: str, seconds: float = 7) -> None:
        """Give removed jobs time to stop. Until then they may write to their folders."""
        deadline, pause = time.monotonic() + seconds, 0.2
        while time.monotonic() < deadline:
            time.sleep(pause)
            if not self.queue(constraint, ()):
                return
            pause = min(2.5 * pause, _LONGEST_PAUSE)

    def release(self, constraint: str) -> None:
        self._act("condor_release", constraint)

    def command(self, tool: str, *arguments: object) -> str:
        return words("on_schedd", self.name, tool, *arguments)

    def run(self, script: str) -> bytes:
        """Run a script that uses `command`, and tell a silent schedd from other failures."""

        def attempt() -> bytes:
            try:
                output = self.access_point.attempt(script, Reply.read)
            except RemoteError as error:
                if not _UNAVAILABLE.search(error.stderr):
                    raise
                raise ScheddUnavailableError(
                    f"The schedd {self.name} does not answer. Try again later, or check `schedd` "
                    f"in the pool's config. HTCondor said: {error.stderr.splitlines()[0]}",
                    error.stderr,
                ) from None
            self.access_point.schedd_answered()
            return output

        return self.access_point.patiently(attempt)

    def _ads(
        self, tool: str, constraint: str, attributes: Sequence[str], *options: object
    ) -> list[Ad]:
        projection = ",".join(("ClusterId", "ProcId", *attributes))
        arguments = (*options, "-constraint", constraint, "-json", "-attributes", projection)
        output = self.run(self.command(tool, *arguments)).decode(errors="replace")
        try:
            # No match gives no output at all.
            ads: list[Ad] = json.loads(output.strip() or "[]", strict=False)
        except ValueError:
            raise RemoteError(
                f"`{tool} -json` gave an answer that is not JSON. If the site wraps that tool, "
                "put the real one first on the PATH with `setup_command`. It begins:\n"
                f"{printable(output[:300])}"
            ) from None
        return ads

    def _act(self, tool: str, constraint: str) -> None:
        try:
            self.run(self.command(tool, "-constraint", constraint) + " >&2")
        except ScheddUnavailableError:
            raise
        except RemoteError as error:
            if not _NOTHING_MATCHED.search(error.stderr):
                raise
