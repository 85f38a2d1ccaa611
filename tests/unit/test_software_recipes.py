import json
import subprocess
import sys

import pytest

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop import folders
from condorctl_core.model.task import Bundle
from condorctl_core.software.builds.cache import cached_build
from condorctl_core.software.builds.target import Target
from condorctl_core.software.installs.editable import sources_of
from condorctl_core.software.installs.installation import own_python
from condorctl_core.software.packing.compiling import Compiler
from condorctl_core.software.recipes.conda import CondaEnvironment
from condorctl_core.software.recipes.python import laptop_python
from condorctl_core.software.registries.definition import MAX_DEFINITION_BYTES, parse_definition
from support import software
from support.laptops import compiled_project
from support.software import distribution_files, write_files

site_packages = software.site_packages


@pytest.mark.parametrize(
    ("text", "channels"),
    [
        ("dependencies: [a]", "conda-forge"),
        ("channels:\ndependencies: [a]", "conda-forge"),
        ("channels: [one]\ndependencies: [a]", "one conda-forge"),
        ("channels: [one, nodefaults]\ndependencies: [two/linux-64::a]", "one two"),
        ("channels: [conda-forge, one, defaults]\ndependencies: [a]", "conda-forge one main r"),
    ],
)
def test_channels_keep_their_order(text, channels):
    found = parse_definition(text.encode()).channels
    assert [channel.rpartition("/")[2] for channel in found] == channels.split()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read_and_its_values_stay_text(encoding):
    text = "name: x\r\ndependencies:\r\n- a=1.10\r\n- pip:\r\n  - b\r\nvariables:\r\n  V: 1.10\r\n"
    found = parse_definition(text.encode(encoding))
    assert (found.specs, found.pip) == (("a=1.10", "python"), ("b",))
    assert found.variables == {"V": "1.10"}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b"", "no `dependencies`"),
        (b"dependencies: [", "not valid YAML"),
        (b"dependencies: [\xff]", "not valid YAML"),
        (b"dependencies: [{other: [a]}]", "`dependencies` must be a list"),
        (b"dependencies: [{pip: a}]", "`pip` must be a list"),
        (b"dependencies: [a]\nvariables: {'A;b': c}", "`variables` must"),
        (b"dependencies: ['a >=>= ]']", "Correct its channels or dependencies"),
        pytest.param(b"#" * (MAX_DEFINITION_BYTES + 1), "larger than 1 MB", id="large"),
    ],
)
def test_a_malformed_file_is_refused_by_name(text, reason):
    with pytest.raises(SoftwareError, match=rf"envs/a\.yaml.*{reason}"):
        CondaEnvironment("envs/a.yaml", text).build("X86_64")


def test_a_missing_file_and_an_unknown_architecture_are_refused(tmp_path):
    with pytest.raises(SoftwareError, match=r"Cannot read .*base"):
        CondaEnvironment.from_file(tmp_path / "base")
    with pytest.raises(SoftwareError, match="INTEL nodes"):
        CondaEnvironment("a", b"").build("INTEL")


def test_the_fingerprint_follows_every_file_of_an_environment(tmp_path):
    files = {
        "a.b.yaml": "dependencies: [{pip: [-r lists/outer.txt]}]\n",
        "lists/outer.txt": "--constraint=inner.txt  # why\n-r outer.txt\n./w-1-py3-none-any.whl\n",
        "lists/inner.txt": "",
        "w-1-py3-none-any.whl": "",
        "a.b.linux-64.pin.txt": "",
        "a.b.post-deploy.sh": "",
    }

    def fingerprint(changed=None, folder=tmp_path):
        write_files(folder, files | ({changed: files[changed] + "#"} if changed else {}))
        return CondaEnvironment.from_file(folder / "a.b.yaml").fingerprint

    assert len({fingerprint(), *map(fingerprint, files)}) == len(files) + 1
    assert fingerprint() == fingerprint(folder=tmp_path / "elsewhere")


def test_an_edit_to_compiled_code_gives_another_environment_and_another_wheel(tmp_path):
    compiler = Compiler((3, 12), Target.of("X86_64"), None, None)

    def names(expression):
        write_files(tmp_path, compiled_project("mine", expression))
        write_files(tmp_path, {"env.yaml": "dependencies: [{pip: [-e .]}]"})
        environment = CondaEnvironment.from_file(tmp_path / "env.yaml")
        return {environment.fingerprint, compiler._folder_of(f"mine @ {tmp_path.as_uri()}")}

    assert names("1") == names("1")
    assert names("1").isdisjoint(names("2"))


def test_an_interrupted_build_is_not_reused():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    target = Target.of("X86_64")
    with pytest.raises(KeyboardInterrupt):
        cached_build("x", "x", target, interrupted)
    assert not list((folders.cache_folder() / "software").iterdir())
    assert cached_build("x", "x", target, lambda _: Bundle({}, "again", "")).install == "again"


def test_dependencies_are_those_of_linux(site_packages):
    requires = [
        "Needed_One[more]",
        "mac-only; sys_platform == 'darwin'",
        "arm-only>=2; platform_machine == 'ppc64le'",
        "unasked; extra == 'test'",
        "snakemake",
    ]
    write_files(site_packages, distribution_files("top", {"top/a.py": ""}, requires=requires))
    requires = ["asked; extra == 'more'", "top"]
    write_files(site_packages, distribution_files("needed_one", {}, requires=requires))
    for name in "asked", "unasked", "mac_only":
        write_files(site_packages, distribution_files(name, {}))
    roots = own_python().providers(["top", "os", "snakemake", "nowhere"])
    found, missing = own_python().with_dependencies(roots, "ppc64le")
    assert [one.name for one in found] == ["asked", "needed-one", "top"]
    assert missing == ["arm-only>=2"]


def test_a_package_in_develop_mode_is_taken_from_its_source(site_packages, tmp_path, monkeypatch):
    info = {"PKG-INFO": "Name: old\nVersion: 1\n", "top_level.txt": "old_style"}
    write_files(tmp_path / "project" / "old.egg-info", info)
    write_files(tmp_path / "project", {"old_style/__init__.py": "", "setup.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "project")
    assert sources_of(laptop_python(["old_style"])) == [tmp_path / "project/old_style/__init__.py"]


def test_an_edit_to_an_editable_source_needs_no_build_and_no_heavy_library(tmp_path):
    origin = json.dumps({"url": tmp_path.as_uri(), "dir_info": {"editable": True}})
    info = {"direct_url.json": origin, "top_level.txt": "mine"}
    files = {"mine.pth": f"{tmp_path}\n"}
    write_files(tmp_path, distribution_files("mine", files, requires=["PyYAML"], info=info))
    script = """import sys
from condorctl_core.software.recipes.python import laptop_python
python, packages = laptop_python(["mine"])
print(packages.fingerprint, *(file.name for file in packages.sources))
assert not {"rattler", "uv", "zstandard", "mine"} & sys.modules.keys()"""

    def fingerprints(source):
        (tmp_path / "mine.py").write_text(source)
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()

    first, edited = map(fingerprints, ["a = 1", "a = 2"])
    assert first == edited
    assert first[1:] == [b"mine.py"]
