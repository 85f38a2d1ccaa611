"""Runs small projects locally and through a front end, which must leave the same files.

Each front end is a function of the project, the cases, and the files that each has made locally.
It gives the error of each case that has failed.
"""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.cli import condorctl, tree
from support.leaks import Watch
from support.small_projects import PRIVATE, VARIABLES
from support.software import distribution_files, write_files

# What the command line puts beside a job's results.
_LOGS = re.compile(r"job-[\d.]+\.(out|err|log)|(cluster|sweep)-\d+\.(log|csv)|replaced-files/.*")

_CALLS = """
import json, subprocess
from condorctl_core import CondorExecutor
{definitions}
if __name__ == "__main__":
    with CondorExecutor() as executor:
        futures = {{{futures}}}
    errors = {{name: future.exception() for name, future in futures.items()}}
    print(json.dumps({{name: str(error) for name, error in errors.items() if error}}))
"""


def check(project, cases, front_end):
    """All cases lie in one folder, and go through the front end together."""
    _lay_out(project, cases)
    before = _files(project)
    made = _made_locally(project, cases)
    with Watch(project, PRIVATE) as watch:
        errors = front_end(project, cases, made)
    found = _files(project)

    faults = [f"this reached the pool for no reason: {data!r:.300}" for data in watch.contents]
    for case in cases:
        faults += _faults(case, errors.get(case.name), made[case.name], found)
    expected = {path for files in made.values() for path in files}
    for path in sorted((before.keys() | found.keys()) - expected):
        if before.get(path) != found.get(path):
            faults.append(f"{path} was {before.get(path)!r:.200}, and is {found.get(path)!r:.200}")
    if faults:
        pytest.fail("\n\n".join(faults), pytrace=False)


def _faults(case, error, made, found):
    if case.lacks and error is None:
        yield f"{case.name} has succeeded without {case.lacks}"
    elif case.lacks:
        if not (case.lacks in error and "input" in error and re.search("leave.out", error)):
            yield f"{case.name} does not name {case.lacks} and both ways on: {error}"
    elif error is not None:
        yield f"{case.name} has failed: {error}"
    else:
        for path, local in made.items():
            if found.get(path) != local:
                yield f"{case.name}: {path} is {found.get(path)!r:.200}, and locally {local!r:.200}"


def as_rules(project, cases, made):
    """Only outputs are declared."""
    rules = ""
    for case in cases:
        paths = made[case.name]
        outputs = [f"update({p!r})" if (project / p).exists() else repr(p) for p in paths]
        rules += f"rule {case.name}:\n output: {', '.join(outputs)}\n"
        rules += f" shell: {shlex.join(_command(case))!r}\n"
    project.write(rules)
    arguments = "--keep-going", "--forceall", *made
    with project.start(*arguments, env=_variables(project), verbose=False) as snakemake:
        snakemake.wait(600)
    (project / "Snakefile").unlink()
    errors = re.findall(r"(?s)Error in rule (\w+):\s+(.*?)\n +jobid: ", snakemake.output())
    assert bool(errors) == bool(snakemake.returncode), snakemake.output()
    return dict(errors)


def as_scripts(project, cases, made):
    """One `run` for each."""
    errors = {}
    for case in cases:
        done = _condorctl(project, "run", case.script, "--local-out", ".", "--", *case.arguments)
        if done.returncode:
            errors[case.name] = done.stdout + done.stderr
    return errors


