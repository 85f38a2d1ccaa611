"""`check`, `test-connection` and `init`, and the slots and GPU expressions behind them."""

import json
import os
import shlex
import signal
import socket
import subprocess

import pexpect
import pytest

from condorctl_core.condor.balancer import PlacedJob, place
from condorctl_core.condor.collector import query_machines
from condorctl_core.condor.gpus import Card, accepts, require_gpus
from condorctl_core.condor.matching import unmet_condition
from condorctl_core.config_file import load_config
from condorctl_core.model.task import GpuRequest, Request
from condorctl_core.remote.access_point import AccessPoint
from support.cli import EXECUTABLE, condorctl
from support.pool import wait_for

A100 = Card("NVIDIA A100-SXM4-80GB", 8.0, 81037)
T4 = Card("Tesla T4", 7.5, 14931)
SLICE = Card("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 8.0, 4864)
ONE_GPU = Request(memory_mb=100, gpus=GpuRequest(1))


@pytest.fixture
def config(pool, tmp_path):
    return pool.write_config(tmp_path / "pool.yaml")


def await_idle(pool):
    # A node reports that a slot is gone a moment before it reports the room that this made.
    in_use = "condor_status -const 'DynamicSlot =?= true || Cpus < TotalSlotCpus' -af Name"
    wait_for(lambda: not pool.shell(in_use), "an idle pool")


def slot(name, cards=(), **attributes):
    """The ad of an idle static slot, unless `attributes` say otherwise."""
    prefix, _, machine = name.partition("@")
    values = {"MyType": "Machine", "Name": name, "Machine": machine.rpartition("@")[2]}
    values |= {"SlotID": int(prefix.partition("_")[0][-1]), "Arch": "X86_64", "State": "Unclaimed"}
    values |= {"Cpus": 4, "Memory": 8192, "Disk": 2**20, "GPUs": len(cards)} | attributes
    lines = [
        f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in values.items() if v is not None
    ]
    for n, card in enumerate(cards):
        lines.append(
            f"GPUs_{n} = [DeviceName = {json.dumps(card.name)}; Capability = {card.capability}; "
            f"GlobalMemoryMb = {card.memory_mb}]"
        )
    if cards or attributes.get("TotalSlotGPUs"):
        lines.append(f"AvailableGPUs = {{{','.join(f'GPUs_{n}' for n in range(len(cards)))}}}")
    return "\n".join(lines) + "\n\n"


def showing(pool, *ads):
    """Settings with which the real condor_status reads these ads instead of the collector's."""
    pool.path("/tmp/slots.ads").write_text("".join(ads))
    wrapper = pool.path("/tmp/with-ads/condor_status")
    wrapper.parent.mkdir(exist_ok=True)
    wrapper.write_text('#!/bin/sh\nexec /usr/bin/condor_status -ads /tmp/slots.ads "$@"\n')
    wrapper.chmod(0o755)
    return {"setup_command": "PATH=/tmp/with-ads:$PATH"}


def machines_of(config):
    with AccessPoint(config) as access_point:
        return query_machines(access_point)


def test_check_on_the_idle_pool(pool, config):
    await_idle(pool)
    lines = condorctl("check", "--gpu", "--config", config, env={"COLUMNS": 20}).stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[1:4]] == [
        "a100.pool.test X86_64 available 4/4 15.6/15.6 2/2 NVIDIA A100-SXM4-80GB",
        "grace.pool.test aarch64 unreachable 4/4 15.6/15.6 1/1 NVIDIA GH200 480GB",
        "t4.pool.test X86_64 available 4/4 15.6/15.6 4/4 Tesla T4",
    ]
    assert lines[-1].startswith("Recommended GPU machine: a100.pool.test")


def test_without_required_arch_the_access_points_counts(pool, config):
    await_idle(pool)
    pool.write_config(config, required_arch=None, gpu_tiers=["GH200", "T4", "A100"])
    report = json.loads(condorctl("check", "--json", "--config", config).stdout)
    assert (report["arch"], report["recommended"]) == ("X86_64", "t4.pool.test")
    assert report["machines"][1]["cpus"] == {"idle": 16, "total": 16}


