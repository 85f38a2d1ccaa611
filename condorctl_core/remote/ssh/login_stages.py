"""How far a login had come when it broke off, which decides whether another may follow."""

import enum

from condorctl_core.errors import CondorctlError, LinkError, LoginError, UnfinishedLoginError

# A server is silent while the user approves a login on a phone. sshd itself waits 120 seconds.
APPROVAL_SECONDS = 130
TYPING_TRIES = 3


class Stage(enum.Enum):
    # No server knows yet who is calling, so nothing can count against the account.
    CONNECTING = enum.auto()
    KEYS = enum.auto()
    # The server does its own check, which may send a push without asking us anything.
    APPROVAL = enum.auto()
    # The user has typed an answer, and the next login would wait for one too.
    ANSWERED = enum.auto()


def broken_off(address: str, stage: Stage, details: str = "") -> CondorctlError:
    """The error for a login that got past `CONNECTING`, and ended with no verdict."""
    if stage is Stage.APPROVAL:
        return LoginError(
            f"The login to {address} was not approved in time, and is not repeated, since sites "
            "lock accounts. Jobs that were queued go on. Run the same command again, and approve "
            f"the login within two minutes.{details}"
        )
    if stage is Stage.ANSWERED:
        return LinkError(
            f"{address} stopped waiting for the answer. Log in again for a new prompt.{details}"
        )
    return UnfinishedLoginError(
        f"The connection to {address} ended while your key was checked. Check whether your agent "
        f"waits for an approval, and whether the site takes logins at the moment.{details}"
    )
