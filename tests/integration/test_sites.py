"""Work on nodes like those of real sites."""

import subprocess

import pexpect
import pytest

from support.cli import EXECUTABLE, condorctl, enter_project, submitted, write
from support.example import copy_example
from support.pool import Pool, wait_for
from support.software import share_software_cache
from support.workflow import Project

WHAT_A_JOB_SEES = {
    "ospool": ["xfs", "relatime", "/var/image", "CET"],
    "volumes": ["ext4", "noatime", "no-image", "CET"],
}
LOOK_AROUND = """
rule look_around:
    output: "seen"
    shell: '''
        (findmnt -nfo FSTYPE -T .; findmnt -nfo OPTIONS -T . | grep -o '[a-z]*atime'
        echo ${{APPTAINER_CONTAINER-no-image}} $(date -d @0 +%Z); pwd -P) >{output}'''
"""


@pytest.fixture(params=["ospool", pytest.param("volumes", marks=pytest.mark.slow)])
def site(request):
    with Pool(POOL_SITE=request.param, POOL_NODES="gpu1|8|32000|X86_64|1|T4|7.5|14931") as pool:
        yield pool


@pytest.fixture
def example(site, tmp_path):
    share_software_cache()
    project = Project(tmp_path / "top", site, tmp_path / "pool.yaml")
    copy_example(project)
    return project


def test_the_example_finds_the_swapped_sample(site, example):
    with (example / "Snakefile").open("a") as snakefile:
        snakefile.write(LOOK_AROUND)
    example.run("results/nearest.tsv", "seen", env={"TZ": "Europe/Berlin"})
    assert "soil_3\tgut_1\t" in (example / "results/nearest.tsv").read_text()
    assert (example / "seen").read_text().split() == [
        *WHAT_A_JOB_SEES[site.site],
        str(example.folder),
    ]
    login = ["ssh", "-F", site.folder / "ssh_config", "pool", "sh -c 'echo $BASH'"]
    assert subprocess.check_output(login, text=True).endswith("/sh\n")


@pytest.mark.slow
@pytest.mark.parametrize("is_detached", [False, True])
def test_the_whole_example_gives_the_local_result(example, is_detached):
    expected = example.files_of_a_local_run("results/nearest.tsv")
    if is_detached:
        example.run("--sdm", "conda", "--condorssh-detach")
        wait_for(lambda: not example.queue(), "the DAG to end", seconds=280)
    example.run("--sdm", "conda")
    files = example.files()
    assert all(files[name] == own for name, own in expected.items() if "/logs/" not in name)
    assert "<svg" in (example / "results/distances.svg").read_text()


@pytest.mark.slow
def test_a_running_jobs_checkpoint_is_pulled(site, tmp_path, monkeypatch):
    enter_project(site, tmp_path / "here", monkeypatch)
    write(tmp_path / "here", {"train.sh": "echo 1 >state; touch /mnt/saved; sleep 600"})
    job = submitted("train.sh", "--checkpoint-file", "state")
    wait_for((site.folder / "shared/saved").exists, "the job")
    condorctl("pull", job, "--local-out", "live", check=False)
    assert [file.read_text() for file in tmp_path.glob("here/live/**/state")] == ["1\n"]


@pytest.mark.slow
def test_a_shell_in_a_running_job_has_the_laptops_paths(site, example, monkeypatch):
    example.write('rule a:\n    output: "out"\n    shell: "touch /mnt/up; sleep 600"')
    monkeypatch.setenv("CONDORCTL_CONFIG", str(example.config_file))
    with example.start():
        wait_for((site.folder / "shared/up").exists, "the job")
        arguments = ["shell", "a", "--", "echo in $(pwd -P); seq 30000; exit 7"]
        with pexpect.spawn(str(EXECUTABLE), arguments, cwd=example.folder, timeout=120) as shell:
            shell.expect_exact(f"in {example.folder}")
            assert b"copy" not in shell.before
            # In a container, HTCondor would drop what it has not passed on when the shell ends.
            assert b"\n30000\r" in shell.read()
            assert shell.wait() == 7
