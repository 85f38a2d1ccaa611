"""We destroy no more than a local run would: an old output goes only once its job has started."""

import json
import os
import signal

import pytest

from support.cli import condorctl
from support.dags import DETACH, await_dagman, detach, nodes
from support.leaks import Watch
from support.pool import wait_for
from support.workflow import GATED

# Each rule of the pool fails if it finds its old output. The files get the word in $WORD's place.
EVERY_KIND = """
    rule all:
        input: "out/file", "out/folder", "out/link", "data/count", "grouped", "last",
            expand("packed/{n}", n=range(3)), storage("STORED/file"), storage("STORED/size")
    rule file:
        output: "out/file", "out/a.bam"
        log: "out/log"
        benchmark: "out/benchmark"
        resources: GATE
        shell: "test ! -e out/file -a ! -e {log}; echo WORD | tee -a {output} {log} >out/a.bam.bai"
    rule folder:
        output: directory("out/folder")
        resources: GATE
        shell: "mkdir {output}; touch {output}/WORD"
    rule link:
        input: "data/WORD"
        output: "out/link"
        resources: GATE
        shell: "ln -s ../{input} {output}"
    rule beside_its_input:
        input: "data"
        output: "data/count"
        resources: GATE
        shell: "names=$(ls data); echo $names WORD >>{output}"
    rule packed:
        output: "packed/{n}"
        resources: GATE, pack=3
        shell: "echo WORD >>{output}"
    rule in_group:
        output: "ungrouped"
        group: "both"
        resources: requirements="MY.Go"
        shell: "echo WORD >>{output}"
    rule grouped:
        input: "ungrouped"
        output: "grouped"
        group: "both"
        resources: classad_Go=0, requirements="MY.Go"
        shell: "cat {input} >>{output}"
    rule stored:
        output: storage("STORED/file")
        resources: GATE
        shell: "echo WORD >>{output}"
    rule stored_size:
        input: storage("STORED/file")
        output: storage("STORED/size")
        resources: mem_mb=lambda wildcards, input: 100 + input.size
        shell: "echo {resources.mem_mb} >{output}"
    rule last:
        input: "out/file"
        output: "last"
        params: lambda wildcards, input: open(input[0]).read().strip()
        shell: "echo {params} >>{output}"
    rule unsendable:
        output: "unsendable"
        resources: gpus=config.get("gpus", 0)
        shell: "touch {output}"
    """


class Finished:
    """EVERY_KIND after a local run, and with the Snakefile for the next."""

    def __init__(self, project, name):
        self.project, self.stored = project, project.pool.path(f"/home/alice/{name}")
        text = EVERY_KIND.replace("STORED", f"condorssh://{name}").replace("GATE", GATED)
        project.write(text.replace("WORD", "old"), {"data/old": "", "data/newer": ""})
        project.run("all", "unsendable", local=True)
        project.write(text.replace("WORD", "newer"))
        self.before = self.state()

    def state(self):
        """Snakemake's records are all that it knows of a file."""
        tops = self.project.folder, self.stored
        files = (path for top in tops for path in top.rglob("*") if not path.is_dir())
        own = self.project / ".snakemake"
        records = own / "metadata", own / "incomplete"
        return {
            path: (path.lstat().st_mtime_ns, path.read_bytes())
            for path in files
            if own not in path.parents or any(folder in path.parents for folder in records)
        }

    def let_go(self):
        # A group adds up its rules' values.
        self.project.pool.admin("condor_qedit -constraint 'Go =?= 0' Go true")
        self.project.let_go()

    def assert_all_is_new(self):
        project = self.project
        names = "out/file", "out/log", "out/a.bam.bai", "packed/2", "grouped", "last"
        assert {(project / name).read_text() for name in names} == {"newer\n"}
        assert sorted(os.listdir(project / "out/folder")) == [".snakemake_timestamp", "newer"]
        assert os.readlink(project / "out/link") == "../data/newer"
        assert (project / "data/count").read_text() == "newer old newer\n"
        assert [(self.stored / name).read_text() for name in ("file", "size")] == [
            "newer\n",
            "106\n",
        ]
        assert not list(project.folder.glob(".snakemake/condorssh/pending-1/*"))
        assert not (project / ".snakemake/condorssh/kept").exists()


