"""The connection to a pool's access point; access_point.sh is the other side."""

import logging
import re
import shlex
import tarfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import resources
from typing import Self, TypeVar

import tenacity

from condorctl_core.errors import (
    ChannelRefusedError,
    ClosedFolderError,
    FormatError,
    LinkError,
    LoginError,
    NoRoomError,
    RemoteError,
    ScheddUnavailableError,
)
from condorctl_core.model.config import Config
from condorctl_core.remote.ssh.login_pacing import LoginPacing
from condorctl_core.remote.ssh.session import Payload, Reply, Session
from condorctl_core.remote.ssh.session_pool import SessionPool
from condorctl_core.remote.ssh.ssh_config import ssh_arguments
from condorctl_core.remote.ssh.transport import Transport

REMOTE_FORMAT = 1
MOST_NAMES = 5000

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 20
_LIBRARY = (
    "remote/access_point.sh",
    "remote/store.sh",
    "remote/job_folders.sh",
    "remote/kept_folders.sh",
    "condor/schedd.sh",
    "remote/running_jobs.sh",
    "remote/submit_files.sh",
    "remote/partial_transfers.sh",
    "remote/pool_files/requests.sh",
)
_OTHER_FORMAT = 90
_CLOSED_FOLDER = 91
_NOT_FOUND = 127
# tar reports the write that fills a disk only as a short one.
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|Wrote only \d+ of \d+ bytes")
_WHILE_STAGING = "No copy in the staging folder."
_DENIED_ON_AFS = re.compile(r"/afs/.*Permission denied")
_FOLDER_FULL = re.compile(r"^.*File too large.*$", re.MULTILINE)

_log = logging.getLogger(__name__)
T = TypeVar("T")


def words(*parts: object) -> str:
    """One shell command in which every part stays one word."""
    return shlex.join(map(str, parts))


def in_workdir(*commands: str) -> str:
    """A script that runs commands in the work folder, up to the first that fails."""
    return words("in_workdir", " &&\n".join(commands))


def in_chunks(request: str, names: Iterable[str], *first: str) -> list[str]:
    """The same request several times, each with few enough names for one command line."""
    names = list(names)
    starts = range(0, len(names), MOST_NAMES)
    return [words(request, *first, *names[start : start + MOST_NAMES]) for start in starts]


