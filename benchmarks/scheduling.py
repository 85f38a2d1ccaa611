"""How quickly jobs get through, and what many of them cost the laptop."""

import signal
import time

import peer
import psutil
from bench import Bench, open_bench, seconds, show

from support.pool import wait_for
from support.workflow import GATED

FAN = """
    rule all:
        input: expand("out{n}.txt", n=range(COUNT))
    rule one_line:
        output: "out{n}.txt"
        resources: RESOURCES
        shell: "echo {wildcards.n} >{output}"
    """
CHAIN = """
    rule all:
        input: "out10.txt"
    rule step:
        input: lambda wildcards: [f"out{int(wildcards.n) - 1}.txt"] if wildcards.n != "1" else []
        output: "out{n}.txt"
        shell: "echo {wildcards.n} | cat {input} - >{output}"
    """
BY_HAND = """
printf '#!/bin/sh\\necho $1 >out$1.txt\\n' >job && chmod +x job && : >out0.txt
submit() {
  condor_submit executable=job should_transfer_files=YES request_memory=2GB request_disk=2GB "$@"
}
"""
PANDAS_SCRIPT = "import pandas\npandas.Series([1]).to_csv(snakemake.output[0])"
# The queue is checked once a minute, which must be counted.
_IDLE_SECONDS = 60


def fan_of(count: int, resources: str = "", command: str = "") -> str:
    text = FAN.replace("COUNT", str(count)).replace('shell: "', f'shell: "{command}')
    return text.replace("resources: RESOURCES", resources and f"resources: {resources}")


def fan_by_hand(bench: Bench, count: int) -> float:
    submit = f"submit log=log 'arguments=$(Process)' -queue {count}"
    return bench.on_access_point(
        f"{BY_HAND}{submit} && condor_wait log && test -s out{count - 1}.txt"
    )


def _ours(
    bench: Bench, snakefile: str, jobs: int, is_released: bool = False, scouts: bool = True
) -> float:
    project = bench.project(is_released, scouts=scouts)
    project.write(snakefile)
    return seconds(lambda: project.run("--jobs", jobs))


def _compare(bench: Bench, case: str, snakefile: str, limit: float, peer_factor: int) -> None:
    ours = _ours(bench, snakefile, 200)
    figure = f"{ours / limit:.2f} x the limit ({ours:.1f} s, {limit:.1f} s)"
    show(case, figure, "at most 1.0", ours <= limit)
    if bench.with_peer:
        theirs = peer.seconds(bench, snakefile, 200)
        figure = f"{theirs / ours:.1f} x faster than the peer ({theirs:.0f} s)"
        show(case, figure, f"at least {peer_factor}", theirs >= peer_factor * ours)


def fan(bench: Bench) -> None:
    limit = fan_by_hand(bench, 200)
    _compare(bench, "200 one-line jobs", fan_of(200), limit, 10)
    plain = _ours(bench, fan_of(200), 200, scouts=False)
    show("the same, `scouts: false`", f"{plain / limit:.2f} x the limit ({plain:.1f} s)")


def stock_fan(bench: Bench) -> None:
    with open_bench(with_peer=False, POOL_TIMING="stock") as stock:
        limit, ours = fan_by_hand(stock, 200), _ours(stock, fan_of(200), 200)
    figure = f"{ours / limit:.2f} x the limit ({ours:.1f} s, {limit:.1f} s)"
    show("200 one-line jobs, stock timing", figure)


def chain(bench: Bench) -> None:
    step = "submit log=log$n arguments=$n transfer_input_files=out$((n - 1)).txt keep_claim_idle=5"
    loop = f"for n in $(seq 10); do {step} -queue 1 && condor_wait log$n || exit; done"
    _compare(bench, "a chain of 10", CHAIN, bench.on_access_point(BY_HAND + loop), 6)


def stock_chain(bench: Bench) -> None:
    with open_bench(with_peer=False, POOL_TIMING="stock") as stock:
        project = stock.project()
        project.write(CHAIN)
        project.run()
        first, *rest = (ad["JobStartDate"] - ad["QDate"] for ad in project.ads())
    figure = f"the first step waited {first} s, the others at most {max(rest)} s"
    # The negotiator pauses for at least 20 s between two rounds.
    show("a chain of 10, stock timing", figure, "only the first waits", max(rest) < 10)


def packing(bench: Bench) -> None:
    limit, ours = fan_by_hand(bench, 2000), _ours(bench, fan_of(2000), 20)
    figure = f"{limit / ours:.1f} x faster than the limit ({ours:.1f} s, {limit:.0f} s)"
    if bench.with_release:
        theirs = _ours(bench, fan_of(2000), 20, is_released=True)
        figure += f"; the release {limit / theirs:.1f} x ({theirs:.1f} s)"
    show("2,000 one-line jobs, `--jobs 20`", figure, "at least 5", limit >= 5 * ours)


