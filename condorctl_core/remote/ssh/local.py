"""The transport for users who run on the access point itself."""

import subprocess
import threading
from pathlib import Path

from condorctl_core.errors import LinkError
from condorctl_core.remote.ssh.login import Channel, Login
from condorctl_core.remote.ssh.socket_channel import SocketChannel


class LocalLogin(Login):
    @property
    def is_alive(self) -> bool:
        return True

    def connect(self) -> None:
        pass

    def start(self, command: str) -> Channel:
        def run(stdin: int, stdout: int) -> None:
            # As under sshd, Ctrl-C does not reach the command, and closing only ends its streams.
            process = subprocess.Popen(
                ["/bin/sh", "-c", command],
                cwd=Path.home(),
                stdin=stdin,
                stdout=stdout,
                stderr=stdout,
                start_new_session=True,
            )
            threading.Thread(target=process.wait, daemon=True).start()

        try:
            return SocketChannel(run)
        except OSError as error:
            raise LinkError(
                f"Cannot start `sh` in {Path.home()}: {error.strerror}. Check that folder, and "
                "this account's limits on processes and open files."
            ) from None

    def close(self) -> None:
        pass
