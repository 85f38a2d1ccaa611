"""How quickly files cross the link. Our times include digests and their verification."""

import os
import re
import sys
from pathlib import Path

from bench import Bench, seconds, shell, show

from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.input_files import take_snapshot
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import LaptopFile, Task
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.store import Store
from support.software import share_node_python

MB = 2**20
SHOW_READS = """
import atexit, sys
from snakemake.cli import main
atexit.register(lambda: print(open("/proc/self/io").read()))
main(sys.argv[1:])
"""


def _there_and_back(bench: Bench, transport: str, groups: list[Path]) -> tuple[float, float]:
    """Each of `groups` is the input of one job, and they are all ready at once."""
    project = bench.project(transport=transport)
    os.environ["XDG_CACHE_HOME"] = str(project.top / "cache")
    share_node_python()
    files: dict[str, StoredFile] = {}
    with AccessPoint(bench.pool.config(**project.settings)) as access_point:
        store, digests = Store(access_point), DigestCache()
        store.holdings()

        def upload() -> None:
            for group in groups:
                task = Task("bench", (), inputs={"in": LaptopFile(group)})
                files.update({f.digest: f for f in take_snapshot(task, digests, {}).stored_files()})
            digests.save()
            assert not store.upload(files.values())

        def download() -> None:
            copies = {digest: [project / digest] for digest in files}
            assert not store.download(copies, {name: f.size for name, f in files.items()}, ())

        times = seconds(upload), seconds(download)
    shell(f"rm -r {project.top} {project.workdir}")
    return times


def large_file(bench: Bench) -> None:
    file = bench.folder / "large"
    shell(f"head -c 1G /dev/urandom >{file}")
    with bench.openssh() as ssh:
        up = seconds(lambda: shell(f"tar -cf - -C {bench.folder} large | {ssh} tar -xf -"))
        down = seconds(
            lambda: shell(f"{ssh} 'tar -cf - large; rm large' | tar -xf - -C {bench.folder}")
        )
    for transport, target in ("openssh", 0.8), ("paramiko", 0.5):
        times = _there_and_back(bench, transport, [file])
        for way, ours, theirs in zip(("up", "down"), times, (up, down), strict=True):
            figure = f"{theirs / ours:.2f} x OpenSSH's rate ({ours:.1f} s, {theirs:.1f} s)"
            show(f"1 GB {way}, {transport}", figure, f"at least {target}", theirs / ours >= target)
    file.unlink()


def small_files(bench: Bench) -> None:
    top = bench.folder / "small"
    for number in range(5000):
        (top / str(number % 50)).mkdir(parents=True, exist_ok=True)
        (top / str(number % 50) / str(number)).write_bytes(os.urandom(4096))
    with bench.openssh() as ssh:
        up = seconds(lambda: shell(f"tar -cf - -C {bench.folder} small | {ssh} tar -xf -"))
        (back := bench.folder / "back").mkdir()
        down = seconds(lambda: shell(f"{ssh} tar -cf - small | tar -xf - -C {back}"))
    for spread, groups in ("in one job", [top]), ("over 50 jobs", list(top.iterdir())):
        times = _there_and_back(bench, "paramiko", groups)
        for way, ours, theirs in zip(("up", "down"), times, (up, down), strict=True):
            figure = f"{ours / theirs:.2f} x `tar` ({ours:.1f} s, {theirs:.1f} s)"
            show(f"5,000 files of 4 KB {way}, {spread}", figure, "at most 2", ours <= 2 * theirs)


def _second_run(bench: Bench, size: int) -> tuple[int, int]:
    """The bytes that Snakemake reads and sends, with 20 unchanged inputs of that size."""
    project = bench.project()
    inputs = {f"in/{number}.bin": os.urandom(size) for number in range(20)}
    project.write('rule a:\n input: "in"\n output: "a"\n shell: "cat in/* | wc -c >a"', inputs)
    project.run()
    before = bench.proxy.bytes_up
    with project.start(
        "--forceall", launcher=(sys.executable, "-c", SHOW_READS), verbose=False
    ) as snakemake:
        assert snakemake.wait() == 0
    [read] = re.findall(r"^rchar: (\d+)$", snakemake.output(), re.MULTILINE)
    return int(read), bench.proxy.bytes_up - before


def unchanged_inputs(bench: Bench) -> None:
    """Each file's start is read, since it might be a sample sheet."""
    read_anyway, _ = _second_run(bench, 16)
    read, sent = _second_run(bench, 2 * MB)
    read -= read_anyway
    figure = f"{read / 1024:.0f} KB read and {sent / 1024:.0f} KB sent for 40 MB of inputs"
    show("unchanged inputs, second run", figure, "under 1 MB each", max(read, sent) < MB)
