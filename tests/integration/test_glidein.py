"""Pilots under real Slurm and real HTCondor join a real pool."""

import json
import os
import re
import shutil
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from support.cli import condorctl
from support.manual import blocks
from support.pool import COLLECTOR_OFFSET, Pool, wait_for
from support.slurm import Slurm

ODD = "a \"b\" 'c' $(LOG) $HOME `id`; # é\\z"
ALLOW_ALICE = "ALLOW_ADVERTISE_STARTD = $(ALLOW_ADVERTISE_STARTD:$(ALLOW_DAEMON)) alice@pool.test"
TARBALL = "my condor's.tar.gz"
ON_LOOPBACK = (
    "NETWORK_INTERFACE = 127.0.0.1",
    "BIND_ALL_INTERFACES = False",
    "ENABLE_IPV6 = False",
)
PROGRAMS = (
    "sbin/condor_master sbin/condor_startd sbin/condor_starter sbin/condor_procd libexec/condor "
    "bin/condor_config_val bin/condor_ping bin/condor_status"
)
RULE = """
    rule a:
        output: "a"
        resources: mem_mb=200, requirements='Site == "far"'
        shell: '(id -un; hostname; echo "$_CONDOR_SCRATCH_DIR"; echo "$GREETING") >{output}'
"""
# As a `setup_command`, it lets four jobs start between the first question to the pool and the next.
STARTS_JOBS_MEANWHILE = """
start_jobs() {
  condor_qedit alice MayStart true
  until [ "$(command condor_status -af Activity | grep -c Busy)" = 4 ]; do sleep 0.5; done
}
condor_q() { command condor_q "$@" && start_jobs >/dev/null; }
condor_status() { command condor_status "$@" && start_jobs >/dev/null; }
"""


@pytest.fixture(scope="module")
def pool():
    """The pool to join. It is not the shared one, which would keep the slots of killed pilots."""
    with Pool(POOL_NODES="own|1|1000|X86_64|0|||") as pool:
        pool.admin(
            f"cd /usr; tar -czf /var/tmp/condor.tgz --transform 's,^,condor-x/,S' {PROGRAMS}"
        )
        with pool.configured(ALLOW_ALICE):
            yield pool


@pytest.fixture
def slurm(pool):
    with Slurm(pool) as slurm:
        (software := slurm.path("/home/alice/my software")).mkdir()
        subprocess.run(["tar", "-xf", pool.path("/var/tmp/condor.tgz"), "-C", software], check=True)
        os.chmod(software, 0o755)
        yield slurm


@pytest.fixture
def on_slurm(pool, slurm, tmp_path):
    config = slurm.write_config(tmp_path / "hpc.yaml", remote_workdir="~/our work")
    return Glideins(pool, config, "--system", "slurm", "--condor", "~/my software/condor-x")


