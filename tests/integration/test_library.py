"""Tasks as a user of the library writes them, with mistakes."""

import json
import re
from concurrent.futures import wait
from pathlib import Path

import pytest

from condorctl_core import (
    Command,
    LaptopFile,
    Output,
    Request,
    Run,
    Task,
    TaskOutput,
    python_environment,
)
from support.pool import wait_for
from support.software import distribution_files, site_packages, write_files  # noqa: F401

GATED = Request(attributes={"Go": False}, submit_commands={"requirements": "MY.Go"})


def task(script="true", software=(), **fields):
    return Task("own", ((Command(script, software=software),),), **fields)


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    with Run(project.pool.config(**project.settings), folder="streams") as run:
        yield run
        run.cancel()


def test_a_bad_task_fails_alone_and_a_cancelled_one_loses_its_job(project, run):
    project.write(files={"in.txt": "text", "results/precious": ""})
    stuck = task(outputs=(Output("work/out"),), request=GATED)
    waiting = run.submit(stuck)
    follower = run.submit(task(inputs={"work/in": TaskOutput(stuck, "work/out")}))
    wait_for(project.queue)
    assert waiting.cancel() and wait([waiting], 0).done
    assert "work/out was not made" in follower.result().message and not project.queue()

    bad = run.submit(task(request=Request(memory_mb="8GB")))
    replacing = run.submit(task("touch out", outputs=[Output("work/out", "results/")]))
    good = task(
        "cp in out",
        inputs={"work/in": LaptopFile("in.txt")},
        outputs=[Output("work/out", "out.txt")],
    )
    assert run.submit(good).result().succeeded and (project / "out.txt").read_text() == "text"
    assert "`task.request.memory_mb` is '8GB'. Give it as int." in bad.result().message
    assert "would replace the folder" in replacing.result().message
    assert (project / "results/precious").exists()


@pytest.mark.slow
def test_the_software_of_the_manual(project, run):
    page = (Path(__file__).parents[2] / "docs/library.md").read_text()
    project.write(files={"env.yaml": "channels: [conda-forge]\ndependencies: [jq]"})
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    futures = [run.submit(Task(name, ((names[name],),))) for name in ("dump", "query")]
    assert [future.result().stdout.read_text().strip() for future in futures] == ["- 1", "2"]


def test_a_package_that_is_installed_with_e(project, run, site_packages):  # noqa: F811
    project.write(files={"src/own/__init__.py": "answer = 42"})
    origin = json.dumps({"url": project.folder.as_uri(), "dir_info": {"editable": True}})
    files = {"own.pth": f"{project / 'src'}\n"}
    write_files(site_packages, distribution_files("own", files, info={"direct_url.json": origin}))
    using = task("python -c 'import own; print(own.answer)'", python_environment("own"))
    outcome = run.submit(using).result()
    assert outcome.task is using and outcome.stdout.read_text() == "42\n", outcome.message
