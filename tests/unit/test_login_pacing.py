import subprocess
from pathlib import Path

import pytest

from condorctl_core.errors import LinkError, LoginError, UnfinishedLoginError
from condorctl_core.remote.ssh.login_pacing import LoginPacing
from condorctl_core.remote.ssh.login_stages import Stage
from condorctl_core.remote.ssh.ssh_output import SshOutput, proxy_environment

DAY = 24 * 3600


def logins(pacing, error_at):
    """The seconds of a day at which a login is made, if one is wanted in each."""
    made = []
    for now in range(DAY):
        if not pacing.obstacle(now, is_unattended=True):
            made.append(now)
            pacing.note_failure(error_at(len(made)), now)
    return made


def most_within(seconds, times):
    return max(sum(start <= one < start + seconds for one in times[:100]) for start in times[:50])


def test_a_lost_network_is_tried_for_ever_and_gently():
    made = logins(LoginPacing(), lambda _: LinkError())
    assert made[-1] > DAY - 30
    assert most_within(30, made) < 6


def test_logins_that_break_off_are_few_even_between_outages():
    pacing = LoginPacing()
    made = logins(pacing, lambda n: UnfinishedLoginError() if n % 2 else LinkError())[::2]
    assert len(made) == 5
    assert most_within(600, made) < 5
    final = pacing.obstacle(DAY, is_unattended=False)
    assert isinstance(final, LoginError)
    assert "Jobs that were queued go on" in str(final)


def test_a_good_login_starts_the_count_anew():
    pacing = LoginPacing()
    for now in range(10):
        assert not isinstance(pacing.note_failure(UnfinishedLoginError(), now), LoginError)
        pacing.note_success()


@pytest.mark.parametrize("size", [1, 3, 7, 1000])
def test_debugging_lines_are_read_and_hidden_however_they_arrive(size):
    printed = (
        b"Welcome\ndebug1: GSS failure\nNo ticket\n\r\ndebug3: send packet: type 50\r\n"
        b"debug1: Next authentication method: keyboard-interactive\r\nPassword: "
    )
    output = SshOutput()
    parts = (printed[start : start + size] for start in range(0, len(printed), size))
    assert b"".join(map(output.feed, parts)) == b"Welcome\nPassword: "
    assert output.stage is Stage.APPROVAL


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        ("-q -W ap:22 gate", "-W ap:22 gate"),
        ("gate -qW ap:22 -q", "gate -W ap:22"),
        ("-lalice -p 22 -q gate nc -q 0 ap 22", "-lalice -p 22 gate nc -q 0 ap 22"),
    ],
)
def test_the_ssh_of_a_proxy_loses_only_its_own_quiet_flag(given, passed, tmp_path):
    environment = proxy_environment()
    environment["CONDORSSH_SSH"] = str(tmp_path / "show")
    (tmp_path / "show").write_text('#!/bin/sh\necho "$*"')
    (tmp_path / "show").chmod(0o755)
    wrapper = Path(environment["PATH"].split(":")[0], "ssh")
    done = subprocess.run(
        [wrapper, *given.split()], env=environment, capture_output=True, text=True
    )
    assert done.stdout.endswith(f"CountMax=9 {passed}\n")
