"""A sweep from its first submission to its table, as a user types it."""

import csv
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from condorctl_core.laptop.folders import state_folder
from support.cli import condorctl, enter_project, submitted, tree, write
from support.dags import await_dagman, detach
from support.manual import CHECKOUT, blocks
from support.pool import wait_for
from support.workflow import GATED, NEEDS_300_MB

NEVER = ("--requirements", "HasUnicorn =?= true")
# A slot that another job has left may be larger than this one asks for.
TIGHT = ("--requirements", "PartitionableSlot =?= true || Memory < RequestMemory + 128")
TRAIN = """
import os, re, sys, time
import numpy
from mylib.scores import score

lr, seed = float(sys.argv[1]), int(sys.argv[2])
slot = re.search(r"^Memory = (\\d+)", open(os.environ["_CONDOR_MACHINE_AD"]).read(), re.M)
if (lr, seed) == (0.01, 3) and int(slot[1]) < 400:
    hoard = numpy.ones(400 * 2**20, dtype="int8")
    time.sleep(600)
time.sleep(0.5)
numpy.savetxt("score.txt", [score(lr, seed)])
"""
FAULTY = "def score(lr, seed):\n    assert lr < 10 or seed == 1, 'diverged'\n    return lr * seed\n"


@pytest.fixture(autouse=True)
def workdir(pool, project, tmp_path, monkeypatch):
    return enter_project(pool, tmp_path / "project", monkeypatch, environment={"SITE": "ours"})


def table(file):
    with Path(file).open(newline="") as stream:
        return list(csv.DictReader(stream))


def answer(command, *arguments, **options):
    return json.loads(condorctl(command, "--json", *arguments, **options).stdout)


def test_twelve_points_with_three_failures_end_as_one_table_of_successes(pool, workdir):
    write(Path(), {"train.py": TRAIN, "mylib/__init__.py": "", "mylib/scores.py": FAULTY})
    grid = "--grid", "lr=10,1,0.1,0.01", "--grid", "seed=1,2,3"
    first = submitted("train.py", *grid, "--memory", "256MB", *TIGHT, "--", "{lr}", "{seed}")
    status = condorctl("status", check=False)
    assert status.returncode == 1 and "12 jobs: 9 done, 2 failed, 1 held." in status.stdout
    assert "train (lr=10, seed=2) failed" in status.stdout and "diverged" in status.stdout
    assert "train (lr=0.01, seed=3) is on hold, over memory" in status.stdout

    write(Path(), {"mylib/scores.py": "def score(lr, seed):\n    return lr * seed\n"})
    again = condorctl("resubmit", "--fresh")
    assert "Submitted 3 jobs" in again.stderr and "ran out of memory" in again.stderr
    assert "12 jobs: 12 done." in condorctl("status", first).stdout
    condorctl("pull")
    folder = Path("runs", f"train-{first}")
    rows = table(folder / f"sweep-{first}.csv")
    points = [(lr, seed) for lr in ("10", "1", "0.1", "0.01") for seed in "123"]
    assert [(row["lr"], row["seed"], row["state"]) for row in rows] == [
        (*point, "done") for point in points
    ]
    for row in rows:
        score = (folder / row["folder"] / "score.txt").read_text()
        assert float(score) == float(row["lr"]) * int(row["seed"])
        assert float(row["seconds"]) >= 0.5 and int(row["peak_memory_mb"]) > 0
    assert sum(row["job"].startswith(f"job-{first}.") for row in rows) == 9
    condorctl("clean", first)
    assert tree(workdir) == ["format"]


