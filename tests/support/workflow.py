"""A Snakemake project in a folder, run by the installed `snakemake` as a user runs it."""

import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import textwrap
from collections import Counter
from contextlib import contextmanager
from importlib.metadata import version

import pytest
from packaging.version import Version

from support import quick_start
from support.pool import wait_for
from support.proxy import Proxy

# In a rule's `resources:`, keeps its job waiting until `Project.let_go`.
GATED = 'classad_Go=False, requirements="MY.Go"'
# Keeps a job out of a larger slot that another has left, where it could not outgrow its request.
TIGHT = (
    'requirements="PartitionableSlot =?= true || '
    'Memory < RequestMemory + 256 && Disk < RequestDisk + 20000"'
)
# A command that holds the memory until it is stopped, unless its slot is large enough.
NEEDS_300_MB = (
    "test $(sed -n 's/^Memory = //p' $_CONDOR_MACHINE_AD) -gt 300 || "
    "dd if=/dev/zero bs=300M count=1 status=none | sleep 600"
)

needs_the_plugin_in_dry_runs = pytest.mark.skipif(
    Version(version("snakemake")) < Version("9.27"),
    reason="this Snakemake ignores --executor in a dry run",
)

_NOT_COMPARED = (".snakemake", "__pycache__", ".venv", ".pixi")


