"""How little a run asks of the link and the access point. These count; nothing here is timed."""

import os
import re
import sys

import pytest

from support.pool import wait_for
from support.workflow import GATED

MB = 2**20
# Snakemake, with its peak memory and each input file that it opens written to stderr.
# getrusage will not do: its peak starts at that of the parent process.
OBSERVED = """
import atexit, sys
from snakemake.cli import main
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".bin")
    and print("opened", args[0], file=sys.stderr))
atexit.register(lambda: print(open("/proc/self/status").read()))
main(sys.argv[1:])
"""


def observe(project, *arguments):
    with project.start(*arguments, launcher=(sys.executable, "-c", OBSERVED)) as snakemake:
        assert snakemake.wait(200) == 0, snakemake.output()
    return snakemake.output()


@pytest.mark.slow
def test_200_jobs_take_one_login_and_a_few_submissions(project):
    project.count_tools()
    project.write(
        """
        rule all:
            input: expand("out/{n}.txt", n=range(200))
        rule one_line:
            output: "out/{n}.txt"
            shell: "echo {wildcards.n} >{output}"
        """
    )
    logins = project.pool.logins()
    project.run("--jobs", 200)
    assert all((project / f"out/{n}.txt").read_text() == f"{n}\n" for n in range(200))
    assert project.pool.logins() - logins == 1
    calls = project.tool_calls()
    assert 1 <= calls["condor_submit"] <= 10
    assert calls["condor_q"] <= 4, "at most once a minute"
    assert calls["condor_history"] == calls["condor_rm"] == 0


@pytest.mark.slow
def test_1000_ready_jobs_on_a_slow_link_take_a_few_submissions(project):
    project.configure(scouts=False)
    project.count_tools()
    project.write(
        f"""
        rule all:
            input: expand("{{n}}.txt", n=range(1000))
        rule one_line:
            output: "{{n}}.txt"
            resources: {GATED}
            shell: "echo argument-{{wildcards.n}} >{{output}}"
        """
    )
    with project.behind_proxy(delay=0.05), project.start("--jobs", 1000) as snakemake:
        snakemake.await_text(" is job ", 1000)
    assert 1 <= project.tool_calls()["condor_submit"] <= 3
    manifests = (file.read_bytes() for file in project.workdir.glob("jobs/*/manifest.tar"))
    numbers = [int(re.search(rb"argument-(\d+)", manifest)[1]) for manifest in manifests]
    assert sorted(numbers) == list(range(1000))


def test_only_the_end_of_a_huge_stdout_travels(project):
    project.write('rule a:\n output: touch("a")\n shell: "seq 3000000"')
    output = project.run()
    [kept] = (project / ".snakemake/condorssh/logs/a").iterdir()
    assert kept.stat().st_size == 8 * MB
    assert f"[... more is in {kept.relative_to(project.folder)}]" in output
    assert "] 3000000\n" in output


@pytest.mark.slow
def test_a_shared_input_travels_once_and_memory_stays_flat(project):
    project.write(
        """
        rule merge:
            input: expand("out/{n}.part", n=range(int(config["count"]))), "copy.dat"
            output: "merged.txt"
            shell: "cat {input} | wc -c >{output}"
        rule part:
            input: "shared.bin"
            output: "out/{n}.part"
            shell: "tail -c +1{wildcards.n} {input} | head -c 1M >{output} || true"
        rule copy:
            input: "shared.bin"
            output: "copy.dat"
            shell: "echo x | cat - {input} >{output}"
        """,
        {"shared.bin": os.urandom(2 * MB)},
    )
    small = observe(project, "--config", "count=1")
    (project / "shared.bin").write_bytes(os.urandom(MB) * 200)
    with project.behind_proxy() as proxy:
        large = observe(project, "--config", "count=20")
        # The 220 MB of intermediates feed the merge from the store.
        assert 200 * MB < proxy.bytes_up < 203 * MB
        assert (project / "merged.txt").read_text() == f"{220 * MB + 2}\n"
        sent = proxy.bytes_up
        again = observe(project, "--forceall", "--config", "count=2")
        assert proxy.bytes_up - sent < 2 * MB
    assert "opened" in large
    assert "opened" not in again
    peak_small, peak_large = (int(re.search(r"VmHWM:\s*(\d+)", out)[1]) for out in (small, large))
    assert peak_large - peak_small < 80 * 1024


@pytest.mark.slow
def test_a_large_upload_does_not_hold_up_small_jobs(project):
    project.write(
        """
        rule all:
            input: "large.size", "second"
        rule large:
            input: "large.bin"
            output: "large.size"
            shell: "wc -c <{input} >{output}"
        rule first:
            output: "first"
            shell: "echo small >first"
        rule second:
            input: "first"
            output: "second"
            shell: "cp first second"
        """,
        {"large.bin": os.urandom(MB) * 100},
    )
    with project.behind_proxy(rate=2 * MB) as proxy, project.start() as snakemake:
        wait_for((project / "second").exists, "the small jobs")
        assert MB < proxy.bytes_up < 100 * MB
        proxy.rate = None
        assert snakemake.wait(100) == 0
    assert (project / "large.size").read_text() == f"{100 * MB}\n"
