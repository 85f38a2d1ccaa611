"""What the command line decides before it connects. The config's host is never reached."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from condorctl_core.cli import app
from condorctl_core.commands.description import Description
from condorctl_core.commands.drafting import Drafter
from condorctl_core.commands.lookup import find
from condorctl_core.commands.program import Probe
from condorctl_core.commands.resources import variables
from condorctl_core.config_file import make_config
from condorctl_core.errors import TaskError, UnknownJobError
from condorctl_core.laptop.folders import state_folder
from condorctl_core.laptop.journal import Journal
from condorctl_core.model.records import JobRecord, RunRecord, TaskRecord
from condorctl_core.run.pool.context import pool_identity
from support.cli import condorctl, write


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    files = {"condorctl.yaml": "host: 127.0.0.1\nport: 1\n", "job.sh": "true\n", "data/x": ""}
    write(tmp_path / "project", files | {"../one/x": "", "../two/x": "", "../one/data/x": ""})
    monkeypatch.chdir(tmp_path / "project")


def task(script="job.sh", **fields):
    config = make_config({"transport": "local"})
    return Drafter(Description(script, **fields), config, lambda _: Probe("/home/a")).first_tries()[
        0
    ]


def test_every_help_has_an_example_and_loads_no_heavy_module():
    names = [command.name for command in app.registered_commands]
    program = f"""if True:
        import sys
        from condorctl_core import cli
        for name in {names}:
            sys.argv = ["condorctl-core", name, "--help"]
            assert cli._run() == 0
        assert not {{"paramiko", "pydantic", "rich", "yaml"}} & set(sys.modules)
    """
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    assert shown.count(b"Example:") == shown.count(b"  --config FILE") == len(names)


def test_a_dry_run_prints_submit_text_and_records_no_job():
    done = condorctl("run", "job.sh", "--dry-run", "--memory", "4 GiB", "--", "secret word")
    assert "request_memory = 4096MB" in done.stdout and "secret" not in done.stdout
    assert "./job.sh 'secret word'" in done.stderr
    assert not list(state_folder().glob("journal*"))


def test_a_dry_run_shows_each_cluster_of_a_sweep():
    done = condorctl("submit", "job.sh", "--dry-run", "--json", "--grid", "n=0,2", "--gpus", "{n}")
    shown = json.loads(done.stdout)
    assert [job["parameters"] for job in shown["jobs"]] == [{"n": "0"}, {"n": "2"}]
    assert [shown["submit_text"].count(word) for word in ("\nqueue ", "request_gpus = 2")] == [2, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("submit job.sh --memory lots", "--memory: 'lots' is not a size"),
        ("submit job.sh --set executable=x", "cannot be changed"),
        ("submit job.sh --env NOT_SET_HERE", "is not set here"),
        ("submit job.sh --checkpoint-exit-code 85", "needs --checkpoint-file"),
        ("submit job.sh --no-transfer --input data", "files stay in their folder"),
        ("submit job.sh --output ../x", "outside the job's folder"),
        ("submit job.sh --input absent", "does not exist"),
        ("submit job.sh --count 0", "1 to 50,000"),
        ("submit job.sh --set universe=Local", "would run the job on the access point"),
        ("submit job.sh --input condorssh://", "names no file or folder"),
        ("submit job.sh --input https://host.invalid/", "does not end in a file's name"),
        ("status 5000", "no record of a job 5000"),
        ("status 50x", "is named 50x"),
    ],
)
def test_bad_input_gets_one_message(arguments, message):
    done = condorctl(*arguments.split(), check=False)
    assert done.returncode == 3 and message in done.stderr


@pytest.mark.parametrize(
    ("name", "text", "start"),
    [
        ("a.py", "#!/usr/bin/env -S python3 -u\r\n", "exec /usr/bin/env '-S python3 -u' "),
        ("a.py", "print()\r\n", "exec python3 "),
        ("a.R", "", "exec Rscript "),
        ("a", "echo\n", "exec bash "),
        ("a", "\x7fELF\0", "chmod +x "),
    ],
)
def test_how_a_script_is_started(name, text, start):
    write(Path(), {name: text})
    assert next(task(name).commands()).script.startswith(start)


def test_a_shell_script_from_windows_is_refused():
    write(Path(), {"job.sh": "#!/bin/bash\r\ntrue\r\n"})
    with pytest.raises(TaskError, match="dos2unix"):
        task()


def kinds(**fields):
    inputs = task(**fields).inputs
    found = {os.path.relpath(f"/{path}"): type(source).__name__ for path, source in inputs.items()}
    return {name: kind for name, kind in found.items() if kind != "Folder"}


def test_each_row_is_equipped_by_its_own_command_and_nothing_that_is_left_out():
    files = {"a.py": "", "b.py": "import helper", "helper.py": "", "job": "python $1 <data/x"}
    write(Path(), files | {"data/x": "x"})
    sweep = Description("job", ["{m}"], grid=["m=a.py,b.py"], left_out=["data/*"])
    rows = Drafter(sweep, make_config({"transport": "local"}), lambda _: Probe("/")).first_tries()
    names = [{Path(path).name for path in row.inputs} - {"project", "data"} for row in rows]
    assert names == [{"job", "a.py"}, {"job", "b.py", "helper.py"}]


def test_rows_share_their_files_unless_a_number_names_one():
    write(Path(), {"data/2.txt": "2"})
    sweep = Description("job.sh", ["--seed={index}", "data/{index}.txt"], count=4)
    rows = Drafter(sweep, make_config({"transport": "local"}), lambda _: Probe("/")).first_tries()
    has_it = [os.path.abspath("data/2.txt")[1:] in row.inputs for row in rows]
    assert has_it == [False, False, True, False] and rows[0].view is rows[3].view
    assert next(rows[3].commands()).script.endswith(" --seed=3 data/3.txt")


def test_a_dry_run_shows_what_would_be_sent_and_why():
    write(Path(), {"fit.py": "import yaml, lib", "lib.py": "", "conf.txt": "12345"})
    said = condorctl("run", "fit.py", "--dry-run", "--input", "../one", "--", "conf.txt").stderr
    assert re.search(r"script names them:\n +5 bytes +conf.txt\n", said), said
    assert re.search(r"(?s)imports them:.* lib.py.*Software: pyyaml .*, since it imports", said)


def test_where_inputs_arrive():
    inputs = ["data/x", "./data/", "../one/x", "job.sh", "https://host.invalid/a/big.tar"]
    files = {"job.sh": "LaptopFile", "data/x": "LaptopFile", "big.tar": "PoolFile"}
    assert kinds(inputs=inputs) == files | {"x": "LaptopFile", "../one/x": "Link"}
    named = kinds(inputs=inputs, arguments=["../one/x"])
    assert named == files | {"x": "Link", "../one/x": "LaptopFile"}
    assert {"x", "data/x", "condorctl.yaml"} < kinds(inputs=[".", "../one/x"]).keys()
    for clash in (["../one/x", "../two/x"], ["../one/data", "data/x"], [".", "../one/data"]):
        with pytest.raises(TaskError, match="would both arrive"):
            task(inputs=clash)


def test_an_input_on_the_access_point_starts_at_the_home_there():
    inputs = task(inputs=["condorssh://sets/a/", "condorssh:///b", "condorssh://~/c"]).inputs
    places = {name: inputs[os.path.abspath(name)[1:]].location for name in "abc"}
    assert places == {"a": "/home/a/sets/a", "b": "/b", "c": "/home/a/c"}


def test_a_pattern_passes_variables_but_none_that_describe_this_machine(monkeypatch):
    monkeypatch.setenv("PATIENCE", "1")
    monkeypatch.setenv("PATTERN", "2")
    monkeypatch.setenv("PAT.X", "3")
    assert variables(["PATTERN=x", "PAT*"]) == {"PATIENCE": "1", "PATTERN": "x"}
    with pytest.raises(TaskError, match="matches no variable"):
        variables(["NOT_SET_*"])


def test_names_mean_the_nearest_latest_sweep_with_the_latest_try_of_each_row():
    def save(name, cluster, labels, folder=Path.cwd, replaced=None, **details):
        details |= {"connection": {"host": "a.invalid"}, "folder": str(folder())}
        journal.save([RunRecord(name, "command", "p", "s", "", "", cluster, **details)])
        for proc, label in enumerate(labels):
            job = JobRecord(f"{name}{label}", name, name, "b", cluster, proc, created=cluster)
            job.replaced_by = (replaced or {}).get(label)
            parameters = {"lr": f"{label},5", "seed": "1"}
            journal.save([job, TaskRecord(job.id, 0, "", "fit", label, parameters=parameters)])

    def ids(text):
        return [job.shown_id for job in find(journal, text).jobs]

    with Journal() as journal:
        save("first", 5, "012", replaced={"0": "6.0", "1": "6.1"})
        save("second", 6, "01", replaced={"1": "7.0"}, repeats="first")
        save("third", 7, "1", repeats="first")
        save("above", 8, "0", folder=lambda: Path.cwd().parent)
        assert ids(None) == ids("fit") == ids("5") == ids("seed=1") == ["6.0", "7.0", "5.2"]
        assert ids("seed=1, lr=1,5") == ids("fit (1)") == ids("fit (lr=1,5, seed=1)") == ["7.0"]
        assert (ids("6"), ids("5.1")) == (["6.0", "7.0"], ["5.1"])
        assert [find(journal, one).is_whole for one in ("5", "6", "lr=0,5")] == [True, False, False]
        for text in "lr=0", "":
            with pytest.raises(UnknownJobError):
                ids(text)


def test_equal_ids_on_two_pools_need_a_config():
    with Journal() as journal:
        for host in ("a.invalid", "b.invalid"):
            pool, details = (
                pool_identity(make_config({"host": host})),
                {"connection": {"host": host}},
            )
            run = RunRecord(host[0] * 16, "command", pool, "s", "", "", 0, **details)
            job = JobRecord(host, run.id, run.id, "batch", 5000, 0)
            journal.save([run, job, TaskRecord(job.id, 0, "", "fit", "")])
        with pytest.raises(UnknownJobError, match=r"(?s)a\.invalid.*b\.invalid.*--config"):
            find(journal, "5000")
        write(Path(), {"b.yaml": "host: b.invalid\n"})
        assert find(journal, "5000.0", Path("b.yaml")).run.id == "b" * 16
        assert find(journal, "a" * 16).config.host == "a.invalid"


def test_a_config_with_accents_works_in_an_ascii_locale():
    config = "host: 127.0.0.1\nport: 1\nenvironment: {SITE: Zürich}\njob_setup: echo Köln\n"
    write(Path(), {"condorctl.yaml": config})
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "queue job" in condorctl("submit", "job.sh", "--dry-run", env=ascii_locale).stdout
