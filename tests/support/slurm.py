"""A real Slurm cluster beside a test pool, with a login host of its own."""

import subprocess

from support.pool import free_port

ACTIVATE = ". /var/slurm/activate"


class Slurm:
    """Use as a context manager. The partition `main` runs jobs, and `closed` lets them wait."""

    def __init__(self, pool):
        self.pool = pool
        self.port, *self._daemon_ports = (free_port() for _ in range(3))

    def __enter__(self):
        try:
            self._script("up", self.port, *self._daemon_ports)
        except subprocess.SubprocessError:
            self._script("down")
            raise
        return self

    def __exit__(self, *_):
        self._script("down")

    def write_config(self, file, **overrides):
        own = {"port": self.port, "setup_command": ACTIVATE}
        return self.pool.write_config(file, **own | overrides)

    def path(self, path):
        return self.pool.path(path, host="cluster")

    def shell(self, script, user="alice"):
        """Run shell on the cluster, with Slurm's tools."""
        login = ["ssh", "-F", self.pool.folder / "ssh_config", "-p", str(self.port), "-l", user]
        return subprocess.check_output(
            [*login, "pool", "sh"], input=f"{ACTIVATE}; {script}", text=True, timeout=120
        )

    def _script(self, *arguments):
        [script, *_], environment = self.pool.command_line()
        command = [script, "slurm", *map(str, arguments)]
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True, timeout=120)
