"""Scouts, packs that nobody asked for, and what a rule needed last time."""

import re

import pytest

from condorctl_core import Command, Request, Run, Task
from support.dags import await_dagman, detach, nodes
from support.pool import wait_for
from support.workflow import GATED, NEEDS_300_MB, TIGHT


def fan(count, command="echo {wildcards.n} >{output}", resources="mem_mb=100"):
    return f"""
        rule all:
            input: expand("out/{{n}}", n=range({count}))
        rule short:
            output: "out/{{n}}"
            resources: {resources}
            shell: {command!r}
        """


def most_at_a_time(project):
    events = b"".join(log.read_bytes() for log in project.workdir.glob("runs/*/events.log"))
    count = most = 0
    for code in re.findall(rb"^(000|005|009) ", events, re.MULTILINE):
        count += 1 if code == b"000" else -1
        most = max(most, count)
    return most


def test_short_jobs_are_scouted_once_and_packed_within_the_limit(project):
    project.write(fan(65, resources="mem_mb=lambda wildcards: 130 + int(wildcards.n)"))
    output = project.compare("--jobs", 6)
    # A pack takes a sixth of the jobs that are left. If places free up one by one, that makes 17.
    assert len(project.ads()) <= 5 + 17 and most_at_a_time(project) <= 6
    before = len(project.ads())
    assert re.search(
        rf"Rule short is short, so \d+ jobs shared \d+, which saved {65 - before} ", output
    )
    project.run("--jobs", 6, "--forceall")
    assert len(project.ads()) - before == 6, "the journal knows the rule"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("resources", "settings", "flags", "jobs"),
    [
        ("pack=1", {}, (), 24),
        ("pack=8", {}, (), None),
        ("mem_mb=100", {"scouts": False}, (), 24),
        ("licences=1", {}, ("--resources", "licences=2"), 24),
        ("gpus=1", {}, (), 24),
    ],
)
def test_the_user_decides(project, resources, settings, flags, jobs):
    project.configure(**settings)
    project.write(fan(24, resources=resources))
    project.run("--jobs", 3, *flags)
    assert len(project.ads()) == jobs if jobs else len(project.ads()) <= 5
    assert most_at_a_time(project) <= (2 if flags else 3)


@pytest.mark.parametrize(
    "flags", [(), pytest.param(("--keep-going", "--retries", 1), marks=pytest.mark.slow)]
)
def test_a_broken_rule_costs_only_its_scouts(project, flags):
    project.write(fan(60, "no-such-tool; touch {output}"))
    output = project.run("--jobs", 60, *flags, succeeds=False)
    assert len(project.ads()) == (10 if flags else 5)
    assert output.count("Error in rule") == 1
    assert not flags or "so 55 jobs were not queued" in output


@pytest.mark.slow
def test_urgent_jobs_keep_their_places_while_they_wait_for_scouts(project):
    project.write("""
        rule all:
            input: expand("urgent/{n}", n=range(12)), expand("other/{n}", n=range(8))
        rule urgent:
            output: touch("urgent/{n}")
            priority: 9
            shell: "sleep $((2 * {wildcards.n} % 10))"
        rule other:
            output: touch("other/{n}")
            shell: "true"
        """)
    started = re.findall(r"(?m)^rule (\w+):", project.run("--jobs", 5))
    assert started == 12 * ["urgent"] + 8 * ["other"]


@pytest.mark.slow
def test_under_keep_going_other_faults_stop_no_job(project):
    project.write(fan(20, "test {wildcards.n} -gt 7; touch {output}"))
    project.run("--keep-going", succeeds=False)
    assert len(list((project / "out").iterdir())) == 12


@pytest.mark.slow
def test_jobs_that_still_wait_are_taken_back_when_a_scout_fails(project):
    project.write(fan(20, "false", GATED))
    with project.start() as snakemake:
        snakemake.await_text(" is job ", 5)
        first = project.queue()[0]
        project.pool.admin(f"condor_qedit {first['ClusterId']}.{first['ProcId']} Go true")
        assert snakemake.wait(120) == 1
    assert "the rule's first jobs have failed" in snakemake.output()
    assert project.queue() == [] and len(project.ads()) == 5


@pytest.fixture
def notes(pool, tmp_path):
    """A file that all nodes share, by its path there and here."""
    return f"/mnt/{tmp_path.name}", pool.folder / "shared" / tmp_path.name


