"""A workflow under seeded random faults, rerun until it is done."""

import random
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from support.pool import wait_for

# `parts` jobs of each of two steps, one summary for every ten, and one total.
SNAKEFILE = """
    PARTS = int(config["parts"])
    rule total:
        input: expand("sums/{group}.txt", group=range((PARTS + 9) // 10))
        output: "total.txt"
        shell: "cat {input} | sha256sum >{output}"
    rule make:
        input: "seed.txt"
        output: "made/{n}.txt"
        shell: "seq {wildcards.n}00 | cat {input} - >{output}"
    rule refine:
        input: "made/{n}.txt"
        output: "refined/{n}.txt", directory("folders/{n}")
        log: "logs/{n}.log"
        shell:
            "sort -r {input} >{output[0]}; mkdir {output[1]}; cp {input} {output[1]}; "
            "sleep 0.{wildcards.n}; echo ok >{log}"
    rule sum:
        input: lambda w: expand("refined/{n}.txt", n=range(PARTS)[int(w.group) * 10:][:10])
        output: "sums/{group}.txt"
        shell: "sha256sum {input} >{output}"
    """
FAULTS = ("kill", "cut", "black hole", "evict", "restart")


def run_with_faults(project, seed, parts, fault_count):
    """Gives how often each fault struck. Every kind strikes before any strikes twice."""
    chance = random.Random(seed)
    arguments = "--config", f"parts={parts}", "--jobs", 40
    project.write(SNAKEFILE, {"seed.txt": f"{seed}\n"})
    project.run("--config", f"parts={parts}", "--scheduler", "greedy", local=True)
    expected = project.files()
    project.run("--config", f"parts={parts}", "--delete-all-output", local=True)
    jobs = 2 * parts + (parts + 9) // 10 + 1
    before = project.pool.last_cluster()

    plan = [fault for _ in range(fault_count) for fault in chance.sample(FAULTS, len(FAULTS))]
    plan, struck = plan[:fault_count], Counter()
    with project.behind_proxy() as proxy:
        while True:
            with project.start(*arguments, verbose=False) as snakemake:
                # Faults before the first login only end the command, as they should.
                wait_for(lambda: snakemake.poll() is not None or "Job stats" in snakemake.output())
                while plan and snakemake.poll() is None:
                    time.sleep(chance.uniform(0.2, 3))
                    struck[plan[0]] += snakemake.poll() is None
                    _strike(plan.pop(0), chance, project, proxy, snakemake)
                code = snakemake.wait(280)
            _check_nothing_is_partial(project, expected)
            if code == 0:
                break
            assert code == -9, snakemake.output()

    assert project.files() == expected
    wait_for(lambda: project.pool.queue(f"ClusterId > {before}") == [], "an empty queue")
    _check_every_second_job_has_a_cause(project, jobs)
    return struck


def _strike(fault, chance, project, proxy, snakemake):
    if fault == "kill":
        snakemake.kill()
        snakemake.wait()
    elif fault == "cut":
        proxy.cut()
    elif fault == "black hole":
        proxy.black_hole()
        time.sleep(chance.uniform(0.5, 4))
        proxy.restore()
    elif fault == "evict":
        project.pool.admin("condor_vacate_job -all >/dev/null 2>&1 || true")
    else:
        project.pool.restart_schedd()


def _check_nothing_is_partial(project, expected):
    for name, found in project.files().items():
        assert found == expected[name], name


def _check_every_second_job_has_a_cause(project, task_count):
    """HTCondor's history says which jobs there were, and the journal whose they were."""
    file = Path.home() / ".local/state/condorctl/journal.sqlite"
    query = "SELECT job, name || label, details ->> 'replaced_because' FROM tasks"
    jobs = [ad["CondorsshJob"] for ad in project.ads()]
    assert len(set(jobs)) == len(jobs)
    with closing(sqlite3.connect(file)) as journal:
        attempts = [(task, cause) for job, task, cause in journal.execute(query) if job in jobs]
    without_cause = Counter(task for task, cause in attempts if cause is None)
    assert len(without_cause) == task_count
    assert [task for task, count in without_cause.items() if count > 1] == []