@pytest.fixture
def finished(project, tmp_path):
    return Finished(project, f"stored-{tmp_path.name}")


def test_jobs_that_never_start_leave_all_as_it_was(project, finished):
    output = project.run("all", "unsendable", "-F", "--config", "gpus=many", succeeds=False)
    assert "cannot be sent" in output and project.queue() == []
    assert finished.state() == finished.before

    for how in signal.SIGINT, signal.SIGKILL:
        with project.start() as snakemake:
            snakemake.await_text(" is job ", 9)
            snakemake.send_signal(how)
            snakemake.wait(60)
        assert finished.state() == finished.before, how

    with project.start() as snakemake:
        snakemake.await_text(" adopts job ", 9)
        finished.let_go()
        assert snakemake.wait(120) == 0, snakemake.output()
    finished.assert_all_is_new()


def test_a_dag_keeps_old_outputs_until_it_is_collected_and_never_sees_them(project, finished):
    _, output = detach(project)
    assert "1 job of rule last, which has params that read an input not yet made" in output
    assert "1 job of rule stored_size, which computes `mem_mb`" in output
    wait_for(lambda: len(nodes(project)) == 7, "the DAG's jobs")
    finished.let_go()
    await_dagman(project)
    assert finished.state() == finished.before
    assert project.run(verbose=True).count(" adopts job ") == 9
    finished.assert_all_is_new()


def test_forced_jobs_that_are_removed_before_they_begin_are_not_asked_for_again(project, finished):
    project.run(local=True)
    before = finished.state()
    run, _ = detach(project, "--forceall")
    wait_for(lambda: len(nodes(project)) == 7, "the DAG's jobs")
    condorctl("rm", run)
    await_dagman(project)
    assert "Nothing to be done" in project.run(timeout=60)
    assert finished.state() == before


def test_an_old_output_changes_nothing_of_what_its_job_is_sent(project, notes):
    there, here = notes
    project.write(
        f"""
        rule make:
            output: "latest.txt", directory("index")
            shell: "touch {there}; until [ -e {there}.go ]; do sleep 0.2; done; mkdir index; date >latest.txt; cat latest.txt"
        """,
        {"private/a.txt": "MARKED", "index/part": "MARKED", "index.txt": "a neighbour"},
    )
    (project / "latest.txt").symlink_to("private/a.txt")
    with Watch(project, "MARKED") as watch, project.start("--force"):
        wait_for(lambda: here.exists() and not (project / "index").exists(), "the start")
    assert not watch.leaks and (project / "private/a.txt").exists()
    here.with_name(f"{here.name}.go").touch()
    assert "make adopts job" in project.run(verbose=True)


CHAIN = """
    rule third:
        input: "second"
        output: "third"
        shell: "(cat second; date +%N) >third"
    rule second:
        input: "first"
        output: "second"
        shell: "cp first second"
    rule first:
        output: "first"
        shell: "COMMAND >first"
    """


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*") if path.is_file()}


def test_a_detached_chain_loses_only_what_has_run(project):
    project.write(CHAIN.replace("COMMAND", "echo made"))
    project.run(local=True)
    third = (project / "third").read_text()
    detach(project, "--forcerun", "first")
    await_dagman(project)
    project.run("first")
    assert project.run(verbose=True).count(" adopts job ") == 2, "it was only forced"
    assert (project / "third").read_text() != third

    project.write(CHAIN.replace("COMMAND", "ehco made"))
    before = stamps(project.folder)
    detach(project)
    await_dagman(project)
    assert "ehco" in project.run(succeeds=False)
    del before["first"]
    assert stamps(project.folder) == before
    assert not list(project.folder.glob(".snakemake/incomplete/*"))
    assert not list(project.folder.glob(".snakemake/condorssh/pending-1/*"))


