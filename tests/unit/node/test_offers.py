"""What one job of a DAG passes to the next."""

import shutil
from dataclasses import replace

import pytest

from condorctl_core import Command, Output, Task
from condorctl_core.model.snapshot import Awaited
from condorctl_core.model.task import Outline, StandIn, View
from support.sandbox import lay_out, run_runner

VIEW = View((Outline({"work/old": StandIn(30), "work/d/x": StandIn(30)}),), gate=None)


def run_job(tmp_path, name, script, outputs=(), maker=None, inputs=None):
    """Carries the `maker`'s offers over, as node.sh does. Gives the result, files and verdict."""
    scratch, places = tmp_path / name, [f"work/{output}" for output in outputs]
    task = Task(name, ((Command(script),),), outputs=tuple(map(Output, places)), view=VIEW)
    awaited = {f"work/{path}": Awaited(maker, f"work/{to}") for path, to in (inputs or {}).items()}
    offers = {".": "lineage"} | {place: Awaited(name, place).offer for place in places}
    lineages = ("lineage",) if maker else ()
    lay_out(replace(task, inputs=awaited), scratch, offers=offers, lineages=lineages)
    (scratch / "made").mkdir()
    for file in tmp_path.glob(f"{maker}/out/offers/*"):
        shutil.copy(file, scratch / f"made/offer-{file.name}")
    for file in tmp_path.glob(f"{maker}/out/files/*"):
        (scratch / "made" / file.name[0]).mkdir(exist_ok=True)
        shutil.copy(file, scratch / "made" / file.name[0])
    result, files, _ = run_runner(scratch)
    return result, files, (scratch / "out/0-verdict").read_text()


def test_outputs_arrive_with_their_side_files_and_what_their_links_lead_to(tmp_path):
    making = "echo 1 | tee a.bam a.bai d/f; echo 2 >far; ln -s ../far d/far; ln -s f d/near; rm d/x"
    run_job(tmp_path, "maker", making, ["a.bam", "d"])
    taking = "cat b.bam a.bai e/f e/far >out; readlink e/near >>out"
    inputs = {"b.bam": "a.bam", "e": "d"}
    result, files, verdict = run_job(tmp_path, "taker", taking, ["out"], "maker", inputs)
    assert (files, verdict) == ({"work/out": b"1\n1\n1\n2\nf\n"}, "succeeded 0\n")
    assert result.undeclared == []


@pytest.mark.parametrize(("target", "needed"), [("old", "work/old"), ("d", "work/d/x")])
def test_a_link_passes_on_no_stand_in_as_the_real_file(tmp_path, target, needed):
    result, _, verdict = run_job(tmp_path, "maker", f"ln -s {target} a", ["a"])
    assert (list(result.traces.needed), verdict) == ([needed], "misled 1\n")


def test_what_ancestors_have_left_is_there_by_name(tmp_path):
    run_job(tmp_path, "first", "mkdir sub; echo 12345 | tee left sub/x; rm old; touch a", ["a"])
    run_job(tmp_path, "second", "rm -r sub; touch b", ["b"], "first")
    looking = "{ ls; stat -c %s left; } >out"
    _, files, _ = run_job(tmp_path, "third", looking, ["out"], "second")
    assert files["work/out"].split() == [b"a", b"b", b"d", b"left", b"out", b"6"]
    result, _, verdict = run_job(tmp_path, "reader", "cat left || true", [], "second")
    assert (list(result.traces.needed), verdict) == (["work/left"], "misled 1\n")


@pytest.mark.parametrize(("script", "verdict"), [("true", "failed 1\n"), ("exit 3", "failed 3\n")])
def test_a_job_without_its_output_has_failed(tmp_path, script, verdict):
    assert run_job(tmp_path, "maker", script, ["a"])[2] == verdict


@pytest.mark.parametrize(
    ("name", "waits"),
    [("/home/ada/far.fq", True), ("/usr/none/x /api/v1 http://home/a/b 1/2 d/none", False)],
)
def test_a_job_waits_if_an_earlier_one_lists_what_only_the_laptop_may_have(tmp_path, name, waits):
    run_job(tmp_path, "maker", f"echo '{name}' >list", ["list"])
    result, files, _ = run_job(tmp_path, "taker", "echo >out", ["out"], "maker", {"list": "list"})
    assert ("work/list" in result.traces.needed, "work/out" not in files) == (waits, waits)
