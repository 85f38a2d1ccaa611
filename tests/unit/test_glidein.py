"""Batch scripts, queue listings and tokens. What PBS, Torque, Grid Engine and LSF print is written
here from their manuals or source, since none of them is at hand."""

import base64
import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from condorctl_core.cli.glidein import app
from condorctl_core.config_file import make_config
from condorctl_core.errors import ConfigError, FormatError, TaskError
from condorctl_core.glidein.daemons import daemon_config
from condorctl_core.glidein.idtoken import read_token
from condorctl_core.glidein.pilots import PilotFolder, PilotRecord, parse_survey, pilots_of
from condorctl_core.glidein.script import batch_script, submit_file
from condorctl_core.glidein.specification import Glidein
from condorctl_core.glidein.systems import SYSTEMS
from support.cli import condorctl

SCOPE = "condor:/READ condor:/ADVERTISE_STARTD"
LARGE = {"count": 3, "cpus": 4, "memory": 8000, "gpus": 2, "disk": 500, "walltime": 90030}


def glidein(system="slurm", **fields):
    base = {"id": "1a2b3c4d", "collector": "cm.pool.test", "condor": "condor", "owner": "ada"}
    return Glidein(system_name=system, **base | fields)


def headers(system, **fields):
    prefix = SYSTEMS[system].prefix + " "
    lines = batch_script(glidein(system, **fields)).split("\n")
    return "; ".join(line.removeprefix(prefix) for line in lines if line.startswith(prefix))


def token_file(folder, **claims):
    payload = json.dumps({"sub": "ada@pool.test", "scope": SCOPE} | claims).encode()
    file = folder / "token"
    file.write_bytes(b"# mine\nhead.%s.SIGNATURE\n" % base64.urlsafe_b64encode(payload).strip(b"="))
    return file


@pytest.mark.parametrize(
    ("system", "expected"),
    {
        "pbs": "-N pilot-1a2b3c4d; -J 1-3; -q long; -l walltime=25:00:30; "
        "-l select=1:ncpus=4:mem=8000mb:ngpus=2; -S /bin/bash; -j oe; -o batch.log",
        "torque": "-N pilot-1a2b3c4d; -t 1-3; -q long; -l walltime=25:00:30; "
        "-l nodes=1:ppn=4:gpus=2; -l mem=8000mb; -S /bin/bash; -j oe; -o batch.log",
        "sge": "-N pilot-1a2b3c4d; -t 1-3; -q long; -l h_rt=25:00:30; -pe smp 4; -l h_vmem=2000M; "
        "-l gpu=2; -S /bin/bash; -cwd; -notify; -j y; -o batch.log",
        "lsf": '-J "pilot-1a2b3c4d[1-3]"; -q long; -W 1501; -n 4; -R "span[hosts=1]"; '
        '-R "rusage[mem=8000MB/host]"; -M 8000MB; -R "select[tmp>500MB]"; -gpu "num=2"; '
        "-o batch.log",
    }.items(),
)
def test_headers_of_an_array(system, expected):
    assert headers(system, **LARGE, partition="long") == expected


@pytest.mark.parametrize(
    ("system", "exclusive"),
    {"pbs": "-l place=exclhost", "torque": " -n", "sge": "exclusive=true", "lsf": "-x"}.items(),
)
def test_one_whole_node_is_no_array_and_has_no_amounts(system, exclusive):
    text = headers(system, whole_node=True)
    assert f"{exclusive};" in text and not re.search(r"1-1|mem|ncpus|ppn|-pe|-n ", text)


def test_headers_can_be_added_and_omitted_but_the_name_stays():
    text = headers("slurm", headers=("#SBATCH -A lab", "--time-min=5"), omitted_headers=("=",))
    assert text == "--job-name=pilot-1a2b3c4d; -A lab; --time-min=5"


@pytest.mark.parametrize(
    ("system", "cpus", "expected"),
    [
        ("slurm", None, "--cpus-per-task=3; --mem-per-cpu=4000M;"),
        ("slurm", 8, "--cpus-per-task=8; --mem-per-cpu=4000M;"),
        ("pbs", 2, "ncpus=3:mem=12000mb;"),
        ("torque", 2, "ppn=3; -l mem=12000mb;"),
        ("sge", 2, "-pe smp 3; -l h_vmem=4000M;"),
        ("lsf", 2, "-n 3;"),
    ],
)
def test_a_pilot_asks_for_the_cpus_that_its_memory_comes_with(system, cpus, expected):
    assert expected in headers(system, cpus=cpus, memory=9000, memory_per_cpu=4000)


def test_lsf_scales_the_walltime_by_a_reference_host():
    assert "; -W 240/node-1;" in headers("lsf", reference_host="node-1")


@pytest.mark.parametrize(
    ("system", "command", "line", "receipt"),
    [
        ("slurm", "sbatch -A lab", "sbatch -A lab job.sh", "Submitted batch job 7"),
        ("lsf", "bsub <", "bsub <job.sh", "Job <7> is submitted to queue <a>."),
        ("sge", "qsub -w e", "qsub -w e job.sh", 'Your job-array 7.1-3:1 ("a") has been submitted'),
        ("htcondor", "~/submit", "~/submit job.sub", "3 job(s) submitted to cluster 7."),
    ],
)
def test_a_submit_command_of_ones_own(system, command, line, receipt):
    assert glidein(system, submit_command=command).submission == line
    assert re.search(SYSTEMS[system].receipt, receipt, re.MULTILINE)[1] == "7"


