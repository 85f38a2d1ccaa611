"""Nothing in a folder that a job makes is dropped, cut short or reordered without a word."""

from pathlib import Path

import pytest

from support.cli import condorctl, enter_project
from support.dags import await_dagman, detach

MAKE = (
    "mkdir -p d/blind d/shut/in; echo a >d/blind/a; echo b >d/shut/in/b; chmod 300 d/blind; "
    "chmod 000 d/shut/in d/shut; echo c >d/secret; chmod 000 d/secret; mkfifo d/pipe; mkdir d/t; "
    "for n in 2 3 1; do echo $n >d/t/$n; sleep 0.02; done; touch -d @1000000000 d/t/old; "
)
ORDER = ["old", "2", "3", "1"]


def check(folder):
    contents = [(folder / name).read_text() for name in ("blind/a", "shut/in/b", "secret")]
    assert contents == ["a\n", "b\n", "c\n"]
    assert sorted(ORDER, key=lambda name: ((folder / "t" / name).stat().st_mtime, name)) == ORDER
    assert (folder / "t/old").stat().st_mtime == 10**9


@pytest.mark.parametrize("way", ["plain", "pack", "dag"])
def test_in_a_workflow(project, way):
    late = "(sleep 3; echo late >d/late) &" if way == "plain" else "echo late >d/late"
    script = f"mkdir -p {{wildcards.n}}; cd {{wildcards.n}}; {MAKE}{late}"
    project.write(
        f"""
        rule use:
            input: "1/d", "2/d"
            output: "seen"
            shell: "(ls -tr 1/d/t; cat 2/d/blind/a 2/d/shut/in/b 2/d/late) >seen"
        rule make:
            output: directory("{{n}}/d")
            resources: pack={2 if way == "pack" else 1}
            shell: {script!r}
        """
    )
    if way == "dag":
        detach(project)
        await_dagman(project)
    output = project.run()
    check(project / "1/d")
    assert (project / "seen").read_text().split() == [*ORDER, "a", "b", "late"]
    assert output.count("among its outputs (pipe), which stayed on the node") == 1
    assert len(project.ads("make")) == (1 if way == "pack" else 2)
    assert len(project.ads("use")) == 1


def test_in_a_single_job(pool, tmp_path, monkeypatch):
    enter_project(pool, tmp_path / "a", monkeypatch)
    done = condorctl("run", "/bin/sh", "--local-out", "out", "--", "-c", MAKE)
    check(Path("out/d"))
    assert "among its outputs (pipe), which stayed on the node" in done.stderr