def test_resubmit_points_out_a_fix_and_keeps_secrets(pool, workdir):
    script = 'echo "$WANDB_KEY $SITE ${OTHER-} $(cat set/n)" >seen\n'
    script += "mkdir __pycache__; : >__pycache__/x\n"
    write(Path(), {"fit.sh": script + '[ "$1" = 1 ]\n'})
    pool.shell("mkdir -p sets/set; echo 7 >sets/set/n")
    options = "--grid", "n=1,=2", "--env", "WANDB_*", "--input", "condorssh://sets/set/"
    laptop = {"WANDB_KEY": "hush{n}", "OTHER": "x"}
    done = answer("run", "fit.sh", *options, "--", "{n}", env=laptop, check=False)
    assert [(job["parameters"], job["state"]) for job in done["jobs"]] == [
        ({"n": "1"}, "done"),
        ({"n": "=2"}, "failed"),
    ]
    assert [row["n"] for row in table(done["table"])] == ["1", "'=2"]
    assert "Kept 1 failed job" in condorctl("clean").stdout
    assert "WOULD DELETE" in condorctl("clean", done["id"], "--dry-run").stdout

    write(Path(), {"fit.sh": script})
    stale = condorctl("resubmit", "fit", *NEVER)
    assert "changed since the submission: fit.sh\n" in stale.stderr
    assert f"`condorctl-core resubmit {stale.stdout.strip()} --fresh`" in stale.stderr
    assert "fit (n==2)" in condorctl("queue").stdout
    condorctl("clean")
    elsewhere = Path.cwd().parent
    condorctl("resubmit", done["id"], "--fresh", "--requirements", "true", cwd=elsewhere)
    jobs = answer("status", done["id"])
    times = [datetime.fromisoformat(jobs[1][name]) for name in ("submitted", "started", "ended")]
    assert times == sorted(times) and times[0].tzinfo and jobs[1]["seconds"] is not None
    pulled = answer("pull")
    assert [row["state"] for row in table(pulled["table"])] == ["done", "done"]
    for job in pulled["jobs"]:
        assert Path(job["folder"], "seen").read_text() == "hush{n} ours x 7\n"
    assert not list(Path().rglob("__pycache__"))
    texts = [file.read_bytes() for file in (*workdir.rglob("jobs.sub"), *state_folder().glob("j*"))]
    assert b"hush" not in b"".join(texts) and "hush" not in json.dumps(pool.history())


@pytest.mark.slow
def test_auto_retry_grows_a_job_up_to_the_limit_and_no_failure_is_repeated(pool):
    pool.write_config(Path("condorctl.yaml"), max_memory="700MB", node_retries=1)
    script = f"""case $1 in
        grows) {NEEDS_300_MB} ;;
        greedy) dd if=/dev/zero bs=900M count=1 status=none | sleep 600 ;;
        killed) grep -q '^NumJobCompletions = 1' $_CONDOR_JOB_AD || kill -KILL $PPID ;;
        fails) exit 4 ;;
        esac
        """
    write(Path(), {"job.sh": script})
    options = "--grid", "case=grows,greedy,killed,fails", "--memory", "128", *TIGHT
    cluster = submitted("job.sh", "--auto-retry", *options, "--", "{case}")
    # No laptop watches.
    wait_for(lambda: len(pool.history(f"ClusterId == {cluster}")) == 3, "three to end")
    status = condorctl("status", check=False)
    assert "2 done, 1 failed, 1 held" in status.stdout and "It had 7" in status.stdout
    ads = pool.history(f"ClusterId == {cluster}")
    assert [ad["NumJobCompletions"] for ad in ads] == [1, 2, 1] and ads[0]["NumHolds"] >= 1

    plain = submitted("job.sh", "--memory", "128", *TIGHT, "--", "grows")
    assert "over memory" in condorctl("status", plain, check=False).stdout
    condorctl("resubmit", "--auto-retry", "--memory", "130")
    assert "succeeded" in condorctl("status", plain).stdout


def test_new_files_start_without_the_checkpoint_which_stays_until_they_succeed():
    write(Path(), {"job.sh": "echo x >>state; exit 1\n"})
    first = answer("run", "job.sh", "--checkpoint-file", "state", "--no-pull", check=False)["id"]
    same = condorctl("resubmit", "--fresh")
    assert "goes on from its checkpoint" in same.stderr
    condorctl("status", check=False)

    write(Path(), {"job.sh": "echo y >>state\n"})
    assert "starts without its checkpoint" in condorctl("resubmit", "--fresh", *NEVER).stderr
    assert "Kept the checkpoints of 1 job" in condorctl("clean").stdout
    [saved] = answer("pull", f"{same.stdout.strip()}.0")["checkpoints"]
    assert Path(saved, "state").read_text() == "x\nx\n"
    assert "changed" not in condorctl("resubmit", "--requirements", "true").stderr
    condorctl("status")
    assert Path(answer("pull", first)["folder"], "state").read_text() == "y\n"
    page = Path(condorctl("report").stdout.strip()).read_text()
    assert "The last try succeeded" in page and "exit code None" not in page