def pandas_scripts(bench: Bench) -> None:
    def run(resources: str) -> tuple[float, float]:
        project = bench.project()
        rule = fan_of(200, resources).rpartition("shell:")[0] + 'script: "table.py"'
        project.write(rule, {"table.py": PANDAS_SCRIPT})
        elapsed = seconds(lambda: project.run("--jobs", 200, timeout=1800))
        return elapsed, sum(ad["BytesRecvd"] for ad in project.ads())

    # Neither contender is to pay for building the software.
    warm_up = bench.project()
    warm_up.write('rule a:\n output: "a"\n script: "table.py"', {"table.py": PANDAS_SCRIPT})
    warm_up.run()
    (packed, few), (plain, many) = run(""), run("pack=1")
    figure = f"{plain / packed:.1f} x faster than `pack=1` ({packed:.0f} s, {plain:.0f} s)"
    show("200 pandas scripts", figure, "at least 2", plain >= 2 * packed)
    show("their bytes to the nodes", f"{few / many:.2f} x", "at most 0.2", 5 * few <= many)


def slow_jobs(bench: Bench) -> None:
    cases = {
        "100 jobs, every tenth of 20 s": fan_of(
            100, command="(({wildcards.n} % 10)) || sleep 20; "
        ),
        "32 jobs of 60 s": fan_of(32, command="sleep 60; "),
    }
    for case, snakefile in cases.items():
        on, off = _ours(bench, snakefile, 20), _ours(bench, snakefile, 20, scouts=False)
        figure = f"{on / off:.2f} x the time with `scouts: false` ({on:.0f} s, {off:.0f} s)"
        show(case, figure, "at most 1.25", on <= 1.25 * off)


def broken_rule(bench: Bench) -> None:
    for flags in (), ("--keep-going", "--retries", 3):
        project = bench.project()
        project.write(fan_of(500, command="no-such-tool; "))
        project.run("--jobs", 500, *flags, succeeds=False)
        count, case = project.submissions(), " ".join(map(str, ["a broken rule, 500 jobs", *flags]))
        show(case, f"{count} reached the queue", "at most 25", count <= 25)


def _whole_run(bench: Bench, count: int) -> tuple[float, float]:
    """Seconds for each job, and the driver's peak in MB."""
    project, peak = bench.project(), 0
    project.write(fan_of(count))
    started = time.perf_counter()
    with project.start(verbose=False) as snakemake:
        driver = psutil.Process(snakemake.pid)
        while snakemake.poll() is None:
            peak = max(peak, driver.memory_info().rss)
            time.sleep(0.1)
    assert snakemake.returncode == 0, snakemake.output()[-3000:]
    return (time.perf_counter() - started) / count, peak / 2**20


def many_jobs(bench: Bench) -> None:
    (few, _), (many, megabytes) = (_whole_run(bench, count) for count in (1000, 10_000))
    case = "10,000 against 1,000 one-line jobs"
    figure = f"{many / few:.2f} x the time for each ({1000 * many:.1f} ms, {1000 * few:.1f} ms)"
    show(case, figure, "at most 1.5", many <= 1.5 * few)
    show(case, f"{megabytes:.0f} MB at the peak", "under 500", megabytes < 500)


def _driver_cost(bench: Bench, count: int) -> tuple[float, float, float]:
    """CPU seconds for each job until all are queued, MB, and the share of a core afterwards."""
    # Scouts that never start would hold the others back for two minutes.
    project = bench.project(scouts=False)
    project.write(fan_of(count, GATED))
    with project.start("--jobs", count, verbose=False) as snakemake:
        driver = psutil.Process(snakemake.pid)
        wait_for(lambda: project.submissions() == count, seconds=900)
        # Let it read the events of the submission.
        time.sleep(5)
        queued = sum(driver.cpu_times()[:2])
        time.sleep(_IDLE_SECONDS)
        idle = (sum(driver.cpu_times()[:2]) - queued) / _IDLE_SECONDS
        megabytes = driver.memory_info().rss / 2**20
        snakemake.send_signal(signal.SIGINT)
        snakemake.wait(300)
    return queued / count, megabytes, idle


def scale(bench: Bench) -> None:
    (few, _, _), (many, megabytes, idle) = (_driver_cost(bench, count) for count in (1000, 10_000))
    case = "10,000 against 1,000 waiting jobs"
    figure = f"{many / few:.2f} x the CPU time for each ({1000 * many:.1f} ms, {1000 * few:.1f} ms)"
    show(case, figure, "at most 1.5", many <= 1.5 * few)
    show(case, f"{megabytes:.0f} MB", "under 500", megabytes < 500)
    show(case, f"{idle:.2%} of a core while waiting", "under 1%", idle < 0.01)
