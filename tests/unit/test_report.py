"""What a report makes of the journal's records."""

import itertools
import os

import pytest
import yaml

from condorctl_core.laptop.journal import Journal
from condorctl_core.model.records import JobRecord, RunRecord, TaskRecord
from condorctl_core.report.history import Phase, read_history
from condorctl_core.report.needs import Fit, rules_of, set_resources
from condorctl_core.report.summary import closing_words, tally
from condorctl_core.report.verdict import Verdict, trouble, troubled_tasks, verdict
from support.cli import condorctl

RUN = "a" * 16
START = 1_700_000_000
# The access point is in another time zone.
THERE = START - 7 * 3600
_clusters = itertools.count(1)


def save_run(run=RUN, started=START, ended=None, **details):
    details |= {"connection": {"host": "ap.invalid"}}
    with Journal() as journal:
        journal.save(
            [RunRecord(run, "workflow", "pool", "schedd", "", "", started, ended, **details)]
        )


def save_job(name="align", ran=60, asked=1024, tasks=1, run=RUN, job=(), **task):
    """Uploads for 2 s, waits 10 s, transfers 3 s, runs, transfers 4 s and downloads 1 s."""
    cluster = next(_clusters)
    offsets = {"submitted": 0, "matched": 10, "started": 13, "stopped": 13 + ran, "ended": 17 + ran}
    details = {"created": START, "queued": START + 2, "state": "exited", "cpus": 1, "gpus": 0}
    details |= {"granted": {"memory": asked, "disk": 1024}, "usage": {}}
    details |= {"moments": {moment: THERE + offset for moment, offset in offsets.items()}}
    each = ran / tasks
    task = {"commands": 1, "command_seconds": each, "seconds": each, "cpu_seconds": each} | task
    task.setdefault("delivered", START + 20 + ran)
    record = JobRecord(
        f"j{cluster}", run, run, f"b{cluster}", cluster, 0, False, **details | dict(job)
    )
    with Journal() as journal:
        own = [TaskRecord(record.id, at, "", name, "", False, **task) for at in range(tasks)]
        journal.save([record, *own])
    return cluster


def history():
    with Journal() as journal:
        return read_history(journal, RUN)


def remarks():
    return [line.strip() for line in closing_words(RUN).splitlines()[2:-1]]


def test_the_summary_adds_up_times_from_two_clocks():
    save_run(traffic={"up": 2048, "down": 5 * 2**20, "saved": 3 * 2**30})
    save_job(ran=60)
    save_job(ran=30, failure="failed.")
    save_job(ran=0, replaced_because="node fault")
    assert closing_words(RUN).split("\n  ") == [
        "On the pool: 2 jobs (1 failed, 1 retried), in 1 min 20 s.",
        "Time, summed over jobs: 30 s waiting, 30 s transferring, 1 min 30 s running.",
        "Files: 2 KB uploaded, 5 MB downloaded, 3 GB saved by reuse.",
        f"For a timeline and more: condorctl-core report {RUN}",
    ]


def test_the_summary_tells_of_much_space():
    save_run(traffic={"stored": 4 * 2**30, "cached": 6 * 2**30})
    save_job()
    assert (
        "4 GB on the access point and 6 GB on this machine. `condorctl-core clean`" in remarks()[-1]
    )


def test_a_run_without_jobs_has_no_summary():
    save_run()
    assert closing_words(RUN) == ""


def test_a_job_that_never_started_only_waited():
    save_run()
    save_job(job={"moments": {"submitted": THERE, "ended": THERE + 50}}, delivered=START + 52)
    (job,) = history().jobs
    assert (job.seconds(Phase.WAITING), job.seconds(Phase.RUNNING)) == (50, 0)


@pytest.mark.parametrize(
    ("job", "remark"),
    [
        (
            {"asked": 8192, "memory_mb": 300},
            "align asked for 8 GB of memory and used 300 MB. Try `mem_mb=384`.",
        ),
        (
            {"asked": 100, "memory_mb": 300, "ran": 1},
            "align asked for 100 MB of memory and used 300 MB. Try `mem_mb=384`.",
        ),
        (
            {"hold": "over memory", "replaced_because": "over memory"},
            "align ran out of memory at 1 GB. Try `mem_mb=2048`.",
        ),
        (
            {"asked": 100, "ran": 1, "hold": "over memory", "job": {"usage": {"Memory": 297}}},
            "align ran out of memory at 100 MB. Try `mem_mb=512`.",
        ),
        ({"job": {"cpus": 8}}, "align asked for 8 CPUs and used 1."),
        (
            {"ran": 900, "job": {"gpus": 1, "usage": {"GPUs": 0.02}}},
            "align asked for 1 GPU and used 0.02.",
        ),
        (
            {"ran": 900, "job": {"granted": {"disk": 51200}, "usage": {"Disk": 2**20}}},
            "align asked for 50 GB of disk and used 1 GB. Try `disk_mb=2048`.",
        ),
    ],
)
def test_a_request_far_from_its_use_is_named(job, remark):
    save_run()
    save_job(**job)
    assert remarks() == [remark]


