"""submit, run, status, pull, logs, why, rm, release and resubmit, as a user types them."""

import json
import os
import re
import signal
from pathlib import Path

import pexpect
import pytest

from condorctl_core.laptop.folders import state_folder
from support.cli import EXECUTABLE, condorctl, enter_project, submitted, tree, write
from support.pool import wait_for
from support.proxy import Proxy

NEVER = ("--requirements", "HasUnicorn =?= true")
AWAITS_GO = "until [ -e /home/go-$1 ]; do sleep 0.1; done\n"


@pytest.fixture
def here(tmp_path):
    return tmp_path / "project"


@pytest.fixture(autouse=True)
def workdir(pool, here, monkeypatch):
    return enter_project(pool, here, monkeypatch, extra_submit_attributes={"Production": True})


def ad(pool, cluster):
    constraint = f"ClusterId == {cluster}"
    return wait_for(lambda: pool.queue(constraint) or pool.history(constraint))[0]


def test_run_carries_any_text_and_brings_back_what_is_new(pool, here, workdir):
    script = """printf '%s\\0' "$@" "$TOKEN" "$MINE" >arguments
        cat data/a.txt 'sp ace,$(x).txt' outside.txt >sub.txt; echo more >>data/changed.txt
        mkdir -p deep/er; echo 1 >deep/er/file; echo out; echo err >&2
        ln -s sub.txt near; ln -s "$PWD/sub.txt" deep/absolute
        ln -s /etc/passwd far; ln -s ../../.. deep/up; ln -s . self; ln -s self/.. sly
        """
    files = {"data/a.txt": "a", "data/changed.txt": "", "sp ace,$(x).txt": "b"}
    write(here, {"job.sh": script, "../outside.txt": "c", **files})
    arguments = ["", "it's", '$(touch x) "hush-argument"', "--help", "--", "a\nb", "{index}", "é\\"]
    inputs = ("--input", "data", "--input", "sp ace,$(x).txt", "--input", "../outside.txt")
    variables = ("--env", "TOKEN=hush=value", "--env", "MINE")
    logins = pool.logins()
    done = condorctl(
        *("run", "job.sh", *inputs, *variables, "--memory", "1 GiB", "--job-name", "my job"),
        *("--submit-option=-append priority=7", "--set", '+Colour="red"', "--", *arguments),
        env={"MINE": "hush-mine"},
    )
    cluster = done.stdout.split()[0]
    out = here / "runs" / f"my_job-{cluster}"
    assert pool.logins() == logins + 1
    logs = [f"job-{cluster}.0.err", f"job-{cluster}.0.out", f"job-{cluster}.log"]
    made = ["arguments", "data/changed.txt", "deep/absolute", "deep/er/file", "near", "self"]
    assert tree(out) == sorted([*made, "sub.txt", *logs])
    received = (out / "arguments").read_text().split("\0")[:-1]
    assert received == [*arguments, "hush=value", "hush-mine"]
    assert (out / "deep/absolute").read_text() == "abc"
    assert [(out / name).read_text() for name in logs[:2]] == ["err\n", "out\n"]
    assert all(f"Skipped {name}:" in done.stderr for name in ("far", "deep/up", "sly"))

    job = ad(pool, cluster)
    own = job["Production"], job["RequestMemory"], job["JobPrio"], job["Colour"]
    assert own == (True, 1024, 7, "red")
    [submit_file] = workdir.glob("runs/**/jobs.sub")
    journal = (state_folder() / "journal.sqlite").read_bytes().decode("latin-1")
    for text in (json.dumps(job), submit_file.read_text(), journal):
        assert "hush" not in text and "sp ace" not in text

    # Again, from a folder with no config, and never through a link.
    elsewhere = here.parent / "elsewhere"
    write(elsewhere, {"victim/keep": "", "out/sub.txt/keep": ""})
    (elsewhere / "out/deep").symlink_to("../victim")
    wishes = ("--output", "deep", "sub.txt", "data/*=routed", "--output", "absent")
    again = condorctl("pull", cluster, "--local-out", "out", *wishes, cwd=elsewhere, check=False)
    assert again.returncode and f"run `condorctl-core pull {cluster}.0`" in again.stderr
    kept = ["out/deep", "out/sub.txt/keep", "routed/data/changed.txt", "victim/keep"]
    assert tree(elsewhere) == sorted([*kept, *(f"out/{name}" for name in logs)])
    assert "is a link" in again.stderr and "No result matches --output absent" in again.stderr
    printed = condorctl("logs", cluster, cwd=elsewhere)
    assert (printed.stdout, printed.stderr) == ("out\n", "err\n")


