"""Rules with conda environments and images, and files that travel by URL.

The laptop has neither conda nor apptainer.
"""

import hashlib
import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from condorctl_core import Command, Output, PoolFile, Run, Task, TaskOutput
from support import conda_tools, images
from support.cli import condorctl
from support.pool import wait_for
from support.software import add_conda_package
from support.workflow import GATED

CONDA, APPTAINER = ("--sdm", "conda"), ("--sdm", "apptainer")
OTHER_MINOR = "3.13" if sys.version_info.minor == 12 else "3.12"
PYTHON_FACTS = """
    import importlib.util, sys
    with open(snakemake.output[0], "w") as file:
        print("%d.%d" % sys.version_info[:2], bool(importlib.util.find_spec("pandas")), file=file)
    if False:
        import pandas
    """


@pytest.fixture(scope="module")
def node_python():
    prefix = conda_tools.install("python", [f"python={OTHER_MINOR}"], conda_tools.FOR_JOBS)
    return prefix / "bin" / "python"


@pytest.fixture(scope="module")
def running_pool(node_python):
    with images.container_pool(node_python.parents[1]) as pool:
        yield pool


@pytest.fixture(autouse=True)
def bare_laptop(laptop_home, monkeypatch):
    tools = ("conda", "mamba", "apptainer", "singularity")
    folders = [Path(sys.executable).parent, "/usr/bin", "/bin"]
    bare = laptop_home / "bin"
    bare.mkdir()
    for folder in folders[1:]:
        for program in Path(folder).iterdir():
            if program.name not in tools and not os.path.lexists(bare / program.name):
                (bare / program.name).symlink_to(program)
    monkeypatch.setenv("PATH", f"{folders[0]}:{bare}")


@pytest.fixture
def environment(tmp_path):
    """Gives an environment file's text, for a channel in which `greet` prints its version."""
    # Builds are kept between test runs, whose folders may have the same names.
    channel = Path(tempfile.mkdtemp(dir=tmp_path))
    for version in "12":
        add_conda_package(channel, "greet", {"bin/greet": f"#!/bin/sh\necho {version}"}, version)
    add_conda_package(channel, "bulk", {"bulk": random.Random(0).randbytes(1_500_000)})
    return lambda *specs: json.dumps(
        {"channels": [channel.as_uri(), "nodefaults"], "dependencies": specs}
    )


