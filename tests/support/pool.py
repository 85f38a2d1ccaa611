"""A throw-away HTCondor pool behind a real sshd, and ways to look inside it."""

import json
import os
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import yaml

from condorctl_core.config_file import make_config
from support import conda_tools

SCRIPT = Path(__file__).parents[1] / "pool" / "pool"
COLLECTOR_OFFSET = 7400
_reservations = []


def wait_for(condition, what="the condition", seconds=180):
    """Poll until `condition` gives something true, and give that."""
    deadline = time.monotonic() + seconds
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert asked < deadline, f"gave up waiting for {what}"
        # A costly question is asked less often, or it would starve what it waits for.
        time.sleep(min(1, 0.1 + 8 * (time.monotonic() - asked)))


def free_port():
    """One whose collector port is free too, and that nobody takes before our server has started.

    It is below the kernel's ephemeral range, and an abstract socket keeps other workers away.
    """
    for step in range(7000):
        port = 12000 + (os.getpid() * 7 + step) % 7000
        reservation = socket.socket(socket.AF_UNIX)
        with socket.socket() as ssh, socket.socket() as collector:
            try:
                reservation.bind(f"\0condorssh-test-port-{port}")
                ssh.bind(("127.0.0.1", port))
                collector.bind(("127.0.0.1", port + COLLECTOR_OFFSET))
            except OSError:
                reservation.close()
                continue
        _reservations.append(reservation)
        return port
    raise AssertionError("no free port")


def apptainer():
    prefix = conda_tools.install("apptainer", ["apptainer", "squashfuse"], conda_tools.FOR_JOBS)
    return prefix / "bin" / "apptainer"


class Pool:
    """Use as a context manager. `options` are the POOL_* variables of tests/pool/pool.

    With `POOL_SITE="ospool"`, here or in the environment, it brings the Apptainer that this needs.
    """

    def __init__(self, **options):
        self.port = free_port()
        self.folder = Path(f"/var/tmp/condorssh-pool-{self.port}")
        place = {"POOL_DIR": str(self.folder), "POOL_SSH_PORT": str(self.port)}
        self._environment = os.environ | options | place
        self.site = self._environment.get("POOL_SITE", "")
        if self.site == "ospool" and "POOL_APPTAINER" not in self._environment:
            program, others = apptainer(), self._environment.get("POOL_SOFTWARE", "")
            self._environment["POOL_APPTAINER"] = str(program)
            self._environment["POOL_SOFTWARE"] = f"{program.parents[1]} {others}"

    def __enter__(self):
        started = self._script("up", timeout=900)
        if started.returncode:
            self._script("down")
            raise AssertionError(started.stderr)
        return self

    def __exit__(self, *_):
        self._script("down")

    def settings(self, **overrides):
        """The keys of a config for alice."""
        return yaml.safe_load((self.folder / "config.yaml").read_text()) | overrides

    def config(self, **overrides):
        return make_config(self.settings(**overrides))

    def write_config(self, file, **overrides):
        file.write_text(yaml.safe_dump(self.settings(**overrides)))
        return file

    def path(self, path, host="ap"):
        """Where this machine sees a host's path below /home, /tmp or /var."""
        return self.folder / host / path.lstrip("/")

    def admin(self, script):
        """Run shell as root on the access point, with no SSH login."""
        return self._output("sh", "-c", script)

    def shell(self, script, user="alice"):
        """Run shell as a user in their home on the access point, with no SSH login."""
        return self._output("runuser", "-u", user, "--", "sh", "-c", f"cd /home/{user}; {script}")

    def command_line(self, *command):
        """Arguments and environment that run `command` as root on the access point."""
        return [str(SCRIPT), "admin", *command], self._environment

    def queue(self, constraint="true"):
        return self._ads("condor_q -allusers", constraint)

    def history(self, constraint="true"):
        return self._ads("condor_history", constraint)

    def last_cluster(self):
        """Every later submission has a higher id."""
        log = self.path("/var/condor/spool/job_queue.log").read_text(errors="replace")
        return int(["1", *re.findall(r"NextClusterNum (\d+)", log)][-1]) - 1

    @contextmanager
    def configured(self, text, hosts=("ap",)):
        """Add HTCondor settings for a while. A starter reads them anew for each job."""
        files = [self.folder / host / "conf" / "90-test" for host in hosts]
        for file in files:
            file.write_text(text)
        self.admin("condor_reconfig")
        try:
            yield
        finally:
            for file in files:
                file.unlink()
            self.admin("condor_reconfig")

    def inside(self, host, *command):
        """Run a command as root, with the mounts that the host's daemons have."""
        first_process = json.loads((self.folder / host / "info.json").read_text())["child-pid"]
        subprocess.run(["nsenter", "-t", str(first_process), "-m", *command], check=True)

    def small_disk(self, path, size):
        """A filesystem of that size for alice, as sshd and the schedd see it. Gives a resizer."""
        inside = partial(self.inside, "ap")
        self.shell(f"mkdir -p {path}")
        inside("mount", "-t", "tmpfs", "-o", f"size={size},uid=2001,mode=700", "none", path)
        return lambda size: inside("mount", "-o", f"remount,size={size}", path)

    def restart_schedd(self):
        starts = self.path("/var/condor/log/SchedLog").read_text().count("STARTING UP")
        self.admin("condor_restart -fast -daemon schedd")
        log = self.path("/var/condor/log/SchedLog")
        wait_for(lambda: log.read_text().count("STARTING UP") > starts, "the schedd")
        wait_for(lambda: self._script("admin", "condor_q").returncode == 0, "the schedd")

    def logins(self):
        return len(re.findall(r"Accepted \S+ for ", self.path("/var/sshd.log").read_text()))

    def logs(self):
        queue = self._script("admin", "condor_q", "-allusers", "-nobatch", "-wide").stdout
        return f"{self._script('logs').stdout}\n{queue}"

    def _ads(self, tool, constraint):
        ads = self._output(*tool.split(), "-json", "-constraint", constraint)
        return sorted(json.loads(ads or "[]"), key=lambda ad: (ad["ClusterId"], ad["ProcId"]))

    def _output(self, *command):
        done = self._script("admin", *command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _script(self, *arguments, timeout=120):
        return subprocess.run(
            [SCRIPT, *arguments],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