def test_a_sweep_is_one_cluster_and_only_its_failures_are_repeated(pool, here):
    script = 'cat "in/$1" >r.txt; echo "$2 $3" >>r.txt; touch junk\n'
    script += '[ "$1" != b ] || [ "$OMP_NUM_THREADS" = 2 ] || { echo too few >&2; exit 7; }\n'
    table = "\ufeffsample;rate\r\na;0.1\r\nb;1e-3\r\n;\r\n"
    write(here, {"fit.sh": script, "t.csv": table, "in/a": "A", "in/b": "B"})
    sweep = ("--each", "t.csv", "--input", "in/{sample}", "--output", "r.txt")
    cluster = submitted("fit.sh", *sweep, "--", "{sample}", "{rate}", "{index}")
    status = condorctl("status", cluster, check=False)
    assert status.returncode == 1
    assert f"exit code 7 (job {cluster}.1)" in status.stdout and "  too few" in status.stdout
    assert condorctl("status", f"{cluster}.0").returncode == 0
    condorctl("pull", cluster, "--local-out", "out")
    assert [Path(f"out/{n}/r.txt").read_text() for n in "01"] == ["A0.1 0\n", "B1e-3 1\n"]
    assert not list(Path("out").rglob("junk"))

    (here / "in/b").unlink()
    second = condorctl("resubmit", cluster, "--cpus", 2, cwd=here.parent).stdout.strip()
    [entry] = json.loads(condorctl("status", second, "--json").stdout)
    assert (entry["label"], entry["state"]) == ("1", "done")
    assert ad(pool, second)["Production"] is True
    assert f"as {second}.0" in condorctl("resubmit", f"{cluster}.1", check=False).stderr


@pytest.mark.slow
def test_a_job_over_its_memory_is_explained_and_resubmitted(pool, here):
    script = 'x=$(head -c 150000000 /dev/zero | tr "\\0" x)\n'
    script += '[ "$(grep ^RequestMemory "$_CONDOR_JOB_AD" | tr -dc 0-9)" -gt 500 ] || sleep 600\n'
    write(here, {"big.sh": script})
    done = condorctl("run", "big.sh", "--memory", "50MB", "--no-pull", check=False)
    cluster = done.stdout.split()[0]
    assert done.returncode == 1 and not Path("runs").exists()
    why = condorctl("why", cluster).stdout
    assert "over memory" in why and f"condorctl-core resubmit {cluster}.0 --memory" in why
    assert "held" in condorctl("queue").stdout
    second = condorctl("resubmit", cluster, "--memory", "2g", "--runtime", "1h").stdout.strip()
    assert "succeeded" in condorctl("status", second).stdout
    assert ad(pool, second)["AllowedExecuteDuration"] == 3600
    assert ad(pool, cluster)["JobStatus"] == 3


@pytest.mark.slow
def test_waiting_jobs_are_explained_released_and_removed(pool, here):
    picky = submitted("/bin/true", *NEVER, "--count", 2)
    huge = condorctl("submit", "/bin/true", "--gpu-model", "H100")
    assert "of model H100" in huge.stderr
    assert "of model H100" in condorctl("why", huge.stdout).stdout
    why = condorctl("why", picky).stdout
    assert re.search(r"at the moment: \S*HasUnicorn[^;]*\n.*`condorctl-core rm ", why), why
    waited = condorctl("status", picky, "--pull-retries", 2, "--pull-interval", 0.2, check=False)
    assert waited.returncode == 2
    assert condorctl("pull", picky, check=False).returncode == 2 and not Path("runs").exists()

    pool.shell(f"condor_hold {picky}.1")
    assert "condorctl-core release" in condorctl("status", f"{picky}.1", check=False).stdout
    assert "Released 1 job" in condorctl("release", picky).stdout
    assert [job["JobStatus"] for job in pool.queue(f"ClusterId == {picky}")] == [1, 1]

    with pexpect.spawn(str(EXECUTABLE), ["status", picky], timeout=60) as waiting:
        waiting.expect("2 idle")
        waiting.sendintr()
        waiting.expect(f"The job goes on.*condorctl-core status {picky}")
        assert waiting.wait() == 130
    condorctl("rm", f"{picky}.0", huge.stdout)
    left = json.loads(condorctl("queue", "--json", cwd=here.parent).stdout)
    assert [(job["id"], job["state"]) for job in left] == [(f"{picky}.1", "idle")]
    condorctl("rm", left[0]["run"])
    removed = condorctl("status", picky, check=False)
    assert removed.returncode == 1 and "2 removed" in removed.stdout


@pytest.mark.slow
def test_logs_and_queue_follow_a_job_across_a_lost_link(pool, here):
    write(here, {"talk.sh": f"printf 'one\\033]0;x\\a\\n'; echo oops >&2\n{AWAITS_GO}echo two\n"})
    with Proxy(pool.port) as proxy:
        pool.write_config(here / "condorctl.yaml", **proxy.overrides(pool, here))
        cluster = submitted("talk.sh", "--platform", "cpu1", "--", "talk")

        def spawn(*arguments):
            return pexpect.spawn(str(EXECUTABLE), list(arguments), timeout=60)

        with (
            spawn("logs", cluster, "-f") as logs,
            spawn("queue", "--watch") as queue,
            spawn("status", cluster) as status,
        ):
            logs.expect_exact("one\\x1b]0;x\\x07")
            queue.expect(r"running +cpu1\.pool\.test +\d:\d\d:\d\d +talk")
            status.expect("running on cpu1")
            assert condorctl("logs", cluster).stdout == "one\033]0;x\a\n"
            with spawn("status", cluster, "--pull-retries", "3", "--pull-interval", "1") as brief:
                brief.expect("running")
                proxy.refuse()
                proxy.cut()
                brief.expect("Gave up")
                assert brief.wait() == 2
            assert condorctl("status", cluster, check=False).returncode == 3
            pool.path("/home/go-talk", "cpu1").touch()
            proxy.restore()
            logs.expect(pexpect.EOF)
            assert [logs.before.count(word) for word in (b"one", b"oops", b"two")] == [0, 1, 1]
            queue.expect("done")
            status.expect("succeeded")
            assert [one.wait() for one in (logs, queue, status)] == [0, 0, 0]


