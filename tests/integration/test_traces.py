"""Nothing that a job writes or prints is lost without a trace."""

import os
import re
from pathlib import Path

import pytest

from support.cli import condorctl, enter_project, submitted, write
from support.dags import await_dagman, detach
from support.pool import wait_for

UNTIDY = """
    rule all:
        input: expand("out/{n}", n=[1, 2]), "failed", "shadowed", "tool", "naming"
    rule tool:
        input: "out/1"
        output: "tool"
        shell: "d=.TOOL; cat ~/${{d,,}}/db >{output} || echo afresh >{output}"
    rule naming:
        input: "out/1"
        output: "naming"
        shell: "cat ~/.tool/db >{output} || true"
    rule untidy:
        input: "in.txt"
        output: touch("out/{n}")
        resources: pack=2
        shell:
            '''
            mkdir -p ~/.tool ~/.cache ~/.config/matplotlib
            echo {wildcards.n} | tee plot.png .state out/x{wildcards.n}.py ~/.tool/db ~/.cache/a \\
                ~/.config/matplotlib/b >/dev/null
            head -c 2M /dev/zero >huge; sed -i s/a/{wildcards.n}/ {input}
            old=OLD.LOG; echo {wildcards.n} | tee -a ${{old,,}} >>new.log
            '''
    rule failing:
        output: "failed"
        shell: "echo half >{output}; echo why >crash.txt; false"
    rule shadowed:
        output: touch("shadowed")
        shadow: "shallow"
        shell: "echo >scratch"
    """


@pytest.mark.parametrize("is_detached", [False, True], ids=["plain", "detached"])
def test_what_cannot_take_its_place_is_kept_aside_or_named(project, is_detached):
    project.configure(undeclared_limit="1MB")
    project.write(UNTIDY, {"in.txt": "a\n", "old.log": "the user's own line\n"})
    if is_detached:
        detach(project, "--keep-going")
        await_dagman(project)
    output = project.run("--keep-going", succeeds=False)
    top = project / ".snakemake/condorssh/undeclared"
    kept = {str(one.relative_to(top)): one.read_text() for one in top.rglob("*") if one.is_file()}
    expected = {
        f"untidy/n={n}/{name}": f"{n}\n"
        for n in "12"
        for name in ("plot.png", ".state", f"out/x{n}.py", "_home/.tool/db", "in.txt")
    }
    assert kept == expected | {"failing/crash.txt": "why\n"}, output
    assert re.search(r"also wrote .*, which is kept in .snakemake/condorssh/undeclared/", output)
    assert "also wrote huge, which stayed on the node" in output
    assert "undeclared/failing" in output
    assert not re.search(r"matplotlib|\.cache|(old|new)\.log", re.sub(r"(?m)^ .*", "", output))
    assert (project / "tool").read_text() == "afresh\n" and not (project / "naming").exists()
    assert (project / "in.txt").read_text() == "a\n"
    assert sorted((project / "new.log").read_text().splitlines()) == ["1", "2"]
    assert sorted((project / "old.log").read_text().splitlines()) == [
        "1",
        "2",
        "the user's own line",
    ]

    for path in top / "failing", top / "failing/crash.txt":
        os.utime(path, (0, 0))
    assert str(top) in condorctl("clean", "--config", project.config_file).stdout
    assert os.listdir(top) == ["untidy"]


TRIES = """
    rule all:
        input: "evicted", "resumed", "second", "retried"
    rule evicted:
        output: touch("evicted")
        log: "evicted.log"
        shell: "./try.sh evicted {log} 'sleep 600'"
    rule resumed:
        output: touch("resumed")
        log: "resumed.log"
        benchmark: "resumed.tsv"
        resources: checkpoint_files="state"
        shell: "touch state; ./try.sh resumed {log} 'sleep 2; touch $note.slept; sleep 600'"
    rule second:
        output: touch("second")
        log: "second.log"
        shell: "./try.sh second {log} true; f=DATA; cat ${{f,,}}/x >/dev/null"
    rule retried:
        output: touch("retried")
        log: "retried.log"
        retries: 1
        shell: "./try.sh retried {log} false"
    """
TRY = """#!/bin/bash
note=/mnt/{name}-$1; [ -e $note ] && word=later || word=first
echo "$word out"; echo "$word err" >&2; echo "$word log" >$2; touch $note
[ $word = later ] || eval "$3"
"""


@pytest.mark.parametrize(
    "is_detached", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["plain", "detached"]
)
def test_the_logs_of_all_tries_are_kept(project, is_detached, tmp_path):
    notes = Path(project.pool.folder, "shared", tmp_path.name)

    def evict():
        for name in "evicted", "resumed.slept":
            wait_for(Path(f"{notes}-{name}").exists, name)
        names = 'regexp("evicted|resumed", strcat(JobBatchName, DAGNodeName ?: ""))'
        project.pool.admin(f"condor_vacate_job -constraint 'JobUniverse == 5 && {names}'")

    project.write(TRIES, {"try.sh": TRY.format(name=tmp_path.name), "data/x": "unknown"})
    if is_detached:
        detach(project)
        evict()
        await_dagman(project)
        assert "first log" in condorctl("logs", "retried", cwd=project.folder).stderr
        project.run()
    else:
        with project.start() as snakemake:
            evict()
            assert snakemake.wait(200) == 0, snakemake.output()
    for name in "evicted", "resumed", "second", "retried":
        shown = condorctl("logs", name, cwd=project.folder)
        lines = re.findall(r"(?m)^(?:first|later) \w+$", shown.stdout + shown.stderr)
        expected = [f"{one} {kind}" for one in ("first", "later") for kind in ("err", "log", "out")]
        assert sorted(lines) == expected, name
    assert (project / "resumed.log").read_text() == "first log\nlater log\n"
    assert (project / "evicted.log").read_text() == "later log\n"
    [row] = (project / "resumed.tsv").read_text().splitlines()[1:]
    assert float(row.split()[0]) >= 2


def test_a_script_keeps_an_evicted_try_and_its_files_in_the_home_folder(
    pool, tmp_path, monkeypatch
):
    enter_project(pool, tmp_path / "here", monkeypatch)
    ending = "mkdir -p ~/.tool ~/.cache; echo rows | tee ~/.tool/db >~/.cache/db\n"
    write(Path(), {"try.sh": TRY.format(name=tmp_path.name) + ending})
    job = submitted("try.sh", "--", "script", "my.log", "sleep 600")
    wait_for(Path(pool.folder, "shared", f"{tmp_path.name}-script").exists, "the first try")
    pool.admin(f"condor_vacate_job {job}")
    wait_for(lambda: not pool.queue(f"ClusterId == {job}"), "the job's end")
    shown = condorctl("logs", job)
    assert shown.stdout == "later out\n" and "first out\n" in shown.stderr
    condorctl("pull", job, "--local-out", "got")
    assert "first err\n" in Path(f"got/job-{job}.0.try-1").read_text()
    assert [file.parent.name for file in Path("got/elsewhere").rglob("db")] == [".tool"]