def test_a_pilot_under_htcondor_follows_the_sites_policy():
    config = make_config({"transport": "local", "runtime_attribute": {"name": "MaxRuntime"}})
    own = glidein("htcondor", whole_node=True, condor="c.tgz", headers=("requirements = Fast",))
    *lines, queue = submit_file(own, config).splitlines()
    found = dict(line.split(" = ", 1) for line in lines)
    assert (found["+MaxRuntime"], found["request_cpus"], queue) == (
        "14400",
        "TARGET.Cpus",
        "queue 1",
    )
    assert re.search(r"TotalCpus.*\(Fast\)", found["requirements"])
    assert found["transfer_input_files"].endswith(",token,condor.tar")


@settings(max_examples=40)
@given(st.text(st.sampled_from("a '\"\\$`!#\n\r\t(){}é\x1b\u2028\udcff")))
def test_text_stays_text_and_never_becomes_a_header(text):
    line, lines = text.replace("\n", ""), f"{text}\n#$ -l injected"
    script = batch_script(glidein("sge", environment={"A": line}, setup=(lines,)))
    assert "\n#$ -l injected" not in script
    assignments = script.rpartition("\ncd ")[0]
    show = f'{assignments}\nprintf "%s|%s" "${{pilot_environment[0]}}" "${{pilot_setup[0]}}"'
    assert os.fsdecode(subprocess.check_output(["bash", "-c", show])) == f"A={line}|{lines}"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"system": "moab"}, "is not one of slurm"),
        ({"partition": "a\n#SBATCH --x"}, "--partition"),
        ({"system": "htcondor", "partition": "a"}, "has no --partition"),
        ({"collector": "cm\nSTART = true"}, "--collector"),
        ({"owner": 'a" || true'}, "--owner"),
        ({"scratch": "/scratch/$USER"}, "--scratch"),
        ({"labels": {"A b": "x"}}, "--label"),
        ({"labels": {"memory": "x"}}, "would replace"),
        ({"labels": {"A": "x\nSTART = true"}}, "cannot carry"),
        ({"environment": {"A;b": "x"}}, "--env"),
        ({"environment": {"A": "x\ny"}}, "line end"),
        ({"headers": ("-A a\nrm x",)}, "one line"),
        ({"headers": ("-A lab --job-name=x",)}, "found or timed by"),
        ({"system": "pbs", "headers": ("-l a=b,walltime=1",)}, "found or timed by"),
        ({"omitted_headers": ("--absent",)}, "no header has"),
        ({"count": 1001}, "1 to 1,000"),
        ({"reference_host": "a"}, "Slurm has no --reference-host"),
        ({"system": "lsf", "reference_host": "a -x"}, "host model"),
        ({"system": "torque", "submit_command": "qsub -N mine"}, "found or timed by"),
        ({"submit_command": " "}, "one command"),
        ({"condor": None}, "--condor is missing"),
        ({"start_script": b""}, "Begin it with"),
        ({"start_script": b"#!/bin/sh\r\ntrue\r\n"}, "Unix line ends"),
        ({"start_script": b"#!/bin/sh\n" * 2**17}, "over 1 MB"),
        ({"whole_node": True, "memory_per_cpu": 1}, "needs --cpus"),
        ({"memory": 100, "margin_mb": 100}, "leaves no memory"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(TaskError, match=message):
        batch_script(glidein(**fields))


@pytest.mark.parametrize(
    ("owner", "conditions"),
    [("ada", ['Owner == "ada"']), ("ada@x.test", ['User == "ada@x.test"']), (None, [])],
)
def test_whose_jobs_run(owner, conditions):
    config = daemon_config(glidein(owner=owner))
    assert re.findall(r'TARGET\.(\w+ == "[^"]*")', config) == conditions


def sge_job(number, name, state, queue, task):
    return f"""<job_list state="x">
      <JB_job_number>{number}</JB_job_number> <JAT_prio>0.5</JAT_prio>
      <JB_name>{name}</JB_name> <JB_owner>ada</JB_owner> <state>{state}</state>
      <queue_name>{queue}</queue_name> <slots>1</slots> {task and f"<tasks>{task}</tasks>"}
    </job_list>"""


QUEUES = {
    "pbs": """Job ID      Username Queue Jobname        SessID NDS TSK Memory Time  S Time
7[].server  ada      work  pilot-1a2b3c4d     --   1   1    2gb 04:00 B   --   --
7[1].server ada      work  pilot-1a2b3c4d   4242   1   1    2gb 04:00 R 00:01 n1/0*4
7[2].serve* ada      work  pilot-1a2b3c4d     --   1   1    2gb 04:00 Q   --   --
7[3].server ada      work  pilot-1a2b3c4d     --   1   1    2gb 04:00 X   --   --
8.server    ada      work  thesis           4243   1   1    2gb 04:00 R 00:01 n2/0""",
    "torque": """Job ID      Username Queue Jobname          SessID NDS TSK Memory     Time S Time
7[1].server ada      batch pilot-1a2b3c4d-1   4242   1   1 2048mb 04:00:00 R 00:01:00   n1/0-3
7[2].server ada      batch pilot-1a2b3c4d-2    --    1   1 2048mb 04:00:00 Q      --     --
7[3].server ada      batch pilot-1a2b3c4d-3   4244   1   1 2048mb 04:00:00 C      --     --
8.server    ada      batch thesis-1           4243   1   1 2048mb 04:00:00 R 00:01:00   n2/0""",
    "sge": sge_job(8, "thesis", "r", "all.q@n2", "")
    + sge_job(7, "pilot-1a2b3c4d", "r", "all.q@n1", 1)
    + sge_job(7, "pilot-1a2b3c4d", "qw", "", 2),
    "lsf": "7|1|RUN|pilot-1a2b3c4d[1]|n1\n7|2|PEND|pilot-1a2b3c4d[2]|-\n8|0|RUN|thesis|n2",
}


def folder(system, **fields):
    own = {"id": "1a2b3c4d", "schedd": "", "count": 3, "collector": "cm", "submitted": 0}
    return PilotFolder(PilotRecord(system=system, host=None, **own), **fields)


@pytest.mark.parametrize(
    ("system", "receipt", "job"),
    [
        ("pbs", "7[].server\n", "7[2]"),
        ("torque", "7[].server\n", "7[2]"),
        ("sge", "7.1-3:1\n", "7 -t 2"),
        ("lsf", "Job <7> is submitted to default queue <normal>.\n", "7[2]"),
    ],
)
def test_reading_a_receipt_and_a_queue(system, receipt, job):
    assert re.search(SYSTEMS[system].receipt, receipt, re.MULTILINE)[1] == "7"
    pilots = list(pilots_of(folder(system), QUEUES[system]))
    assert [(p.state, p.place) for p in pilots] == [
        ("running", "n1"),
        ("waiting", ""),
        ("ended", ""),
    ]
    assert pilots[1].job == job


@pytest.mark.parametrize(
    ("row", "job"), [("7[12].s ada q pilot-1a2b3c4d-1", "7[12]"), ("7.s ada q pilot-1a2b3c4d", "7")]
)
def test_torque_names_a_pilot_with_a_cut_index_or_none(row, job):
    pilots = pilots_of(folder("torque"), f"{row} -- 1 1 1gb 04:00:00 Q -- --")
    assert [pilot.job for pilot in pilots if pilot.job] == [job]


def test_a_pilot_is_not_dead_in_an_unknown_state_or_on_its_way_into_the_queue():
    pilots = pilots_of(folder("slurm", is_submitting=True), "7|1|pilot-1a2b3c4d|RESIZING|n1")
    assert [pilot.state for pilot in pilots] == ["resizing", "waiting", "waiting"]


def test_a_record_that_names_another_folder_is_refused():
    record = folder("slurm").record.model_dump_json().replace("1a2b3c4d", "../store")
    with pytest.raises(FormatError):
        parse_survey(f"record {record}")


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"exp": 1}, "has expired"),
        ({"scope": "condor:/READ condor:/WRITE"}, "does not allow ADVERTISE_STARTD"),
        ({"sub": None}, "holds no HTCondor token"),
    ],
)
def test_a_useless_token_is_refused(tmp_path, claims, message):
    with pytest.raises(ConfigError, match=message):
        read_token(token_file(tmp_path, **claims))


