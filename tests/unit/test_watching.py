"""What the user is shown of a run, and which jobs a name stands for."""

import io
import os
from types import SimpleNamespace

import pytest

from condorctl_core import Command, Outcome, Output, Task
from condorctl_core.commands.lookup import find
from condorctl_core.errors import UnknownJobError
from condorctl_core.laptop.journal import Journal
from condorctl_core.model.records import JobRecord, RunRecord, TaskRecord
from condorctl_core.model.task import Text
from condorctl_core.remote.traffic import Traffic
from condorctl_core.run.prepare.buffering import prints_data
from condorctl_core.run.status import Overview
from condorctl_core.units import MB
from snakemake_executor_plugin_condorssh.display.failures import kind_of
from snakemake_executor_plugin_condorssh.display.progress import describe
from snakemake_executor_plugin_condorssh.display.status_line import StatusLine

LOCAL = {"transport": "local"}


def test_the_line_has_counts_long_transfers_and_the_reason():
    counts = {"waiting for a node": 1200, "running": 3}
    overview = Overview(counts, "fit: All\nbusy.", {"up": (30 * MB, 100 * MB), "down": (1, 9)})
    start = "Pool: 1,200 waiting for a node, 3 running. Up: "
    assert (
        describe(overview, with_bars=True) == f"{start}[###.......] 30% of 100 MB. fit: All busy."
    )
    assert describe(overview, with_bars=False) == f"{start}30% of 100 MB. fit: All busy."
    assert describe(Overview({}, "", {}), with_bars=True) == ""


def test_a_bar_starts_anew_after_a_transfer_that_did_not_add_up():
    traffic = Traffic()
    with traffic.expecting("up", 100):
        traffic.add("up", 40)
    assert traffic.under_way() == {}
    with traffic.expecting("up", 10):
        traffic.add("up", 3)
        assert traffic.under_way() == {"up": (3, 10)}


def test_the_status_line_stays_below_other_text_and_gives_way(monkeypatch):
    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((8, 24)))
    screen, prompts = io.StringIO(), []
    screen.fileno = lambda: 1
    line = StatusLine(screen, lambda: bool(prompts))
    line.show("far too long")
    stream = line.above(screen)
    stream.write("half")
    line.show("hidden")
    stream.write(" a line\n")
    prompts.append("Password:")
    stream.write("lost\n")
    assert screen.getvalue() == "far too\r\x1b[Khalf a line\nhidden\r\x1b[Klost\n"


def test_failures_are_alike_but_for_wildcards_numbers_and_nodes():
    def kind(sample, text, code=1, node="n1", rule="align"):
        job = SimpleNamespace(wildcards=[sample], rule=SimpleNamespace(name=rule))
        outcome = Outcome(Task(rule, ()), exit_code=code, node=node)
        return kind_of(f"failed on {node} (job 5.{len(sample)}).\n{text}", [job], outcome)

    first = kind("liver", "no reads/liver_R1.fq")
    assert kind("gut.2", "no reads/gut.2_R1.fq", node="far.away") == first
    assert kind("gut", "no index") != first
    assert kind("gut", "no reads/gut_R1.fq", code=2) != first
    assert kind("gut", "no reads/gut_R1.fq", rule="trim") != first


@pytest.mark.parametrize(
    ("script", "keeps_its_buffer"),
    [
        ("python x.py > 'out/a b.txt' 2>x.log", True),
        ("python x.py | sort >x.log", True),
        ("python x.py >a.tmp && mv a.tmp 'out/a b.txt'", True),
        ("python x.py | tee out/part", True),
        ("echo $(python x.py) >x.log", True),
        ("(python x.py; true) >out/part", True),
        ("python x.py 'out/a b.txt' >logs/x.log 2>&1", False),
        ("set -e; python x.py 2>&1 | tee -a x.log; echo ok >'out/a b.txt'", False),
        ("python x.py >/dev/null 2>errors || true\ndate | cut -c 1 >out/part", False),
    ],
)
def test_python_is_unbuffered_unless_it_may_print_data(script, keeps_its_buffer):
    outputs = Output("work/out/a b.txt"), Output("work/x.log", is_log=True)
    assert prints_data(Command(script), Task("t", (), outputs=outputs)) == keeps_its_buffer
    task = Task("t", (), outputs=outputs, inputs={"work/run.sh": Text(script)})
    assert prints_data(Command("bash run.sh"), task) == keeps_its_buffer


def test_a_name_or_an_output_stands_for_the_latest_jobs_of_this_folder(tmp_path, monkeypatch):
    def note(run, folder, job, name, label):
        journal.save(
            [
                RunRecord(str(run), "workflow", "", "", "", "", run, None, LOCAL, str(folder)),
                JobRecord(str(job), str(run), str(run), cluster=job, proc=0, created=job),
                TaskRecord(str(job), 0, "", name, label, outputs=[f"{folder}/{label}.bam"]),
            ]
        )

    def clusters(what):
        return [job.record.cluster for job in find(journal, what).jobs]

    here, there = tmp_path / "here", tmp_path / "there"
    (here / "below").mkdir(parents=True)
    monkeypatch.chdir(here / "below")
    with Journal() as journal:
        note(1, here, 1, "align", "C")
        for job, label in (2, "A"), (3, "B"), (4, "A"):
            note(2, here, job, "align", label)
        note(3, here, 5, "sort", "D")
        note(4, there, 6, "align", "A")
        assert sorted(clusters("align")) == [3, 4]
        assert (clusters("align (B)"), clusters("../C.bam"), clusters(None)) == ([3], [1], [5])
        assert clusters("../../there/A.bam") == [6]
        with pytest.raises(UnknownJobError, match="is named A"):
            find(journal, "A.bam")
