"""What the command line does when a script lacks a file that nothing names."""

import json
from pathlib import Path

import pytest

from support.cli import condorctl, enter_project, submitted, write
from support.pool import wait_for

JOB = 'name=hid; echo "$(cat ${name}den.txt part.txt) $COLOUR ${SHAPE-none}" >out.txt\n'


@pytest.fixture(autouse=True)
def workdir(pool, tmp_path, monkeypatch):
    return enter_project(pool, tmp_path / "project", monkeypatch)


def pulled(*arguments):
    return Path(json.loads(condorctl("pull", "--json", *arguments).stdout)["folder"])


def test_resubmit_adds_the_file_to_all_that_the_job_had_and_it_is_remembered(pool):
    write(Path(), {"job.sh": JOB, "hidden.txt": "a", "part.txt": "b"})
    first = submitted("job.sh", env={"COLOUR": "red"})
    for command in "status", "why", "pull":
        done = condorctl(command, first, check=False)
        said = done.stdout + done.stderr
        assert "needs hidden.txt" in said and f"`condorctl-core resubmit {first}` runs" in said
    assert not list(Path().rglob("out.txt"))

    write(Path(), {"job.sh": "exit 9", "part.txt": "edited"})
    condorctl("resubmit", first, env={"SHAPE": "round"})
    condorctl("status", first)
    assert (pulled(first) / "out.txt").read_text() == "ab red none\n"

    write(Path(), {"job.sh": JOB})
    later = submitted("job.sh")
    condorctl("status", later)
    assert (pulled(later) / "out.txt").read_text() == "aedited  none\n"


def test_a_file_that_has_changed_since_the_submission_needs_a_fresh_try():
    write(Path(), {"job.sh": JOB, "hidden.txt": "a", "part.txt": "b"})
    first = submitted("job.sh")
    write(Path(), {"hidden.txt": "edited"})
    condorctl("status", check=False)
    refused = condorctl("resubmit", check=False)
    assert refused.returncode and "hidden.txt has changed" in refused.stderr
    assert f"resubmit {first} --fresh" in refused.stderr


def test_waiting_rows_get_what_the_first_has_lacked(pool):
    write(Path(), {"job.sh": JOB, "hidden.txt": "a", "part.txt": "b"})
    before = pool.last_cluster()
    # Of the first cluster, only one row ever starts.
    gate = "--requirements", f"ClusterId > {before + 1} || ProcId == 0"
    done = condorctl("run", "job.sh", "--count", 3, *gate, "--local-out", "out")
    assert done.stderr.count("needs hidden.txt") == 1
    assert [path.read_text() for path in Path().glob("out/*/out.txt")] == ["ab  none\n"] * 3
    wait_for(lambda: not pool.queue(f"ClusterId > {before}"), "the first tries to leave")