def test_a_token_that_is_too_strong_or_too_brief_gets_a_warning(tmp_path):
    token = read_token(token_file(tmp_path, exp=2**32))
    assert token.warnings(3600) == [] and "SIGNATURE" not in repr(token)
    strong, brief = read_token(token_file(tmp_path, scope="", exp=2**32)).warnings(2**32)
    assert "allows more" in strong and "expires before" in brief


def test_a_dry_run_prints_the_script_without_a_login_or_the_token(tmp_path):
    token = token_file(tmp_path)
    options = ("--collector", "cm.pool.test", "--token", token, "--condor", "condor", "--dry-run")
    done = condorctl("glidein", "submit", "--system", "pbs", *options, cwd=tmp_path)
    same_id = re.sub(r"\b[0-9a-f]{8}\b", "1a2b3c4d", done.stdout)
    assert same_id == batch_script(glidein("pbs"))
    assert "untested" in done.stderr and "SIGNATURE" not in done.stdout + done.stderr


def test_every_help_has_an_example_and_loads_no_heavy_module():
    names = [command.name for command in app.registered_commands]
    program = (
        f"import sys; from condorctl_core import cli\nfor name in {names}:\n"
        " sys.argv = ['condorctl-core', 'glidein', name, '--help']; cli._run()\n"
        "sys.exit('pydantic' in sys.modules)"
    )
    shown = subprocess.check_output([sys.executable, "-c", program])
    assert shown.count(b"Example:") == shown.count(b"  --config FILE") == len(names)