class AccessPoint:
    """One login, made at the first request. Any number of threads may send requests."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._transport = Transport(config)
        self._sessions = SessionPool(self._open_session)
        self._pacing = LoginPacing()
        self.is_patient = False
        self._interrupted = threading.Event()
        self._outages: set[type] = set()
        self._outages_lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def session_limit(self) -> int:
        return self._sessions.limit

    @property
    def is_cut_off(self) -> bool:
        return LinkError in self._outages

    def call(self, script: str, payload: Payload | None = None) -> bytes:
        """Run a script and give its stdout. It is repeated if `be_patient` was called."""
        return self.patiently(lambda: self.attempt(script, Reply.read, payload))

    def ask(self, request: str, *arguments: object) -> bytes:
        """One request in the work folder."""
        return self.call(in_workdir(words(request, *arguments)))

    def ask_about(self, request: str, names: Iterable[str], *first: str) -> str:
        """Like `ask`, for any number of names. With none, nothing is asked."""
        replies = (self.call(in_workdir(chunk)) for chunk in in_chunks(request, names, *first))
        return b"".join(replies).decode(errors="replace")

    def receive_archive(self, script: str, consume: Callable[[tarfile.TarFile], None]) -> None:
        """For a script that prints one or more tars. After a lost link, `consume` starts anew."""

        def receive(reply: Reply) -> None:
            # A failed request sends no whole archive, and its own error follows.
            with (
                suppress(tarfile.ReadError),
                tarfile.open(fileobj=reply, mode="r|", ignore_zeros=True) as archive,
            ):
                consume(archive)

        self.patiently(lambda: self.attempt(script, receive))

    def attempt(
        self, script: str, consume: Callable[[Reply], T], payload: Payload | None = None
    ) -> T:
        """Run a script once, and let `consume` read its stdout as it arrives."""
        with self._sessions.lend() as session:
            reply = session.request(script, payload)
            self._end_outage(LinkError, "The connection to %s is back.")
            result = consume(reply)
            status, stderr = reply.finish()
        if status:
            raise self._failure(status, stderr)
        return result

    @contextmanager
    def conversation(self, script: str) -> Iterator[tuple[Callable[[bytes], None], Reply]]:
        """Run a script whose stdin can be written to while its stdout is read."""
        try:
            with self._sessions.lend() as session:
                yield session.converse(script)
        finally:
            self._sessions.close()

    def be_patient(self) -> None:
        """From now on, wait out lost links and schedd restarts for as long as they take."""
        self._interrupted = threading.Event()
        self.is_patient = True

    def patiently(self, action: Callable[[], T]) -> T:
        interrupted = self._interrupted

        def pause(seconds: float) -> None:
            if interrupted.wait(self._pacing.seconds_left(time.monotonic()) or seconds):
                raise LinkError("The request was interrupted.")

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((LinkError, ScheddUnavailableError)),
            wait=tenacity.wait_exponential(multiplier=_FIRST_PAUSE, max=_LONGEST_PAUSE),
            stop=lambda _: not self.is_patient or interrupted.is_set(),
            sleep=pause,
            before_sleep=lambda state: self._announce_outage(
                state.outcome and state.outcome.exception()
            ),
            reraise=True,
        )
        return retrying(action)

    def wait_out(self, error: ScheddUnavailableError, earlier_tries: int) -> None:
        """One pause of `patiently`, for a request that must not simply be repeated."""
        if self.is_patient:
            self._announce_outage(error)
        seconds = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(earlier_tries, 10))
        if not self.is_patient or self._interrupted.wait(seconds):
            raise error

    def schedd_answered(self) -> None:
        self._end_outage(ScheddUnavailableError, "The schedd on %s answers again.")

    def interrupt(self) -> None:
        """Make the requests of other threads fail now, and keep the login."""
        self.is_patient = False
        self._interrupted.set()
        self._sessions.close()

    def close(self) -> None:
        self.interrupt()
        self._transport.close()

    def _open_session(self) -> Session:
        if obstacle := self._pacing.obstacle(time.monotonic(), self.is_patient):
            raise obstacle.with_traceback(None)
        files = resources.files("condorctl_core")
        library = "".join(files.joinpath(name).read_text("utf-8") for name in _LIBRARY)
        workdir = self.config.remote_workdir.removeprefix("~")
        home = "" if self.config.remote_workdir.startswith("/") else '"$HOME"/'
        variables = f"FORMAT={REMOTE_FORMAT}\nWORKDIR={home}{shlex.quote(workdir)}\n"
        try:
            session = Session(self._transport, variables + library, self.config.setup_command)
        except ChannelRefusedError:
            raise
        except (LinkError, LoginError) as error:
            raise self._pacing.note_failure(error, time.monotonic()) from None
        self._pacing.note_success()
        return session

    def _announce_outage(self, error: object) -> None:
        kind = LinkError if isinstance(error, LinkError) else ScheddUnavailableError
        with self._outages_lock:
            if kind in self._outages:
                return
            self._outages.add(kind)
        if kind is LinkError:
            _log.warning("%s Jobs go on. Reconnecting to %s.", error, self.config.address)
        else:
            _log.warning("The schedd on %s does not answer. Waiting for it.", self.config.address)

    def _end_outage(self, kind: type, message: str) -> None:
        with self._outages_lock:
            if kind not in self._outages:
                return
            self._outages.remove(kind)
        _log.warning(message, self.config.address)

    def _failure(self, status: int, stderr: str) -> Exception:
        place = f"{self.config.remote_workdir} on {self.config.address}"
        if status == _OTHER_FORMAT:
            return FormatError(
                f"{place} has format {stderr}, and this release knows format {REMOTE_FORMAT}. "
                "Upgrade condorssh, or set another `remote_workdir`."
            )
        if status == _CLOSED_FOLDER:
            return ClosedFolderError(
                f"The work folder {place} cannot be used: {stderr.splitlines()[-1]}. Jobs and "
                f"results stay as they are. {self._how_to_renew()} Is the folder not yours? Set "
                "`remote_workdir` to one that is, or correct its permissions."
            )
        if full := _DISK_FULL.search(stderr):
            key = "remote_workdir"
            if self.config.staging and _WHILE_STAGING in stderr:
                key, place = "staging", f"{self.config.staging.folder} on {self.config.address}"
            return NoRoomError(
                f"{place} is full: {full[0]}. `condorctl-core clean` deletes what nothing needs, "
                "and names the jobs that hold the rest. If that is not enough, set "
                f"`{key}` to a folder on a larger disk. Then run this again.",
                stderr,
            )
        if full := _FOLDER_FULL.search(stderr):
            return NoRoomError(
                f"A folder or file on {self.config.address} is at its limit: {full[0][-300:]}\n"
                "On AFS this means too many names in one folder, which holds about 31,000 jobs or "
                "runs. Run `condorctl-core clean`, and queue fewer jobs at a time. Elsewhere it is "
                "the limit on a file's size (`ulimit -f`): split the file, or move "
                "`remote_workdir`. Then run this again.",
                stderr,
            )
        if status == _NOT_FOUND and "condor_" in stderr:
            return RemoteError(
                f"HTCondor's tools are not on the PATH of {self.config.address}. Check that this "
                "host is an access point, or set `setup_command` to the line that loads them.",
                stderr,
            )
        message = (
            f"A command on {self.config.address} failed with status {status}: {stderr[-2000:]}"
        )
        if _DENIED_ON_AFS.search(stderr):
            message += f"\n{self._how_to_renew()}"
        return RemoteError(message, stderr)

    def _how_to_renew(self) -> str:
        config, cause = self.config, "If your AFS token or Kerberos ticket has expired"
        if config.transport == "local":
            return f"{cause}, run `kinit` and `aklog`, and then the same command again."
        ssh = ssh_arguments(config, config.username, config.port)
        return (
            f"{cause}, a new login brings a new one: run `kinit` if you log in by Kerberos, end "
            f"any ControlMaster with `{words(*ssh, '-O', 'exit', config.host)}`, since it keeps "
            "the old login, and run the same command again."
        )