class Project:
    """Files go below `top`, and Snakemake runs in `top/project`, so `../` has room."""

    def __init__(self, top, pool, config_file, starts_quickly=False):
        self.top = top
        self.folder = top / "project"
        self.folder.mkdir(parents=True)
        self.pool = pool
        self.config_file = config_file
        self._starts_quickly = starts_quickly
        self._clusters_before = pool.last_cluster()
        self.configure()

    def __truediv__(self, name):
        return self.folder / name

    def configure(self, **settings):
        """Each project has a store of its own. Slots are not kept, so the next test finds them."""
        own = {"remote_workdir": f"work/{self.top.parent.name}", "keep_claim": 1}
        self.settings = own | settings
        self.pool.write_config(self.config_file, **self.settings)

    def count_tools(self):
        """Log each call of an HTCondor tool, which still does the real work. See `tool_calls`."""
        folder = f"spies/{self.top.parent.name}"
        spy = f'#!/bin/sh\necho "${{0##*/}}" >>~/{folder}/calls; exec "/usr/bin/${{0##*/}}" "$@"'
        self.pool.shell(
            f"mkdir -p {folder}; cd {folder}; : >calls; printf %s {shlex.quote(spy)} >spy; "
            "chmod +x spy; for tool in submit q rm history status; do ln -s spy condor_$tool; done"
        )
        self.configure(**self.settings, setup_command=f"PATH=~/{folder}:$PATH")

    def tool_calls(self):
        calls = self.pool.path(f"/home/alice/spies/{self.top.parent.name}/calls")
        return Counter(calls.read_text().split())

    @contextmanager
    def behind_proxy(self, **options):
        with Proxy(self.pool.port, **options) as proxy:
            self.configure(**self.settings | proxy.overrides(self.pool, self.config_file.parent))
            yield proxy

    @property
    def workdir(self):
        """Our folder on the access point."""
        user = self.settings.get("username", "alice")
        return self.pool.path(f"/home/{user}/{self.settings['remote_workdir']}")

    def write(self, snakefile=None, files=()):
        """A file whose text starts with #! is executable."""
        for name, text in (dict(files) | ({"Snakefile": snakefile} if snakefile else {})).items():
            file = self.folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
            file.write_bytes(data)
            file.chmod(0o755 if data.startswith(b"#!") else 0o644)

    def track(self, *paths, ignored=()):
        """Make it a git repository."""
        (self / ".gitignore").write_text("\n".join(ignored))
        subprocess.run(["git", "init", "-q", "--template="], cwd=self.folder, check=True)
        subprocess.run(["git", "add", *paths], cwd=self.folder, check=True)

    def run(self, *arguments, succeeds=True, env=None, local=False, verbose=False, timeout=280):
        """Give all that Snakemake printed."""
        with self.start(*arguments, env=env, local=local, verbose=verbose) as snakemake:
            code = snakemake.wait(timeout)
        assert (code == 0) == succeeds, snakemake.output()
        own_lines = re.sub(r"(?m)^(  |\[.*\] ).*", "", snakemake.output())
        assert local or verbose or "Traceback" not in own_lines, snakemake.output()
        return snakemake.output()

    @contextmanager
    def start(self, *arguments, env=None, local=False, launcher=None, verbose=True):
        """Snakemake in the background. It has `output()` and `await_text(text, count)`.

        If `verbose`, it says "X is job N" or "X adopts job N" of each job.
        """
        arguments += ("--verbose",) * verbose
        how = ("--cores", "8") if local else ("--executor", "condorssh", "--jobs", "20")
        log = self.config_file.with_name(f"snakemake-{os.urandom(4).hex()}.log")
        variables = os.environ | {"CONDORCTL_CONFIG": str(self.config_file)} | (env or {})
        launcher = launcher or self._launcher(variables["PATH"])
        with log.open("wb") as stream:
            process = subprocess.Popen(
                [*launcher, *how, "--latency-wait", "1", *map(str, arguments)],
                cwd=self.folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

        def await_text(text, count=1):
            wait_for(
                lambda: process.poll() is not None or process.output().count(text) >= count, text
            )
            assert process.output().count(text) >= count, process.output()

        process.output = lambda: log.read_text(errors="replace")
        process.await_text = await_text
        try:
            yield process
        finally:
            if process.poll() is None:
                print(process.output())
                process.kill()
            process.wait()

    def compare(self, *arguments, succeeds=True, env=None, local_arguments=None):
        """Run locally and then on the pool, from equal files in one place. Both must leave the
        same files. Gives what the second run printed."""
        own = arguments if local_arguments is None else local_arguments
        expected = self.files_of_a_local_run(*own, succeeds=succeeds, env=env)
        before = self.submissions()
        output = self.run(*arguments, succeeds=succeeds, env=env)
        assert self.files() == expected, output
        assert self.submissions() > before, "nothing ran on the pool"
        return output

    def files_of_a_local_run(self, *arguments, **options):
        """Leaves the project as it was."""
        pristine = self.top.with_name("pristine")
        shutil.copytree(self.top, pristine, symlinks=True)
        self.run(*arguments, local=True, **options)
        expected = self.files()
        shutil.rmtree(self.top)
        pristine.rename(self.top)
        return expected

    def files(self, top=None):
        """Kind, mode and contents of all below `top`, but for what tools keep for themselves."""
        found, top = {}, top or self.top
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = [name for name in subfolders if name not in _NOT_COMPARED]
            for name in (*subfolders, *names):
                path = os.path.join(folder, name)
                mode = os.lstat(path).st_mode
                contents = os.readlink(path) if stat.S_ISLNK(mode) else None
                if stat.S_ISREG(mode):
                    with open(path, "rb") as stream:
                        contents = stream.read()
                found[os.path.relpath(path, top)] = stat.filemode(mode), contents
        return found

    def submissions(self):
        """How many jobs the event logs have seen. It costs the pool nothing."""
        logs = self.workdir.glob("runs/*/events.log")
        return sum(log.read_bytes().count(b"Job submitted from") for log in logs)

    def queue(self):
        """This project's jobs that are not on their way out of the queue."""
        return self._settled_queue(
            f"ClusterId > {self._clusters_before} && JobStatus != 3 && JobStatus != 4"
        )

    def ads(self, name=None):
        """All jobs that this project has had, oldest first. `name` selects a rule."""
        ads = self._all_ads(f"ClusterId > {self._clusters_before}")
        return [ad for ad in ads if name in (None, ad.get("JobBatchName"))]

    def let_go(self, strict=True):
        """Start the jobs that wait with `classad_Go=False, requirements="MY.Go"`."""
        edit = "condor_qedit -constraint 'Go =?= false' Go true && condor_reschedule"
        self.pool.admin(edit if strict else f"{edit} || true")

    def await_running(self, count=1):
        """The ads of running jobs, once their commands have started."""

        def running():
            ads = [ad for ad in self.queue() if ad["JobStatus"] == 2]
            logs = "".join(log.read_text() for log in self.workdir.glob("runs/*/events.log"))
            ads = [ad for ad in ads if f"001 ({ad['ClusterId']:03}.{ad['ProcId']:03}." in logs]
            return ads if len(ads) >= count else None

        return wait_for(running, "running jobs")

    def _launcher(self, path):
        ours = os.path.join(os.path.dirname(sys.executable), "snakemake")
        if self._starts_quickly and shutil.which("snakemake", path=path) == ours:
            return sys.executable, quick_start.__file__, ours
        return ("snakemake",)

    def _all_ads(self, constraint):
        ads = (*self._settled_queue(constraint), *self.pool.history(constraint))
        return [ad for _, ad in sorted({(ad["ClusterId"], ad["ProcId"]): ad for ad in ads}.items())]

    def _settled_queue(self, constraint):
        """The event log, which a run follows, has a job's end a moment before the queue does."""
        ads = []

        def is_settled():
            ads[:] = self.pool.queue(constraint)
            return not any(ad.get("TerminationPending") and ad["JobStatus"] == 2 for ad in ads)

        wait_for(is_settled, "the queue to show the jobs that have ended")
        return ads
