"""How commands are set up, started and ended."""

import pytest

from condorctl_core import Command, Output, Task
from condorctl_core.model.task import Bundle, PathAddition, Pipe
from support.sandbox import lay_out, run_runner


class Greeter:
    fingerprint = "greeter"

    @staticmethod
    def bundles(
        install="echo hello >greeting", activate='export WORD=$(<"$CONDORSSH_SOFTWARE/greeting")'
    ):
        return {"greeter": Bundle({}, install, activate)}


def run(tmp_path, *stages, inputs=None, before="", **layout):
    stages = tuple(stage if isinstance(stage, tuple) else (stage,) for stage in stages)
    task = Task("t", stages, inputs=inputs or {}, outputs=(Output("work/out", is_log=True),))
    lay_out(task, tmp_path / "scratch", **layout)
    result, files, stderr = run_runner(tmp_path / "scratch", before=before)
    return result, files.get("work/out", b"").decode(), stderr.decode()


@pytest.mark.parametrize("job_setup", [None, "true"])
def test_a_command_starts_with_default_signals(tmp_path, job_setup):
    ignoring = """
import signal
for number in signal.SIGINT, signal.SIGHUP, signal.SIGQUIT:
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
"""
    command = Command("grep -E 'Sig(Ign|Blk)' /proc/self/status >out")
    config = {"job_setup": job_setup} if job_setup else {}
    _, out, _ = run(tmp_path, command, before=ignoring, **config)
    # glibc keeps signals 32 and 33 to itself.
    assert [int(mask, 16) & 2**31 - 1 for mask in out.split()[1::2]] == [0, 0]


def test_a_command_does_not_wait_for_what_nothing_can_make_any_more(tmp_path):
    stage = Command("true", is_service=True), Command("true", awaits=("work/socket",))
    lay_out(Task("t", (stage,)), tmp_path / "scratch")
    result, _, stderr = run_runner(tmp_path / "scratch")
    assert (result.exit_code, result.failed_command) == (1, 1) and b"socket was never" in stderr


@pytest.mark.parametrize(
    ("script", "status"), [("exit 7", 7), ("kill -KILL $$", 137), ("exit 215", 215)]
)
def test_the_status_is_the_commands_own(tmp_path, script, status):
    result, _, _ = run(tmp_path, Command("true"), Command(script), Command("echo ran >out"))
    assert (result.exit_code, result.failed_command, result.made) == (status, 1, {})


def test_job_setup_sees_nothing_of_the_runner_and_passes_on_all_that_it_sets(tmp_path):
    setup = "declare -F >out; set -eu; ulimit -n 77; export A=1; trap 'echo last >>out' EXIT"
    command = Command("echo $A $B $(ulimit -n) >>out", environment={"B": "it's"})
    result, out, _ = run(tmp_path, command, job_setup=setup)
    assert (result.exit_code, out) == (0, "1 it's 77\nlast\n")


@pytest.mark.parametrize(
    ("setup", "bundles", "step", "status"),
    [
        ("(exit 3)", Greeter.bundles(), "job_setup", 3),
        ("exit 0", Greeter.bundles(), "job_setup", 1),
        ("true", Greeter.bundles(install="exit 4"), "software", 4),
        ("true", Greeter.bundles(activate="return 5"), "software", 5),
    ],
)
def test_a_failed_set_up_is_named_and_runs_nothing(tmp_path, setup, bundles, step, status):
    command = Command("echo ran >out", software=(Greeter(),))
    result, out, _ = run(tmp_path, command, job_setup=setup, bundles=bundles)
    assert (result.failed_step, result.exit_code, out) == (step, status, "")


@pytest.mark.parametrize("config", [{}, {"job_setup": "true"}])
def test_variables_are_the_same_with_and_without_a_shell_to_set_them(tmp_path, config):
    additions = {
        "A": PathAddition(("a b",), ("c",)),
        "B": PathAddition((), ("$x",)),
        "C": PathAddition(("'",), ()),
        "D": PathAddition(("a",), ("c",)),
        "E": PathAddition((), ("e",)),
    }
    command = Command('echo "$A|$B|$C|$D|$E|$OMP_NUM_THREADS" >out', inherited=additions, threads=3)
    _, out, _ = run(tmp_path, command, environment={"A": "1", "B": "2"}, **config)
    assert out == "a b:1:c|2:$x|'|a:c|e|3\n"


def test_a_benchmark_is_repeated_and_its_set_up_is_not_measured(tmp_path):
    command = Command(
        "echo $WORD $CONDORSSH_REPEAT >>out", software=(Greeter(),), benchmark_repeats=2
    )
    busy = "for ((n = 0; n < 200000; n++)); do :; done; times >times"
    result, out, _ = run(tmp_path, command, bundles=Greeter.bundles(), job_setup=busy)
    set_up = float((tmp_path / "scratch/tree0/work/times").read_text()[2:7])
    assert out == "hello 0\nhello 1\n"
    assert [usage.cpu_seconds < set_up / 2 for usage in result.usage[0]] == [True, True]


def test_the_commands_of_a_stage_run_together(tmp_path):
    stage = (
        Command("touch up; sleep 600", is_service=True),
        Command("cat >out", stdin="work/pipe", touches=("work/done", "work/folder/")),
        Command("ls up >pipe", awaits=("work/up",)),
    )
    last = Command("ls -d done folder/ >>out")
    result, out, _ = run(tmp_path, stage, last, inputs={"work/pipe": Pipe()})
    assert (result.exit_code, out, result.notices()) == (0, "up\ndone\nfolder/\n", {})


@pytest.mark.parametrize("is_service", [False, True])
def test_one_that_fails_stops_the_others(tmp_path, is_service):
    waiting = Command("true", awaits=("work/never",))
    stage = Command("sleep 600"), Command("exit 3", is_service=is_service), waiting
    result, _, _ = run(tmp_path, stage)
    assert (result.exit_code, result.failed_command) == (3, 1)


def test_a_missing_shell_fails_the_command_and_not_the_node(tmp_path):
    result, _, stderr = run(tmp_path, Command("true", shell="/no/zsh"))
    assert (result.exit_code, result.fault) == (127, None) and "/no/zsh" in stderr