def digest(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def stored(project):
    """The store's larger files. A second upload would give one a new inode."""
    files = project.workdir.glob("store/*/*")
    return {file.name: file.stat().st_ino for file in files if file.stat().st_size > 100_000}


def test_jobs_share_an_environment_until_it_is_edited(project, environment):
    project.write(
        """
        rule all:
            input: expand("{n}.txt", n=range(config["jobs"]))
        rule greet:
            output: "{n}.txt"
            conda: "env.yaml"
            shell: "greet >{output}"
        """,
        {"env.yaml": environment("greet=1", "bulk")},
    )
    assert "greet" in project.run(*CONDA, "--dry-run", "--config", "jobs=2")
    assert not project.workdir.exists()

    output = project.run(*CONDA, "--config", "jobs=2")
    assert [(project / f"{n}.txt").read_text() for n in range(2)] == ["1\n"] * 2
    assert output.count("Building the conda environment env.yaml") == 1, output
    uploaded = stored(project)
    assert "Nothing to be done" in project.run(*CONDA, "--config", "jobs=2")
    assert "Building the" not in project.run(*CONDA, "--config", "jobs=3")
    assert stored(project) == uploaded != {}
    assert len(project.ads()) == 3

    project.write(files={"env.yaml": environment("greet=2")})
    project.run(*CONDA, "--config", "jobs=1")
    assert (project / "0.txt").read_text() == "2\n"


@pytest.mark.slow
def test_software_that_is_on_the_pool_does_not_wait_for_anothers_upload(project, tmp_path):
    channel, names = tmp_path / "channel", ("new", "ready")
    for name in names:
        add_conda_package(channel, name, {name: random.Random(name).randbytes(20_000_000)})
        definition = {"channels": [channel.as_uri(), "nodefaults"], "dependencies": [name]}
        project.write(files={f"{name}.yaml": json.dumps(definition)})
    project.write("rule use:\n output: '{n}.txt'\n conda: '{n}.yaml'\n shell: 'touch {output}'")
    with project.behind_proxy() as proxy:
        project.run("ready.txt", *CONDA)
        (project / "ready.txt").unlink()
        proxy.rate, before = 200_000, proxy.bytes_up
        with project.start("new.txt", "ready.txt", *CONDA) as snakemake:
            wait_for((project / "ready.txt").exists, "the job whose software is there")
            assert proxy.bytes_up - before < 20_000_000
            proxy.rate = None
            assert snakemake.wait(100) == 0


def test_a_failed_solve_is_reported_before_any_job_is_queued(project, environment):
    project.write(
        """
        rule second:
            input: "first"
            output: "second"
            conda: "env.yaml"
            shell: "greet >{output}"
        rule first:
            output: "first"
            shell: "touch {output}"
        """,
        {"env.yaml": environment("greet=3")},
    )
    output = project.run(*CONDA, succeeds=False)
    assert "env.yaml" in output and "greet 3" in output, output
    assert project.ads() == []


def test_each_rule_gets_its_own_software(project, environment):
    project.write(
        """
        rule all:
            input: "own", "borrowed", "default"
        rule own_python:
            output: "own"
            conda: "python.yaml"
            script: "facts.py"
        rule no_python:
            output: "borrowed"
            conda: "greet.yaml"
            script: "greeting.py"
        rule no_environment:
            output: "default"
            shell: "greet >{output}"
        """,
        {
            "python.yaml": f"{{channels: [conda-forge], dependencies: [python={OTHER_MINOR}]}}",
            "greet.yaml": environment("greet=1"),
            "default.yaml": environment("greet=2"),
            "facts.py": PYTHON_FACTS,
            "greeting.py": "from snakemake.shell import shell\nshell('greet >{snakemake.output}')",
        },
    )
    project.configure(default_conda=str(project / "default.yaml"))
    project.run(*CONDA)
    assert (project / "own").read_text() == f"{OTHER_MINOR} False\n"
    assert (project / "borrowed").read_text() == "1\n"
    assert (project / "default").read_text() == "2\n"


@pytest.mark.slow
def test_the_nodes_own_python(project, node_python):
    project.write(
        """
        rule all:
            input: "script", "command"
        rule script:
            output: "script"
            script: "facts.py"
        rule command:
            output: "command"
            shell: "python -c 'import sys; print(sys.prefix)' >{output}"
        """,
        {"facts.py": PYTHON_FACTS},
    )
    project.configure(python=str(node_python))
    project.run()
    assert (project / "script").read_text() == f"{OTHER_MINOR} False\n"
    assert (project / "command").read_text() == f"{node_python.parents[1]}\n"
    assert all(file.stat().st_size < 5e6 for file in project.workdir.glob("store/*/*"))


def test_an_image_needs_only_bash_and_busybox(project):
    names = ["two words", "-dash", "ünï", "line\nend", "back\\slash", "q'uo\"te", "*", "n" * 200]
    project.write(
        """
        container: "busybox.sif"
        rule listed:
            input: "copy"
            output: "list.txt"
            shell: "cat {input}/deep/* | sort >{output}; {input}/tool >>{output}"
        rule copied:
            input: folder="in", large="large"
            output: directory("copy")
            log: "copy log"
            shell:
                "cp -r {input.folder} {output}; cp {input.large} {output}; mkdir {output}/empty; "
                "ln -s tool {output}/link; yes | head -n 1 >{log:q} || true"
        """,
        {f"in/deep/{name}": f"{name}\n" for name in (*names, *map(str, range(30)))}
        | {"in/tool": "#!/bin/sh\necho tool", "in/twin": "0\n", "large": bytes(2_000_000)},
    )
    shutil.copy(images.busybox_image(), project / "busybox.sif")
    project.compare(*APPTAINER, local_arguments=(), env={"LC_ALL": "C"})
    assert [ad["ContainerImage"] for ad in project.ads()] == ["image.sif"] * 2


@pytest.mark.slow
def test_a_default_image_serves_rules_with_none(project):
    project.write(
        f"""
        rule all:
            input: "default", "both"
        rule default:
            output: "default"
            shell: "cat /in-the-image >{{output}}"
        rule piped:
            output: pipe("pipe")
            shell: "cat /in-the-image >{{output}}"
        rule both:
            input: "pipe"
            output: "both"
            container: "{images.busybox_image()}"
            shell: "cat {{input}} >{{output}}"
        """
    )
    project.configure(default_container=str(images.busybox_image()))
    project.run(*APPTAINER)
    assert (project / "default").read_text() == (project / "both").read_text() == "inside\n"


@pytest.fixture
def registry(tmp_path):
    with images.registry(tmp_path) as server:
        yield server


@pytest.mark.slow
def test_an_image_is_pulled_once_for_all_jobs_and_runs(project, registry):
    project.write(
        f"""
        rule inside:
            output: "{{n}}.txt"
            container: "{registry.image}"
            shell: "cat /in-the-image >{{output}}"
        """
    )
    assert "once for all jobs" in project.run("1.txt", "2.txt", "3.txt", *APPTAINER)
    registry.stop()
    assert "Pulling" not in project.run("4.txt", *APPTAINER)
    assert {(project / f"{n}.txt").read_text() for n in "1234"} == {"inside\n"}
    assert len(project.ads("pull")) == 1
    assert [ad["ContainerImage"] for ad in project.ads("inside")] == ["image.sif"] * 4


@pytest.mark.slow
def test_a_moved_tag_gives_the_image_that_a_local_run_would_use(project, registry):
    image = registry.push("latest", "old")
    rule = f'rule:\n output: "out"\n container: "{image}"\n shell: "cat /in-the-image >out"'
    project.write(rule, {"job.sh": "cat /in-the-image >out"})
    project.run(*APPTAINER)
    registry.push("latest", "new")
    project.run("-F", *APPTAINER)
    assert (project / "out").read_text() == "old"
    options = "--container", image, "--count", 2, "--config", project.config_file
    condorctl("run", "job.sh", *options, "--local-out", "results", cwd=project.folder)
    assert [file.read_text() for file in project.folder.glob("results/*/out")] == ["new"] * 2
    # As in a new project.
    shutil.rmtree(project / ".snakemake")
    project.run("-F", *APPTAINER)
    assert (project / "out").read_text() == "new"
    assert len(project.ads("pull")) == 2


@pytest.mark.slow
def test_a_sweeps_image_is_pulled_once(project, registry):
    project.write(files={"job.sh": "cat /in-the-image $(echo so)me.txt >out", "some.txt": "too"})
    options = "--container", registry.image, "--count", 2, "--config", project.config_file
    condorctl("run", "job.sh", *options, "--local-out", "results", cwd=project.folder)
    assert [file.read_text() for file in project.folder.glob("results/*/out")] == [
        "inside\ntoo"
    ] * 2
    assert len(project.ads("pull")) == 1
    assert {ad["ContainerImage"] for ad in project.ads("job")} == {"image.sif"}


@pytest.mark.slow
def test_other_urls_and_an_image_that_cannot_be_pulled_reach_the_job_ad(project, registry):
    urls = [f"{registry.image}-absent", "osdf:///nowhere/tool.sif"]
    rule = 'rule:\n output: "{0}.txt"\n container: "{1}"\n resources: {2}\n shell: "true"\n'
    project.write("".join(rule.format(n, url, GATED) for n, url in enumerate(urls)))
    with project.start("0.txt", "1.txt", *APPTAINER) as snakemake:
        snakemake.await_text("so each job's node pulls it")
        snakemake.await_text(" is job ", 2)
        ads = wait_for(lambda: len(queue := project.queue()) == 2 and queue)
    docker, osdf = sorted(ads, key=lambda ad: ad["ContainerImage"])
    assert docker["ContainerImage"] == urls[0]
    assert urls[1] in osdf["TransferInput"].split(",")
    assert all(ad["WantContainer"] and ad["NumJobStarts"] == 0 for ad in ads)


def test_a_group_that_mixes_images_is_refused(project):
    project.write(
        """
        rule second:
            input: "first"
            output: "second"
            group: "both"
            container: "b.sif"
            shell: "touch {output}"
        rule first:
            output: "first"
            group: "both"
            container: "a.sif"
            shell: "touch {output}"
        """,
        {"a.sif": "a", "b.sif": "b"},
    )
    assert "different container images" in project.run(*APPTAINER, succeeds=False)
    assert project.ads() == []


def test_the_command_line_runs_a_script_in_an_image(project):
    project.write(files={"job.sh": "#!/bin/sh\ncat /in-the-image >made"})
    options = ("--container", images.busybox_image(), "--config", project.config_file)
    condorctl("run", "job.sh", *options, cwd=project.folder)
    assert [file.read_text() for file in project.folder.rglob("made")] == ["inside\n"]


@pytest.mark.slow
def test_an_image_without_bash_fails_at_once(project):
    project.write('rule bare:\n output: "out"\n shell: "touch {output}"')
    project.configure(default_container=str(images.busybox_image(has_bash=False)))
    assert "image has no bash" in project.run(succeeds=False)
    assert len(project.ads()) == 1


def test_large_files_travel_by_url_under_their_digests(project, served, environment):
    project.write(
        f"""
        rule all:
            input: "greeting", "inside"
        rule greeting:
            input: "large", "small"
            output: "greeting"
            conda: "env.yaml"
            shell: "(greet; cat {{input}} | wc -c) >{{output}}"
        rule inside:
            output: "inside"
            container: "{images.busybox_image()}"
            shell: "cat /in-the-image >{{output}}"
        """,
        {"large": bytes(3_000_000), "small": "small", "env.yaml": environment("greet=1", "bulk")},
    )
    project.configure(staging=served.staging, transfer_limit=2)
    output = project.run("--sdm", "conda", "apptainer")
    assert (project / "greeting").read_text() == "1\n3000005\n"
    assert (project / "inside").read_text() == "inside\n"
    assert "this site allows" not in output

    staged = {file.name: file for file in served.root.iterdir()}
    assert set(served.fetched) == set(staged)
    assert all(name.removesuffix(".sif") == digest(file) for name, file in staged.items())
    assert {digest(project / "large"), f"{digest(images.busybox_image())}.sif"} < set(staged)
    assert any(file.read_bytes().startswith(b"\x28\xb5\x2f\xfd") for file in staged.values())
    assert digest(project / "small") not in staged


def test_the_transfer_limit_warns_once(project):
    project.write(
        """
        rule size:
            input: "large"
            output: "{n}.txt"
            shell: "wc -c <{input} >{output}"
        """,
        {"large": bytes(2_000_000)},
    )
    project.configure(transfer_limit=1)
    assert project.run("1.txt", "2.txt", "3.txt").count("Set `staging`") == 1


def test_inputs_from_the_pool_and_from_other_tasks(pool, served, tmp_path):
    pool.shell(
        "mkdir -p 'data, set/sub'; echo file >'one file'; echo folder >'data, set/sub/x'; "
        f"echo url >{served.staging['folder']}/page"
    )
    first = Task(
        "first",
        ((Command("mkdir made; cat file data/sub/x web/page >made/all; echo alone >alone"),),),
        inputs={
            "work/file": PoolFile("/home/alice/one file"),
            "work/data": PoolFile("/home/alice/data, set"),
            "work/web/page": PoolFile(f"{served.staging['url']}/page"),
        },
        outputs=(Output("work/made"), Output("work/alone")),
    )
    second = Task(
        "second",
        ((Command("cat folder/all file >both"),),),
        inputs={
            "work/folder": TaskOutput(first, "work/made"),
            "work/file": TaskOutput(first, "work/alone"),
        },
        outputs=(Output("work/both", tmp_path / "both"),),
    )
    absent = Task("absent", ((Command("true"),),), inputs={"work/x": PoolFile("/home/alice/none")})
    with Run(pool.config()) as run:
        *made, failed = [run.submit(task) for task in (first, second, absent)]
    assert all(one.result().succeeded for one in made), [one.result().message for one in made]
    assert (tmp_path / "both").read_text() == "file\nfolder\nurl\nalone\n"
    assert "/home/alice/none" in failed.result().message
