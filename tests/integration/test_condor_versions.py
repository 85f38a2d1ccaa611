"""Our submit text, as the real condor_submit of four HTCondor series reads it."""

import json
import os
import re
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from condorctl_core.condor import expressions
from condorctl_core.condor.classad import literal
from condorctl_core.condor.policy_commands import requeue_limit
from condorctl_core.condor.submit import cluster_kind, render
from condorctl_core.config_file import make_config
from condorctl_core.errors import TaskError
from condorctl_core.model import policy
from condorctl_core.model.holds import Cause, Hold
from condorctl_core.model.prepared import Submission
from condorctl_core.model.task import GpuRequest, Request
from support.cli import condorctl, write
from support.conda_tools import install

RUN = "0123456789abcdef"
SITE = {
    "host": "ap.invalid",
    "host_domain": "pool.test",
    "required_arch": "X86_64",
    "extra_submit_attributes": {"Production": True, "ProjectName": 'a "b" $(c)'},
    "submit_commands": {"requirements": "HasSite"},
    "runtime_attribute": {"name": "JobFlavour", "classes": {"short": "1h", "long": "1d"}},
}


class Tools:
    def __init__(self, prefix, folder):
        self.prefix, self.folder = prefix, folder

    def ads(self, text):
        """The jobs' whole ads. Any word on stderr fails the test."""
        run = re.search(r"runs/(\w+)/", text)
        jobs = re.findall(r"^  (\w+) ", text, re.MULTILINE)
        write(self.folder, {f"runs/{run[1]}/runner.sh": "#!/bin/sh\n"} if run else {})
        write(self.folder, {"jobs.sub": text} | {f"jobs/{job}/image.sif": "" for job in jobs})
        self._tool("condor_submit", "-dry-run", "ads", "jobs.sub")
        blocks = re.split(r"\n\n+", (self.folder / "ads").read_bytes().decode().strip("\n"))
        ads = [dict(line.split("=", 1) for line in block.split("\n")) for block in blocks]
        return [ads[0] | ad for ad in ads]

    def value(self, expression):
        """What HTCondor's own parser makes of an expression from such an ad."""
        write(self.folder, {"one": f'MyType="Machine"\nName="x"\nValue={expression}\n'})
        output = self._tool("condor_status", "-ads", "one", "-json", "-attributes", "Value")
        return json.loads(output, strict=False)[0]["Value"]

    def evaluate(self, expressions, attributes):
        lines = (f"{name}={literal(value)}\n" for name, value in attributes.items())
        write(self.folder, {"one": 'MyType="Machine"\nName="x"\n' + "".join(lines)})
        output = self._tool("condor_status", "-ads", "one", "-af:t", *expressions)
        return output.decode().strip().split("\t")

    def _tool(self, name, *arguments):
        environment = {"CONDOR_CONFIG": "/dev/null", "CONDORSSH_WORKDIR": str(self.folder)}
        done = subprocess.run(
            [self.prefix / "bin" / name, *arguments],
            cwd=self.folder,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
        assert (done.returncode, done.stderr) == (0, b"")
        assert b"WARNING" not in done.stdout
        return done.stdout


# The pools have the daemons of 23 and 25.
SERIES = ["24.12", *(pytest.param(one, marks=pytest.mark.slow) for one in ("10.1", "23.0", "25.7"))]


@pytest.fixture(scope="module", params=SERIES)
def tools(request, tmp_path_factory):
    prefix = install(f"htcondor-{request.param}", [f"htcondor-utils={request.param}"])
    return Tools(prefix, tmp_path_factory.mktemp("submit"))


def test_no_option_of_the_command_line_is_dropped(tools, tmp_path):
    write(tmp_path, {"condorctl.yaml": json.dumps(SITE), "job.sh": "true\n", "a.sif": "image"})
    options = """--cpus 3 --memory 4GB --disk 2GB --runtime 2h --gpus 2 --gpu-model A100,H100
        --gpu-memory 40GB --gpu-capability 8.0 --platform a100 --container a.sif --rank Mips
        --requirements HasMine --checkpoint-exit-code 85 --checkpoint-file state --count 2
        --notify ada@example.org --set +Colour=7 --set concurrency_limits=licence --job-name fit"""
    text = condorctl("submit", "job.sh", "--dry-run", *options.split(), cwd=tmp_path).stdout
    first, second = tools.ads(text)
    expected = {
        "RequestCpus": "3",
        "RequestMemory": "4096",
        "RequestDisk": str(2 * 2**20),
        "RequestGPUs": "2",
        "AllowedExecuteDuration": "7200",
        "JobFlavour": '"long"',
        "ContainerImage": '"image.sif"',
        "WantContainer": "true",
        "SuccessCheckpointExitCode": "85",
        "TransferCheckpoint": '"checkpoint.tar"',
        "NotifyUser": '"ada@example.org"',
        "JobNotification": "2",
        "Rank": "Mips",
        "Colour": "7",
        "ConcurrencyLimits": '"licence"',
        "JobBatchName": '"fit"',
        "Production": "true",
    }
    for ad in (first, second):
        assert {name: ad.get(name) for name in expected} == expected
        assert tools.value(ad["ProjectName"]) == 'a "b" $(c)'
        conditions = ("HasSite", "HasMine", 'Arch == "X86_64"', 'Machine == "a100.pool.test"')
        for condition in (*conditions, "RequireGPUs", "HasContainer"):
            assert condition in ad["Requirements"]
        for condition in ("A100", "H100", "GlobalMemoryMb >=", "Capability >= 8"):
            assert condition in ad["RequireGPUs"]
    assert first["Iwd"] != second["Iwd"]


def test_the_jobs_of_a_cluster_keep_their_own_requests(tools):
    config = make_config(SITE)
    small = Request(1, 100, 10, 60, GpuRequest(1, ("T4",)), attributes={"Sample": "a b"})
    large = Request(4, 900, 20, 7200, GpuRequest(2, ("A100",)), attributes={"Sample": "c,d"})
    jobs = [
        Submission("a1", "one", small, ("manifest.tar",), pin="t4.pool.test"),
        Submission("b2", "two", large, ("manifest.tar", "../../store/x"), avoid=("bad.test",)),
    ]
    jobs.append(replace(jobs[0], id="c3"))
    assert len({cluster_kind(job, config) for job in jobs}) == 1
    ads = tools.ads(render(jobs, config, RUN))
    names = ("RequestCpus", "RequestMemory", "RequestGPUs", "AllowedExecuteDuration", "Sample")
    one, two = ["1", "100", "1", "60", '"a b"'], ["4", "900", "2", "7200", '"c,d"']
    assert [[ad[name] for name in names] for ad in ads] == [one, two, one]
    assert [ad["CondorsshJob"] for ad in ads] == ['"a1"', '"b2"', '"c3"']
    assert ["T4" in ad["RequireGPUs"] for ad in ads] == [True, False, True]
    pin = 'Machine == "t4.pool.test" || time() - QDate > 120'
    assert [pin in ad["Requirements"] for ad in ads] == [True, False, True]
    assert ["bad.test" in ad["Requirements"] for ad in ads] == [False, True, False]
    assert ["store/x" in ad["TransferInput"] for ad in ads] == [False, True, False]


FAULT = {"VacateReason": "no image", "VacateReasonCode": 45, "VacateReasonSubCode": -1000}
OLD_FAULT = {"VacateReason": "Singularity test failed: no image", "VacateReasonCode": 1007}
TURNED_AWAY = {"VacateReason": "slot is broken", "VacateReasonCode": 1031, "NumJobStarts": 0}


@pytest.mark.parametrize(
    ("starts", "attributes", "cause"),
    [
        (3, FAULT, None),
        (4, FAULT, Cause.IMAGE),
        (4, OLD_FAULT, Cause.IMAGE),
        (4, FAULT | {"JobStatus": 2}, None),
        (9, FAULT | {"LastJobStatus": 5}, None),
        (13, FAULT | {"CheckpointNumber": 0}, None),
        (14, FAULT | {"CheckpointNumber": 0}, Cause.IMAGE),
        (9, {}, None),
        (10, {}, Cause.EVICTED),
        (20, {"NumJobCompletions": 19}, None),
        (99, TURNED_AWAY, None),
        (100, TURNED_AWAY, Cause.REFUSED),
    ],
)
def test_a_job_holds_itself_when_it_was_requeued_too_often(tools, starts, attributes, cause):
    ad = {"JobStatus": 1, "NumShadowStarts": starts, "NumJobStarts": starts} | attributes
    is_held, reason, subcode = tools.evaluate(requeue_limit(node_retries=3)[:3], ad)
    assert (Hold(reason, 3, int(subcode)).cause if is_held == "true" else None) is cause
    assert attributes.get("VacateReason", "none was given") in reason


PIECES = ["$", "$(x)", "$ENV(HOME)", "(DOLLAR)", "\\", '"', "'", "#", " ", "\t", "\\n", "@=", ","]
TEXTS = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=6).map("".join)
SCALARS = TEXTS | st.booleans() | st.integers(-(2**62), 2**62) | st.sampled_from([0.5, -2.25, 1e20])


