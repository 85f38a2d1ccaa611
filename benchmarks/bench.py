"""What the cases share: a pool behind a slow link, a clock, and a way to print a ratio."""

import compileall
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from support.pool import Pool, wait_for
from support.proxy import Proxy
from support.releases import unpack_release
from support.software import share_node_python
from support.workflow import Project

ONE_WAY_DELAY = 0.025
RELEASE = "300347a"


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def show(case: str, figure: str, target: str = "", is_met: bool = True) -> None:
    verdict = ("met" if is_met else "MISSED") if target else ""
    print(f"| {case} | {figure} | {target} | {verdict} |", flush=True)


class ReleasedProject(Project):
    """Its Snakemake gets `variables`, under which it runs the last release."""

    variables: dict[str, str]

    def start(self, *arguments: object, env: dict[str, str] | None = None, **options: Any) -> Any:
        return super().start(*arguments, env=self.variables | (env or {}), **options)


@dataclass
class Bench:
    pool: Pool
    proxy: Proxy
    folder: Path
    with_peer: bool
    with_release: bool

    @property
    def versions(self) -> list[bool]:
        """For each that is to be measured, whether it is the release."""
        return [False, True] if self.with_release else [False]

    @cached_property
    def _release_variables(self) -> dict[str, str]:
        variables: dict[str, str] = unpack_release(RELEASE, folder := self.folder / "release")
        compileall.compile_dir(folder, quiet=1)
        return variables | {
            "XDG_STATE_HOME": f"{folder}/state",
            "XDG_CACHE_HOME": f"{folder}/cache",
        }

    def project(
        self, is_released: bool = False, is_far: bool = True, **settings: object
    ) -> Project:
        """An empty project with default settings, on an idle pool."""
        self.await_idle()
        place = Path(tempfile.mkdtemp(dir=self.folder))
        kind = ReleasedProject if is_released else Project
        project = kind(place / "top", self.pool, place / "pool.yaml")
        if isinstance(project, ReleasedProject):
            project.variables = self._release_variables
        if is_far:
            settings |= self.proxy.overrides(self.pool, place)
        project.configure(keep_claim="5s", **settings)
        return project

    def warm_project(self, is_released: bool) -> Project:
        """Its store has what every job needs."""
        project = self.project(is_released)
        project.write('rule a:\n output: "a"\n shell: "touch a"')
        project.run()
        (project / "a").unlink()
        return project

    def await_idle(self) -> None:
        """So that no contender inherits a claimed slot."""
        wait_for(lambda: "Claimed" not in self.pool.admin("condor_status -af State"), seconds=400)

    def on_access_point(self, script: str) -> float:
        """Time a script in an empty folder of alice's, with no link in between."""
        self.await_idle()
        script = f'cd "$(mktemp -d -p ~)" && {{ {script}\n}} >output 2>&1 || ! tail output'
        arguments, environment = self.pool.command_line("su", "alice", "-c", script)
        return seconds(lambda: subprocess.run(arguments, env=environment, check=True))

    @contextmanager
    def openssh(self) -> Iterator[str]:
        """An `ssh` command for the slow link that has logged in already."""
        login = self.pool.settings(**self.proxy.overrides(self.pool, self.folder))
        ssh = shlex.join(
            [
                *("ssh", "-F", "none", "-p", str(login["port"]), "-i", login["key_file"]),
                *("-o", f"UserKnownHostsFile={login['known_hosts']}"),
                *("-S", str(self.folder / "master"), "alice@127.0.0.1"),
            ]
        )
        shell(f"{ssh} -MNf")
        try:
            yield ssh
        finally:
            shell(f"{ssh} -qO exit")


def shell(command: str) -> None:
    subprocess.run(["bash", "-o", "pipefail", "-c", command], check=True, stdin=subprocess.DEVNULL)


@contextmanager
def open_bench(with_peer: bool, with_release: bool = False, **pool_options: str) -> Iterator[Bench]:
    with (
        tempfile.TemporaryDirectory(prefix="condorssh-bench-") as folder,
        Pool(**pool_options) as pool,
        Proxy(pool.port, delay=ONE_WAY_DELAY) as proxy,
    ):
        os.environ.update(XDG_STATE_HOME=f"{folder}/state", XDG_CACHE_HOME=f"{folder}/cache")
        share_node_python()
        yield Bench(pool, proxy, Path(folder), with_peer, with_release)
