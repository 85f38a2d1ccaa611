"""Which packages stand in for a laptop's on the nodes, and where they come from."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condorctl_core.errors import SoftwareError
from condorctl_core.software.builds.target import Target
from condorctl_core.software.installs.prefix import Prefix
from condorctl_core.software.packing import counterparts
from condorctl_core.software.recipes.twin import twin_of
from condorctl_core.software.registries.condarc import Condarc, find_environment
from condorctl_core.software.registries.package import Package
from condorctl_core.software.texts.logins import without_logins
from support.software import add_conda_package, write_files

NODES = Target.of("X86_64")


def packages(channel, subdir, *listed, depends=None):
    """Each is listed as name-version-build."""
    found = (
        Package(f"{channel}/{subdir}/{one}.conda", "", (depends or {}).get(one.split("-")[0], ()))
        for one in listed
    )
    return {one.name: one for one in found}


def test_the_laptops_own_builds_are_used_only_if_the_nodes_can_run_them():
    def fit(subdir, build="0", needs=(), target=NODES):
        own = packages("https://c", subdir, f"a-1-{build}", depends={"a": needs})
        return counterparts.fit(own, target)

    assert fit("linux-64", needs=("__glibc >=2.17",)) and fit("noarch") and fit("linux-64", "cpu_0")
    assert not fit("osx-arm64")
    assert not fit("linux-64", needs=("__glibc >=2.39",))
    assert not fit("linux-64", "cpu_0", target=Target.of("X86_64", cuda=True))


def test_versions_are_kept_where_linux_has_them_and_the_rest_is_told(tmp_path):
    for name, version in ("same", "1"), ("same", "2"), ("drift", "3"), ("library", "1"):
        add_conda_package(tmp_path, name, {}, version)
    listed = "same-1-0", "drift-2-0", "maconly-1-0", "library-1-0", "libcxx-19-0"
    needs = {"maconly": ("library",), "same": ("libcxx",)}
    wanted = packages(tmp_path.as_uri(), "osx-arm64", *listed, depends=needs)
    found = counterparts.solve_alike(wanted, NODES)
    versions = {name: one.version for name, one in found.items()}
    assert versions == {"same": "1", "drift": "3", "library": "1"}
    assert counterparts.differences(wanted, found, NODES) == [
        "drift 3 in place of 2",
        "nothing in place of maconly 1",
    ]


def test_pip_is_kept_though_only_the_installer_has_made_python_need_it(tmp_path):
    add_conda_package(tmp_path, "python", {})
    add_conda_package(tmp_path, "pip", {}, depends=["python"])
    needs = {"python": ("pip",), "pip": ("python",)}
    wanted = packages(tmp_path.as_uri(), "osx-arm64", "python-1-0", "pip-1-0", depends=needs)
    assert counterparts.solve_alike(wanted, NODES).keys() == {"python", "pip"}


def test_a_macs_compiler_has_a_counterpart():
    assert counterparts.linux_name("clangxx_osx-arm64", NODES) == "gxx_linux-64"


@given(st.lists(st.frozensets(st.integers(0, 9), min_size=1, max_size=3), max_size=5))
def test_earlier_wishes_win(conflicts):
    def work(some):
        return not any(conflict <= {*some} for conflict in conflicts)

    one_by_one = []
    for wish in range(10):
        one_by_one += [wish] * work([*one_by_one, wish])
    assert counterparts.most_that_work(range(10), work) == one_by_one


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://host/t/secret/lab/noarch", "https://host/lab/noarch"),
        ("https://host/conda/t/secret/lab", "https://host/conda/lab"),
        ("see https://ada:secret@host/lab.", "see https://host/lab."),
        ("git+https://secret@host/lab.git@v1", "git+https://host/lab.git@v1"),
        ("git+ssh://git@host/lab.git", "git+ssh://git@host/lab.git"),
    ],
)
def test_logins_are_taken_out_of_urls(url, expected):
    assert without_logins(url) == expected


def test_condarc_says_where_channels_are(laptop_home, monkeypatch):
    monkeypatch.setenv("LOGIN", "secret")
    (laptop_home / ".condarc").write_bytes(
        b"\xef\xbb\xbfchannel_alias: https://mirror\r\ndefault_channels: [main]\r\n"
        b"custom_channels: {lab: 'https://own/t/${LOGIN}'}\r\n"
    )
    settings = Condarc.read()
    assert settings.places("defaults") == ["https://mirror/main"]
    assert settings.places("lab/label/new") == ["https://own/t/secret/lab/label/new"]
    assert settings.with_login("https://own/lab/noarch/a") == "https://own/t/secret/lab/noarch/a"
    assert settings.with_login("https://own/laboratory/a") == "https://own/laboratory/a"


def test_a_broken_condarc_is_named_and_not_quoted(laptop_home):
    (laptop_home / ".condarc").write_text("channels: [https://host/t/secret/lab")
    with pytest.raises(SoftwareError, match=r"\.condarc cannot be read") as caught:
        Condarc.read()
    assert "secret" not in str(caught.value)


def test_an_environment_is_found_by_its_name(laptop_home):
    (laptop_home / "elsewhere/tools/conda-meta").mkdir(parents=True)
    with pytest.raises(SoftwareError, match="no conda environment 'tools'"):
        find_environment("tools")
    (laptop_home / ".condarc").write_text("envs_dirs: [~/elsewhere]")
    assert find_environment("tools") == laptop_home / "elsewhere/tools"


def test_a_twin_leaves_out_what_only_snakemake_or_a_screen_needs(tmp_path):
    needs = {
        "python": [],
        "snakemake-minimal": ["python", "pulp"],
        "pulp": ["python"],
        "matplotlib": ["matplotlib-base", "pyside6"],
        "matplotlib-base": ["python", "freetype"],
        "pyside6": ["python", "freetype"],
        "freetype": [],
        "jq": [],
    }
    records = {
        f"conda-meta/{name}.json": json.dumps(
            {"name": name, "url": f"https://c/linux-64/{name}-3.12-0.conda", "depends": own}
        )
        for name, own in needs.items()
    }
    write_files(tmp_path, records)

    def members(*named):
        prefix = Prefix(tmp_path)
        return twin_of(prefix, frozenset(named), True, False, False, prefix.users_members).members

    assert members("jq") == {"jq", "matplotlib-base", "freetype", "python"}
    assert members("pyside6", "pulp") - members("jq") == {"pyside6", "pulp"}