@pytest.mark.parametrize(
    "job",
    [
        {"memory_mb": 0},
        {"memory_mb": 3, "ran": 1},
        {"memory_mb": 3, "failure": "failed."},
        {"memory_mb": 3, "commands": 2},
        {"ran": 900, "job": {"gpus": 1}},
        {"job": {"granted": {"disk": 51200}, "usage": {"Disk": 40}}},
    ],
)
def test_a_thin_measurement_gives_no_advice(job):
    save_run()
    save_job(asked=8192, **job)
    assert remarks() == []
    assert set_resources(rules_of(history())) == ""


OUT_OF_MEMORY = {"asked": 100, "hold": "over memory", "replaced_because": "over memory"}
LATER = {"created": START + 100}
FAILS = {"failure": "failed."}


@pytest.mark.parametrize(
    ("jobs", "fit", "note"),
    [
        ([{"memory_mb": 900}], Fit.GOOD, ""),
        ([{"asked": 4000, "memory_mb": 15}], Fit.TOO_LARGE, "far more than it needs"),
        ([{"asked": 4000, "memory_mb": 15, "ran": 1}], Fit.UNSURE, "too short to judge"),
        (
            [{"asked": 4000, "memory_mb": 15} | FAILS],
            Fit.UNSURE,
            "not judged, since no job succeeded",
        ),
        (
            [OUT_OF_MEMORY, {"asked": 384, "memory_mb": 285, "job": LATER}],
            Fit.GROWN,
            "first asked for 100 MB and ran out; the retry succeeded",
        ),
        (
            [OUT_OF_MEMORY, {"asked": 200, "hold": "over memory", "job": LATER} | FAILS],
            Fit.TOO_SMALL,
            "first asked for 100 MB and ran out",
        ),
    ],
)
def test_how_a_request_fits(jobs, fit, note):
    save_run()
    for job in jobs:
        save_job(**job)
    need = rules_of(history())[0].needs["memory"]
    assert (need.fit, need.note) == (fit, note)


@pytest.mark.parametrize(
    ("run", "jobs", "expected"),
    [
        ({}, [{}], Verdict.SUCCEEDED),
        ({}, [{}, FAILS], Verdict.FAILED),
        ({}, [FAILS, {}], Verdict.FAILED),
        ({}, [FAILS, {"job": LATER}], Verdict.SUCCEEDED),
        ({}, [FAILS, {"name": "other", "job": LATER}], Verdict.FAILED),
        ({"was_cut_short": True}, [{}], Verdict.STOPPED),
        ({"ended": None}, [{}], Verdict.STOPPED),
        ({}, [{"delivered": 0, "job": {"state": "removed"}}], Verdict.STOPPED),
    ],
)
def test_the_verdict(run, jobs, expected):
    save_run(**{"ended": START + 500} | run)
    for job in jobs:
        save_job(**job)
    assert verdict(history(), is_alive=False)[0] is expected


def test_a_failure_that_a_retry_has_mended_is_told_as_a_retry():
    save_run()
    save_job(failure="failed with exit code 3.", advice="Correct it.")
    save_job(job=LATER)
    (told,) = (trouble(*one) for one in troubled_tasks(history()))
    assert (told.story, told.advice) == ("failed with exit code 3.", "The last try succeeded.")
    assert tally(history()) == "1 job (1 retried)"


def test_packing_is_suggested_once_and_only_for_many_short_jobs():
    save_run()
    for _ in range(20):
        for name, options in {
            "a": {},
            "b": {},
            "long": {"ran": 99},
            "packed": {"tasks": 2},
        }.items():
            save_job(name, **{"ran": 1} | options)
    save_job("few", ran=1)
    assert remarks() == [
        "The jobs of a, b are very short. With the resource `pack=5`, that many share one "
        "HTCondor job."
    ]


def test_the_block_covers_a_rules_largest_job_and_quotes_its_name():
    save_run()
    save_job("no", memory_mb=100)
    save_job("no", memory_mb=800)
    save_job("one+other", memory_mb=100)
    block = yaml.safe_load(set_resources(rules_of(history())))
    assert block == {"set-resources": {"no": {"mem_mb": 1024}}}


def test_the_command_prefers_this_folders_run_and_takes_ids(tmp_path, laptop_home):
    assert "no record of a run" in condorctl("report", cwd=tmp_path, check=False).stderr
    later, empty = "b" * 16, "c" * 16
    save_run(folder=os.path.realpath(tmp_path))
    save_run(later, START + 1)
    save_run(empty, START + 2)
    cluster = save_job()
    save_job(run=later)
    assert condorctl("report", cwd=tmp_path).stdout == f"condorssh-report-{RUN}.html\n"
    assert later in condorctl("report", cwd=laptop_home).stdout
    condorctl("report", cluster, "--output", "page.html", cwd=laptop_home)
    assert f"Run {RUN}" in (laptop_home / "page.html").read_text()
