"""Chooses the transport that a config asks for."""

from condorctl_core.model.config import Config
from condorctl_core.remote.ssh.transport import Transport


def make_transport(config: Config) -> Transport:
    """Choose the back end. Nothing connects yet."""
    # Imported on demand: paramiko alone takes a fifth of a second.
    if config.transport == "local":
        from condorctl_core.remote.ssh.local import LocalTransport

        return LocalTransport()
    if config.transport == "openssh":
        from condorctl_core.remote.ssh.openssh import OpenSshTransport

        return OpenSshTransport(config)
    from condorctl_core.remote.ssh.paramiko_transport import ParamikoTransport

    return ParamikoTransport(config)