def as_a_sweep(project, cases, made):
    """One `run` for all, whose rows have nothing in common."""
    table, results = (project.config_file.with_name(name) for name in ("cases.csv", "results"))
    with table.open("w") as stream:
        rows = [[*_command(case), ""][:3] for case in cases]
        csv.writer(stream).writerows([("program", "script", "argument"), *rows])
    arguments = "--", "{program}", "{script}", "{argument}"
    done = _condorctl(
        project, "run", "/usr/bin/env", "--each", table, "--local-out", results, *arguments
    )
    errors, summaries = {}, list(results.glob("sweep-*.csv"))
    assert summaries, done.stdout + done.stderr
    with summaries[0].open() as stream:
        for case, row in zip(cases, csv.DictReader(stream), strict=True):
            name, folder = case.name, results / row["folder"]
            if row["state"] != "done":
                errors[name] = _condorctl(project, "why", row["job"].removeprefix("job-")).stdout
                continue
            files = [path for path in tree(folder) if not _LOGS.fullmatch(path)]
            if strays := set(files) - set(made[name]):
                errors[name] = f"it has brought back {sorted(strays)}"
            shutil.copytree(folder, project.folder, dirs_exist_ok=True)
    assert bool(errors) == bool(done.returncode), done.stdout + done.stderr
    return errors


def as_calls(project, cases, made):
    """A case that is alone has its function in the running script, and others in modules."""
    definitions, futures = [], []
    for case in cases:
        if case.shell:
            start = f"subprocess.run({_command(case)}, check=True)"
            definitions.append(f"def {case.name}(*arguments):\n    {start}")
        elif len(cases) == 1:
            definitions.append(case.text.partition("if __name__")[0])
        else:
            definitions.append(f"from {case.name} import {case.name}")
        futures.append(f"{case.name!r}: executor.submit({case.name}, *{case.arguments})")
    script = project / "scripts/calls.py"
    script.write_text(_CALLS.format(definitions="\n".join(definitions), futures=", ".join(futures)))
    done = _in_project(project, "python", "scripts/calls.py")
    script.unlink()
    return json.loads(done.stdout.splitlines()[-1])


def _lay_out(project, cases):
    """As a clone with its data: git tracks the scripts, and `src/` is installed with `-e`."""
    project.write(files={"notes.md": PRIVATE, "src/birds/__init__.py": ""})
    for case in cases:
        project.write(files={case.script: case.text, **case.files})
        for name, target in case.links.items():
            (project / name).symlink_to(target)
    project.track("src", *(case.script for case in cases), ignored=("data", "*.csv", ".venv"))

    venv.create(project / ".venv", symlinks=True)
    (site,) = project.folder.glob(".venv/lib/python*/site-packages")
    origin = json.dumps({"url": project.folder.as_uri(), "dir_info": {"editable": True}})
    pointer = {"birds.pth": f"{project / 'src'}\n"}
    write_files(site, distribution_files("birds", pointer, info={"direct_url.json": origin}))
    (site / "tests.pth").write_text(sysconfig.get_path("purelib"))


def _made_locally(project, cases):
    """The new and changed files of each case. Leaves the project as it was."""
    pristine, made = project.top.with_name("pristine"), {}
    shutil.copytree(project.top, pristine, symlinks=True)
    for case in cases:
        before = _files(project)
        _in_project(project, *_command(case))
        made[case.name] = dict(_files(project).items() - before.items())
    shutil.rmtree(project.top)
    pristine.rename(project.top)
    return made


def _files(project):
    """Their contents, by their paths from the project."""
    files = {
        os.path.relpath(path, "project"): contents
        for path, (_, contents) in project.files().items()
        if contents is not None and ".git" not in Path(path).parts
    }
    return {path: contents for path, contents in files.items() if not _LOGS.fullmatch(path)}


def _command(case):
    return ["bash" if case.shell else "python", case.script, *case.arguments]


def _variables(project):
    folders = project / ".venv/bin", Path(sys.executable).parent, os.defpath
    path = os.pathsep.join(map(str, folders))
    return VARIABLES | {"PATH": path, "CONDORCTL_CONFIG": str(project.config_file)}


def _in_project(project, *command):
    variables = os.environ | _variables(project)
    done = subprocess.run(
        command, cwd=project.folder, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def _condorctl(project, *arguments):
    variables = _variables(project)
    return condorctl(*arguments, cwd=project.folder, env=variables, check=False, timeout=600)
