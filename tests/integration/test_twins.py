"""A job with no software of its own gets the laptop's. The nodes have no Python."""

import json
import re
import sys
from pathlib import Path

import pytest

from support import laptops
from support.cli import condorctl
from support.laptops import activated, call, on_path, python_project
from support.software import add_conda_package, write_files, write_wheel

UV = Path(sys.executable).with_name("uv")
TRAIN = "def main():\n    import markupsafe\n    print('trained', markupsafe.escape('<'))\n"


def rules(**commands):
    """A Snakefile in which each rule writes what its command prints to a file of its name."""
    each = (
        f"rule {name}:\n output: '{name}.txt'\n shell: {f'({command}) >{{output}}'!r}\n"
        for name, command in commands.items()
    )
    return f"rule all:\n input: {[f'{name}.txt' for name in commands]}\n" + "".join(each)


def megabytes_sent(project, rule):
    return max(ad["TransferInputSizeMB"] for ad in project.ads(rule))


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """Snakemake, jq and bc from conda-forge, a package from pip, and a variable."""
    folder = tmp_path_factory.mktemp("everything")
    prefix = laptops.with_snakemake(folder / "env", "jq", "bc", "markupsafe")
    info = {"entry_points.txt": "[console_scripts]\ngreet = greet:main\n"}
    code = "import shutil\nhas_bc = bool(shutil.which('bc'))\ndef main(): print('hello')"
    wheel = write_wheel(folder, "greet", {"greet.py": code}, info=info)
    laptops.pip_install(prefix, wheel)
    (prefix / "conda-meta/state").write_text(json.dumps({"env_vars": {"SPECIES": "a $cat"}}))
    return prefix


@pytest.fixture
def tools(tmp_path):
    """A small conda environment without Snakemake. `outer` calls `inner`."""
    channel = tmp_path / "channel"
    add_conda_package(channel, "inner", {"bin/inner": "#!/bin/sh\necho inner 1"})
    add_conda_package(channel, "outer", {"bin/outer": "#!/bin/sh\necho outer $(inner)"})
    prefix = tmp_path / "envs/tools"
    laptops.create(prefix, "inner", "outer", channels=[channel.as_uri()])
    add_conda_package(channel, "inner", {"bin/inner": "#!/bin/sh\necho inner 2"}, version="2")
    return prefix


@pytest.mark.slow
def test_one_activated_environment_holds_snakemake_and_the_tools(project, everything):
    snakefile = rules(
        tool="jq -n 1+1; jq --version; echo $SPECIES",
        from_pip="greet",
        in_a_script="bash work.sh",
        in_python="python work.py",
        basic="cat work.sh | sort",
    )
    snakefile += "rule script:\n output: 'script.txt'\n script: 'facts.py'\n"
    facts = """
        import greet, importlib.metadata, platform, markupsafe._speedups
        with open(snakemake.output[0], "w") as file:
            print(platform.python_version(), importlib.metadata.version("markupsafe"), file=file)
            print(greet.has_bc, file=file)
        """
    work = "import subprocess\nsubprocess.run(['j' + 'q', '-n', '3+3'], check=True)"
    project.write(snakefile, {"work.sh": "echo 2+2 | bc", "work.py": work, "facts.py": facts})
    output = project.compare("all", "script", env=activated(everything))
    assert (project / "tool.txt").read_text().startswith("2\n")
    assert "cannot be sent" not in output and len(project.ads()) == 6, output
    # Only the runner's Python.
    assert megabytes_sent(project, "basic") < 6

    project.write(
        rules(
            left="python -c 'import greet, importlib.util as u; print(bool(u.find_spec(\"pulp\")))'"
        )
    )
    output = project.run("--forceall", env=activated(everything))
    assert (project / "left.txt").read_text() == "True\n", "it has a stand-in"
    assert "Building the" not in output and " of the environment" not in output, output


@pytest.mark.slow
def test_r_scripts_get_the_activated_r(project, tmp_path):
    prefix = laptops.create(tmp_path / "r", "r-base", "r-jsonlite", "jq")
    snakefile = rules(command="Rscript fit.R") + "rule s:\n output: 's.txt'\n script: 's.R'\n"
    files = {
        "fit.R": 'cat(R.version.string, jsonlite::toJSON(1:3), system("jq -n 5", intern=TRUE))',
        "s.R": "writeLines(as.character(packageVersion('jsonlite')), snakemake@output[[1]])",
    }
    project.write(snakefile, files)
    project.compare("all", "s", env=activated(prefix))


