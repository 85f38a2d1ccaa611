"""A sweep's table has each row's metrics and commit."""

import csv
import json
import subprocess
from pathlib import Path

from support.cli import condorctl, enter_project, write

FIT = """
case $1 in
  a) echo '{"loss": 0.25, "val": {"note": "=1+1"}, "x": 7}' >metrics.json ;;
  b) [ "$FIXED" ] || exit 1
     echo '{"loss": -1e-05}' >metrics.json ;;
esac
echo '{"other": true}' >"of-$1.json"
"""


def git(*arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
    return subprocess.check_output(command, text=True).strip()


def pulled(command, *arguments):
    done = condorctl(command, "--json", "--local-out", "out", *arguments, check=False)
    answer = json.loads(done.stdout)
    with Path(answer["table"]).open(newline="") as stream:
        return list(csv.DictReader(stream)), answer["jobs"]


def test_rows_keep_their_own_metrics_and_commits(pool, tmp_path, monkeypatch):
    enter_project(pool, tmp_path / "project", monkeypatch)
    write(Path(), {"fit.sh": f"FIXED=\n{FIT}"})
    git("init", "-q")
    git("add", "fit.sh")
    git("commit", "-qm", "first")
    commit = git("rev-parse", "HEAD")
    write(Path(), {"out/1/metrics.json": '{"loss": "of another sweep"}'})

    rows, jobs = pulled("run", "fit.sh", "--grid", "x=a,b", "--", "{x}")
    assert [list(row.values())[-4:] for row in rows] == [
        [commit, "0.25", "'=1+1", "7"],
        [commit, "", "", ""],
    ]
    assert list(rows[0])[-4:] == ["git_commit", "loss", "val.note", "x (metric)"]
    assert jobs[0]["metrics"] == {"loss": 0.25, "val.note": "=1+1", "x": 7}

    write(Path(), {"fit.sh": f"FIXED=yes\n{FIT}"})
    condorctl("resubmit")
    condorctl("status", check=False)
    assert [row["git_commit"] for row in pulled("pull")[0]] == [commit, commit]
    assert not list(Path("out").glob("edited-*"))
    [table] = Path("out").glob("sweep-*.csv")
    table.write_text(with_notes := f"{table.read_text()}my notes\n")

    condorctl("resubmit", "--fresh")
    condorctl("status")
    rows, _ = pulled("pull", "--metrics", "of-{x}.json", "--output", "metrics.json")
    assert Path("out", f"edited-{table.name}").read_text() == with_notes
    assert [(row["git_commit"], row["other"]) for row in rows] == [
        (commit, "true"),
        (f"{commit}-dirty", "true"),
    ]
    condorctl("clean", jobs[0]["id"])
    assert [row["loss"] for row in pulled("pull")[0]] == ["0.25", "-1e-05"]
