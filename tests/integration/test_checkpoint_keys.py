"""A checkpoint outlasts a change of its job's sizes, and never reaches another command."""

import re

import pytest

from support.releases import unpack_release

RULES = """
    rule all:
        input: "typed", "named", "passed", "chance"
    rule typed:
        output: "typed"
        resources: checkpoint_files="typed.pt", runtime=MINUTES
        params: layers=MINUTES
        shell: "echo typed --layers {params.layers} >>typed.pt; cat typed.pt >&2; false"
    rule named:
        output: "named"
        resources: checkpoint_files="named.pt", runtime=MINUTES, mem_mb=MINUTES0, disk_mb=MINUTES1
        shell: "echo named {resources.runtime} -Xmx{resources.mem_mb}m {resources.disk_mb} "
            ">>named.pt; cat named.pt >&2; false"
    rule passed:
        output: "passed"
        resources: checkpoint_files="passed.pt", runtime=MINUTES, mem_mb=200
        params: limit=lambda wildcards, resources: "%dm" % resources.runtime,
            heap=lambda wildcards, resources: resources.mem_mb // 2
        shell: "echo passed {params.limit} {params.heap} >>passed.pt; cat passed.pt >&2; false"
    rule chance:
        output: "chance"
        resources: checkpoint_files="chance.pt", runtime=45, mem_mb=MINUTES0
        shell: "echo chance --epochs 45 {resources.mem_mb} >>chance.pt; cat chance.pt >&2; false"
    """


@pytest.mark.parametrize("release", [None, "300347a"])
def test_only_a_size_that_the_command_takes_from_its_resources_may_change(
    project, tmp_path, release
):
    first = unpack_release(release, tmp_path / "released") if release else {}
    for minutes, variables in ("30", first), ("60", {}):
        project.write(RULES.replace("MINUTES", minutes))
        output = project.run("--keep-going", succeeds=False, env=variables)
    assert set(re.findall(r"(?m)^ +((?:typed|named|passed|chance) [-\d].*)", output)) == {
        "typed --layers 60",
        *("named 30 -Xmx300m 301", "named 60 -Xmx600m 601"),
        *("passed 30m 100", "passed 60m 100"),
        *("chance --epochs 45 300", "chance --epochs 45 600"),
    }
    assert "typed starts without its checkpoint" in output