def test_a_tool_keeps_its_version_and_finds_the_one_it_calls(project, tools):
    project.write(rules(called="outer", computed="$(echo out)er"))
    output = project.compare(env=activated(tools))
    assert (project / "computed.txt").read_text() == "outer inner 1\n"
    assert "Rule computed also needs outer from your environment" in output
    assert "also needs" not in project.run("--forceall", env=activated(tools))
    assert len(project.ads()) == 5


def test_variables_have_the_values_that_they_have_locally(project, tmp_path):
    channel = tmp_path / "channel"
    show = "#!/bin/sh\necho $SPECIES $MODE $OMP_NUM_THREADS"
    files = {"bin/show": show, "share/table": "1", "etc/conda/activate.d/a.sh": "export MODE=fast"}
    add_conda_package(channel, "show", files)
    prefix = laptops.create(tmp_path / "env", "show", channels=[channel.as_uri()])
    variables = {"SPECIES": "cat", "OMP_NUM_THREADS": "7"}
    (prefix / "conda-meta/state").write_text(json.dumps({"env_vars": variables}))
    snakefile = rules(
        called="show",
        by_path=f"{prefix}/bin/show | cut -d' ' -f1,3",
        by_variable='"$CONDA_PREFIX/bin/show"; cat $CONDA_PREFIX/share/table',
        basic="echo ${{MODE:-none}}",
    )
    project.write(f"import os\nos.environ['SPECIES'] = 'dog'\n{snakefile}")
    project.compare(env=activated(prefix))
    assert (project / "called.txt").read_text() == "dog fast 1\n"
    assert len(project.ads()) == 4


@pytest.mark.slow
def test_twins_can_be_switched_off(project, tools):
    project.write(rules(called="outer"))
    project.configure(twins=False)
    output = project.run(env=activated(tools), succeeds=False)
    assert "Command not found on the node: outer" in output
    assert len(project.ads()) == 1


@pytest.mark.slow
def test_the_sites_own_program_wins_over_the_laptops(project, tools):
    own = "mkdir -p $TMPDIR/own; echo echo site >$TMPDIR/own/outer; chmod +x $TMPDIR/own/outer"
    project.write(rules(called="outer"))
    project.configure(job_setup=f"{own}; PATH=$TMPDIR/own:$PATH")
    project.run(env=activated(tools))
    assert (project / "called.txt").read_text() == "site\n"


@pytest.mark.slow
def test_an_environment_by_its_name_or_its_folder(project, tools, laptop_home):
    rule = "rule {0}:\n output: '{0}.txt'\n conda: '{1}'\n shell: 'outer >{{output}}'\n"
    launched = rules(launched="micromamba run -n tools outer")
    project.write(launched + rule.format("named", "tools") + rule.format("placed", tools))
    env = on_path(laptops.program("micromamba")) | {"CONDA_ENVS_PATH": str(tools.parent)}
    project.run("all", "named", "placed", "--sdm", "conda", env=env)
    assert {file.read_text() for file in project.folder.glob("*.txt")} == {"outer inner 1\n"}
    (laptop_home / ".conda/environments.txt").unlink()
    output = project.run("named", "--force", "--sdm", "conda", succeeds=False)
    assert "There is no conda environment 'tools'" in output
    assert len(project.ads()) == 3


@pytest.mark.slow
def test_a_program_of_no_environment_is_named_before_the_queue(project, tools, tmp_path):
    write_files(tmp_path, {"brew/outer": "#!/bin/sh\necho outer inner 1"})
    (tmp_path / "brew/outer").chmod(0o755)
    project.write(rules(first="echo 1") + "rule late:\n input: 'first.txt'\n shell: 'outer'\n")
    env = on_path(tmp_path / "brew/outer")
    warning = f"Rule late calls {tmp_path}/brew/outer, which is in no environment"
    assert project.run("late", "--dry-run", env=env).count(warning) == 1
    output = project.run("late", env=env, succeeds=False, verbose=True)
    assert output.count(warning) == 1 and output.index(warning) < output.index(" is job ")
    assert "cannot be sent" not in project.run("late", env=activated(tools))


