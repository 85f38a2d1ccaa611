import pytest

from condorctl_core.errors import TaskError
from condorctl_core.model.task import GpuRequest
from snakemake_executor_plugin_condorssh.rules.resources import (
    environment,
    in_our_names,
    known,
    may_use_gpu,
    of_group,
    remarks,
    to_request,
)


@pytest.mark.parametrize(
    ("resources", "field", "value"),
    [
        ({"_cores": 0}, "cpus", 1),
        ({"mem_mb": "<TBD>"}, "memory_mb", None),
        ({"mem_mb": 1, "request_memory": "1.5GB"}, "memory_mb", 1536),
        ({"request_memory": "4GB", "htcondor_request_mem_mb": 8192}, "memory_mb", 8192),
        ({"request_memory": "Cpus * 2000"}, "submit_commands", {"request_memory": "Cpus * 2000"}),
        ({"request_disk": 2048}, "disk_mb", 2),
        ({"runtime": 90}, "runtime_seconds", 5400),
        ({"runtime": 90, "allowed_execute_duration": 60}, "runtime_seconds", 60),
        ({"gpu": "2"}, "gpus", GpuRequest(2)),
        ({"gpus": 0, "gpu_model": "T4"}, "gpus", GpuRequest()),
        ({"gpu_model": "A100, H100"}, "gpus", GpuRequest(1, ("A100", "H100"))),
        ({"gpus_minimum_memory": "8GB", "gpu_mem_mb": 1}, "gpus", GpuRequest(1, (), 8192)),
        (
            {"gpus_minimum_runtime": "12.4"},
            "submit_commands",
            {"require_gpus": "MaxSupportedVersion >= 12040"},
        ),
        ({"htcondor_submit_rank": "a", "rank": "b"}, "submit_commands", {"rank": "b"}),
    ],
)
def test_a_resource_becomes(resources, field, value):
    assert getattr(to_request(known(resources)), field) == value


@pytest.mark.parametrize("name", ["gpus", "request_memory", "runtime", "pack", "gpu_capability"])
def test_a_bad_value_names_its_resource(name):
    with pytest.raises(TaskError, match=f"`{name}`: '4 bananas'"):
        to_request({name: "4 bananas"})


@pytest.mark.parametrize("text", ["A='x y' B=", "\"A='x y' B=\"", "A=x y;B="])
def test_both_syntaxes_of_environment(text):
    assert environment({"environment": text}) == {"A": "x y", "B": ""}


def asked(guessed=(), **resources):
    return to_request(in_our_names(known({"_cores": 1} | resources), guessed))


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [
        ({"gres": "gpu"}, GpuRequest(1)),
        ({"gres": "gpu:0"}, GpuRequest()),
        ({"gres": "none"}, GpuRequest()),
        ({"gres": "'gpu:2'"}, GpuRequest(2)),
        ({"gres": "gpu:2080ti"}, GpuRequest(1, ("2080ti",))),
        ({"gres": "gpu:a100_1g.5gb:2"}, GpuRequest(2, ("a100_1g.5gb",))),
        ({"gres": "tmpspace:10G,gres/gpu:a100:1,gpu:t4:2"}, GpuRequest(3, ("a100", "t4"))),
        ({"gres": "gpu:a100:1,gpu:1"}, GpuRequest(2)),
        ({"gres": "gpumem:10G"}, GpuRequest()),
        ({"gres": "mps:50"}, GpuRequest(1)),
        ({"gres": "gpu:2", "gpu": 0}, GpuRequest(2)),
        ({"gres": "gpu:2", "gpus": 0}, GpuRequest()),
        ({"gres": "gpu:t4:2", "gpu": 1}, GpuRequest(1, ("t4",))),
        ({"gres": "gpu:t4:2", "gpu_model": "A100"}, GpuRequest(2, ("A100",))),
        ({"slurm_extra": "'--gres=gpu:2 --qos=long'"}, GpuRequest(2)),
        ({"slurm_extra": "--exclusive --gres gpu:t4:1"}, GpuRequest(1, ("t4",))),
        ({"slurm_extra": "--comment 'no --gpus=1'"}, GpuRequest()),
        ({"slurm_extra": "-G2", "gres": "gpu:1"}, GpuRequest(2)),
        ({"slurm_extra": "--gpus-per-node=a100:4"}, GpuRequest(4, ("a100",))),
        ({"slurm_extra": "--gpus-per-task=2", "tasks": 3}, GpuRequest(6)),
    ],
)
def test_slurms_gpus(resources, gpus):
    assert asked(**resources).gpus == gpus


