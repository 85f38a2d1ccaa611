"""The package does its main job when it is installed outside the checkout."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from support.example import copy_example

CHECKOUT = Path(__file__).parents[2]
VANILLA = 5
PACKAGED = (
    "condorctl_core",
    "snakemake_executor_plugin_condorssh",
    "snakemake_storage_plugin_condorssh",
    "profiles",
)


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """What a release is built from."""
    monkeypatch.setenv("UV_CACHE_DIR", "/var/tmp/condorssh-test-uv")
    folder = tmp_path / "copy"
    for name in PACKAGED:
        shutil.copytree(CHECKOUT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    return folder


def build(copy):
    """The wheel is made from the source distribution, as a release's would be."""
    dist = copy.with_name("dist")
    call("uv", "build", "--python", sys.executable, "--out-dir", dist, copy)
    return next(dist.glob("*.whl")), next(dist.glob("*.tar.gz"))


@pytest.mark.slow
def test_a_release_has_its_licence_and_joins_a_project_with_snakemakes_conda_plugin(copy, tmp_path):
    wheel, source = build(copy)
    with zipfile.ZipFile(wheel) as archive:
        [info] = [one for one in zipfile.Path(archive).iterdir() if one.suffix == ".dist-info"]
        assert "License-Expression: MIT\n" in (info / "METADATA").read_text()
        assert "the condorssh contributors" in (info / "licenses/LICENSE").read_text()
    with tarfile.open(source) as archive:
        assert source.name.replace(".tar.gz", "/LICENSE") in archive.getnames()

    settings = '[project]\nname = "study"\nversion = "1"\nrequires-python = ">=3.11"\n'
    (tmp_path / "pyproject.toml").write_text(settings)
    # Its earliest releases pin nothing that could conflict.
    plugin = "snakemake-software-deployment-plugin-conda>=0.7"
    call("uv", "add", "--no-sync", "--python", sys.executable, wheel, plugin, cwd=tmp_path)


@pytest.mark.parametrize(
    "platform", ["aarch64-apple-darwin", "x86_64-apple-darwin", "aarch64-manylinux_2_28"]
)
@pytest.mark.slow
def test_a_plain_install_needs_no_compiler(copy, platform):
    command = ["uv", "pip", "compile", "pyproject.toml", "--no-header", "--no-annotate"]
    command += [
        "--python",
        sys.executable,
        "--python-version=3.11",
        f"--python-platform={platform}",
    ]
    # Snakemake needs connection-pool, which is pure Python and has no wheel.
    only_wheels = "--only-binary=:all:", "--no-binary=connection-pool"
    assert call(*command, cwd=copy) == call(*command, *only_wheels, cwd=copy)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_runs_a_workflow(project, copy, tmp_path, source):
    environment = tmp_path / "environment"
    if source == "wheel":
        requirement, _ = build(copy)
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@pool.test")
        for step in (("init",), ("add", "."), (*author, "commit", "-m", "Add all")):
            call("git", *step, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    call("uv", "venv", "--python", sys.executable, environment)
    call("uv", "pip", "install", "--python", environment, requirement)
    shutil.rmtree(copy)

    project.configure(profile="nmrbox")
    project.write('rule a:\n  output: "a"\n  shell: "hostname >{output}"')
    with project.start(launcher=(environment / "bin/snakemake",)) as snakemake:
        assert snakemake.wait(200) == 0, snakemake.output()
    assert (project / "a").read_text().endswith(".pool.test\n")
    assert project.ads()[0]["Production"] is True
    assert call(environment / "bin/condorctl", "--version").startswith("condorctl-core ")
    shutil.rmtree(environment)


@pytest.mark.newest
def test_the_example_finds_the_swapped_sample(project):
    copy_example(project)
    project.run("results/nearest.tsv")
    assert "soil_3\tgut_1\t" in (project / "results/nearest.tsv").read_text()
    assert "CUDA_VISIBLE_DEVICES=GPU-" in (project / "logs/distances.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("is_detached", [False, True])
def test_the_whole_example_gives_the_local_result_and_runs_each_job_once(project, is_detached):
    copy_example(project)
    expected = project.files_of_a_local_run("results/nearest.tsv")
    if is_detached:
        assert "Handed 15 jobs" in project.run("--sdm", "conda", "--condorssh-detach")
    project.run("--sdm", "conda")
    files = project.files()
    assert all(files[name] == own for name, own in expected.items() if "/logs/" not in name)
    assert "<svg" in (project / "results/distances.svg").read_text()
    jobs = [ad for ad in project.ads() if ad["JobUniverse"] == VANILLA]
    assert [(ad["NumShadowStarts"], "DAGNodeName" in ad) for ad in jobs] == [(1, is_detached)] * 15
