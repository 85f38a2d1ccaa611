"""An environment file's pip packages that have no wheel: archives, repositories and folders."""

import json
import re
import secrets

import pytest

from support.laptops import (
    MINOR,
    compiled_project,
    git_repository,
    python_project,
    write_sdist,
)
from support.software import write_wheel

CONDA = "--sdm", "conda"
# The public index is asked too, and must not have these.
ARCHIVED, FAST, BROKEN, FAULTY = (
    f"condorssh_test_{name}" for name in ("archived", "fast", "broken", "faulty")
)


def write_workflow(project, command, *pip):
    environment = {"dependencies": [f"python={MINOR}", {"pip": ["--find-links ../index", *pip]}]}
    (project.top / "index").mkdir(exist_ok=True)
    project.write(
        f"rule use:\n output: '{{n}}.txt'\n conda: 'env.yaml'\n shell: '({command}) >{{output}}'",
        {"env.yaml": json.dumps(environment)},
    )


def printing(name, text):
    return python_project(name, f"def main(): print({text!r})")


def test_pure_python_is_built_on_the_laptop(project, tmp_path):
    write_sdist(project.top / "index", ARCHIVED, printing(ARCHIVED, "from an archive"))
    url = git_repository(tmp_path / "repository", printing("cloned", "from git"))
    extra = f'optional-dependencies.dev = ["{ARCHIVED}"]'
    project.write(files=python_project("mine", "def main(): print('first')", more=extra))
    write_workflow(project, f"{ARCHIVED}; cloned; mine", url, "-e .[dev]")
    project.run("1.txt", *CONDA)
    assert (project / "1.txt").read_text() == "from an archive\nfrom git\nfirst\n"

    project.write(files={"src/mine/__init__.py": "def main(): print('edited')"})
    assert "Building the" not in project.run("2.txt", *CONDA)
    assert (project / "2.txt").read_text().endswith("edited\n")
    assert len(project.ads()) == 2


@pytest.mark.slow
def test_compiled_code_is_built_once_on_the_pool(project):
    # The cache of built software outlasts a test run.
    fast = f"{FAST}_{secrets.token_hex(4)}"
    write_sdist(project.top / "index", fast, compiled_project(fast, "6 * 7"))
    project.write(files=compiled_project("mine", f"1 /* {fast} */"))
    write_workflow(project, f"{fast}; mine", fast, "-e .")
    project.run("1.txt", "2.txt", *CONDA)
    assert (project / "2.txt").read_text() == "42\n1\n"
    assert len(project.ads("compile")) == 2

    project.write(files=compiled_project("mine", f"2 /* {fast} */"))
    project.run("3.txt", *CONDA)
    assert (project / "3.txt").read_text() == "42\n2\n"
    assert len(project.ads("compile")) == 3


@pytest.mark.slow
def test_all_that_cannot_be_built_is_named_at_once_and_the_advice_works(project):
    for name in BROKEN, FAULTY:
        write_sdist(project.top / "index", name, compiled_project(name, f"{name}_undeclared"))
    write_workflow(project, "echo built", BROKEN, FAULTY)
    output = project.run("1.txt", *CONDA, succeeds=False)
    assert re.search("can be made of .*broken==1.0, .*faulty==1.0. .*a wheel file", output), output
    assert "broken_undeclared" in output and "faulty_undeclared" in output
    assert project.ads("use") == []

    wheels = [write_wheel(project.folder, name, {f"{name}.py": ""}) for name in (BROKEN, FAULTY)]
    write_workflow(project, "echo built", *(f"./{wheel.name}" for wheel in wheels))
    project.run("1.txt", *CONDA)