@pytest.mark.parametrize(
    ("resources", "cpus", "memory"),
    [
        ({"gres": "gpu:1", "cpus_per_task": 3, "mem_mb_per_cpu": 3000}, 3, 9000),
        ({"_cores": 4, "mem_mb_per_cpu": 100}, 4, 400),
        ({"_cores": 2, "cpus_per_task": 4}, 4, None),
        ({"_cores": 8, "cpus_per_task": 2}, 8, None),
        ({"_cores": 2, "cpus_per_task": -1}, 2, None),
        ({"cpus_per_task": 4, "request_cpus": 2, "mem_mb_per_cpu": "1G"}, 2, 2048),
        ({"gpu": 2, "cpus_per_gpu": 4}, 8, None),
        ({"gpu": 2, "cpus_per_gpu": 4, "cpus_per_task": 3}, 3, None),
        ({"cpus_per_gpu": 4}, 1, None),
        ({"gpu": 2, "tasks": 3}, 6, None),
        ({"gpu": 2, "tasks": 3, "tasks_per_gpu": 2}, 4, None),
        ({"gpu": 2, "tasks": 4, "mpi": "mpiexec"}, 4, None),
        ({"tasks": 4, "cpus_per_task": 2, "mem_mb_per_cpu": 10}, 8, 80),
        ({"tasks": 9, "nodes": 2, "mpi": "mpiexec"}, 5, None),
        ({"tasks_per_node": 3, "nodes": 2, "_cores": 2}, 6, None),
        ({"nodes": "1:ppn=4", "tasks": "a,b"}, 1, None),
        ({"mem_mb_per_cpu": 3000, "mem_mb": 500}, 1, 500),
        ({"mem_mb_per_cpu": 3000, "request_memory": "1GB"}, 1, 1024),
        ({"mem_mb_per_cpu": 300, "mem_mb": 1000, "guessed": {"mem_mb"}}, 1, 300),
        ({"mem_mb_per_cpu": 0, "mem_mb": 1000, "guessed": {"mem_mb"}}, 1, 1000),
        ({"slurm_extra": "-c 2 --mem=4G", "cpus_per_task": 8}, 2, 4096),
        ({"slurm_extra": "--gpus=2 --mem-per-gpu=1G"}, 1, 2048),
    ],
)
def test_slurms_cpus_and_memory(resources, cpus, memory):
    request = asked(**resources)
    assert (request.cpus, request.memory_mb) == (cpus, memory)


@pytest.mark.parametrize(
    ("time", "minutes"),
    [("90", 90), ("5:30", 6), ("1:30:00", 90), ("1-2", 1560), ("1-0:30", 1470), ("0-1:0:1", 61)],
)
def test_slurms_times(time, minutes):
    assert asked(slurm_extra=f"--time={time}").runtime_seconds == 60 * minutes
    assert asked(slurm_extra=f"-t {time}", runtime=1).runtime_seconds == 60


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("gres", text) for text in ("gpu:a100:two", "gpu:1G", "gpu=1", "gpu:-1", "gpu:1,", 2)),
        *(("slurm_extra", text) for text in ("--gres", "--gpus=x", "--time=soon", "--qos='a")),
        ("cpus_per_task", "many"),
        ("mem_mb_per_cpu", "4 bananas"),
    ],
)
def test_a_bad_slurm_value_names_its_resource(name, value):
    with pytest.raises(TaskError, match=f"resource `{name}`: "):
        asked(**{name: value})


def test_a_group_adds_up_what_its_members_ask_for():
    slurm = {"_cores": 1, "cpus_per_task": 2, "mem_mb_per_cpu": 300, "mem_mb": 1000}, {"mem_mb"}
    ours = {"_cores": 3, "mem_mb": 50}, ()
    merged = {"_cores": 5, "cpus_per_task": 4, "mem_mb_per_cpu": 600, "mem_mb": 2050}
    request = to_request(of_group(merged, [[slurm, slurm, ours], [ours]]))
    assert (request.cpus, request.memory_mb) == (7, 1250)
    capped = {"_cores": 4, "mem_mb": 60}
    assert of_group(capped, [[ours, ours]]) == capped


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"slurm_account": "a", "constraint": "avx"}, "of `slurm_account`, `constraint`, so"),
        ({"gres": "gpu:1,lscratch:10"}, "of `gres=lscratch:10`, so"),
        ({"slurm_extra": "--mail-user me --gpus=1"}, "of `slurm_extra=--mail-user`, so"),
        ({"nodes": 2}, "one node's share"),
        ({"mpi": "srun", "tasks": 2}, "no Slurm on the nodes"),
        ({"mem_mb": 1, "mem_mb_per_cpu": 1}, "`mem_mb` wins"),
    ],
)
def test_what_slurms_names_do_not_get_is_said(resources, words):
    [remark] = remarks(resources, guessed=())
    assert words in remark


def test_what_has_a_counterpart_gets_no_remark():
    resources = {"gres": "gpu:1", "nodes": 1, "mem_mb_per_cpu": 1, "mem_mb": 1}
    assert list(remarks(resources, guessed={"mem_mb"})) == []


def test_whether_a_rule_may_use_a_gpu():
    yes = {"gpus": ...}, {"gres": ...}, {"gres": "gpu:1"}, {"slurm_extra": "--gpus=1"}
    no = {"gpus": 0}, {"gres": "tmpspace:1G", "cpus_per_task": ...}, {"slurm_extra": ...}
    assert all(map(may_use_gpu, yes))
    assert not any(map(may_use_gpu, no))