@settings(max_examples=25)
@given(st.lists(SCALARS, min_size=8, max_size=8))
def test_a_literal_arrives_unchanged_or_is_refused(tools, values):
    def is_accepted(value):
        try:
            return bool(literal(value))
        except TaskError:
            return False

    values = list(filter(is_accepted, values))
    lines = [f"+V{index} = {literal(value)}" for index, value in enumerate(values)]
    [ad] = tools.ads(
        "\n".join(["executable = /bin/sh", *lines, f"+All = {literal(values)}", "queue"])
    )
    singles = ", ".join(ad[f"V{index}"] for index in range(len(values)))
    assert tools.value(f"{{{{{singles}}}, {ad['All']}}}") == [values, values]


HOLDS = [
    *(Hold("some reason", code) for code in range(50)),
    *(Hold("No space left on device", code, 28) for code in (6, 9, 12, 13)),
    *(Hold("over a limit", code, subcode) for code in (21, 34) for subcode in (102, 103, 104)),
    Hold("Error from slot1@disk7.test: memory usage exceeded request_memory", 21),
    Hold("Error from slot1@highmemory.test: The job broke a rule", 21),
    Hold("GPU memory usage exceeded", 26),
    Hold("Disk usage exceeded, with enough memory", 26),
    Hold("Its periodic_hold became true: DiskUsage > 5", 3),
    Hold("Scratch is full", 34),
    Hold("Wall time exceeded", 34),
    Hold("It was put back in the queue 10 times. The last reason: low memory", 3, 71009),
]


