"""A further sshd on a pool's access point, with the same accounts and other settings."""

import re
import socket
import subprocess

from support.pool import wait_for

# Ends with its stdin, so that it cannot outlive the test.
_SERVE = '/usr/sbin/sshd -D -f "$1/config" -E "$1/log" & cat >/dev/null; kill $!'
_WITH_OWN_PAM = 'mount --bind "$1/pam" /etc/pam.d/sshd || exit; '


def _split_at_match(lines):
    first = next((n for n, line in enumerate(lines) if line.startswith("Match ")), len(lines))
    return lines[:first], lines[first:]


class Sshd:
    """Use as a context manager. `lines` of sshd_config win over the pool's own.

    The host key is the pool's. `Match` blocks go last in `lines`. `pam` replaces its PAM rules.
    """

    def __init__(self, pool, *lines, pam=""):
        self._pool = pool
        self._pam = pam
        self._lines = lines

    def __enter__(self):
        # A bound socket that does not listen keeps the port ours, and lets sshd bind it too.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        inside = f"/var/sshd-{self.port}"
        self.folder = self._pool.path(inside)
        self.folder.mkdir(exist_ok=True)
        self.known_hosts = self.folder / "known_hosts"
        key = (self._pool.folder / "known_hosts").read_text().split(maxsplit=1)[1]
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {key}")

        usual = self._pool.path("/var/sshd_config").read_text().splitlines()
        usual = [line for line in usual if not line.startswith(("ListenAddress", "PidFile"))]
        own = [f"ListenAddress 127.0.0.1:{self.port}", "PidFile none", *self._lines]
        (own, own_blocks), (usual, usual_blocks) = _split_at_match(own), _split_at_match(usual)
        lines = [*own, *usual, *own_blocks, *usual_blocks, ""]
        (self.folder / "config").write_text("\n".join(lines))
        (self.folder / "log").write_text("")
        command = ["sh", "-c", _SERVE]
        if self._pam:
            (self.folder / "pam").write_text(self._pam)
            command = ["unshare", "--mount", "sh", "-c", _WITH_OWN_PAM + _SERVE]
        arguments, environment = self._pool.command_line(*command, "sh", inside)
        self._process = subprocess.Popen(arguments, env=environment, stdin=subprocess.PIPE)
        try:
            wait_for(self.log, "sshd to start", seconds=30)
            assert "Server listening" in self.log(), self.log()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=30)
        self._reservation.close()

    def overrides(self):
        """Config keys that reach this server."""
        return {"port": self.port, "known_hosts": str(self.known_hosts)}

    def config(self, **overrides):
        return self._pool.config(**self.overrides() | overrides)

    def log(self):
        return (self.folder / "log").read_text()

    def logins(self):
        return len(re.findall(r"^Accepted \S+ for ", self.log(), re.MULTILINE))