def test_pull_and_resubmit_say_where_files_and_table_part_ways():
    script = "echo $1 >../stray; [ $1 != bad ] || { echo half >model; exit 1; }\n"
    write(Path(), {"fit.sh": script, "t.csv": 'x\n"a,b=c"\nbad\n', "out/sweep-0.csv": ""})
    options = "--each", "t.csv", "--local-out", "out", "--", "{x}"
    said = condorctl("run", "fit.sh", *options, check=False).stderr
    assert (
        Path("out/0/elsewhere/stray").read_text() == "a,b=c\n"
        and "another sweep (sweep-0.csv)" in said
    )
    [job] = answer("status", "x=a,b=c")

    write(Path(), {"fit.sh": "echo $1 >score\n", "t.csv": "x\ngood\n"})
    assert "t.csv has changed, but these jobs keep" in condorctl("resubmit", "--fresh").stderr
    condorctl("status")
    condorctl("clean")
    for _ in range(2):
        assert "lacks" not in condorctl("pull", "--local-out", "out").stderr
        assert [str(file) for file in Path().glob("out/*/model")] == [
            f"out/1.job-{job['id'].partition('.')[0]}.1/model"
        ]
        assert Path("out/1/score").read_text() == "bad\n"
    assert "lacks the results of 1 job" in condorctl("pull").stderr


def test_a_single_jobs_retry_is_not_mixed_with_the_try_before():
    write(Path(), {"fit.sh": "echo half >model; exit 1\n"})
    failed = answer("run", "fit.sh", check=False)
    first = failed["id"]
    condorctl("pull", first, "--local-out", "mine", check=False)
    write(Path(), {"fit.sh": "echo 1 >score\n"})
    condorctl("resubmit", "--fresh")
    condorctl("status")
    for _ in range(2):
        folder = Path(answer("pull", first)["folder"])
        assert (folder / "score").exists() and not (folder / "model").exists()
        assert list(folder.parent.glob("*/model")) == [Path(f"{folder}.job-{first}.0/model")]
    said = condorctl("pull", first, "--local-out", "mine").stderr
    assert f"mine also has the files of another try (job-{first}.0)" in said


def test_tries_stay_apart_by_whichever_id_and_route_they_are_pulled():
    write(Path(), {"fit.sh": "touch best.pt half.pt half.txt; [ $1 = a ]\n"})
    first = submitted("fit.sh", "--grid", "x=a,b", "--", "{x}")
    condorctl("status", check=False)
    to = "--local-out", "out", "--output", "*.pt=models"
    condorctl("pull", *to, check=False)
    write(Path(), {"fit.sh": "touch best.pt\n"})
    second = condorctl("resubmit", "--fresh").stdout.strip()
    condorctl("status")
    for name in second, f"{first}.1", first:
        condorctl("pull", name, *to, check=False)
        assert sorted(str(file) for file in Path().glob("*/1*/half.*")) == [
            f"models/1.job-{first}.1/half.pt",
            f"out/1.job-{first}.1/half.txt",
        ]
        assert Path("models/1/best.pt").exists()


def test_resubmit_passes_over_a_cleaned_row_and_queues_no_row_twice(pool):
    write(Path(), {"fit.sh": "[ $1 = a ] || sleep 600; false\n", "below/file": ""})
    first = submitted("fit.sh", "--grid", "x=a,b", "--", "{x}")
    condorctl("status", "x=a", check=False)
    assert "Add --yes" in condorctl("rm", cwd="below", check=False).stderr
    condorctl("rm", "x=b")
    condorctl("status", check=False)
    condorctl("pull", check=False)
    condorctl("clean")
    with ThreadPoolExecutor() as threads:
        both = [threads.submit(condorctl, "resubmit", *NEVER) for _ in range(2)]
    assert all("`clean` has deleted fit (x=b)" in one.result().stderr for one in both)
    wait_for(lambda: len(pool.queue()) == 1, "one try to have replaced the other")

    Path.cwd().rename(Path.cwd().with_name("renamed"))
    assert "Move it back" in condorctl("resubmit", first, "--fresh", check=False).stderr


