"""Calls of programs that the laptop has, and the node lacks."""

import os
from types import SimpleNamespace

import pytest

from condorctl_core import Command, Task
from condorctl_core.model.task import View
from condorctl_core.project.view.tools import Tools
from support.sandbox import lay_out, result_in, run_runner


@pytest.fixture
def task_for(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tool").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    tools = Tools(SimpleNamespace(cwd=str(tmp_path), absolute=os.path.abspath))

    def task_for(script, left_out=(), has_image=False):
        view = tools.add_to(View((), gate=None), [script], [], left_out, has_image)
        return Task("t", ((Command(script),),), view=view)

    return task_for


def test_a_lack_is_noticed_however_the_command_goes_on(tmp_path, task_for):
    lacking = [
        "tool 2>/dev/null || echo none",
        "n=too; echo $(${n}l 2>/dev/null) | cat",
        "n=too; echo \"${n}l | cat\" >s; sh -c 'bash s' 2>/dev/null",
        "sh -c 'tool || echo none' 2>/dev/null",
        "if command -v tool; then env tool; fi 2>/dev/null; true",
        "v=$(tool || true)",
    ]
    fine = [
        task_for("nowhere-to-be-had || echo none"),
        task_for("tool || true"),
        task_for("tool || echo none", left_out=["tool"]),
        task_for("tool || echo none", has_image=True),
        task_for("mkdir b; echo : >b/tool; chmod +x b/tool; PATH=$PATH:b; tool"),
    ]
    lay_out([*map(task_for, lacking), *fine], scratch := tmp_path / "node")
    run_runner(scratch)
    results = [result_in(scratch, position) for position in range(len(lacking) + len(fine))]
    expected = [(1, ["tool"])] * len(lacking) + [(0, [])] * len(fine)
    assert [(result.exit_code, result.traces.lacked) for result in results] == expected


def test_a_lack_is_noticed_in_a_call_by_the_full_path(tmp_path, task_for, monkeypatch):
    with monkeypatch.context() as laptop:
        laptop.setattr(os.path, "isfile", lambda path: path.endswith("/tool"))
        laptop.setattr(os, "access", lambda *_: True)
        tasks = [
            task_for("t=/opt/lab/tool; echo $($t 2>/dev/null)"),
            task_for("/opt/lab/tool || echo none", left_out=["tool"]),
            task_for("/opt/lab/tool || true"),
            task_for("[ ! -x /opt/lab/tool ] || /opt/lab/tool; /opt/lab/nowhere || echo none"),
        ]
    lay_out(tasks, scratch := tmp_path / "node")
    run_runner(scratch)
    results = [result_in(scratch, position) for position in range(len(tasks))]
    expected = [(1, ["/opt/lab/tool"]), (0, []), (0, []), (0, [])]
    assert [(result.exit_code, result.traces.lacked) for result in results] == expected


def test_the_sites_set_up_may_lack_it_and_keeps_its_bash_env(tmp_path, task_for):
    setup = "tool; echo 'site() { exit 7; }' >$TMPDIR/env; export BASH_ENV=$TMPDIR/env"
    lay_out(task_for("site"), tmp_path / "node", job_setup=setup)
    result, _, _ = run_runner(tmp_path / "node")
    assert (result.exit_code, result.traces.lacked) == (7, [])


def test_a_long_job_is_stopped_and_its_dag_waits(tmp_path, task_for):
    lay_out(task_for("tool; sleep 100"), scratch := tmp_path / "node", offers={})
    (scratch / "made").mkdir()
    run_runner(scratch, programs__grace_seconds=0)
    assert (scratch / "out/0-verdict").read_text() == "misled 1\n"
