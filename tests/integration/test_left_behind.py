"""A job finds each package that it would find locally, at once or on its second try."""

import subprocess
import sysconfig
import venv

import pytest

from support import laptops, real_packages
from support.cli import condorctl
from support.software import distribution_files, write_files

# No text shows the name.
TRIES = """
import importlib
def answer(name):
    try:
        return importlib.import_module("".join(reversed(name))).answer
    except ImportError:
        return "nothing"
"""
LISTS = """
import importlib.metadata as m, importlib.util as u, pkgutil, shutil
print(sorted((one.name, one.version) for one in m.distributions()))
print(m.entry_points(group="birds"), sorted(m.packages_distributions()))
print([bool(u.find_spec(name)) for name in ("quiet", "space.inner", "absent")])
print("quiet" in [one.name for one in pkgutil.iter_modules()], bool(shutil.which("s" + "ing")))
"""
READS = """
import importlib.util, pathlib
folder = pathlib.Path(importlib.util.find_spec("quiet").origin).parent
print([file.read_text() for file in folder.glob("*.txt")])
"""
PLUGIN = "import importlib.metadata as m; print([*m.entry_points(group='birds')][0].load())"


@pytest.fixture
def environment(project):
    """Its variables. `host` uses `speedy` if that is there."""
    venv.create(project / ".venv", symlinks=True)
    (site,) = project.folder.glob(".venv/lib/python*/site-packages")
    plugin, script = "[birds]\nowl = plugin:answer", "[console_scripts]\nsing = singer:main"
    host = "try:\n    from speedy import answer\nexcept ImportError:\n    answer = 'slow'\n"
    for name, files, info in (
        ("host", {"host.py": host}, {}),
        ("speedy", {"speedy.py": "answer = 'fast'"}, {}),
        ("quiet", {"quiet/__init__.py": "answer = 'here'", "quiet/words.txt": "hush"}, {}),
        ("inner", {"space/inner/__init__.py": "answer = 'deep'"}, {}),
        ("plugin", {"plugin.py": "answer = 'hoot'"}, {"entry_points.txt": plugin}),
        ("singer", {"singer.py": "def main(): print('la')"}, {"entry_points.txt": script}),
    ):
        write_files(site, distribution_files(name, files, info=info))
    project.write(files={"tries.py": TRIES, ".venv/bin/sing": "#!/bin/sh\necho la"})
    variables = laptops.on_path(project / ".venv/bin/python")
    return variables | {"CONDORCTL_CONFIG": str(project.config_file)}


def rules(**bodies):
    """Each is a command, or its resources and a command."""
    text = f"rule all:\n input: {[f'{name}.txt' for name in bodies]}\n"
    for name, body in bodies.items():
        resources, command = body if isinstance(body, tuple) else ("pack=1", body)
        text += f"rule {name}:\n output: '{name}.txt'\n resources: {resources}\n"
        text += f" shell: {command + ' >{output}'!r}\n"
    return text


def tries(module):
    return f"""python -c 'import tries; print(tries.answer("{module[::-1]}"))'"""


def test_rules_get_what_they_find_locally(project, environment):
    snakefile = rules(
        optional="python -c 'import host; print(host.answer)'",
        listing="python lists.py",
        asked=("packages='quiet'", tries("quiet")),
        computed=tries("space.inner"),
        data="python reads.py",
        plugin=f'python -c "{PLUGIN}"',
        program="""python -c 'import os; os.system("s" + "ing")'""",
    )
    # These use Snakemake's environment, and its modules reach them in another way.
    snakefile += "rule script:\n output: 'script.txt'\n script: 'script.py'\n"
    snakefile += "rule body:\n output: 'body.txt'\n run: shell('touch {output}')\n"
    script = "open(snakemake.output[0], 'w')"
    project.write(snakefile, {"lists.py": LISTS, "reads.py": READS, "script.py": script})
    output = project.compare("all", "script", "body", env=environment)
    assert (project / "computed.txt").read_text() == "deep\n"
    assert "Rule computed also needs inner from your environment" in output
    counts = {"optional": 1, "listing": 1, "asked": 1, "computed": 2, "plugin": 2, "program": 2}
    counts |= {"data": 2, "script": 1, "body": 1}
    assert {name: len(project.ads(name)) for name in counts} == counts, output
    assert "also needs" not in project.run("computed", "--force", env=environment)


def test_each_call_of_a_batch_gets_it(project, environment):
    (site,) = project.folder.glob(".venv/lib/python*/site-packages")
    # Snakemake's packages are among those that are left behind.
    (site / "tests.pth").write_text(sysconfig.get_path("purelib"))
    script = """
        import tries
        from condorctl_core import CondorExecutor
        with CondorExecutor(pack=3) as executor:
            print(*executor.map(tries.answer, ["enon", "teiuq", "teiuq"]))
        """
    project.write(files={"main.py": script})
    printed = laptops.call("python", "main.py", cwd=project.folder, env=environment)
    assert printed == "nothing here here\n" and len(project.ads()) == 2


