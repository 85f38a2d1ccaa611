"""What the manual tells a user to type works."""

import os
import re
import subprocess
import sys

import pytest

from support.manual import blocks


def type_in(project, commands):
    """Run commands as they stand, but for the example's login. Gives their stdout."""
    own = "--host {host} --port {port} --username {username} --key-file {key_file} --known-hosts {known_hosts}"
    login = own.format(**project.pool.settings())
    commands = commands.replace("--host ap.example.org --username ada", login)
    assert "example.org" not in commands
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=project.folder, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def without_figures(text):
    return re.sub(r"\b[0-9a-f]{16}\b|(\d+ min )?\d[\d.]*( (s|bytes|[KM]B)\b)?", "N", text)


def test_the_readmes_steps_for_ones_own_pool(project):
    install, commands = blocks("README.md", "sh")[0].split("\n", 1)
    assert install == "pip install .", "test_packaging.py covers only this way to install"
    books = {f"books/{n}.txt": "word " * n for n in range(30)}
    project.write(blocks("docs/tutorial.md", "python")[0], books)
    said = without_figures(type_in(project, f"exec 2>&1\n{commands}")).splitlines()
    shown = without_figures(blocks("README.md", "text")[0]).splitlines()
    assert shown and [line for line in shown if line not in said] == []
    assert (project / "longest.txt").read_text() == "29 29\n"


@pytest.mark.slow
def test_the_tutorial(project):
    project.write("".join(blocks("docs/tutorial.md", "python")))
    commands = "".join(blocks("docs/tutorial.md", "sh"))
    said = type_in(project, commands.replace(" lines.txt\n", " lines.txt && exit 1\n"))
    assert re.findall(r"^\d+ long\w*$", said, re.MULTILINE) == ["5000 long", "9000 longer"]
    assert (project / "report.html").exists()
    assert "unrecognized option" in said and "5000 books/long.txt" in said
    assert len(project.ads()) == 8


def test_the_example_for_files_on_the_access_point(project):
    project.pool.shell("mkdir reads; printf 'AC\\nAN\\nGT\\n' | tee reads/a.fq >reads/b.fq")
    project.write(blocks("docs/big-data.md", "python")[0])
    project.run()
    assert [file.read_text() for file in (project / "lines").iterdir()] == ["2\n", "2\n"]
    assert project.pool.shell("cat filtered/b.fq; rm -r reads filtered") == "AC\nGT\n"


def test_the_library_example(project):
    project.write(
        files={"words.txt": "b\na\n", "example.py": blocks("docs/library.md", "python")[0]}
    )
    environment = os.environ | {"CONDORCTL_CONFIG": str(project.config_file)}
    command = [sys.executable, "example.py"]
    said = subprocess.check_output(command, cwd=project.folder, env=environment, timeout=120)
    assert said == b"first succeeded.\n"
    assert (project / "first.txt").read_text() == "a\n"


TRAIN = """#!/bin/bash
[ -e "$2" ] || { echo halfway >"$2"; exit 124; }
cp "$2" "$4"
"""


@pytest.mark.slow
def test_the_examples_for_undeclared_files_checkpoints_and_asking_about_a_job(project):
    rest = """
rule all:
    default_target: True
    input: "report.txt", "model.pt"

rule align:
    output: touch("qc.done")
    shell: "mkdir -p qc; echo passed | tee qc/a.qc"

import os
os.environ["PATH"] = os.path.abspath("bin") + ":" + os.environ["PATH"]
"""
    rules = (
        blocks("docs/what-a-job-sees.md", "python") + blocks("docs/checkpoints.md", "python")[1:]
    )
    project.write("".join(rules) + rest, {"scripts/footer.txt": "end\n", "bin/train": TRAIN})
    (project / "bin/train").chmod(0o755)
    project.pool.write_config(project / "condorctl.yaml")
    pages = "workflows", "report", "logins"
    type_in(project, "".join(blocks(f"docs/{page}.md", "sh")[0] for page in pages))
    assert (project / "report.txt").read_text() == "passed\nend\n"
    assert (project / "model.pt").read_text() == "halfway\n"
    assert len(list(project.folder.glob("condorssh-report-*.html"))) == 1
    assert "succeeded" in type_in(project, blocks("docs/troubleshooting.md", "sh")[0])
