"""What the table of a sweep makes of its rows' JSON files, and which commit it names."""

import csv
import io
import subprocess

import pytest

from condorctl_core.commands.metrics import Metrics
from condorctl_core.commands.summary_table import render
from condorctl_core.model.job import Job
from condorctl_core.model.records import JobRecord, TaskRecord
from condorctl_core.project.commits import Commits


def row(number):
    record = JobRecord(f"j{number}", "run", "run", cluster=7, proc=number)
    return Job(record, [TaskRecord(record.id, 0, "key", "fit", str(number))])


def metric_cells(folder, *contents):
    jobs = list(map(row, range(len(contents))))
    metrics = Metrics(jobs, None)
    for job, content in zip(jobs, contents, strict=True):
        (folder / "file").write_text(content)
        metrics.take(job, "metrics.json", folder / "file")
    text = render(jobs, folder, metrics).decode("utf-8-sig")
    return [cells[8:] for cells in csv.reader(io.StringIO(text))]


def test_names_and_values_stay_text(tmp_path):
    first = r'{"=a": "@b,\"c\"", "state": [-1, "é"], "odd\ud800": "\u001b]\udfff", "n": null}'
    second = '\ufeff{"n": NaN, "state (metric)": 0.10000000000000002}'
    assert metric_cells(tmp_path, first, second) == [
        ["'=a", "state (metric)", r"odd\ud800", "n", "state (metric) (metric)"],
        ['\'@b,"c"', '[-1, "é"]', r"\x1b]\udfff", "", ""],
        ["", "", "", "NaN", "0.10000000000000002"],
    ]


@pytest.mark.parametrize(
    "content",
    ["", '{"a": 1', "[1]", '{"a.b": 1, "a": {"b": 2}}', "[" * 50_000, '{"a": 2}' + " " * 70_000],
    ids=["empty", "cut off", "no names", "one name twice", "deep", "large"],
)
def test_a_bad_file_empties_only_its_row(tmp_path, caplog, content):
    assert metric_cells(tmp_path, content, '{"a": 1}') == [["a"], [""], ["1"]]
    assert "lacks the metrics.json of these jobs: 7.0." in caplog.text


def test_a_cleaned_row_takes_no_file_that_may_be_another_sweeps(tmp_path):
    job = row(0)
    (tmp_path / "metrics.json").write_text('{"a": 1}')
    for log, expected in ("job-7.0.out", {job: {"a": 1}}), ("job-6.0.out", {}):
        (tmp_path / log).touch()
        metrics = Metrics([job], None)
        metrics.take_pulled(job, tmp_path)
        assert metrics.of_job == expected


def test_code_that_was_never_added_makes_a_commit_dirty(tmp_path):
    top = tmp_path.resolve() / "code"
    script = """
        mkdir code; cd code; git init -q; touch fit.py new.py version.py notes.txt
        echo version.py >.gitignore; git add fit.py
        git -c user.name=a -c user.email=a@example.org commit -qm first; git rev-parse HEAD
        """
    commit = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, text=True).strip()
    fit, commits = f"{top}/fit.py", Commits()
    assert commits.of(str(tmp_path), fit, [fit, f"{top}/version.py"]) == commit
    assert commits.of(str(top), None, [fit, f"{top}/new.py"]) == f"{commit}-dirty"
    assert commits.of(str(tmp_path), None, []) == ""
