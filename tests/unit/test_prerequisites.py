"""What is read from packages, and what is said when no machine can run them."""

import json
from dataclasses import replace

import pytest

from condorctl_core.condor.balancer import place
from condorctl_core.condor.gpus import Card
from condorctl_core.condor.matching import unmet_condition
from condorctl_core.condor.slots import Capacity, Machine, Slot
from condorctl_core.condor.submit import job_commands
from condorctl_core.model.config import Config
from condorctl_core.model.prepared import Submission
from condorctl_core.model.prerequisites import Kind, Prerequisite, binding
from condorctl_core.model.task import GpuRequest, Request
from condorctl_core.software.builds.tree import Tree
from condorctl_core.software.packing import signs
from support.software import distribution_files

CONFIG = Config(transport="local")
LINUX = '; platform_system == "Linux"'
CUDA_13 = {"cuda": "13.0", "capability": "7.5"}
CUDA_12 = {"cuda": "12.0", "capability": "5.0"}


def wheel(name, version="1.0", files=None, **options):
    files = distribution_files(name, files or {}, version, **options)
    return {f"lib/python3.12/site-packages/{path}": text for path, text in files.items()}


def torch(version, cuda, cards, **options):
    files = {
        "torch/version.py": f"__all__ = ['debug', 'cuda', 'hip']\ncuda: Optional[str] = {cuda!r}\n",
        "torch/lib/libtorch_python.so": f"\0is_sm_90_or_later\0sm_90\0{cards}\0/torch/csrc\0",
    }
    return wheel("torch", version, files, **options)


def tensorflow(*cards):
    facts = [("cuda_compute_capabilities", list(cards)), ("cuda_version", "12.5.1")]
    return wheel("tensorflow", "2.19", {"tensorflow/python/platform/build_info.py": repr(facts)})


def conda(name, version, *depends):
    record = {"name": name, "version": version, "depends": depends}
    return {f"conda-meta/{name}-{version}-0.json": json.dumps(record)}


def needed(tmp_path, files, machine="x86_64"):
    with Tree(tmp_path) as tree:
        for path, text in files.items():
            tree.write(path, text.encode())
        return binding(signs.in_tree(tree, machine))


@pytest.mark.parametrize(
    ("files", "package", "expected"),
    [
        (
            torch("2.14.1", "13.0", "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120")
            | wheel("nvidia_cuda_runtime", "13.0.96"),
            "torch 2.14.1",
            CUDA_13 | {"capability below": "13.0"},
        ),
        (
            # CUDA 13's libraries are left over from the build that it has replaced.
            torch("2.9.1+cu126", "12.6", "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90 sm_90a")
            | wheel("nvidia_cublas", "13.1.1"),
            "torch 2.9.1+cu126",
            CUDA_12 | {"capability below": "10.0"},
        ),
        (
            torch("2.7.1+cu128", "12.8", "sm_75 sm_80 sm_90 sm_100 sm_120 compute_120"),
            "torch 2.7.1+cu128",
            {"cuda": "12.0", "capability": "7.5"},
        ),
        (torch("2.13.0+cpu", None, ""), "", {}),
        (
            # As on a Mac, whose build names what that for Linux needs.
            torch("2.11.0", None, "", requires=[f"cuda-toolkit[cublas]==13.0.2{LINUX}"]),
            "torch 2.11.0",
            CUDA_13,
        ),
        (
            tensorflow("sm_60", "sm_70", "sm_89", "compute_90"),
            "tensorflow 2.19",
            {"cuda": "12.0", "capability": "6.0", "processor": "AVX"},
        ),
        (wheel("pyg_lib", "0.4+pt25cu118"), "pyg-lib", {"cuda": "11.0", "capability": "3.5"}),
        (wheel("cupy_cuda12x", "13.6.0"), "cupy-cuda12x", CUDA_12),
        (wheel("jax_cuda13_plugin", "0.8"), "jax-cuda13-plugin", CUDA_13),
        (wheel("xgboost", requires=[f"nvidia-nccl-cu12{LINUX}"]), "xgboost", CUDA_12),
        (wheel("nvidia_cuda_runtime_cu12", "12.9.79"), "nvidia-cuda-runtime-cu12", CUDA_12),
        (wheel("frames", requires=["cudf-cu12; extra == 'gpu'", "cuda-toolkit>=12"]), "", {}),
        (wheel("nvidia_ml_py", "13.580") | wheel("nvidia_cufft", "12.0"), "", {}),
        (wheel("nvidia_cublas", "0.0.1.dev5") | wheel("docu12"), "", {}),
        (wheel("polars_runtime_32"), "polars-runtime-32", {"processor": "x86_64-v3"}),
        (wheel("polars_runtime_32") | wheel("polars_runtime_compat"), "", {}),
        (wheel("polars", "1.9.0"), "polars", {"processor": "x86_64-v3"}),
        (wheel("polars", "1.34.0"), "", {}),
        (wheel("fast", tag="cp312-cp312-manylinux_2_34_x86_64"), "fast", {"glibc": "2.34"}),
        (wheel("usual", tag="cp312-cp312-manylinux_2_28_x86_64"), "", {}),
        (
            conda("cupy", "13.6", "cuda-version >=13,<14.0a0", "__glibc >=2.17,<3.0.a0")
            | conda("cuda-version", "13.1"),
            "cupy 13.6",
            CUDA_13,
        ),
        (conda("app", "1", "cuda-version >=12") | conda("cuda-version", "13.1"), "cuda-v", CUDA_13),
        (
            conda("app", "1", "cuda-version >=12.2,<14.0a0") | conda("cuda-version", "13.1"),
            "cuda-version",
            CUDA_13,
        ),
        (conda("_x86_64-microarch-level", "4", "__archspec 1.* icelake"), "", {}),
        (conda("pycolmap", "3", "__cuda >=12.9"), "pycolmap", CUDA_12 | {"cuda": "12.9"}),
        (conda("gromacs", "2025", "__cuda", "cudatoolkit"), "", {}),
        (conda("a", "1", "__archspec 1.* zen4"), "a 1", {"processor": "x86_64-v4"}),
        (conda("a", "1", "_x86_64-microarch-level 4.*"), "a 1", {"processor": "x86_64-v4"}),
        (
            # conda installs the laptop's own level, whatever the packages need.
            conda("a", "1", "_x86_64-microarch-level >=1")
            | conda("_x86_64-microarch-level", "4", "__archspec 1.* icelake"),
            "",
            {},
        ),
    ],
)
def test_what_packages_need(tmp_path, files, package, expected):
    found = needed(tmp_path, files)
    assert {each.kind: each.value for each in found} == expected
    assert all(each.package.startswith(package) for each in found)