@pytest.fixture
def closed_port():
    """Ours, and nothing listens on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Glideins:
    """`condorctl-core glidein` for one login, with a token that alice fetched as the manual says."""

    def __init__(self, pool, config, *options):
        self.pool, self.config = pool, config
        self.token = self.fetch_token("alice")
        self.options = [*options, "--collector", f"127.0.0.1:{pool.port + COLLECTOR_OFFSET}"]
        self.options += ["--token", self.token, *(f"--condor-setting={s}" for s in ON_LOOPBACK)]

    def __call__(self, command, *arguments, check=True):
        return condorctl("glidein", command, "--config", self.config, *arguments, check=check)

    def fetch_token(self, user, pool=None):
        file = self.config.with_name(f"{user}-{(pool or self.pool).port}.token")
        fetch = "condor_token_fetch -authz READ -authz ADVERTISE_STARTD -lifetime 604800"
        file.write_text((pool or self.pool).shell(fetch, user))
        return file

    def submit(self, *options):
        return self("submit", *self.options, *options).stdout.strip()

    def pilots(self):
        return {pilot["id"]: pilot for pilot in json.loads(self("list", "--json").stdout)}

    def slots(self, glidein):
        query = f"""condor_status -json -constraint 'regexp("{glidein}", CondorsshPilot) && PartitionableSlot'"""
        return json.loads(self.pool.admin(query) or "[]")


def submit_plain_job(pool, user, *lines):
    small = ("request_memory = 1", "request_disk = 1", "should_transfer_files = yes")
    text = "\n".join(["executable = /bin/true", *small, *lines, "queue"])
    pool.shell(f"condor_submit <<'END'\n{text}\nEND", user)


def await_empty_queue(slurm):
    """In one login, since a login for each look would cost more CPU than all the pilots."""
    slurm.shell('while [ -n "$(squeue -h -p main)" ]; do sleep 0.5; done')


def await_words(log, text):
    wait_for(lambda: log.exists() and text in log.read_text(), f"{text!r} in {log}")


def files_with(text, *folders):
    """Files that the daemons delete meanwhile are left out."""
    found = subprocess.run(
        ["grep", "-rlsF", "-f", "-", *folders], input=text, capture_output=True, text=True
    )
    return list(map(Path, found.stdout.splitlines()))


def test_a_rule_runs_on_a_node_that_came_through_slurm(on_slurm, slurm, project, laptop_home):
    glidein = on_slurm.submit(
        *("--cpus", 2, "--memory-per-cpu", "500MB", "--memory-margin", "100MB", "--disk", "3GB"),
        *("--gpus", 1, "--condor-setting", "GPU_DISCOVERY_EXTRA = -extra -simulate:2,2"),
        *("--label", "Site=far", "--label", f"Log={ODD}", "--env", f"GREETING={ODD}"),
        *("--setup", "export TMPDIR=/var/tmp", "--closing", 'echo "closed in $TMPDIR"'),
        *("--wrapper", "env -i PATH=/usr/bin CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"),
        *("--header=--comment=mine", "--walltime", "2h", "--keep-logs"),
    )
    [slot] = wait_for(lambda: on_slurm.slots(glidein), "the pilot to join")
    wanted = {"Cpus": 2, "Memory": 900, "Disk": 3 * 2**20, "GPUs": 1, "Site": "far", "Log": ODD}
    assert {name: slot[name] for name in wanted} == wanted
    assert "CCBID" in slot["MyAddress"]
    granted = slurm.shell("squeue -h -o '%C %m %d %b %l %k'").split()
    assert granted == ["2", "500M", "3G", "gres/gpu:1", "2:00:00", "mine"]

    # Both would start before the rule's job, if the pilot took them.
    far = ('requirements = Site == "far"', "priority = 9")
    submit_plain_job(project.pool, "bob", *far)
    submit_plain_job(project.pool, "alice", *far, "allowed_execute_duration = 9000")
    project.write(RULE)
    project.run()
    user, host, sandbox, greeting = (project / "a").read_text().splitlines()
    assert (user, host, greeting) == ("alice", "cluster.pool.test", ODD)
    assert sandbox.startswith(f"/var/tmp/condorssh-pilot-{glidein}.1-")
    assert [ad["NumJobStarts"] for ad in project.queue()] == [0, 0]
    project.pool.admin("condor_rm -all")

    folder = slurm.path(f"/home/alice/our work/glideins/{glidein}")
    places = (slurm.path("/"), laptop_home, project.pool.path("/var/condor"))
    signature = on_slurm.token.read_text().strip().rpartition(".")[2]
    assert files_with(signature, *places) == [folder / "token"]
    processes = slurm.shell("ps axeww")
    assert "condor_startd" in processes and "CONDOR_CONFIG=" in processes
    assert signature not in processes
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "token")] == [
        0o700,
        0o600,
    ]

    await_words(folder / "pilot.1.log", "Joined")
    pilot = on_slurm.pilots()[f"{glidein}.1"]
    assert (pilot["state"], pilot["place"]) == ("running", "cluster")
    assert pilot["message"].endswith("(CPUs: 2, memory: 900 MB, disk: 3072 MB, GPUs: 1).")
    assert on_slurm("rm", glidein).stdout == "Removed 1 pilot.\n"
    await_empty_queue(slurm)
    said = on_slurm("logs", glidein).stdout
    assert "Left, because the batch system told it to.\nclosed in /var/tmp\n" in said
    assert "STARTING UP" in (folder / "debug/1/StartLog").read_text()
    assert list(slurm.path("/var/tmp").iterdir()) == []


def test_a_rule_runs_on_a_node_that_came_through_htcondor(project, running_pool, tmp_path):
    shutil.copy(
        project.pool.path("/var/tmp/condor.tgz"), running_pool.path(f"/home/alice/{TARBALL}")
    )
    config = running_pool.write_config(
        tmp_path / "other.yaml", remote_workdir="our pilots", extra_submit_attributes={"Lab": "x"}
    )
    glideins = Glideins(project.pool, config, "--system", "htcondor", "--condor", TARBALL)
    (tmp_path / "start.sh").write_text(blocks("docs/glideins.md", "bash")[0])
    glidein = glideins.submit(
        *("--start-script", tmp_path / "start.sh"),
        *("--count", 2, "--memory", "1GB", "--label", "Site=far", "--env", "GREETING=hello"),
        *("--header", 'requirements = Machine == "cpu1.pool.test" && ProcId == 0', "--keep-logs"),
    )
    try:
        submit_plain_job(
            running_pool, "bob", "hold = true", f'+CondorsshPilotJob = "pilot-{glidein}"'
        )
        project.write(RULE)
        project.run()
        _, host, sandbox, greeting = (project / "a").read_text().splitlines()
        assert (host, greeting) == ("cpu1.pool.test", "hello")
        assert f"/condorssh-pilot-{glidein}.1-" in sandbox
        [slot] = glideins.slots(glidein)
        assert (slot["TotalCpus"], slot["TotalMemory"]) == (1, 973)

        ads = running_pool.queue('Owner == "alice" && CondorsshPilotJob =!= undefined')
        assert [(ad["RequestMemory"], ad["Lab"]) for ad in ads] == [(1024, "x")] * 2
        await_words(
            running_pool.path(f"/home/alice/our pilots/glideins/{glidein}/pilot.1.log"), "Joined"
        )
        first, second = glideins.pilots().values()
        assert (first["state"], first["place"]) == ("running", "cpu1.pool.test")
        assert first["message"].startswith("Joined")
        assert (second["state"], second["job"]) == ("waiting", f"{ads[1]['ClusterId']}.1")

        assert glideins("rm", "--all").stdout == "Removed 2 pilots.\n"
        pilots = "CondorsshPilotJob =!= undefined"
        wait_for(lambda: [ad["Owner"] for ad in running_pool.queue(pilots)] == ["bob"], "removal")
        wait_for(lambda: not glideins.slots(glidein), "the node to leave the pool")
        glideins("clean")
        assert list(running_pool.path("/home/alice/our pilots/glideins").iterdir()) == []
    finally:
        running_pool.admin("condor_rm -constraint 'CondorsshPilotJob =!= undefined'; true")


@pytest.mark.slow
def test_pilots_leave_when_idle_and_before_their_walltime(on_slurm, slurm):
    idle = on_slurm.submit("--whole-node", "--idle", "10s", "--scratch", "scratch")
    # Slurm rounds this up to a minute, so it is not Slurm that ends the pilot.
    late = on_slurm.submit("--count", 2, "--walltime", "10s", "--no-ccb")
    await_empty_queue(slurm)
    assert {name: (p["state"], p["message"]) for name, p in on_slurm.pilots().items()} == {
        f"{idle}.1": ("ended", "Left, because no job of alice@pool.test came for 10 seconds."),
        f"{late}.1": ("ended", "Left, because its walltime is nearly over."),
        f"{late}.2": ("ended", "Left, because its walltime is nearly over."),
    }
    assert "(CPUs: 8, memory: 15200 MB," in on_slurm("logs", idle).stdout
    assert [*slurm.path("/tmp").iterdir(), *slurm.path("/home/alice/scratch").iterdir()] == []
    assert on_slurm.slots(f"{idle}|{late}") == []


@pytest.mark.slow
def test_a_pilot_that_cannot_work_says_why_and_leaves(on_slurm, slurm, running_pool, closed_port):
    causes = {
        "cannot be reached": ("--collector", f"127.0.0.1:{closed_port}", "--idle", "1s"),
        "refuses the token": ("--token", on_slurm.fetch_token("alice", running_pool)),
        "ALLOW_ADVERTISE_STARTD": ("--token", on_slurm.fetch_token("bob")),
        "has no sbin/condor_master": ("--condor", "/nowhere"),
        "finds 0 of the 1 GPUs": ("--gpus", 1),
        "ended with status 3: (exit 3)": ("--setup", "(exit 3)"),
        "wrapper did not start": ("--wrapper", "true"),
        "before the node had joined": ("--condor-setting", "SLOT_TYPE_1 = cpus=99"),
    }
    submitted = {cause: on_slurm.submit(*options) for cause, options in causes.items()}
    await_empty_queue(slurm)
    pilots = on_slurm.pilots()
    for cause, glidein in submitted.items():
        assert cause in pilots[f"{glidein}.1"]["message"], on_slurm("logs", glidein).stdout
    assert list(slurm.path("/tmp").iterdir()) == []


def test_only_our_pilots_are_removed_and_only_dead_ones_cleaned(on_slurm, slurm):
    work = slurm.path("/home/alice/our work/glideins")
    stale, recent = "/tmp/condorssh-pilot-stale", "/tmp/condorssh-pilot-recent"
    slurm.shell(
        f"mkdir {stale} {recent}; touch -d '2 hours ago' {stale}/deadline; touch {recent}/deadline"
    )
    killed = on_slurm.submit("--wrapper", "echo wrapped; kill -KILL $$;  true")
    waiting = on_slurm.submit("--count", 3, "--partition", "closed")
    slurm.shell("sbatch -p closed -J pilot-00000000 --wrap true")
    slurm.shell(f"sbatch -p closed -J pilot-{waiting} --wrap true", "bob")
    await_words(work / killed / "pilot.1.log", "wrapped")
    await_empty_queue(slurm)

    assert on_slurm("rm", f"{waiting}.2").stdout == "Removed 1 pilot.\n"
    states = [pilot["state"] for pilot in on_slurm.pilots().values()]
    assert states == ["ended", "waiting", "ended", "waiting"]
    [scratch] = slurm.path("/tmp").glob(f"*{killed}*")
    # As if another cluster with the same home had it.
    foreign = json.loads((work / killed / "record").read_text()) | {"id": "f" * 8, "host": "other"}
    (work / foreign["id"]).mkdir()
    (work / foreign["id"] / "record").write_text(json.dumps(foreign))
    dead = [f"/tmp/{scratch.name}", f"/home/alice/our work/glideins/{killed}"]
    assert json.loads(on_slurm("clean", "--dry-run", "--json").stdout)["deleted"] == dead
    cleaned = on_slurm("clean")
    assert cleaned.stdout == "".join(f"Deleted {folder}\n" for folder in dead)
    assert "`host: other`" in cleaned.stderr
    assert list(slurm.path("/tmp").iterdir()) == [slurm.path(recent)]
    assert set(work.iterdir()) == {work / waiting, work / foreign["id"]}

    assert on_slurm("rm", "--all").stdout == "Removed 2 pilots.\n"
    assert sorted(slurm.shell("squeue -h -o %u").split()) == ["alice", "bob"]
    assert "There is no pilot 00000000" in on_slurm("rm", "00000000", check=False).stderr


def test_a_refused_submission_leaves_no_token(on_slurm, slurm):
    for options, message in {
        ("--partition", "absent"): "invalid partition specified: absent",
        ("--condor", "absent.tgz"): "absent.tgz is no file on alice@",
        ("--system", "lsf"): "LSF's tools are not on the PATH",
        ("--submit-command", "./absent"): "--submit-command failed on alice@",
    }.items():
        done = on_slurm("submit", *on_slurm.options, *options, check=False)
        assert done.returncode == 3 and message in done.stderr, done.stderr
    assert list(slurm.path("/home/alice/our work/glideins").iterdir()) == []


@pytest.mark.slow
def test_pilots_are_sized_and_counted_by_the_idle_jobs(on_slurm, slurm, pool, tmp_path):
    config = pool.write_config(tmp_path / "pool.yaml")
    busy_config = pool.write_config(tmp_path / "busy.yaml", setup_command=STARTS_JOBS_MEANWHILE)
    gpu = "--condor-setting=GPU_DISCOVERY_EXTRA = -extra -simulate:2,2"

    def from_queue(*more):
        own = ("--from-queue", "--pool-config", config, "--cpus", 4, "--label", "Site=far", gpu)
        return on_slurm("submit", *on_slurm.options, *own, *more)

    def submit(*lines, user="alice"):
        stays = ("executable = /bin/sleep", "arguments = 600")
        submit_plain_job(pool, user, *stays, 'requirements = Site == "far" && MayStart', *lines)

    def places():
        running = pool.queue("JobStatus == 2")
        return [re.findall(r"pilot-(\w+)", ad["RemoteHost"])[0] for ad in running]

    try:
        submit(user="bob")
        submit("hold = true")
        nothing = from_queue()
        assert nothing.stdout == "" and "Found 0 idle jobs of alice@pool.test" in nothing.stderr

        # The small ones are first in the queue, and must not take the others' pilots.
        submit("request_memory = 200", "priority = 9")
        submit("request_memory = ifThenElse(MemoryUsage =?= undefined, 130, 999)", "priority = 9")
        submit("request_memory = 6000")
        submit("request_gpus = 1")
        submit("allowed_execute_duration = 90000")
        first = from_queue()
        on_gpu, large, small = first.stdout.split()
        assert "1 job that would need more --walltime" in first.stderr
        granted = slurm.shell("squeue -h --sort=i -o '%C %m %b'").splitlines()
        assert granted == ["1 384M gres/gpu:1", "1 6333M N/A", "2 768M N/A"]
        again = from_queue()
        assert again.stdout == "", again.stderr
        for glidein in on_gpu, large, small:
            await_words(
                slurm.path(f"/home/alice/our work/glideins/{glidein}/pilot.1.log"), "Joined"
            )
        meanwhile = from_queue("--pool-config", busy_config)
        assert meanwhile.stdout == "", meanwhile.stderr
        assert places() == [small, small, large, on_gpu]

        submit("request_cpus = 2")
        assert "1 job must wait for a turn" in from_queue("--count", 3).stderr
        assert "Would submit 1 pilot (2 CPUs, 384 MB)" in from_queue("--dry-run").stderr

        pool.admin("condor_rm -all")
        wait_for(lambda: "Busy" not in pool.admin("condor_status -af Activity"), "free pilots")
        submit("request_cpus = 2", "requirements = false")
        assert "already wait or run have room for 1 of them" in from_queue().stderr
    finally:
        pool.admin("condor_rm -all")


@pytest.mark.slow
def test_a_size_that_is_refused_keeps_no_other_from_being_submitted(on_slurm, pool, tmp_path):
    config = pool.write_config(tmp_path / "pool.yaml")
    try:
        submit_plain_job(pool, "alice", "request_gpus = 9")
        submit_plain_job(pool, "alice", "request_cpus = TARGET.Cpus", "requirements = false")
        submit_plain_job(pool, "alice", '+RequestDisk = "much"', "requirements = false")
        options = ("--from-queue", "--pool-config", config, "--owner", "anybody")
        done = on_slurm("submit", *on_slurm.options, *options, check=False)
    finally:
        pool.admin("condor_rm -all")
    assert done.returncode == 3 and "Error: 1 pilot (1 CPU, 384 MB, 9 GPUs): Slurm" in done.stderr
    assert list(on_slurm.pilots()) == [f"{done.stdout.strip()}.{number}" for number in (1, 2)]


@pytest.mark.slow
def test_ones_own_start_script_and_submit_command(on_slurm, slurm, tmp_path):
    def submit(text, *options):
        (tmp_path / "start.sh").write_text(f"#!/bin/bash\n{text}\n")
        return on_slurm.submit("--start-script", tmp_path / "start.sh", *options)

    shows = 'echo "$PILOT_CPUS CPUs, $PILOT_MEMORY_MB MB"; test -s "$PILOT_TOKEN_FILE"'
    own = submit(shows, "--memory", 2500, "--memory-per-cpu", 1000)
    failing = submit("exit 7")
    late = submit("trap 'echo told; exit' TERM; while sleep 1; do :; done", "--walltime", "10s")
    [script] = blocks("docs/glideins.md", "bash")
    usual = submit(script, "--idle", "10s", "--submit-command", "sbatch --comment='my own'")
    assert "my own" in slurm.shell("squeue -h -o %k")
    await_empty_queue(slurm)
    assert {name: pilot["message"] for name, pilot in on_slurm.pilots().items()} == {
        f"{own}.1": "Left, because the start script ended.",
        f"{failing}.1": "Failed: the start script ended with status 7.",
        f"{late}.1": "Left, because its walltime is nearly over.",
        f"{usual}.1": "Left, because no job of alice@pool.test came for 10 seconds.",
    }
    assert "3 CPUs, 2850 MB" in on_slurm("logs", own).stdout
    assert "told" in on_slurm("logs", late).stdout
    assert list(slurm.path("/tmp").iterdir()) == []
    hidden = on_slurm("submit", *on_slurm.options, "--submit-command", "echo")
    assert "Slurm does not list these pilots" in hidden.stderr


@pytest.mark.slow
def test_the_manuals_commands(on_slurm, slurm, pool, tmp_path):
    shutil.copy(pool.path("/var/tmp/condor.tgz"), slurm.path("/home/alice/condor.tar.gz"))
    shutil.copy(on_slurm.token, tmp_path / "pilot.token")
    pool.write_config(tmp_path / "condorctl.yaml")
    collector = f"127.0.0.1:{pool.port + COLLECTOR_OFFSET} --partition closed"
    examples = [text for text in blocks("docs/glideins.md", "sh") if "glidein submit" in text]
    commands = "".join(examples).replace("cm.example.org", collector).replace("32GB", "8GB")
    assert len(examples) == 2 and "example.org" not in commands
    said = subprocess.check_output(["bash", "-ec", commands], cwd=tmp_path, text=True)
    assert said.count(" waiting ") == 4