def test_a_job_that_goes_on_without_a_program_does_not_count(project, tmp_path):
    write_files(tmp_path, {"brew/count": "#!/bin/sh\necho 7"})
    (tmp_path / "brew/count").chmod(0o755)
    project.write(rules(quiet="echo total $(count)"))
    output = project.run(env=on_path(tmp_path / "brew/count"), succeeds=False)
    assert "went on without the command count" in output
    assert not (project / "quiet.txt").exists()

    snakefile = rules(allowed="sh allowed.sh", message="echo 'column count: not found' >&2")
    project.write(snakefile, {"allowed.sh": "count || true"})
    project.run(env=on_path(tmp_path / "brew/count"))


def test_what_will_not_work_on_a_node_is_said_in_a_dry_run(project, tools, tmp_path):
    write_files(tmp_path, {"opt/linked": "#!/bin/sh"})
    (tmp_path / "opt/linked").chmod(0o755)
    (tools / "bin/linked").symlink_to(tmp_path / "opt/linked")
    project.write(rules(link="linked", active=f"conda activate {tools}; outer"))
    output = project.run("--dry-run", env=activated(tools))
    assert f"Rule link calls {tools}/bin/linked, which is in no environment" in output
    assert f"put `conda run -p {tools}` before" in output


@pytest.mark.slow
def test_a_virtual_environment_however_a_rule_spells_it(project, tmp_path):
    venv = tmp_path / "venv"
    call(UV, "venv", f"--python={sys.executable}", venv)
    (project / ".venv").symlink_to(venv)
    host = "import importlib.metadata as m\ndef main(): print(m.entry_points(group='host.rules').names)"
    packages = {"first": ("", ""), "second": ("", ""), "plugin": ("", "[host.rules]\na = plugin")}
    packages["host"] = host, "[console_scripts]\nhost = host:main"
    wheels = (
        write_wheel(tmp_path, name, {f"{name}.py": code}, info={"entry_points.txt": points})
        for name, (code, points) in packages.items()
    )
    write_files(tmp_path / "library", python_project("mine", "") | {"apart/model.c": ""})
    laptops.pip_install(venv, *wheels, "-e", tmp_path / "library")
    snakefile = rules(
        plugins=".venv/bin/host",
        moved="cd folder && ../.venv/bin/python -c 'import first'",
        assigned="PY=.venv/bin/python; $PY first_job.py",
        extended=f"export PATH={venv}/bin:$PATH; host",
        editable=".venv/bin/python -c 'import mine'",
    )
    for name, given in ("first", "[]"), ("second", "'first.out'"):
        snakefile += f"rule {name}:\n input: {given}\n output: '{name}.out'\n group: 'both'\n"
        snakefile += f" shell: '.venv/bin/python {name}_job.py >{{output}}'\n"
        project.write(files={f"{name}_job.py": f"import {name}\nprint({name}.__name__)"})
    project.write(snakefile, {"folder/file": ""})
    project.compare("all", "second.out")
    assert (project / "plugins.txt").read_text() == "{'a'}\n"
    assert len(project.ads()) == 6


@pytest.fixture
def uv_project(project):
    project.write(files=python_project("train", TRAIN, ["markupsafe"]))
    call(UV, "sync", f"--python={sys.executable}", cwd=project.folder)
    return project


def test_a_uv_project_runs_offline_and_with_its_latest_edit(uv_project):
    snakefile = rules(
        launched="uv run -v train 2>/dev/null",
        computed="uv run python -c \"import os; os.system('tra' + 'in')\"",
        script="uv run --frozen go.py",
        by_path=".venv/bin/train; .venv/bin/python go.py",
        sourced="source .venv/bin/activate; train",
    )
    uv_project.write(snakefile, {"go.py": "import train\ntrain.main()"})
    uv_project.compare(env=on_path(UV))
    assert len(uv_project.ads()) == 6
    uv_project.write(files={"src/train/__init__.py": "def main(): print('edited')"})
    assert "Building the" not in uv_project.run("launched", "--force", env=on_path(UV))
    assert (uv_project / "launched.txt").read_text() == "edited\n"


