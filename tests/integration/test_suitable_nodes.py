"""Jobs go only to nodes that can run their software, on a pool with unlike nodes."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from condorctl_core.condor.collector import query_machines
from condorctl_core.condor.matching import Needs
from condorctl_core.condor.suitability import with_conditions
from condorctl_core.model.prerequisites import Kind, Prerequisite, binding
from condorctl_core.model.task import GpuRequest, Request
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.software import laptop
from condorctl_core.software.environments import environment_at
from condorctl_core.software.texts.commands import Uses
from support import software
from support.cli import condorctl, enter_project, write
from support.dags import await_dagman
from support.laptops import call
from support.pool import Pool
from support.software import add_conda_package, distribution_files, write_files

software_cache = software.software_cache

# From HTCondor 25.14 on a real NVIDIA H200: what its discovery printed, and a part of its slot's ad.
H200 = Path(__file__).parents[1] / "fixtures/h200"
# Newer versions give a job the whole id.
OF_H200, REST_OF_ID = "GPU-8b057c4a", "-a572-5bbd-7b5c-8fdc491b8607"
# `stale` has an old driver. `flat` advertises its card as HTCondor did before 9.11.
NODE_FILES = {
    "h200.gpus": (H200 / "discovery.txt").read_text(),
    "h200.conf": 'Microarch = "x86_64-v3"\nSTARTD_ATTRS = $(STARTD_ATTRS) Microarch\n',
    "mixed.gpus": """DetectedGPUs="GPU-01, GPU-02, GPU-03"
        GPU_01=[ id="GPU-01"; Capability=9.0; DeviceName="AMD Instinct MI210"; Rocm=1; ]
        GPU_02=[ id="GPU-02"; Capability=7.0; DeviceName="Tesla V100"; MaxSupportedVersion=13000; ]
        GPU_03=[ id="GPU-03"; Capability=7.5; DeviceName="Tesla T4"; MaxSupportedVersion=13000; ]
        """,
    "mixed.conf": 'Microarch = "x86_64-v2"\nSTARTD_ATTRS = $(STARTD_ATTRS) Microarch\n',
    "stale.gpus": """DetectedGPUs="GPU-11"
        Common=[ Capability=9.0; DeviceName="NVIDIA H100"; MaxSupportedVersion=12040; ]
        GPU_11=[ id="GPU-11"; ]
        """,
    "stale.conf": 'Microarch = "x86_64-v4"\nSTARTD_ATTRS = $(STARTD_ATTRS) Microarch\n',
    "flat.gpus": """DetectedGPUs="GPU-21"
        CUDACapability=8.6
        CUDADeviceName="NVIDIA A10"
        CUDAMaxSupportedVersion=13020
        """,
    "flat.conf": 'Microarch = "x86_64-v3"\nSTARTD_ATTRS = $(STARTD_ATTRS) Microarch\n',
}


@pytest.fixture(scope="module")
def running_pool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nodes")
    write_files(folder, {name: re.sub(r"(?m)^ +", "", text) for name, text in NODE_FILES.items()})
    nodes = "\n".join(f"{name}|4|16000|X86_64|1|||" for name in ("h200", "mixed", "stale", "flat"))
    with Pool(POOL_NODES=nodes, POOL_NODE_FILES=str(folder)) as pool:
        yield pool


def environment_files(folder, **needs):
    """For each name, an environment of one package that depends on this."""
    for name, spec in needs.items():
        add_conda_package(folder / "channel", name, {f"lib/{name}": name}, depends=[spec])
        definition = {"channels": ["./channel", "nodefaults"], "dependencies": [name]}
        (folder / f"{name}.yaml").write_text(json.dumps(definition))


@pytest.mark.newest
@pytest.mark.parametrize("is_detached", [False, True])
def test_rules_run_where_their_environments_can(project, is_detached):
    environment_files(
        project.folder, new="__cuda >=13", newer="__cuda >=13.2", wide="__archspec 1.* x86_64_v4"
    )
    project.write(
        """
        WHERE = "echo $HOSTNAME ${{CUDA_VISIBLE_DEVICES:-}} >{output}"
        rule all:
            input: "best", "new", "newer", "overruled", "wide0", "wide1"
        rule best:
            output: "best"
            conda: "new.yaml"
            resources: gpus=1, gpu_capability="8.0"
            shell: WHERE
        rule new:
            output: "new"
            conda: "new.yaml"
            resources: gpus=1, platform="mixed"
            shell: WHERE
        rule newer:
            output: "newer"
            conda: "newer.yaml"
            resources: gpus=1
            shell: WHERE
        rule overruled:
            output: "overruled"
            conda: "new.yaml"
            resources: gpus=1, platform="stale", ignore_software_needs=True
            shell: WHERE
        rule wide:
            output: "wide{n}"
            conda: "wide.yaml"
            resources: pack=2
            shell: "echo $HOSTNAME >{output}"
        """
    )
    if is_detached:
        project.run("--sdm", "conda", "--condorssh-detach")
        await_dagman(project)
    output = project.run("--sdm", "conda")
    assert "cannot start" not in output
    places = {
        name: (project / name).read_text().replace(".pool.test", "").replace(REST_OF_ID, "").split()
        for name in ("best", "new", "newer", "overruled", "wide0", "wide1")
    }
    assert places == {
        "best": ["h200", OF_H200],
        "new": ["mixed", "GPU-03"],
        "newer": ["flat", "GPU-21"],
        "overruled": ["stale", "GPU-11"],
        "wide0": ["stale"],
        "wide1": ["stale"],
    }
    # They might have got there by chance.
    wide = [ad for ad in project.ads() if ad.get("LastRemoteHost") and not ad.get("RequestGPUs")]
    assert {"x86_64-v4" in ad["Requirements"] for ad in wide} == {True}


@pytest.fixture
def with_torch(pool, tmp_path, monkeypatch, software_cache):
    enter_project(pool, tmp_path / "here", monkeypatch)
    build = {
        "torch/__init__.py": "",
        "torch/version.py": "cuda = '13.0'",
        "torch/lib/libtorch_python.so": "\0sm_75 sm_80 sm_90\0",
    }
    tag = "py3-none-manylinux_2_28_x86_64"
    write_files(tmp_path / "site", distribution_files("torch", build, "2.11.0+cu130", tag=tag))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))


@pytest.mark.slow
def test_a_call_gets_the_card_that_its_package_can_use(with_torch, tmp_path):
    script = """
