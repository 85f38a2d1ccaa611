"""The runner among a node's other processes."""

import subprocess

from condorctl_core import Command, Output, Task
from support.sandbox import lay_out, run_runner


def test_a_quick_command_leaves_older_processes_alone(tmp_path):
    task = Task("quick", ((Command("echo x >out"),),), outputs=(Output("work/out"),))
    lay_out(task, tmp_path / "scratch")
    (tree := tmp_path / "scratch/tree0").mkdir()
    with subprocess.Popen(["cat"], cwd=tree, stdin=subprocess.PIPE) as older:
        result, _, _ = run_runner(tmp_path / "scratch", quick_seconds=99, quiet_seconds=0)
        assert (result.exit_code, result.notices(), older.poll()) == (0, {}, None)