def test_what_a_pack_has_handed_back_runs_once_though_the_pack_starts_anew(project, notes):
    there, here = notes
    waits = f"until [ -e {there}.go ]; do sleep 0.2; done"
    scripts = f"echo slow >>{there}; {waits}", f"echo a >>{there}", f"echo b >>{there}"
    request = Request(pack=3, pack_seconds=2)
    tasks = [Task("late", ((Command(script),),), request=request) for script in scripts]
    with Run(project.pool.config(**project.settings)) as run:
        slow, *others = run.submit_all([(task, None) for task in tasks])
        assert all(future.result(120).succeeded for future in others)
        project.pool.admin(f"condor_vacate_job -fast {project.ads()[0]['ClusterId']}.0")
        wait_for(lambda: here.read_text().count("slow") == 2, "the second start")
        here.with_name(f"{here.name}.go").touch()
        assert slow.result(120).succeeded
    assert sorted(here.read_text().split()) == ["a", "b", "slow", "slow"]


@pytest.mark.slow
def test_a_late_pack_hands_back_its_other_tasks_while_the_slow_one_runs(project, notes):
    there, here = notes
    slow = f"(({{wildcards.n}} != 9)) || until [ -e {there}.go ]; do sleep 0.5; done"
    project.write(fan(40, f"echo {{wildcards.n}} >>{there}; {slow}; touch {{output}}"))
    with project.start("--jobs", 2) as snakemake:
        wait_for(lambda: here.exists() and len(here.read_text().split()) == 40, "all to start")
        [pack] = wait_for(lambda: len(project.queue()) == 1 and project.queue(), "one job")
        # Started anew, it must not repeat the tasks that other jobs have had.
        project.pool.admin(f"condor_vacate_job -fast {pack['ClusterId']}.{pack['ProcId']}")
        wait_for(lambda: here.read_text().split().count("9") == 2, "the second start")
        here.with_name(f"{here.name}.go").touch()
        assert snakemake.wait(120) == 0
    assert "its pack was past its time" in snakemake.output()
    runs = here.read_text().split()
    assert runs[40:] and runs[-1] == "9" and len(list((project / "out").iterdir())) == 40
    assert most_at_a_time(project) <= 2


@pytest.mark.slow
def test_after_a_failure_what_packs_hand_back_does_not_run(project, notes):
    there, here = notes
    command = "sleep {config[pause]}; test {wildcards.n} != {config[bad]}; touch {output}"
    project.write(fan(30, f"echo {{wildcards.n}} >>{there}; {command}"))
    project.run("out/0", "out/1", "out/2", "--config", "pause=0", "bad=x")
    output = project.run("--jobs", 2, "-F", "--config", "pause=6", "bad=0", succeeds=False)
    assert output.count("more jobs of rule short do not start") == 1
    assert len(here.read_text().split()) < 3 + 15 and project.queue() == []


def test_each_task_of_a_pack_has_its_own_scratch_folder(project):
    project.write(fan(3, "cd $_CONDOR_SCRATCH_DIR; mkdir mine; cd -; touch {output}", "pack=3"))
    project.run()
    assert len(project.ads()) == 1


@pytest.mark.slow
def test_each_task_of_a_pack_has_its_own_time_limit(project):
    project.write(
        fan(3, "(({wildcards.n} != 0)) || sleep 600; touch {output}", 'pack=3, runtime="20s"')
    )
    output = project.run("--keep-going", succeeds=False)
    assert re.search(r"Rule short \(n=0\) ran past its time limit", output)
    assert len(list((project / "out").iterdir())) == 2 and len(project.ads()) == 1


@pytest.mark.slow
def test_a_rule_starts_with_the_memory_that_it_needed_until_its_request_changes(project):
    project.write(fan(1, f"{NEEDS_300_MB}; touch {{output}}", f"mem_mb=200, {TIGHT}"))
    project.run()
    assert "starts with what it needed last time" in project.run("--forceall")
    assert "last time" not in project.run("--forceall", "--set-resources", "short:mem_mb=333")
    first, grown, remembered, chosen = (ad["RequestMemory"] for ad in project.ads())
    assert (first, remembered, chosen) == (200, grown, 333)


@pytest.mark.slow
def test_a_dag_teaches_and_uses_what_memory_a_rule_needs(project):
    project.write(fan(1, f"{NEEDS_300_MB}; touch {{output}}", f"mem_mb=200, {TIGHT}"))
    for flags in (), ("--forceall",):
        _, output = detach(project, *flags)
        await_dagman(project)
        project.run()
    assert "starts with what it needed last time" in output
    assert [ad.get("NumHolds", 0) for ad in nodes(project)] == [1, 0]