@pytest.mark.slow
def test_running_rows_start_again_once_they_are_removed(pool):
    write(Path(), {"job.sh": "sleep 600\n"})
    submitted("job.sh", "--count", 2)
    wait_for(lambda: {job["state"] for job in answer("queue")} == {"running"})
    write(Path(), {"job.sh": "true\n"})
    assert "remove them first" in condorctl("resubmit", "--fresh", check=False).stderr
    condorctl("rm")
    condorctl("resubmit", "--fresh")
    assert "2 jobs: 2 done." in condorctl("status").stdout


@pytest.mark.slow
def test_rm_all_asks_first_and_clean_takes_one(pool, workdir):
    write(Path(), {"a.sh": "echo a >a\n", "b.sh": "echo b >b\n"})
    kept, cleaned = (answer("run", name)["id"] for name in ("a.sh", "b.sh"))
    condorctl("clean", "b")
    assert len(list(workdir.glob("jobs/*"))) == 1
    assert "no record" in condorctl("status", cleaned, check=False).stderr
    assert answer("pull", kept, "--local-out", "out")["files"] == 1

    submitted("a.sh", *NEVER, "--count", 2)
    submitted("b.sh", *NEVER)
    latest = submitted("b.sh", *NEVER)
    assert f"Removed 1 job of {latest}" in condorctl("rm").stdout
    assert "in the queue" in condorctl("clean", "a").stdout
    unasked = condorctl("rm", "--all", check=False)
    assert unasked.returncode == 3 and "Remove 3 jobs?" in unasked.stderr
    for reply, left in ("n", 3), ("y", 0):
        subprocess.run(["condorctl-core", "rm", "--all"], input=reply, text=True, check=True)
        assert len(pool.queue("JobStatus == 1")) == left


@pytest.mark.slow
def test_rm_with_no_id_takes_a_whole_dag(project):
    project.write(f'rule a:\n output: touch("a")\n resources: {GATED}\n shell: "true"')
    run, _ = detach(project)
    wait_for(lambda: len(project.queue()) == 2, "DAGMan and its node")
    assert f"Removed 1 job of {run}" in condorctl("rm", cwd=project.folder).stdout
    await_dagman(project)


@pytest.mark.slow
def test_the_manuals_sweeps(pool):
    [script], [models] = blocks("docs/sweeps.md", "python"), blocks("docs/sweeps.md", "csv")
    grid, columns, mending = blocks("docs/sweeps.md", "sh")

    def type_in(commands):
        return subprocess.check_output(["bash", "-ec", commands], text=True)

    write(Path(), {"train.py": script, "models.csv": models, "fit.py": "raise SystemExit(1)"})
    said = type_in(grid).splitlines()
    assert f"\n{said[-7]}\n0.1,1,done,0," in (CHECKOUT / "docs/sweeps.md").read_text()
    assert len(list(Path("results").glob("*/weights.txt"))) == 6

    first = type_in(columns).strip()
    assert condorctl("status", first, check=False).stdout.endswith("2 jobs: 2 failed.\n")
    ads = wait_for(lambda: len(own := pool.history(f"ClusterId >= {first}")) == 2 and own)
    asked = [
        (ad["RequestMemory"], ad.get("RequestGPUs", 0), ad["AllowedExecuteDuration"]) for ad in ads
    ]
    assert sorted(asked) == [(pool.config().default_memory, 0, 1800), (4096, 1, 8 * 3600)]
    write(Path(), {"fit.py": "print(1)"})
    type_in(mending)
    rows = table(f"results/sweep-{first}.csv")
    assert [(row["model"], row["state"]) for row in rows] == [("small", "done"), ("large", "done")]