def test_require_gpus_selects_the_card_and_the_balancer_sees_the_jobs(pool):
    await_idle(pool)
    config = pool.config()
    picks = place(machines_of(config), [ONE_GPU] * 4, config, "X86_64")
    assert picks == ["a100.pool.test"] * 2 + ["t4.pool.test"] * 2
    wishes = [
        GpuRequest(1, ("H100", "t4"), memory_mb=16 * 1024),
        GpuRequest(1, memory_mb=80 * 1024),
        GpuRequest(1, capability=8),
    ]
    text = "executable=/bin/sleep\ntransfer_executable=false\narguments=100\nrequest_gpus=1\n"
    texts = (shlex.quote(f"{text}require_gpus={require_gpus(wish)}\nqueue\n") for wish in wishes)
    jobs = [pool.shell(f"printf %s {one} | condor_submit -terse").split()[0] for one in texts]

    with AccessPoint(config) as access_point:

        def settled():
            machines = query_machines(access_point)
            claims = {c.job_id: m.name for m in machines for c in m.slots[0].claims}
            is_settled = set(claims) == set(jobs) and sum(m.idle.gpus for m in machines) == 4
            return is_settled and (machines, claims)

        machines, claims = wait_for(settled, "the jobs to show")
    assert [claims[job] for job in jobs] == ["t4.pool.test", "a100.pool.test", "a100.pool.test"]
    assert (machines[0].cards, machines[0].idle.gpus) == ((A100._replace(cuda=13000),) * 2, 0)
    active = [PlacedJob(claims[job], ONE_GPU, job) for job in jobs[:2]]
    picks = place(machines, [ONE_GPU] * 5, config, "X86_64", active, finished=jobs[2:])
    assert picks == ["a100.pool.test", *["t4.pool.test"] * 3, None]


def test_htcondor_and_python_accept_the_same_cards(pool):
    names = ["NVIDIA RTX A1000", "NVIDIA A10G", "Tesla V100S-PCIE-32GB", "NVIDIA T400"]
    cards = [A100, T4, SLICE, *(Card(name, 8.6, 22598) for name in names)]
    models = ["a100", "A10", "V100", "T4", "A100 80GB", "a100 mig", 'T4") || true || ("$(x)\\']
    wishes = [GpuRequest(1, (model,)) for model in models]
    wishes += [GpuRequest(1, ("T4", "A100")), GpuRequest(1, memory_mb=24576, capability=8.6)]
    showing(pool, *(slot(f"slot{n}@m", [card]) for n, card in enumerate(cards)))
    counts = [f"countMatches({require_gpus(wish)}, AvailableGPUs)" for wish in wishes]
    table = pool.shell(f"/tmp/with-ads/condor_status -af {shlex.join(counts)}")
    assert [line.split() for line in table.splitlines()] == [
        [str(int(accepts(wish, card))) for wish in wishes] for card in cards
    ]


def test_every_kind_of_slot(pool, config):
    parent = {"PartitionableSlot": True, "TotalSlotCpus": 8, "TotalSlotGPUs": 2}
    child = {"DynamicSlot": True, "State": "Claimed", "JobId": "5.0"}
    odd = 'ünï "x" | [b]'
    ads = [
        slot("slot1@mixed", [T4], **parent),
        slot("slot1_1@mixed", [A100], **child),
        slot("slot1@static", [T4]),
        slot("slot2@static", [T4], State="Claimed"),
        slot("slot3@static", State="Owner"),
        slot("slot1@backfill", [T4, T4], Cpus=8, **parent),
        slot("backfill2@backfill", [T4], BackfillSlot=True, **parent),
        slot("backfill2_1@backfill", [T4], BackfillSlot=True, **child),
        slot("slot1@draining", [A100, A100], Draining=True, **parent),
        slot("slot1@offline", [A100], Offline=True),
        slot("slot1@full", Cpus=0, GPUs_DeviceName="Tesla T4", **parent),
        slot("slot1@mig", [SLICE] * 7),
        slot("slot1@old", GPUs=2, CUDADeviceName="Tesla K80", CUDACapability=3.7),
        slot("slot1@one@glidein", PartitionableSlot=True),
        slot("slot1@two@glidein", PartitionableSlot=True),
        slot("slot1_1@orphan", **child),
        slot("slot1@bare", Cpus=None, Memory=None, GPUs=None, Arch=None, State=None),
        slot(f"slot1@{odd}", [Card('A "b" | c', 1, 1)]),
    ]
    pool.write_config(config, **showing(pool, *ads))
    report = json.loads(condorctl("check", "--json", "--config", config).stdout)
    assert {
        m["name"]: (
            m["status"],
            *m["cpus"].values(),
            [(card["name"], card["idle"], card["total"]) for card in m["cards"]],
        )
        for m in report["machines"]
    } == {
        "mixed": ("available", 4, 8, [(T4.name, 1, 1), (A100.name, 0, 1)]),
        "static": ("available", 4, 12, [(T4.name, 1, 2)]),
        "backfill": ("available", 8, 8, [(T4.name, 2, 2)]),
        "draining": ("draining", 0, 8, [(A100.name, 0, 2)]),
        "offline": ("offline", 0, 4, [(A100.name, 0, 1)]),
        "full": ("busy", 0, 8, [(T4.name, 0, 2)]),
        "mig": ("available", 4, 4, [(SLICE.name, 7, 7)]),
        "old": ("available", 4, 4, [("Tesla K80", 2, 2)]),
        "glidein": ("available", 8, 8, []),
        "orphan": ("busy", 0, 4, []),
        "bare": ("unreachable", 0, 0, []),
        odd: ("available", 4, 4, [('A "b" | c', 1, 1)]),
    }
    assert report["recommended"] == "backfill"
    machines = machines_of(load_config(config))
    assert "the most is 8 CPUs" in unmet_condition(machines, Request(cpus=12), "X86_64")
    assert "old form" in unmet_condition(machines, Request(gpus=GpuRequest(1, ("K80",))), "X86_64")
    on_full = Request(gpus=GpuRequest(2, ("T4",)), machine="full")
    assert unmet_condition(machines, on_full, "X86_64") is None