def test_each_task_of_a_pack_is_noticed(project, environment):
    """The first leaves Python's compiled copy of the stand-in for the second."""
    command = f"env -u PYTHONDONTWRITEBYTECODE {tries('quiet')} >{{output}}"
    project.write(f"rule a:\n output: '{{n}}.txt'\n resources: pack=2\n shell: {command!r}")
    project.run("1.txt", "2.txt", env=environment)
    assert [(project / f"{n}.txt").read_text() for n in (1, 2)] == ["here\n"] * 2


@pytest.mark.slow
def test_a_script_is_tried_again_and_can_ask_for_all(project, environment):
    script = "import tries, sys\nopen('out', 'w').write(tries.answer(sys.argv[1]))"
    project.write(files={"first.py": script, "second.py": script, "third.py": script})

    def run(script, *options):
        arguments = "run", script, "--local-out", ".", *options, "--", "teiuq"
        done = condorctl(*arguments, cwd=project.folder, env=environment, check=False)
        if done.returncode:
            return done.stderr
        return (project / "out").read_text(), len(project.ads(script[:-3]))

    assert run("first.py") == ("here", 2)
    assert run("second.py", "--package", "all") == ("here", 1)
    assert run("third.py", "--leave-out", "quiet") == ("nothing", 1)
    assert "No package named qiet" in run("third.py", "--package", "qiet")


@pytest.mark.slow
def test_a_detached_job_that_met_a_stand_in_runs_again(project, environment):
    project.write(rules(computed=tries("quiet")))
    project.run("--condorssh-detach", env=environment)
    project.run(env=environment)
    assert (project / "computed.txt").read_text() == "here\n"


def test_real_packages_give_what_they_give_locally(project):
    """The cheap form of tests/equivalence/packages.py, with what the tests have installed."""
    cases = [case for case in real_packages.PYTHON_CASES if case.name in ("encodings", "plugins")]
    assert real_packages.compare(project, cases, {}) == []


@pytest.mark.slow
def test_notebooks_run_at_the_first_try(project, tmp_path):
    cases = [case for case in real_packages.PYTHON_CASES if case.suffix == ".ipynb"]
    variables = real_packages.install(tmp_path / "venv", cases, seed=1, is_conda=False)
    # A kernel that belongs to no package, as most users have.
    install = "-m", "ipykernel", "install", "--user", "--name", "mine"
    subprocess.run([tmp_path / "venv/bin/python", *install], check=True)
    cases.append(cases[0]._replace(name="named", code=cases[0].code.replace('"python3"', '"mine"')))
    assert real_packages.compare(project, cases, variables) == []


@pytest.mark.slow
def test_r_gets_the_packages_and_compilers_that_it_uses(project, tmp_path):
    prefix = laptops.create(tmp_path / "r", "r-base", "r-jsonlite", "r-data.table", "r-bit64")
    compiles = """
        setwd(tempdir()); writeLines("void one(int *x) { *x = 1; }", "one.c")
        tools::Rcmd("SHLIB one.c", stdout = FALSE); dyn.load("one.so"); cat(.C("one", 0L)[[1]])
        """
    cases = [*real_packages.R_CASES, real_packages.R_CASES[0]._replace(name="c", code=compiles)]
    assert real_packages.compare(project, cases, laptops.activated(prefix)) == ["computed", "c"]
    sizes = [ad["TransferInputSizeMB"] for ad in project.ads("c")]
    assert sizes[0] < sizes[1] / 2


@pytest.mark.slow
def test_a_checkpoint_outlasts_a_second_try_and_a_new_package(project, environment):
    script = """
        import os, sys, tries
        print("step", file=open("state", "a"), flush=True)
        steps = len(open("state").readlines())
        if steps == 1:
            sys.exit(85)
        answer = tries.answer("teiuq")
        if steps == 2:
            sys.exit(1)
        print(answer, steps, file=open("out", "w"))
        """
    resources = "checkpoint_files='state', checkpoint_exit_code=85"
    snakefile = f"rule fit:\n output: 'out'\n resources: {resources}\n shell: 'python fit.py'"
    project.write(snakefile, {"fit.py": script})
    assert "also needs quiet" in project.run(env=environment, succeeds=False)
    (site,) = project.folder.glob(".venv/lib/python*/site-packages")
    write_files(site, distribution_files("newcomer", {"newcomer.py": ""}))
    project.run(env=environment)
    assert (project / "out").read_text() == "here 3\n"
    assert [ad["NumJobStarts"] for ad in project.ads()][1:] == [1, 1]
