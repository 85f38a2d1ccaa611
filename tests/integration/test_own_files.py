"""A job that has added to a file without having it never costs the user that file."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from support.cli import condorctl, enter_project, write

CALLS = """
import glob, os, shutil, sqlite3, subprocess
from pathlib import Path
from condorctl_core import CondorExecutor

def adds():
    study = sqlite3.connect("study.db")
    study.executescript("pragma journal_mode=wal; create table if not exists t(x);"
        "insert into t values (2)")
    adds.keeps_it_open = study
    with open("log.csv", "a") as log:
        log.write("new\\n")
    subprocess.run("echo new >>tool.txt", shell=True, check=True)
    for name in "asked.txt", "globbed.txt":
        is_there = os.path.exists(name) if name == "asked.txt" else bool(glob.glob("globbed.*"))
        Path(name).write_text((Path(name).read_text() if is_there else "") + "new\\n")
    Path("fresh.txt").write_text("new")
    return study.execute("select count(*) from t").fetchone()[0]

def dies():
    os.system("echo new >>last.txt")
    os._exit(1)

def overwrites():
    Path("plain.txt").write_text("new")
    shutil.copy("plain.txt", "copied.txt")
    os.system("echo -n new | tee part left-out.txt; mkdir -p parts; echo -n new >parts/moved.txt")
    os.replace("part", "renamed.txt")
    shutil.rmtree("folder")
    os.rename("parts", "folder")
    os.system("n=model; echo -n new >$n.pt")

def shares():
    with open("shared.txt", "a") as log:
        log.write(os.urandom(8).hex() + "\\n")

with CondorExecutor(pack=50, job_name="a", leave_out="left-out.txt", inputs="shared.txt") as executor:
    added, died, overwritten, *shared = map(executor.submit, (adds, dies, overwrites, shares, shares))
assert added.result() == 2 and "exit code 1" in str(died.exception()), died.exception()
overwritten.result()
[error] = filter(None, (one.exception() for one in shared))
assert "shared.txt" in str(error) and "a file of its own" in str(error)
"""


def test_a_call_adds_to_files_that_nobody_has_named_and_what_it_replaces_is_kept(project):
    added = "log.csv", "tool.txt", "asked.txt", "globbed.txt", "last.txt"
    overwritten = [f"{name}.txt" for name in ("plain", "copied", "renamed", "left-out")]
    overwritten += ["folder/moved.txt", "model.pt"]
    files = dict.fromkeys((*added, *overwritten, "shared.txt"), "old\n")
    project.write(files=files | {"main.py": CALLS})
    with closing(sqlite3.connect(project / "study.db")) as study:
        study.executescript("create table t(x); insert into t values (1)")
    variables = os.environ | {"CONDORCTL_CONFIG": str(project.config_file)}
    subprocess.run([sys.executable, "main.py"], cwd=project.folder, env=variables, check=True)
    assert {(project / name).read_text() for name in added} == {"old\nnew\n"}
    for name in overwritten:
        [kept] = project.folder.glob(f"replaced-files/*/*/{name}")
        assert (kept.read_text(), (project / name).read_text()) == ("old\n", "new")
    assert len((project / "shared.txt").read_text().split()) == 2
    with closing(sqlite3.connect(project / "study.db")) as study:
        assert study.execute("select x from t").fetchall() == [(1,), (2,)]


def test_results_that_are_pulled_into_the_project_spare_what_the_job_was_not_given(
    pool, tmp_path, monkeypatch
):
    enter_project(pool, tmp_path / "project", monkeypatch)
    script = "echo $1 | tee -a log.csv study.db study.db-wal >plot"
    write(Path(), {"job.sh": script, "log.csv": "old\n", "study.db": "old\n"})
    unseen = "--leave-out", "log.csv", "--leave-out", "*.db"
    done = condorctl("run", "job.sh", *unseen, "--local-out", ".", "--", "1", check=False)
    assert done.returncode and "log.csv, study.db" in done.stderr and "--input" in done.stderr
    assert Path("log.csv").read_text() == Path("study.db").read_text() == "old\n"
    assert [path.read_text() for path in Path().glob("log.csv.job-*")] == ["1\n"]
    assert not Path("study.db-wal").exists()

    condorctl("run", "job.sh", "--local-out", ".", "--", "2")
    condorctl("pull", "--local-out", ".")
    assert (Path("log.csv").read_text(), Path("plot").read_text()) == ("old\n2\n", "2\n")
    kept = {path.name: path.read_text() for path in Path().glob("replaced-files/*/*")}
    assert kept == {"plot": "1\n", "log.csv": "old\n", "study.db": "old\n"}

    write(Path(), {"figures/plot": "by hand"})
    os.utime("figures/plot", (1, 1))
    condorctl("pull", "--local-out", "figures")
    assert Path("figures/plot").read_text() == "2\n"
    assert "by hand" in [path.read_text() for path in Path().glob("replaced-files/*/plot*")]
