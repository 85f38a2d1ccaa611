"""Every expected failure. A message names the object, the cause and the next step."""


class CondorctlError(Exception):
    """Base of all errors that are shown to the user as one message, with no traceback."""


class ConfigError(CondorctlError):
    """The pool's config is missing or wrong."""


class NoConfigError(ConfigError):
    """No config was named, and the lookup found none."""


class TaskError(CondorctlError):
    """A task cannot be sent as it is described."""


class SoftwareError(TaskError):
    """A task's software cannot be built for the pool's nodes."""


class LinkError(CondorctlError):
    """The access point cannot be reached at the moment. Trying again is safe."""


class ChannelRefusedError(LinkError):
    """The login works, but the server allows no further session on it."""


class UnfinishedLoginError(LinkError):
    """A login ended with no verdict. The site may count it as failed, so few more may follow."""


class LoginError(CondorctlError):
    """The login was refused or not approved. Never retried, since sites lock accounts."""


class WrongAnswerError(LoginError):
    """The login was refused after the user had typed something, who may want another try."""


class ClosedFolderError(LoginError):
    """The login may not use the work folder, as when its AFS token has expired."""


class RemoteError(CondorctlError):
    """A command on the access point failed."""

    def __init__(self, message: str, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr


class NoRoomError(RemoteError):
    """A disk, a quota or a folder on the access point is full."""


class ScheddUnavailableError(RemoteError):
    """The schedd does not answer at the moment. Trying again is safe."""


class SubmitError(CondorctlError):
    """HTCondor refused a submission."""


class ResultError(CondorctlError):
    """What a node sent back is malformed or not allowed."""


class FormatError(CondorctlError):
    """Stored data was written by a newer release."""


class UnknownJobError(CondorctlError):
    """An id names no job, or more than one."""


class NoEntryError(CondorctlError):
    """A running job cannot be joined."""