def test_other_architectures_have_other_builds(tmp_path):
    only_on_intel = 'nvidia-cublas-cu12; platform_machine == "x86_64"'
    files = torch("2.9.1", None, "", requires=[only_on_intel]) | wheel("jaxlib")
    assert len(needed(tmp_path, files)) == 3
    assert needed(tmp_path, files, "aarch64") == ()


TORCH = (
    Prerequisite(Kind.CAPABILITY, "7.5", "torch 2.11.0"),
    Prerequisite(Kind.CUDA, "13.0", "torch 2.11.0"),
)
REQUEST = Request(memory_mb=1, disk_mb=1, gpus=GpuRequest(1), prerequisites=TORCH)


def machine(name, card, *processors):
    size = Capacity(4, 1000, 1000, (card,))
    return Machine(name, "X86_64", (Slot(size, size),), frozenset(processors))


V100 = machine("v100", Card("Tesla V100", 7.0, 16000, cuda=13000), "x86_64-v2", "x86_64-v3")
T4 = machine("t4", Card("Tesla T4", 7.5, 15000, cuda=13000), "x86_64-v2")
A100 = machine("a100", Card("A100", 8.0, 80000, cuda=12040), "x86_64-v2")


def test_the_balancer_picks_the_best_machine_that_can_run_it():
    for_v3 = replace(REQUEST, prerequisites=(Prerequisite(Kind.PROCESSOR, "x86_64-v3", "a 1"),))
    overruled = replace(REQUEST, ignore_software_needs=True)
    requests = [REQUEST, REQUEST, for_v3, overruled]
    assert place([V100, T4, A100], requests, CONFIG, "X86_64") == ["t4", None, "v100", "a100"]


def test_the_reason_names_the_package_the_cards_and_the_ways_on():
    assert unmet_condition([V100, T4], REQUEST, "X86_64") is None
    assert unmet_condition([V100], replace(REQUEST, gpus=GpuRequest()), "X86_64") is None
    assert unmet_condition([V100, T4], replace(REQUEST, machine="v100"), "X86_64").startswith(
        "v100 cannot run its software: torch 2.11.0 needs a GPU of capability 7.5 or more. On "
        "offer: Tesla V100 (capability 7.0, driver for CUDA 13.0). Use a build of torch for an "
        "older CUDA. To send it there all the same, pass `--ignore-software-needs`"
    )
    together = unmet_condition([V100, A100], REQUEST, "X86_64")
    assert "7.5 or more, and a driver for CUDA 13.0 or newer (NVIDIA's 580)" in together


def commands_of(request, **commands):
    request = replace(request, submit_commands=commands)
    return job_commands(Submission("id", "name", request, ()), CONFIG)


def test_only_a_job_with_a_gpu_asks_for_a_card():
    without_gpu = replace(REQUEST, gpus=GpuRequest())
    assert commands_of(without_gpu) == commands_of(replace(without_gpu, prerequisites=()))
    assert "Capability >= 7.5" in commands_of(without_gpu, request_gpus="1")["require_gpus"]
    assert "require_gpus" not in commands_of(replace(REQUEST, ignore_software_needs=True))


def test_the_users_own_limits_still_hold():
    commands = commands_of(REQUEST, require_gpus="ECCEnabled", gpus_minimum_capability="9.0")
    for condition in "ECCEnabled", "Capability >= 7.5", "Capability >= GPUsMinCapability":
        assert condition in commands["require_gpus"]