import os
from condorctl_core import CondorExecutor
def card():
    import torch
    return os.environ["CUDA_VISIBLE_DEVICES"]
with CondorExecutor(gpus=1) as executor:
    overruled = executor.options(platform="stale", ignore_software_needs=True)
    print(*(future.result() for future in [executor.submit(card), overruled.submit(card)]))
"""
    write(tmp_path / "here", {"calls.py": script})
    assert call(sys.executable, "calls.py").replace(REST_OF_ID, "").split() == [OF_H200, "GPU-11"]


@pytest.mark.slow
def test_a_script_is_told_what_its_package_needs_and_may_overrule_that(with_torch, tmp_path):
    write(tmp_path / "here", {"train.py": "import torch"})
    arguments = "train.py", "--gpus", 1, "--platform", "stale"

    dry_run = condorctl("submit", *arguments, "--dry-run")
    assert "torch 2.11.0+cu130 needs a GPU of capability 7.5 or more" in dry_run.stderr
    assert "(Capability < 10.0)" in dry_run.stdout

    queued = condorctl("submit", *arguments)
    reason = (
        "stale.pool.test cannot run its software: torch 2.11.0+cu130 needs a driver for CUDA 13"
    )
    assert reason in " ".join(queued.stderr.split())
    larger = condorctl("resubmit", queued.stdout.strip(), "--memory", "3GB").stdout.strip()
    why = " ".join(condorctl("why", larger).stdout.split())
    assert reason in why and "NVIDIA H100 (capability 9.0, driver for CUDA 12.4)" in why

    overruled = condorctl("resubmit", larger, re.search(r"`(--[\w-]+)`", why)[1]).stdout.strip()
    condorctl("status", overruled)


@pytest.mark.usefixtures("software_cache")
def test_an_installed_environment_gets_other_builds_or_brings_its_needs(tmp_path, monkeypatch):
    channel, prefix = tmp_path / "channel", tmp_path / "env"
    for name, version, build, needs, is_installed in [
        ("fast", "1", "v4", ["__archspec 1.* x86_64_v4"], True),
        ("fast", "1", "v1", [], False),
        ("fast", "2", "v1", [], False),
        ("kernels", "1", "cuda13", ["__cuda >=13"], True),
        ("kernels", "1", "cuda12", ["__cuda >=12"], False),
    ]:
        file = add_conda_package(channel, name, {f"bin/{name}": ""}, version, needs, build=build)
        record = {"name": name, "url": file.as_uri(), "depends": needs, "files": [f"bin/{name}"]}
        if is_installed:
            write_files(prefix, {f"conda-meta/{name}.json": json.dumps(record), f"bin/{name}": ""})

    def needed(**variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            laptop.forget()
            twin = environment_at(prefix).layers(["fast", "kernels"], Uses(), cuda=True)[0]
            return {each.value for each in binding(twin.build("X86_64").prerequisites)}

    assert needed() == {"7.5", "13.0"}
    assert needed(CONDA_OVERRIDE_ARCHSPEC="zen4") == {"7.5", "13.0", "x86_64-v4"}
    assert needed(CONDA_OVERRIDE_CUDA="12.2") == {"5.0", "12.0"}
    # A newer version is no replacement.
    index = json.loads((channel / "linux-64/repodata.json").read_text())
    del index["packages"]["fast-1-v1.tar.bz2"]
    (channel / "linux-64/repodata.json").write_text(json.dumps(index))
    assert needed(CONDA_OVERRIDE_ARCHSPEC="haswell") == {"7.5", "13.0", "x86_64-v4"}


SLOTS = {
    "h200": (H200 / "slot-ad.txt").read_text().strip(),
    "old": 'has_sse4_2 = true\nhas_avx = true\nOpSysAndVer = "CentOS7"',
    "haswell": 'has_sse4_2 = true\nhas_avx = true\nhas_avx2 = true\nOpSysAndVer = "Rocky9"',
    "masked": 'Microarch = "x86_64-v2"\nhas_avx2 = true\nOpSysAndVer = "Gentoo2"',
    "flat": "CUDACapability = 7.0\nCUDAMaxSupportedVersion = 12040\nAvailableGPUs = {GPUs_a}",
    "bare": "AvailableGPUs = {GPUs_a}",
    "silent": 'AvailableGPUs = {GPUs_a}\nGPUs_a = [DeviceName = "MIG 1g.5gb"]',
    "amd": "AvailableGPUs = {GPUs_a}\nGPUs_a = [Capability = 9.0; Rocm = 1]",
    "b200": "AvailableGPUs = {GPUs_a}\nGPUs_a = [Capability = 10.0; MaxSupportedVersion = 13000]",
    "t4": "AvailableGPUs = {GPUs_a}\nGPUs_a = [Capability = 7.5; MaxSupportedVersion = 12080]",
}


@pytest.mark.newest
def test_htcondor_and_the_balancer_agree_on_each_kind_of_node(pool):
    common = 'MyType = "Machine"\nState = "Unclaimed"\nOpSys = "LINUX"\nCpus = 1\nGPUs = 1'
    ads = (
        f'Name = "slot1@{name}"\nMachine = "{name}"\n{common}\n{ad}\n\n'
        for name, ad in SLOTS.items()
    )
    pool.path("/tmp/unlike.ads").write_text("".join(ads))
    status = "condor_status -ads /tmp/unlike.ads"
    with AccessPoint(pool.config(setup_command="PATH=/tmp/unlike:$PATH")) as access_point:
        wrapper = pool.path("/tmp/unlike/condor_status")
        write_files(wrapper.parent, {wrapper.name: f'#!/bin/sh\nexec /usr/bin/{status} "$@"'})
        wrapper.chmod(0o755)
        machines = query_machines(access_point)
    undescribed = {"old", "haswell", "masked", "bare", "flat"}
    for kind, value, on_undescribed_cards, expected in [
        (Kind.CAPABILITY, "7.5", False, {"h200", "silent", "b200", "t4"}),
        (Kind.CAPABILITY_BELOW, "10.0", False, {"h200", "silent", "t4"}),
        (Kind.CUDA, "12.9", False, {"h200", "silent", "b200"}),
        (Kind.CAPABILITY, "7.5", True, undescribed - {"flat"}),
        (Kind.CUDA, "12.4", True, undescribed),
        (Kind.PROCESSOR, "x86_64-v2", False, {"h200", "old", "haswell", "masked"}),
        (Kind.PROCESSOR, "AVX", False, {"h200", "old", "haswell"}),
        (Kind.PROCESSOR, "x86_64-v3", False, {"h200", "haswell"}),
        (Kind.PROCESSOR, "x86_64-v4", False, {"h200"}),
        (Kind.GLIBC, "2.34", False, SLOTS.keys() - {"old"}),
        (Kind.GLIBC, "2.35", False, SLOTS.keys() - {"old", "haswell"}),
    ]:
        request = Request(gpus=GpuRequest(1), prerequisites=(Prerequisite(kind, value, "a 1"),))
        commands = with_conditions({}, request, on_undescribed_cards)
        condition = commands.get("requirements", "").replace("TARGET.", "")
        condition = condition or f"countMatches({commands['require_gpus']}, AvailableGPUs) > 0"
        by_htcondor = pool.shell(f"{status} -af Machine -constraint {shlex.quote(condition)}")
        needs = Needs.of(request)._replace(on_undescribed_cards=on_undescribed_cards)
        by_us = {machine.name for machine in machines if needs.fit(machine)}
        assert by_us == set(by_htcondor.split()) == expected, (kind, value)
