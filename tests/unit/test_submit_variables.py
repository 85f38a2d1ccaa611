"""`getenv` and `$ENV(NAME)` give the laptop's value, or are refused."""

import pytest

from condorctl_core.condor.variables import for_submit_file
from condorctl_core.config_file import make_config
from condorctl_core.errors import TaskError
from support.cli import condorctl

CONFIG = make_config({"host": "127.0.0.1"})


@pytest.fixture(autouse=True)
def _variables(monkeypatch):
    for name in "TAG", "RUN_A", "RUN_KEY", "folder":
        monkeypatch.setenv(name, name.lower())


def test_only_the_variables_that_a_file_names_are_taken():
    text = "a = $ENV(TAG) $ENV(UNSET:x) $ENV(PWD)\n# $ENV(RUN_KEY)\nGetEnv = PATH, RUN_*, !*KEY"
    assert for_submit_file(text, "job.sub", CONFIG) == {
        "TAG": "tag",
        "UNSET": None,
        "RUN_A": "run_a",
    }
    assert for_submit_file("getenv = False", "job.sub", CONFIG) == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = $ENV(UNSET)", "UNSET.*not set here"),
        ("a = $ENV(HOME)/data", "HOME.*differs"),
        ("a = $ENV(folder)", "folder.*cannot be passed"),
        ("getenv = True\r", "`getenv = True` in job.sub"),
        ("getenv = !TAG", "all your variables"),
    ],
)
def test_what_cannot_have_the_laptops_value_is_refused(text, message):
    with pytest.raises(TaskError, match=message):
        for_submit_file(text, "job.sub", CONFIG)


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("getenv: True", "`getenv = True` would take the access point's variables"),
        ("getenv: TAG", "access point's TAG"),
        ("accounting_group: $ENV(TAG)", "access point's TAG"),
        ("getenv: False, x509userproxy: $ENV(HOME)/proxy", "would run"),
    ],
)
def test_a_submit_command_that_would_miss_the_laptops_value_is_refused(tmp_path, commands, message):
    config = tmp_path / "pool.yaml"
    config.write_text(f"host: 127.0.0.1\ntwins: false\nsubmit_commands: {{{commands}}}")
    done = condorctl("submit", "/bin/true", "--config", config, "--dry-run", check=False)
    assert message in done.stderr