@pytest.mark.slow
def test_snakemake_under_uv_run_gives_jobs_the_project(uv_project):
    call(UV, "add", laptops.CHECKOUT, cwd=uv_project.folder)
    snakefile = rules(command="train", module="python -m train.part")
    snakefile += "rule body:\n output: 'body.txt'\n run: shell('train >{output}')\n"
    uv_project.write(snakefile, {"src/train/part.py": "import train\ntrain.main()"})
    env = laptops.variables_under(UV, "run", cwd=uv_project.folder)
    uv_project.compare("all", "body", env=env)
    assert len(uv_project.ads()) == 3


PIXI_PROJECT = """
    [workspace]
    channels = ["conda-forge"]
    platforms = ["linux-64"]
    [dependencies]
    jq = "*"
    [activation.env]
    SPECIES = "cat"
    [tasks]
    first = "jq -n 1"
    sum = { cmd = "jq -n", depends-on = ["first"] }
    [feature.more.dependencies]
    bc = "*"
    [environments]
    more = ["more"]
    """


@pytest.mark.slow
def test_a_pixi_project_with_its_tasks_and_environments(project):
    pixi = laptops.program("pixi")
    snakefile = rules(
        active="jq -n 1+1; echo $SPECIES",
        task="pixi run sum 2+3",
        other="echo 3*3 | pixi run -e more bc",
    )
    project.write(snakefile, {"pixi.toml": PIXI_PROJECT})
    call(pixi, "install", "--all", cwd=project.folder)
    env = laptops.variables_under(pixi, "run", "--executable", cwd=project.folder)
    env["PATH"] += f":{pixi.parent}"
    project.compare(env=env)
    assert (project / "task.txt").read_text() == "1\n5\n"
    assert len(project.ads()) == 3


@pytest.mark.slow
def test_a_macs_environment_gets_a_linux_twin(project, tmp_path):
    channel = tmp_path / "channel"
    add_conda_package(channel, "maconly", {"bin/maconly": ""}, subdir="osx-arm64")
    add_conda_package(channel, "drift", {"bin/drift": ""}, version="2", subdir="osx-arm64")
    add_conda_package(channel, "drift", {"bin/drift": "#!/bin/sh\necho drift"})
    prefix = laptops.create(
        tmp_path / "mac",
        *("python=3.11", "bzip2", "maconly", "drift"),
        channels=[channel.as_uri(), "conda-forge"],
        platform="osx-arm64",
    )
    (record,) = prefix.glob("conda-meta/python-3*.json")
    version = json.loads(record.read_text())["version"]
    env = on_path(prefix / "bin/python")
    project.write(
        rules(
            twin="python -c 'import platform as p; print(p.python_version(), p.system())' | bzip2 | bzip2 -d; drift"
        )
    )
    env["PATH"] = f"{tmp_path}/launcher:{env['PATH']}"
    (tmp_path / "launcher").mkdir()
    (tmp_path / "launcher/snakemake").symlink_to(Path(sys.executable).with_name("snakemake"))
    output = project.run(env=env)
    assert (project / "twin.txt").read_text() == f"{version} Linux\ndrift\n"
    assert re.search("drift 1 in place of 2.*nothing in place of maconly 1", output), output

    project.write(rules(lacking="maconly"))
    assert "There is no build of maconly" in project.run(env=env, succeeds=False)
    assert len(project.ads()) == 1


def test_the_command_line_takes_python_packages_and_local_modules_along(project):
    script = (
        "import sys, yaml\nfrom mylib import twice\nopen('out', 'w').write(twice(yaml.__version__))"
    )
    project.write(files={"t.py": script, "mylib/__init__.py": "def twice(x): return 2 * x"})
    condorctl("run", "t.py", "--config", project.config_file, cwd=project.folder)
    expected = 2 * call(sys.executable, "-c", "import yaml; print(yaml.__version__, end='')")
    assert [file.read_text() for file in project.folder.rglob("out")] == [expected]
    assert not list(project.folder.rglob("*.pyc"))


@pytest.mark.slow
@pytest.mark.parametrize("command", ["uv run train", ".venv/bin/train", "outer"])
def test_the_command_line_follows_a_shell_script(uv_project, tools, command):
    uv_project.write(files={"job.sh": f"#!/bin/sh\n{command} >out"})
    env = activated(tools) | laptops.CACHES
    expected = call("sh", "-c", command, cwd=uv_project.folder, env=env)
    condorctl("run", "job.sh", "--config", uv_project.config_file, cwd=uv_project.folder, env=env)
    assert [file.read_text() for file in uv_project.folder.rglob("out")] == [expected]