def test_a_group_loses_only_the_outputs_of_the_rules_that_it_got_to(project):
    grouped = CHAIN.replace("        shell:", '        group: "chain"\n        shell:')
    project.write(grouped.replace("COMMAND", "echo made"))
    project.run(local=True)
    project.write(grouped.replace("COMMAND", "echo other").replace("cp first", "cp frist"))
    before = stamps(project.folder)
    assert "Rule second in group chain failed" in project.run(succeeds=False)
    assert stamps(project.folder) == {name: before[name] for name in ("Snakefile", "third")}
    assert not list(project.folder.glob(".snakemake/incomplete/*"))


def many(count, resources):
    return f"""
        rule all:
            input: expand("out/{{n}}", n=range({count}))
        rule each:
            input: "step.sh"
            output: "out/{{n}}"
            resources: {resources}
            shell: "sh {{input}} {{wildcards.n}} >{{output}}"
        """


def finish_locally(project, count, resources):
    project.write(many(count, resources), {"step.sh": "echo old"})
    project.run(local=True)
    return stamps(project / "out")


def test_packs_stop_at_the_first_failure_unless_they_keep_going(project):
    before = finish_locally(project, 10, f"pack=5, {GATED}")
    project.write(files={"step.sh": "exit 1"})
    with project.start() as snakemake:
        snakemake.await_text(" is job ", 10)
        first = project.queue()[0]
        project.pool.admin(f"condor_qedit {first['ClusterId']}.{first['ProcId']} Go true")
        assert snakemake.wait(120) == 1
    left = stamps(project / "out")
    assert len(left) == 9 and left.items() < before.items(), snakemake.output()
    assert snakemake.output().count("Error in rule") == 1
    assert "On the pool: 6 jobs (1 failed, 5 removed, packed into 2)" in snakemake.output()
    assert project.queue() == [] and len(project.ads()) == 2

    project.write(many(10, "pack=5"))
    project.run("--keep-going", succeeds=False)
    assert stamps(project / "out") == {} and len(project.ads()) == 4


def test_the_packs_of_a_dag_stop_at_the_first_failure(project):
    before = finish_locally(project, 10, f"pack=5, {GATED}")
    project.write(files={"step.sh": "exit 1"})
    run, _ = detach(project)
    first, _ = wait_for(lambda: len(nodes(project)) == 2 and nodes(project), "the packs")
    project.pool.admin(f"condor_qedit {first['ClusterId']}.0 Go true && condor_reschedule")
    wait_for(lambda: "exit code 1" in condorctl("why", run).stdout, "the failure")
    project.let_go()
    await_dagman(project)
    project.run(succeeds=False)
    left = stamps(project / "out")
    assert len(left) == 9 and left.items() < before.items()
    assert len(project.ads()) == 3


@pytest.mark.parametrize("flags", [(), pytest.param((DETACH,), marks=pytest.mark.slow)])
def test_a_task_that_gets_another_try_stops_none_of_its_pack(project, tmp_path, flags):
    project.write(
        f"""
        rule all:
            input: expand("{{kind}}/{{n}}", kind=["retried", "misled"], n=range(4))
        rule retried:
            output: touch("retried/{{n}}")
            retries: 1
            resources: pack=4
            shell: "! mkdir /mnt/{tmp_path.name} || exit 3"
        rule misled:
            output: "misled/{{n}}"
            resources: pack=4
            shell: "cat $(echo HIDDEN/{{wildcards.n}} | tr A-Z a-z) >{{output}}"
        """,
        {f"hidden/{n}": f"{n}\n" for n in range(4)},
    )
    if flags:
        detach(project)
        await_dagman(project)
    assert "did not get to it" not in project.run(verbose=True)
    assert [(project / f"misled/{n}").read_text() for n in range(4)] == ["0\n", "1\n", "2\n", "3\n"]
    assert len(stamps(project / "retried")) == 4


