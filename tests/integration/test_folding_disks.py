"""On a disk like a Mac's or Windows', no result replaces another or keeps the others away."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from condorctl_core.project.placing import OldFile, Placer
from support.cli import condorctl, enter_project, tree, write
from support.folding import folding_disk
from support.software import share_software_cache
from support.workflow import Project

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
# Each file holds its own name.
NAMES = ["A.txt", "a.txt", "aux.txt", "dot.", "12:30/x", "F", "f/g", COMPOSED, DECOMPOSED, "plain"]
MAKE = f'mkdir 12:30 f; for name in {" ".join(NAMES)}; do printf %s "$name" >"$name"; done'
MAKE += '; ln -s ../a.txt f/link; ln -s "$PWD/f/link" chain'
LINKED = {"f/link": "a.txt", "chain": "a.txt"}
ARRIVED = {
    "A.txt": "A.txt",
    "a~1.txt": "a.txt",
    "%61ux.txt": "aux.txt",
    "dot%2E": "dot.",
    "12%3A30/x": "12:30/x",
    "F~1": "F",
    "f/g": "f/g",
    DECOMPOSED: DECOMPOSED,
    f"{COMPOSED}~1": COMPOSED,
    "plain": "plain",
    **LINKED,
}


@pytest.fixture
def disk(tmp_path):
    share_software_cache()
    with folding_disk(tmp_path / "disk") as folder:
        yield folder


def contents(folder):
    names = (name for name in tree(folder) if not name.startswith("job-"))
    return {name: Path(folder, name).read_text() for name in names}


def test_a_script(pool, disk, monkeypatch):
    enter_project(pool, disk / "project", monkeypatch)
    write(Path(), {"job.sh": MAKE})
    done = condorctl("run", "job.sh", "--local-out", "out")
    assert contents("out") == ARRIVED
    assert "aux.txt as %61ux.txt" in done.stderr
    job = next(Path("out").glob("job-*.log")).stem.removeprefix("job-")
    condorctl("pull", job, "--local-out", "out")
    assert contents("out") == ARRIVED

    write(Path(), {"job.sh": f"echo 1 >{DECOMPOSED}.csv; echo 2 >other.csv"})
    condorctl("run", "job.sh", "--output", f"{COMPOSED}*", "--local-out", "some")
    assert contents("some") == {f"{DECOMPOSED}.csv": "1\n"}


def test_calls(pool, disk, monkeypatch):
    enter_project(pool, disk / "project", monkeypatch)
    script = """
import os, subprocess, sys
from condorctl_core import CondorExecutor

def run(command):
    os.makedirs("out", exist_ok=True)
    subprocess.run(command, shell=True, cwd="out", check=True)

with CondorExecutor(pack=1) as executor:
    list(executor.map(run, [sys.argv[1], "printf B >B.txt", "printf b >b.txt"]))
"""
    write(Path(), {"calls.py": script})
    subprocess.run([sys.executable, "calls.py", MAKE], check=True, timeout=200)
    arrived = contents("out")
    of_two_calls = {name: arrived.pop(name) for name in list(arrived) if name[0] in "bB"}
    assert arrived == ARRIVED
    assert of_two_calls in ({"B.txt": "B", "b~1.txt": "b"}, {"b.txt": "b", "B~1.txt": "B"})


def test_a_workflow(pool, disk, tmp_path):
    project = Project(disk / "top", pool, tmp_path / "pool.yaml")
    project.write(
        f"""
        rule all:
            input: "d", "s/X.txt", "s/x.txt", "side/done", "made/{COMPOSED}", "read", "cased"
        rule folder:
            output: directory("d")
            shell: {f"mkdir d; cd d; {MAKE}"!r}
        rule sample:
            output: "s/{{name}}.txt"
            shell: "echo new >{{output}}"
        rule by_products:
            output: "side/done"
            shell:
                "cd side; for name in done DONE Y.csv y.csv a:b; do printf $name >$name; done; "
                "ln -sf y.csv link"
        rule other_form:
            output: "made/{COMPOSED}"
            shell: "cd in; for name in c*; do cp $name ../made/; done"
        rule named_in_a_sheet:
            input: "sheet.txt"
            output: "read"
            shell: "cat $(cat {{input}}) *.csv >read"
        rule other_case:
            input: "Deep/one"
            output: "cased"
            shell:
                "cat in/A.TSV in/B.tsv in/b.tsv >cased; cat in/[aA]* >>cased; "
                "ls | grep .eep >>cased; ls $(dirname {{input}}) >>cased"
        """,
        {
            "s/X.txt": "old",
            f"in/{DECOMPOSED}": "listed",
            "deep/one": "1",
            "deep/two": "2",
            "in/a.tsv": "a",
            "in/b.tsv": "b",
            "sheet.txt": f"{COMPOSED}.csv",
            f"{DECOMPOSED}.csv": "named",
        },
    )
    output = project.run("--keep-going", "--forceall", succeeds=False)

    assert "s/X.txt and s/x.txt are one file" in output
    assert contents(project / "s") == {"X.txt": "old"}
    # No name leads to the contents of another.
    in_folder = contents(project / "d")
    del in_folder[".snakemake_timestamp"]
    assert {name: in_folder.pop(name) for name in LINKED} == LINKED
    assert sorted(in_folder.values()) == sorted(NAMES)
    assert not any(os.path.exists(project / "d" / name) for name in ("a.txt", COMPOSED))
    assert contents(project / "side") == {"done": "done", "Y.csv": "Y.csv", "link": "y.csv"}
    kept = contents(next((project / ".snakemake").rglob("undeclared")))
    assert sorted(kept.values()) == ["DONE", "a:b", "y.csv"]
    assert (project / "made" / COMPOSED).read_text() == "listed"
    assert (project / "read").read_text() == "named" * 2
    assert (project / "cased").read_text() == "abbaDeep\none\ntwo\n"


def test_the_files_of_several_jobs_stay_apart_even_if_empty_or_linked_to(disk, tmp_path):
    jobs = [{"A.txt": ""}, {"a.txt": "a"}, {"B.txt": "B", "b.txt": "b"}]
    for number, files in enumerate(jobs):
        staged = tmp_path / str(number)
        write(staged, files)
        (staged / f"{number}-link").symlink_to(max(files))
        Placer("1", "work", disk, lambda *_: OldFile.MOVED).put_all(staged, disk)
    files = {"A.txt": "", "a~1.txt": "a", "B.txt": "B", "b~1.txt": "b"}
    assert contents(disk) == files | {"0-link": "", "1-link": "a", "2-link": "b"}