@pytest.mark.slow
def test_gpu_jobs_checkpoints_and_programs_on_the_pool(pool, here):
    busy = """condor_status -const 'DynamicSlot && Machine == "a100.pool.test"' -af Name"""
    wait_for(lambda: not pool.shell(busy), "an idle A100")
    best = condorctl("submit", "hostname", "--gpus", 1)
    assert "a100.pool.test" in best.stderr
    by_model = submitted("hostname", "--gpu-model", "T4", "--gpu-memory", "10GB")
    pool.shell("mkdir -p bin; echo 'echo from the pool $1' >bin/mine.sh")
    on_the_pool = submitted("/home/alice/bin/mine.sh", "--", "too")
    steps = 'echo x >>state; [ "$(wc -l <state)" = 3 ] || exit 85; wc -l <state\n'
    write(
        here, {"long": f"#!/bin/sh -e\n{steps}", "w.awk": "#!/usr/bin/awk -f\r\nBEGIN{print 5}\r\n"}
    )
    long = submitted("long", "--checkpoint-exit-code", 85, "--checkpoint-file", "state")
    windows = submitted("w.awk")
    pool.path("/home/shared", "t4").mkdir()
    pool.path("/home/shared", "t4").chmod(0o777)
    write(here, {"stay.sh": "pwd; touch made\n"})
    stays = submitted(
        "stay.sh", "--no-transfer", "--remote-dir", "/home/shared", "--platform", "t4"
    )
    absent = submitted("no-such-tool")
    expected = {
        best.stdout: "a100.pool.test",
        by_model: "t4.pool.test",
        on_the_pool: "from the pool too",
        long: "3",
        windows: "5",
        stays: "/home/shared",
    }
    assert "--conda" in condorctl("status", absent, check=False).stdout
    for cluster, text in expected.items():
        assert condorctl("logs", cluster, "-f").stdout == f"{text}\n"
    assert pool.path("/home/shared/made", "t4").exists()


@pytest.mark.slow
def test_conda_environment(here):
    environment = "channels: [conda-forge]\ndependencies: [jq]\n"
    write(here, {"env.yaml": environment, "q.sh": "jq -n 6*7 >answer\n"})
    condorctl("run", "q.sh", "--conda", "env.yaml", "--local-out", "out")
    assert Path("out/answer").read_text() == "42\n"


@pytest.mark.lowest
@pytest.mark.slow
def test_a_long_upload_shows_progress_and_a_lost_answer_is_settled(pool, here):
    wrapper = pool.path("/tmp/slow/condor_submit")
    wrapper.parent.mkdir()
    wrapper.write_text(
        f'#!/bin/sh\ntouch ~/slow/begun; set -- submit "$@"\n{AWAITS_GO}shift; /usr/bin/condor_submit "$@"'
    )
    wrapper.chmod(0o755)
    write(here, {"data": os.urandom(9_000_000)})
    with Proxy(pool.port, rate=4_000_000) as proxy:
        settings = {"setup_command": "PATH=/tmp/slow:$PATH", "remote_workdir": "slow"}
        pool.write_config(here / "condorctl.yaml", **settings, **proxy.overrides(pool, here))
        arguments = ["submit", "/bin/true", "--input", "data", *NEVER]
        with pexpect.spawn(str(EXECUTABLE), arguments, env=os.environ | {"TERM": "xterm"}) as child:
            child.expect("Uploading", timeout=120)
            begun = pool.path("/home/alice/slow/begun")
            # It would stall if nobody read its terminal.
            wait_for(lambda: child.expect(pexpect.TIMEOUT, timeout=0.1) or begun.exists())
            child.kill(signal.SIGKILL)
        pool.path("/home/go-submit").touch()
        [job] = json.loads(condorctl("queue", "--json").stdout)
        assert job["id"] == f"{pool.queue('JobStatus == 1')[0]['ClusterId']}.0"
        assert "Removed 1 job" in condorctl("rm", job["id"]).stdout


def test_a_refused_submission_leaves_nothing(pool, workdir):
    done = condorctl("submit", "/bin/true", "--requirements", "1 +", check=False)
    assert (done.returncode, done.stdout) == (3, "") and "Parse error" in done.stderr
    assert not list(workdir.glob("jobs/*"))
    assert condorctl("queue", "--all").stdout == "No jobs.\n"