def test_a_big_pool_is_summed_up(pool, config):
    ads = [slot(f"slot1@n{n}", [T4] if n % 4 == 0 else []) for n in range(400)]
    pool.write_config(config, **showing(pool, *ads))
    lines = condorctl("check", "--config", config).stdout.splitlines()
    assert len(lines) < 10
    assert (
        " ".join(lines[2].split())
        == "100 X86_64 100 available 400/400 800.0/800.0 100/100 Tesla T4"
    )
    assert "n399" in condorctl("check", "--all", "--config", config).stdout


def test_no_slots_and_no_collector(pool, config):
    pool.write_config(config, **showing(pool))
    assert "shows no slots" in condorctl("check", "--config", config).stdout
    pool.write_config(config, setup_command="export _CONDOR_COLLECTOR_HOST=")
    done = condorctl("check", "--config", config, check=False)
    assert (done.returncode, "collector does not answer" in done.stderr) == (3, True), done.stderr


def test_test_connection(pool, config):
    pool.write_config(config, username="bob")
    report = json.loads(condorctl("test-connection", "--json", "--config", config).stdout)
    assert report.pop("workdir_free_bytes") > 0
    assert report == {
        "user": "bob",
        "host": "ap.pool.test",
        "htcondor_version": pool.admin("condor_version").split()[1],
        "python_bindings": None,
        "workdir": "/home/bob/.condorssh",
        "workdir_writable": True,
    }


def test_an_unwritable_work_folder(pool, config):
    pool.write_config(config, remote_workdir="/home/bob/work")
    done = condorctl("test-connection", "--config", config, check=False)
    assert done.returncode == 3
    assert "/home/bob/work (not writable)" in done.stdout
    assert "Set `remote_workdir`" in done.stderr


def test_init_writes_tests_and_does_not_overwrite(pool, tmp_path):
    keys = ("host", "port", "username", "key_file", "known_hosts")
    flags = [f"--{key.replace('_', '-')}={pool.settings()[key]}" for key in keys]
    done = condorctl("init", "--profile", "nmrbox", *flags, cwd=tmp_path)
    assert "ap.pool.test" in done.stdout
    again = condorctl("init", "--host", "ap.invalid", "--no-test", cwd=tmp_path, check=False)
    assert (again.returncode, "--force" in again.stderr) == (3, True)
    assert load_config(tmp_path / "condorctl.yaml").host_domain == "nmrbox.org"
    condorctl("init", "--transport", "local", "--no-test", "--force", cwd=tmp_path)
    assert load_config(tmp_path / "condorctl.yaml").host is None


def test_init_asks_on_a_terminal(tmp_path):
    child = pexpect.spawn(str(EXECUTABLE), ["init", "--profile=igwn", "--no-test"], cwd=tmp_path)
    answers = {"Access point": "ap.invalid", "Account": "007", "key": "my key", "group": "a.b"}
    for question, answer in answers.items():
        child.expect(f"{question}[^\n]*: $")
        child.sendline(answer)
    child.expect(pexpect.EOF)
    assert child.wait() == 0
    config = load_config(tmp_path / "condorctl.yaml")
    assert (config.address, config.key_file) == ("007@ap.invalid", tmp_path / "my key")
    assert config.submit_commands == {"accounting_group": "a.b"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chek"], "No such command"),
        (["check", "--gpus"], "No such option"),
        (["check"], "No pool config"),
        (["init"], "Add --host"),
        (["init", "--profile", "nowhere"], "no profile 'nowhere'"),
        (["init", "--transport=local", "--no-test", "--force", "--config=."], "Is a directory"),
    ],
)
def test_usage_and_config_errors_end_with_3(arguments, message, tmp_path):
    done = condorctl(*arguments, cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (3, "")
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


def test_help_has_an_example_and_loads_nothing_heavy():
    done = condorctl("check", "--help", env={"PYTHONPROFILEIMPORTTIME": 1})
    assert "condorctl-core check --gpu" in done.stdout
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"pydantic", "paramiko", "yaml", "rich", "snakemake"}
    assert condorctl("--version").stdout.startswith("condorctl-core 0.")


@pytest.mark.slow
def test_a_closed_pipe_is_quiet(config):
    reader, writer = os.pipe()
    os.close(reader)
    command = [EXECUTABLE, "check", "--config", config]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_while_the_server_is_silent(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        (tmp_path / "condorctl.yaml").write_text(
            f"host: 127.0.0.1\nport: {server.getsockname()[1]}"
        )
        child = pexpect.spawn(str(EXECUTABLE), ["check"], cwd=tmp_path)
        with server.accept()[0]:
            child.kill(signal.SIGINT)
            assert b"Traceback" not in child.read()
    assert child.wait() == 130
