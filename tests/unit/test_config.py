import codecs

import pytest

from condorctl_core import units
from condorctl_core.config_file import MAX_CONFIG_BYTES, load_config
from condorctl_core.errors import ConfigError
from condorctl_core.laptop.folders import user_config_file


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


@pytest.fixture
def load(tmp_path):
    return lambda content: load_config(write(tmp_path / "pool.yaml", content))


def test_lookup_order(tmp_path, monkeypatch):
    for file, host in [
        (user_config_file(), "user"),
        (tmp_path / "config.yaml", "plain"),
        (tmp_path / "condorctl.yaml", "ours"),
    ]:
        write(file, f"host: {host}")
        assert load_config().host == host
    monkeypatch.setenv("CONDORCTL_CONFIG", str(write(tmp_path / "env.yaml", "host: env")))
    assert load_config().host == "env"
    assert load_config(write(tmp_path / "flag.yaml", "host: flag")).host == "flag"


@pytest.mark.parametrize(
    "content", ["samples: [a]", "host: mouse\ngenome: mm10", "port: 80", "- a", "a: [", "", b"\xff"]
)
def test_a_workflows_own_config_is_passed_over(content, tmp_path):
    write(tmp_path / "config.yaml", content)
    write(user_config_file(), "host: user")
    assert load_config().host == "user"


def test_no_config_says_what_was_passed_over(tmp_path):
    write(tmp_path / "config.yaml", "host: ap\nusernme: ada")
    with pytest.raises(ConfigError, match=r"Did you mean `username`.*condorctl-core init"):
        load_config()


def test_a_missing_named_file_is_not_replaced_by_another(tmp_path):
    write(tmp_path / "condorctl.yaml", "host: ours")
    with pytest.raises(ConfigError, match=r"gone\.yaml: No such file"):
        load_config("gone.yaml")


def test_a_host_needs_no_file_and_takes_no_other_pools_settings(tmp_path):
    assert load_config(host="ada@alias").address == "ada@alias"
    write(tmp_path / "condorctl.yaml", "host: one\nport: 2222")
    assert load_config(host="one").port == 2222
    assert load_config(host="two").port is None


@pytest.mark.parametrize(
    "content",
    [
        "host: ap\r\nport: 2222\r\n",
        codecs.BOM_UTF8 + b"host: ap\nport: 2222",
        "host: ap\r\nport: 2222".encode("utf-16"),
        'host: ap\nport: "2222"',
        "---\nHost: ap  # ours\nPORT: 2222\nusername:\n",
    ],
)
def test_files_as_people_save_them(content, load):
    assert load(content).address == "ap:2222"


def test_paths_start_at_home_or_at_the_file(tmp_path, laptop_home):
    file = write(tmp_path / "pools/a.yaml", "host: ap\nkey_file: ~/key\nknown_hosts: hosts")
    config = load_config(file)
    assert (config.key_file, config.known_hosts) == (laptop_home / "key", file.parent / "hosts")


def test_text_stays_as_typed_and_attributes_are_typed(load):
    config = load(
        "host: ap\nusername: 007\nenvironment: {A: 1.10, B: no}\ngpu_tiers: A100, T4\n"
        "extra_submit_attributes: {+Production: true, N: 3, S: '3'}"
    )
    assert (config.username, config.environment) == ("007", {"A": "1.10", "B": "no"})
    assert config.gpu_tiers == ("A100", "T4")
    assert config.extra_submit_attributes == {"Production": True, "N": 3, "S": "3"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("keyfile: a", "`keyfile` is not a config key. Did you mean `key_file`"),
        ("user: ada", "Did you mean `username`"),
        ("port: 70000", "`port`: '70000' does not fit"),
        ("host: other", "`host` is set again on line 2"),
        ("username: -oProxyCommand=x", "`username`.*not an account name"),
        ("default_memory: 4 bananas", "`default_memory`.*Write it like 500MB"),
        ("transport: telnet", "`transport`.*'openssh'"),
        ("profile: ospol", "no profile 'ospol'.*ospool"),
        ("environment: PATH=/bin", "`environment`.*indented"),
        ("shared_paths: [data]", "`shared_paths.0`.*absolute"),
        ("submit_commands: {executable: x}", "`executable` cannot be changed"),
        ("gpu_tiers: [A100, '*']", "`gpu_tiers.1`.*GPU model"),
        ("key_file: ~no-such-user/key", "`key_file`.*home"),
        ("extra_submit_attributes:\n  ProjectName:\n", "line 3: .*ProjectName` has no value"),
        ("submit_commands: {accounting_group: }", "accounting_group` has no value"),
        ("submit_commands: {+Project: ''}", "`Project` has no value"),
        ("environment:\n  A: # later\n  B: ''", "line 3: `environment.A` has no value"),
        ("staging: {folder: /a}", "`staging.url`: this key is missing"),
        ("\tport: 22", "line 2"),
        ("port:\xa022\nusername: ada", "no-break spaces"),
        ("environment: &a {A: *a}", "nested too deeply"),
        pytest.param("#" * MAX_CONFIG_BYTES, "larger than 256 KB", id="huge"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(line, message, load):
    with pytest.raises(ConfigError, match=rf"pool\.yaml.*{message}"):
        load(f"host: ap\n{line}")


def test_a_blank_key_keeps_its_default_and_is_pointed_out(load, caplog):
    config = load("host: ap\nusername:\nenvironment:\ndefault_memory:\nProjectName:\n")
    assert config.default_memory == 2048 and len(caplog.records) == 2
    assert "line 4: `default_memory`" in caplog.text and "line 5: `projectname`" in caplog.text


def test_only_the_local_transport_needs_no_host(load):
    assert load("transport: local").address == "this machine"
    with pytest.raises(ConfigError, match="`host` is missing"):
        load("username: ada")


@pytest.mark.parametrize("size", ["4GB", "4096MB", "4g", "4 GiB", "4096", 4096, "4095.5"])
def test_sizes(size):
    assert units.megabytes(size) == 4096


@pytest.mark.parametrize("duration", ["90m", "1h 30m", "1.5 hours", "01:30:00", 5400])
def test_durations(duration):
    assert units.seconds(duration) == 5400


@pytest.mark.parametrize("read", [units.megabytes, units.seconds])
@pytest.mark.parametrize("text", ["", "-1", "1,5", "2 bananas", "nan", "9" * 400 + ".5"])
def test_nonsense_amounts(read, text):
    with pytest.raises(ValueError, match="Write it like"):
        read(text)
