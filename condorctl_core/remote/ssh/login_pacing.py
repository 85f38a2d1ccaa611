"""Decides when a login may follow one that failed, for all threads together."""

from condorctl_core.errors import CondorctlError, LinkError, LoginError, UnfinishedLoginError

# Firewalls commonly shut out whoever connects six times in 30 seconds. The last pause repeats.
_PAUSES_WITHOUT_A_LINK = (1, 2, 4, 8, 16, 20)
# These outlast a reboot, and stay below fail2ban's five failures in ten minutes. Then we give up.
_PAUSES_AFTER_UNFINISHED_LOGINS = (2, 30, 180, 600)


class LoginPacing:
    """Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self._error: CondorctlError | None = None
        self._due = 0.0
        self._link_errors = 0
        self._unfinished = 0

    def obstacle(self, now: float, is_unattended: bool) -> CondorctlError | None:
        """What to raise in place of logging in now."""
        if isinstance(self._error, LoginError) or (is_unattended and now < self._due):
            return self._error
        return None

    def note_success(self) -> None:
        self._error, self._link_errors, self._unfinished = None, 0, 0

    def note_failure(self, error: LinkError | LoginError, now: float) -> CondorctlError:
        """Gives the error to raise."""
        self._error = error
        if isinstance(error, UnfinishedLoginError):
            if self._unfinished < len(_PAUSES_AFTER_UNFINISHED_LOGINS):
                self._due = now + _PAUSES_AFTER_UNFINISHED_LOGINS[self._unfinished]
            else:
                self._error = LoginError(
                    f"{self._unfinished + 1} logins in a row broke off, and no more are tried, "
                    "since sites lock accounts. Jobs that were queued go on. Run the same command "
                    f"again once `condorctl-core test-connection` works. {error}"
                )
            self._unfinished += 1
        elif isinstance(error, LinkError):
            step = min(self._link_errors, len(_PAUSES_WITHOUT_A_LINK) - 1)
            self._due = now + _PAUSES_WITHOUT_A_LINK[step]
            self._link_errors += 1
        return self._error

    def seconds_left(self, now: float) -> float:
        return max(0, self._due - now) if self._error else 0
