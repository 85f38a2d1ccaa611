"""Rule resources reach the job ad, and GPU jobs reach the best free cards."""

from collections import Counter

import pytest

from support.pool import wait_for


def await_idle_gpus(pool):
    query = "condor_status -constraint PartitionableSlot -af GPUs | tr -d '\\n'"
    wait_for(lambda: sum(int(n) for n in pool.admin(query) if n.isdigit()) == 7, "idle GPUs")


def test_standard_and_official_resources_are_in_the_ad(project):
    project.configure(
        extra_submit_attributes={"Production": True, "Project": 'a "b" $(c)'},
        runtime_attribute={"name": "Flavour", "classes": {"short": "1h", "long": "8h"}},
    )
    project.write(
        """
        rule all:
            input: "standard", "official", "plain", "wide", "slurm", "second1", "second2"
        rule standard:
            output: touch("standard")
            threads: 2
            resources: mem_mb=3000, disk_mb=5000, runtime=90, gpu=1
            shell: "test -n $CUDA_VISIBLE_DEVICES"
        rule official:
            output: "official"
            resources:
                mem_mb=100, request_memory="1GB", request_disk="2GB", request_gpus=1, gpus=2,
                require_gpus="Capability < 8", requirements="Cpus > 0", rank="Memory",
                classad_Sample="x y", classad_Number=3, htcondor_submit_MY__Flag=True,
                environment="A='b c' D=e", job_wrapper="wrapper.sh", input="stdin.txt",
                htcondor_transfer_input_files=".secret", htcondor_transfer_output_files="extra/x",
            shell: 'echo "$A $D" | cat - .secret >{output}; cat >extra/x'
        rule plain:
            output: touch("plain")
            shell: "true"
        rule slurm:
            output: "slurm"
            resources: gres="gpu:t4:1", cpus_per_task=3, mem_mb_per_cpu=3000, slurm_partition="gpu"
            shell: "echo {threads} $(hostname) >{output}"
        rule first:
            output: "first{n}"
            group: "both"
            resources: cpus_per_task=2, mem_mb_per_cpu=300, slurm_partition="short"
            shell: "touch {output}"
        rule second:
            input: "first1", "first2"
            output: "second1", "second2"
            group: "both"
            resources: mem_mb=100
            shell: "touch {output}"
        rule wide:
            output: "wide"
            threads: 12
            resources: platform="cpu1"
            shell: "echo {threads} $(hostname) >{output}"
        """,
        {".secret": "s", "stdin.txt": "from stdin"},
    )
    output = project.run("--default-resources")
    [standard], [official], [plain] = map(project.ads, ("standard", "official", "plain"))
    names = "RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs"
    assert [standard[name] for name in names] == [2, 3000, 5000 * 1024, 1]
    assert (standard["AllowedExecuteDuration"], standard["Flavour"]) == (5400, "long")
    assert [official[name] for name in names] == [1, 1024, 2048 * 1024, 1]
    assert official["LastRemoteHost"].endswith("@t4.pool.test")
    assert (official["Sample"], official["Number"], official["Flag"]) == ("x y", 3, True)
    assert (project / "official").read_text() == "b c e\ns"
    assert (project / "extra/x").read_text() == "from stdin"
    assert output.count("`job_wrapper` is ignored") == 1
    assert (plain["Production"], plain["Project"]) == (True, 'a "b" $(c)')
    assert plain["RequestDisk"] == 2048 * 1024, "Snakemake's guess of 50 GB must not count"
    assert (project / "wide").read_text() == "12 cpu1.pool.test\n"

    [slurm], [group] = project.ads("slurm"), project.ads("both")
    assert [slurm[name] for name in names] == [3, 9000, 2048 * 1024, 1]
    assert (project / "slurm").read_text() == "1 t4.pool.test\n"
    assert (group["RequestCpus"], group["RequestMemory"]) == (4, 1200)
    assert output.count("no counterpart of `slurm_partition`") == 1


def test_four_gpu_jobs_take_both_a100s_and_two_t4s(project):
    project.write(
        """
        rule all:
            input: expand("{n}.txt", n=range(4))
        rule train:
            output: "{n}.txt"
            resources: gpus=1
            shell: "hostname >{output}"
        """
    )
    await_idle_gpus(project.pool)
    project.run()
    nodes = Counter((project / f"{n}.txt").read_text().strip() for n in range(4))
    assert nodes == {"a100.pool.test": 2, "t4.pool.test": 2}
    assert {ad["RequestMemory"] for ad in project.ads()} == {2048}


@pytest.mark.slow
def test_gpus_by_property_and_a_pin_that_expires(project):
    project.configure(gpu_pin="2s")
    project.write(
        """
        rule all:
            input: "model", "memory", "capability", "elsewhere"
        rule model:
            output: "model"
            resources: gpu_model="V100,T4"
            shell: "hostname >{output}"
        rule memory:
            output: "memory"
            resources: gpus=1, gpu_mem_mb=40000
            shell: "hostname >{output}"
        rule capability:
            output: "capability"
            resources: gpus=1, gpu_capability="8.0"
            shell: "hostname >{output}"
        rule elsewhere:
            output: "elsewhere"
            resources: gpus=1
            shell: "hostname >{output}"
        """
    )
    await_idle_gpus(project.pool)
    project.run("model", "memory", "capability")
    nodes = [
        (project / name).read_text().split(".")[0] for name in ("model", "memory", "capability")
    ]
    assert nodes == ["t4", "a100", "a100"]

    # The balancer cannot know that this site keeps the job off the A100s.
    await_idle_gpus(project.pool)
    project.configure(gpu_pin="2s", submit_commands={"requirements": 'Machine != "a100.pool.test"'})
    project.run("elsewhere")
    assert (project / "elsewhere").read_text() == "t4.pool.test\n"


@pytest.mark.parametrize("limit", [("--jobs", 1), ("--resources", "licences=1")])
def test_limits_and_priorities_hold(project, limit):
    project.write(
        """
        rule all:
            input: "1.txt", "2.txt", "3.txt"
        for n in 1, 3, 2:
            rule:
                name: f"priority_{n}"
                output: f"{n}.txt"
                priority: n
                resources: licences=1
                shell: "touch {output}"
        """
    )
    project.run(*limit)
    ads = project.ads()
    assert [(ad["JobPrio"], ad["ProcId"]) for ad in ads] == [(3, 0), (2, 0), (1, 0)]


def test_a_request_that_nothing_matches_gets_a_warning_and_waits(project):
    project.write(
        """
        rule train:
            output: "model"
            resources: gpu_model="H100"
            shell: "touch {output}"
        """
    )
    with project.start() as snakemake:
        snakemake.await_text("train is job")
        assert "train cannot start now" in snakemake.output()
        assert "H100" in snakemake.output().partition("cannot start now")[2]
        assert [ad["JobStatus"] for ad in project.queue()] == [1]
        assert snakemake.poll() is None
