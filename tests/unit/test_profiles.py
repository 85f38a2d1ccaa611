"""Profiles are only loaded here. Nothing connects."""

import re

import pytest

from condorctl_core.condor.submit import job_commands
from condorctl_core.condor.submit_commands import site_commands
from condorctl_core.config_file import load_config, make_config, profile_files
from condorctl_core.errors import ConfigError, TaskError
from condorctl_core.model.config import Config
from condorctl_core.model.prepared import Submission
from condorctl_core.model.task import GpuRequest, Request
from condorctl_core.units import seconds

SITES = ["cern", "chtc", "desy", "igwn", "nmrbox", "ospool"]
EXAMPLE = profile_files()["nmrbox"].with_name("config.example.yaml")


def named(site, **settings):
    return make_config({"profile": site, "host": "ap.invalid", **settings})


def test_the_shipped_sites():
    assert list(profile_files()) == SITES


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("appended", [False, True])
def test_a_filled_in_copy_equals_the_named_profile(site, appended, tmp_path):
    text, login = profile_files()[site].read_text(), "host: ap.invalid\nusername: ada\n"
    filled = text + login if appended else text.replace("host:\nusername:\n", login)
    (tmp_path / "config.yaml").write_text(filled)
    expected = named(site, username="ada").model_copy(update={"profile": None})
    assert load_config(folders=[tmp_path]) == expected


@pytest.mark.parametrize("site", SITES)
def test_a_profile_supplies_no_login_and_no_made_up_value(site):
    with pytest.raises(ConfigError, match="`host` is missing"):
        make_config({"profile": site})
    expected = {"+Production": "true"} if site == "nmrbox" else {}
    assert site_commands(named(site)) == expected
    header = profile_files()[site].read_text().partition("\n\n")[0]
    assert all(part in header for part in ("not tried", "not affiliated", "You supply"))


def test_a_copy_without_a_host_is_pointed_out(tmp_path):
    (tmp_path / "config.yaml").write_text(profile_files()["nmrbox"].read_text())
    with pytest.raises(ConfigError, match=r"config\.yaml: fill in its `host`"):
        load_config(folders=[tmp_path])


def test_site_policies():
    assert named("nmrbox").machine_name("argon") == "argon.nmrbox.org"
    assert named("nmrbox").required_arch == "X86_64"
    assert named("ospool").transfer_limit == 1024
    assert named("chtc").runtime_attribute.gpu_jobs_only
    assert named("cern").runtime_attribute.classes["espresso"] == 1200
    assert not named("cern").stream_last_attempt
    assert named("desy").runtime_attribute.classes == {}
    assert named("desy").transport == "openssh"


def commands(config, runtime=None, gpus=0, checkpoint_exit_code=None, **wishes):
    request = Request(runtime_seconds=runtime and seconds(runtime), gpus=GpuRequest(gpus), **wishes)
    job = Submission("id", "job", request, (), checkpoint_exit_code=checkpoint_exit_code)
    return job_commands(job, config)


@pytest.mark.parametrize(
    ("site", "gpus", "runtime", "expected"),
    [
        ("ospool", 0, "9h", {"+JobDurationCategory": '"Medium"'}),
        ("ospool", 0, "18h", {"+JobDurationCategory": '"Long"'}),
        ("ospool", 1, "40h", {"+JobDurationCategory": '"Long"'}),
        ("chtc", 0, "72h", {}),
        ("chtc", 1, None, {"+WantGPULab": "true"}),
        ("chtc", 1, "4d", {"+WantGPULab": "true", "+GPUJobLength": '"long"'}),
        ("cern", 0, "4d", {"+JobFlavour": '"nextweek"'}),
        ("desy", 0, "4h", {"+RequestRuntime": "14400"}),
    ],
)
def test_what_a_site_is_told(site, gpus, runtime, expected):
    own = commands(named(site), runtime, gpus)
    assert {name: own[name] for name in own if name[0] == "+" and "Spool" not in name} == expected


@pytest.mark.parametrize(
    ("site", "gpus", "runtime", "hours"),
    [
        ("ospool", 0, "4d", 40),
        ("chtc", 0, "4d", 72),
        ("chtc", 1, "8d", 168),
        ("cern", 0, "8d", 168),
    ],
)
def test_a_runtime_that_the_site_would_cut_short_is_refused(site, gpus, runtime, hours):
    with pytest.raises(TaskError, match=f"stops such a job after {hours} h"):
        commands(named(site), runtime, gpus)
    assert commands(named(site), runtime, gpus, checkpoint_exit_code=85)


def test_the_user_has_the_last_word_on_the_sites_attributes():
    opted_out = named("chtc", extra_submit_attributes={"WantGPULab": False})
    assert commands(opted_out, gpus=1)["+WantGPULab"] == "false"
    assert commands(named("chtc"), submit_commands={"request_gpus": "2"})["+WantGPULab"] == "true"
    own = commands(named("ospool"), "4d", attributes={"JobDurationCategory": "Special"})
    assert own["+JobDurationCategory"] == '"Special"'


def test_own_keys_win_and_attributes_merge():
    config = named("nmrbox", required_arch="arm64", extra_submit_attributes={"Team": "x"})
    assert config.required_arch == "aarch64"
    assert config.extra_submit_attributes == {"Production": True, "Team": "x"}


def test_the_example_shows_every_key_with_a_valid_value(tmp_path):
    text = re.sub(r"(?m)^# ([a-z_]+: )", r"\1", EXAMPLE.read_text())
    (tmp_path / "all.yaml").write_text(text + "host: ap.invalid\nusername: ada\n")
    assert load_config(tmp_path / "all.yaml").model_fields_set == set(Config.model_fields)