def test_a_dag_tells_the_causes_of_holds_as_python_does(tools):
    tests = {
        expressions.is_held_by_user(): lambda row: row.remedy is policy.Remedy.WAIT,
        expressions.is_held_for_a_fault(): lambda row: row.remedy is policy.Remedy.RETRY,
        expressions.lacks(policy.MEMORY): lambda row: row.resource is policy.MEMORY,
        expressions.lacks(policy.DISK): lambda row: row.resource is policy.DISK,
    }
    for hold in HOLDS:
        ad = {"HoldReason": hold.reason, "HoldReasonCode": hold.code}
        found = tools.evaluate(tests, ad | {"HoldReasonSubCode": hold.subcode})
        expected = [str(test(policy.POLICY[hold.cause])).lower() for test in tests.values()]
        assert found == expected, hold


@pytest.mark.parametrize(("resource", "subcode"), [(policy.MEMORY, 102), (policy.DISK, 104)])
def test_a_request_grows_in_a_dag_as_python_makes_it(tools, resource, subcode):
    name, unit = resource.name.title(), resource.per_mb
    request = expressions.request(resource, str(100 * unit), ceiling_mb=8000)
    assert tools.evaluate([request], {}) == [str(100 * unit)]
    for had, used in (2048, 3000), (128, 0), (1000, 1001), (5000, 5100):
        ad = {f"{name}Provisioned": had * unit, f"{name}Usage": used * unit, "NumHolds": 2}
        ad |= {"LastHoldReason": "over", "LastHoldReasonCode": 34, "LastHoldReasonSubCode": subcode}
        assert tools.evaluate([request], ad) == [str(min(8000, policy.grown(had, used)) * unit)]
        assert tools.evaluate([request], ad | {"LastHoldReasonCode": 13}) == [str(had * unit)]
    assert policy.grown(2048, 3000) == 4608
