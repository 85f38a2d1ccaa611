"""HTCondor's own reason reaches the user, and nothing is started again without a bound."""

import re
import shutil

import pytest

from support import images
from support.cli import condorctl, enter_project, submitted, write
from support.pool import wait_for

BREAK_PLUGIN = (
    'htcondor_submit_transfer_plugins="broken=/bin/false", '
    'htcondor_submit_transfer_input_files="broken://file"'
)
TROUBLES = f"""
    rule all:
        input: "image", "plugin", "saving", "capped"
    rule image:
        output: touch("image")
        container: "truncated.sif"
        shell: "true"
    rule plugin:
        output: touch("plugin")
        resources: {BREAK_PLUGIN}
        shell: "true"
    rule saving:
        output: touch("saving")
        resources: {BREAK_PLUGIN}, checkpoint_exit_code=85
        shell: "true"
    rule capped:
        output: "capped"
        shell: "head -c 9M /dev/zero >capped"
    """
WORDS = {
    "image": r"Singularity test failed.*FATAL.*\n(.*\n)?Check that `apptainer exec",
    "plugin": r"file transfer plugin.*\nCheck that the nodes can fetch that URL",
    "saving": r"file transfer plugin.*\nCheck that the nodes can fetch that URL",
    "capped": r"max=5 MB.*\nCompress the outputs",
}
OPTIONS = ("--sdm", "apptainer", "--keep-going")


@pytest.fixture(scope="module")
def running_pool():
    settings = "MAX_TRANSFER_OUTPUT_MB = 5\nCONTAINER_IMAGES_COMMON_BY_DEFAULT = True\n"
    with images.container_pool() as pool, pool.configured(settings):
        yield pool


@pytest.fixture
def troubled(project):
    project.write(TROUBLES, {"truncated.sif": images.busybox_image().read_bytes()[:100_000]})
    return project


@pytest.mark.slow
@pytest.mark.newest
def test_a_run_fails_soon_and_with_the_cause(troubled):
    troubled.configure(node_retries=1)
    output = troubled.run(*OPTIONS, succeeds=False)
    for rule, words in WORDS.items():
        assert re.search(rf"Rule {rule} .*{words}", output), output
    assert [len(troubled.ads(rule)) for rule in WORDS] == [2, 2, 2, 1]
    assert troubled.queue() == []

    advised = re.search(r"`(htcondor_submit_\w+=\S+)` in a rule", output)[1]
    troubled.run("capped", "--set-resources", f"capped:{advised}")
    assert (troubled / "capped").stat().st_size == 9 * 2**20


def test_a_dag_ends_by_itself_and_says_why(troubled):
    troubled.configure(node_retries=0)
    output = troubled.run("--condorssh-detach", *OPTIONS)
    wait_for(lambda: not troubled.queue(), "the end of the DAG")
    why = condorctl("why", re.search(r"condorctl-core rm (\w+)", output)[1]).stdout
    output = troubled.run(*OPTIONS, succeeds=False)
    for rule, words in WORDS.items():
        assert re.search(rf"{rule} was stopped.*{words}", why), why
        assert re.search(rf"Rule {rule} .*{words}", output), output
    assert len(troubled.ads()) == 1 + len(WORDS)


@pytest.mark.slow
def test_a_submitted_job_is_held_and_gets_another_try_when_released(pool, tmp_path, monkeypatch):
    enter_project(pool, tmp_path / "here", monkeypatch, node_retries=0)
    write(tmp_path / "here", {"truncated.sif": "no image"})
    # Its own policy must not displace ours. Naming the node lets it start there again at once.
    own = ("--set", "periodic_hold=false", "--platform", "cpu1")
    job = submitted("/bin/true", "--container", "truncated.sif", *own)
    starts = []
    for _ in range(2):
        said = condorctl("status", job, check=False).stdout
        assert re.search(rf"is on hold, its container did not start .*{WORDS['image']}", said)
        starts.append(pool.queue(f"ClusterId == {job}")[0]["NumShadowStarts"])
        condorctl("release", job)
    assert starts[0] < starts[1]


@pytest.mark.newest
def test_jobs_that_share_an_image_all_start_where_images_are_common(project):
    project.write(
        """
        rule all:
            input: expand("{n}.txt", n=range(3))
        rule inside:
            output: "{n}.txt"
            container: "busybox.sif"
            shell: "cp /in-the-image {output}"
        """
    )
    shutil.copy(images.busybox_image(), project.folder)
    project.run(*OPTIONS)
    assert [(project / f"{n}.txt").read_text() for n in range(3)] == ["inside\n"] * 3
    assert len({ad["ClusterId"] for ad in project.ads()}) == 1