@pytest.fixture
def notes(pool, tmp_path):
    """A file that all nodes share, by its path there and here."""
    return f"/mnt/{tmp_path.name}", pool.folder / "shared" / tmp_path.name


def test_ctrl_c_delivers_what_a_pack_has_finished(project, notes):
    there, here = notes
    before = finish_locally(project, 5, "pack=5")
    third_stays = f'echo $1 >>{there}; [ "$(wc -l <{there})" != 3 ] || sleep 600; sleep 1; echo new'
    project.write(files={"step.sh": third_stays})
    with project.start() as snakemake:
        wait_for(lambda: here.exists() and len(here.read_text().split()) == 3, "the third task")
        snakemake.send_signal(signal.SIGINT)
        assert snakemake.wait(90) == 1
    *done, interrupted = here.read_text().split()
    left = stamps(project / "out")
    assert [(project / "out" / name).read_text() for name in done] == ["new\n"] * 2
    records = [
        json.loads(file.read_text()) for file in project.folder.glob(".snakemake/metadata/*")
    ]
    latest = sorted(records, key=lambda record: record["endtime"])[-2:]
    assert all(one["endtime"] - one["starttime"] > 0.9 for one in latest), "as --report shows it"
    assert interrupted not in left and len(left.items() & before.items()) == 2
    assert project.queue() == [] and list(project.workdir.glob("jobs/*")) == []
    to_do = project.run("--dry-run", local=True)
    assert {name for name in before if f"output: out/{name}" in to_do} == before.keys() - done


@pytest.mark.slow
def test_a_second_ctrl_c_does_not_wait_for_a_pack(project, notes):
    there, here = notes
    before = finish_locally(project, 2, "pack=2")
    deaf = many(2, "pack=2").replace('"sh ', "\"trap '' TERM; sh ")
    project.write(deaf, {"step.sh": f"touch {there}; sleep 600"})
    with project.start() as snakemake:
        wait_for(here.exists, "the pack")
        snakemake.await_text("2 running")
        snakemake.send_signal(signal.SIGINT)
        snakemake.await_text("A second Ctrl-C")
        snakemake.send_signal(signal.SIGINT)
        assert snakemake.wait(30) != 0
    assert stamps(project / "out") == before and "Stopped at once" in snakemake.output()


def test_a_job_that_has_started_loses_its_old_output_and_a_node_clears_a_shared_one(project, notes):
    there, here = f"{notes[0]}/shared", notes[1] / "shared"
    # The nodes have an account of their own.
    here.parent.mkdir()
    here.parent.chmod(0o777)
    project.configure(shared_paths=["/mnt"])
    project.write(
        f"""
        rule all:
            input: "long", "{there}"
        rule long:
            output: "long"
            shell: "sleep {{config[pause]}}; touch long"
        rule shared:
            output: "{there}"
            resources: {GATED}
            shell: "umask 0; echo {{config[pause]}} >>{{output}}"
        """
    )
    mount = f'mount --bind {notes[1].parent} /mnt && exec snakemake "$@"'
    like_a_node = "unshare", "--mount", "sh", "-c", mount, "sh"
    with project.start("--config", "pause=0", local=True, launcher=like_a_node) as snakemake:
        assert snakemake.wait(60) == 0, snakemake.output()
    with project.start("-F", "--config", "pause=600", launcher=like_a_node) as snakemake:
        snakemake.await_text(" is job ", 2)
        wait_for(lambda: not (project / "long").exists(), "the start")
        snakemake.send_signal(signal.SIGINT)
        snakemake.wait(60)
    assert here.read_text() == "0\n"
    assert len(list(project.folder.glob(".snakemake/incomplete/*"))) == 1

    with project.start("-F", "--config", "pause=0.1", launcher=like_a_node) as snakemake:
        snakemake.await_text(" is job ", 2)
        project.let_go()
        assert snakemake.wait(90) == 0, snakemake.output()
    assert here.read_text() == "0.1\n"
