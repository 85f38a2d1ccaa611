"""A job gets the installed files as they are, and none of the environment's secrets."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import zstandard

from condorctl_core.errors import SoftwareError
from condorctl_core.software import laptop
from condorctl_core.software.builds.cache import fingerprint_of
from condorctl_core.software.environments import environment_at
from condorctl_core.software.installs import conda_edits
from condorctl_core.software.recipes.conda import CondaEnvironment
from condorctl_core.software.texts.commands import Packages, Uses
from support import laptops
from support.laptops import call
from support.software import (
    PLACEHOLDER,
    add_conda_package,
    distribution_files,
    share_software_cache,
    write_files,
    write_wheel,
)

UV = Path(sys.executable).with_name("uv")
SITE = f"lib/python{laptops.MINOR}/site-packages"
SECRET = "0123456789abcdef" * 2 + "deadbeef"


def layers(prefix, *programs, modules=()):
    """As a new process would choose them."""
    laptop.forget()
    # An R package is sent only to the jobs that use it.
    uses = Uses(modules=frozenset(modules), packages=Packages(learned=("credentials",)))
    return environment_at(prefix).layers(programs, uses, cuda=False)


def install(recipe, folder):
    """As a node does. Gives the bundle."""
    bundle = recipe.build("X86_64")
    for name, file in bundle.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / name)
    call("bash", "-c", bundle.install, cwd=folder, env={"CONDORSSH_SOFTWARE": str(folder)})
    return bundle


def on_a_node(recipe, folder, command):
    bundle = install(recipe, folder)
    return call("bash", "-c", f"CONDORSSH_SOFTWARE={folder}\n{bundle.activate}\n{command}")


def edit_unseen(file, old, new):
    """In place, and with the size and the time that it had."""
    status = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.stat().st_size == status.st_size


def all_that_is_sent(bundle):
    data = (bundle.install + bundle.activate).encode()
    for name, file in bundle.files.items():
        with zstandard.open(file) if name.endswith(".zst") else file.open("rb") as stream:
            data += stream.read()
    return data


def with_digests(wheel):
    """As real wheels have them in their RECORD."""
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    record = next(name for name in files if name.endswith("/RECORD"))
    rows = [f"{record},,"]
    for name in files.keys() - {record}:
        digest = base64.urlsafe_b64encode(hashlib.sha256(files[name]).digest()).rstrip(b"=")
        rows.append(f"{name},sha256={digest.decode()},{len(files[name])}")
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in (files | {record: "\n".join(sorted(rows))}).items():
            archive.writestr(name, data)


@pytest.fixture
def venv(tmp_path, monkeypatch):
    """Makes environments from the wheels in tmp_path, linked to one cache."""
    share_software_cache()
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")

    def make(name, *wanted, mode="copy"):
        for wheel in tmp_path.glob("*.whl"):
            with_digests(wheel)
        cache = f"--cache-dir={tmp_path}/uv"
        call(UV, "venv", cache, f"--python={sys.executable}", tmp_path / name)
        options = cache, f"--link-mode={mode}", f"--python={tmp_path / name}"
        call(UV, "pip", "install", *options, *wanted)
        return tmp_path / name

    yield make
    laptop.forget()


def sent_site(prefix, folder, *modules, programs=()):
    install(layers(prefix, "python", *programs, modules=modules)[1], folder)
    return folder / "env" / SITE


def test_each_state_of_a_package_is_sent_and_reaches_no_other_project(venv, tmp_path):
    write_wheel(tmp_path, "calc", {"calc/__init__.py": "X = 1", "calc/old.py": ""})
    prefix, clean = venv("one", "calc", mode="hardlink"), venv("clean", "calc")
    unedited = layers(prefix, "python", modules=["calc"])[1].fingerprint
    file = prefix / SITE / "calc/__init__.py"
    for old, new in ("1", "2"), ("2", "3"):
        edit_unseen(file, old, new)
        site = sent_site(prefix, tmp_path / new, "calc")
        assert (site / "calc/__init__.py").read_text() == f"X = {new}"
    assert (sent_site(clean, tmp_path / "a", "calc") / "calc/__init__.py").read_text() == "X = 1"
    # The edit has reached uv's cache, and so this one.
    later = venv("later", "calc", mode="hardlink")
    assert (sent_site(later, tmp_path / "b", "calc") / "calc/__init__.py").read_text() == "X = 3"
    edit_unseen(file, "3", "1")
    assert layers(prefix, "python", modules=["calc"])[1].fingerprint == unedited

    (prefix / SITE / "calc/old.py").unlink()
    private = {"calc/token.txt": SECRET, "calc/saved.json": json.dumps({"api_key": SECRET})}
    write_files(prefix / SITE, private | {"calc/data/model.bin": "1", "calc/.env": SECRET})
    site = sent_site(prefix, tmp_path / "c", "calc")
    files = {path.name for path in (site / "calc").rglob("*") if "__pycache__" not in path.parts}
    assert files == {"__init__.py", "data", "model.bin"}


def test_two_packages_of_one_name_and_version_stay_apart(venv, tmp_path):
    keys = set()
    for text in "12":
        write_wheel(tmp_path, "calc", {"calc.py": text})
        prefix = venv(f"env{text}", "calc")
        assert (sent_site(prefix, tmp_path / text, "calc") / "calc.py").read_text() == text
        shutil.rmtree(tmp_path / "uv")
        keys.add(layers(prefix, "python", modules=["calc"])[1].key)
    assert len(keys) == 2


def test_a_package_that_changes_before_its_build_is_not_kept_as_it_was(venv, tmp_path):
    write_wheel(tmp_path, "late", {"late.py": f"# {tmp_path} {os.getpid()}\nX = 1"})
    prefix = venv("env", "late")
    recipe = layers(prefix, "python", modules=["late"])[1]
    assert recipe.fingerprint
    edit_unseen(prefix / SITE / "late.py", "X = 1", "X = 2")
    with pytest.raises(SoftwareError, match="late has changed since"):
        recipe.build("X86_64")


def test_files_of_no_package_are_sent(venv, tmp_path):
    write_wheel(tmp_path, "calc", {"calc.py": ""})
    prefix = venv("env", "calc")
    assert not layers(prefix, "python")[1].key
    files = {"mine.py": "import calc", "unused.py": "", "sitecustomize.py": "", "hook.py": ""}
    files |= {"start.pth": "import hook\n", "far.pth": f"{tmp_path}/far\n", "table.csv": "1"}
    write_files(prefix / SITE, files)
    keys = {"usercustomize.py": f"import os\nos.environ['WANDB_API_KEY'] = '{SECRET}'"}
    keys["key.pth"] = f'import os; os.environ.setdefault("MY_TOKEN", "{SECRET}")'
    write_files(prefix / SITE, keys)
    write_files(tmp_path, {"far/distant.py": "", "env/bin/tool": f"#!{prefix}/bin/python\n"})
    site = sent_site(prefix, tmp_path / "node", "mine", "distant", programs=["tool"])
    assert {*files, "calc.py"} - {path.name for path in site.iterdir()} == {"unused.py"}
    assert not any((site / name).exists() for name in keys)
    assert str(prefix) not in (tmp_path / "node/env/bin/tool").read_text()
    assert layers(prefix, "python", modules=["distant"])[1].sources == [tmp_path / "far/distant.py"]


def test_an_edit_is_carried_to_another_build_only_if_that_has_the_same_file(venv, tmp_path):
    def files(system):
        return {"fast/same.py": "X = 1", "fast/system.py": system, "fast/core.so": system}

    write_wheel(tmp_path, "fast", files("linux"), tag="py3-none-manylinux2014_x86_64")
    write_wheel(tmp_path, "fast", files("macos"), tag="py3-none-macosx_11_0_arm64")
    prefix = venv("env", "fast", "--python-platform=aarch64-apple-darwin")
    edit_unseen(prefix / SITE / "fast/same.py", "1", "2")
    site = sent_site(prefix, tmp_path / "node", "fast")
    assert [(site / path).read_text() for path in files("")] == ["X = 2", "linux", "linux"]
    for name in "system.py", "core.so":
        edit_unseen(prefix / SITE / "fast" / name, "macos", "mine!")
        with pytest.raises(SoftwareError, match=f"You have changed .*/fast/{name}"):
            sent_site(prefix, tmp_path / name, "fast")
        edit_unseen(prefix / SITE / "fast" / name, "mine!", "macos")


@pytest.fixture
def conda(tmp_path, monkeypatch, request):
    """Makes environments from tmp_path/channel, linked to a cache that may be spoiled."""
    if "project" not in request.fixturenames:
        share_software_cache()
    monkeypatch.setitem(laptops.CACHES, "CONDA_PKGS_DIRS", str(tmp_path / "pkgs"))

    def make(name, *specs, **options):
        channels = [(tmp_path / "channel").as_uri()]
        return laptops.create(tmp_path / name, *specs, channels=channels, **options)

    yield make
    laptop.forget()


def test_a_conda_environment_is_sent_as_it_is(conda, tmp_path):
    show = f"#!/bin/sh\ncd {PLACEHOLDER}/share/show; echo one $(cat *) $(ls ../../lib/R/library/*)"
    files = {
        "bin/show": show,
        "share/show/a": "a1 ",
        "share/show/b": "b1 ",
    }
    add_conda_package(tmp_path / "channel", "show", files | {"lib/R/library/base/x": ""})
    prefix = conda("env", "show")
    (unedited,) = layers(prefix, "show")
    assert len(unedited.describe()) == 1
    unedited = unedited.fingerprint

    def check(name):
        local = call(prefix / "bin/show")
        assert on_a_node(layers(prefix, "show")[0], tmp_path / name, "show") == local
        return local

    edit_unseen(prefix / "share/show/a", "1", "2")
    edit_unseen(prefix / "bin/show", "echo one", "echo two")
    assert check("first").startswith("two a2 b1")
    edit_unseen(prefix / "share/show/a", "2", "3")
    (prefix / "share/show/b").unlink()
    (prefix / "share/show/link").symlink_to(prefix / "share/show/a")
    write_files(prefix, {"share/show/c": "c1 ", "lib/R/library/credentials/DESCRIPTION": ""})
    assert check("second").startswith("two a3 c1 a3")
    edit_unseen(prefix / "share/show/c", "1", "2")
    assert "c2" in check("third")
    assert layers(prefix, "show")[0].fingerprint != unedited


def test_a_key_of_300347a_holds_until_an_edit(conda, tmp_path):
    add_conda_package(tmp_path / "channel", "show", {"bin/show": "1"})
    prefix = conda("env", "show")
    url = json.loads(next(prefix.glob("conda-meta/show-*")).read_text())["url"]

    def is_found(*strays):
        stamps = [(str(one), one.stat().st_size, one.stat().st_mtime_ns) for one in strays]
        key = fingerprint_of("twin", [url], stamps, "", False, False)
        return key in layers(prefix, "show")[0].earlier_keys(of_300347a=True)

    assert is_found()
    write_files(prefix, {"bin/mine": ""})
    assert is_found(prefix / "bin/mine")
    edit_unseen(prefix / "bin/show", "1", "2")
    assert not is_found(prefix / "bin/mine")


def test_a_macs_conda_package_takes_only_edits_that_fit(conda, tmp_path):
    for subdir in "linux-64", "osx-arm64":
        files = {"bin/show": "#!/bin/sh\necho 1", "share/system": subdir}
        add_conda_package(tmp_path / "channel", "show", files, subdir=subdir)
    prefix = conda("env", "show", platform="osx-arm64")
    edit_unseen(prefix / "bin/show", "1", "2")
    assert on_a_node(layers(prefix, "show")[0], tmp_path / "node", "show") == "2\n"
    edit_unseen(prefix / "share/system", "osx", "mac")
    with pytest.raises(SoftwareError, match=r"You have changed .*/share/system"):
        layers(prefix, "show")[0].build("X86_64")


def test_the_link_that_arrows_activation_makes_is_no_edit(tmp_path):
    script = "share/gdb/auto-load/replace_this/lib/libarrow.so-gdb.py"
    record = json.dumps({"files": [script]})
    write_files(tmp_path, {script: "", "share/gdb/mine": "", "conda-meta/arrow-1-0.json": record})
    link = tmp_path / "share/gdb/auto-load/home/env/lib/libarrow.so-gdb.py"
    link.parent.mkdir(parents=True)
    link.symlink_to(tmp_path / script)
    assert [stray.path for stray in conda_edits.strays_in(tmp_path)] == ["share/gdb/mine"]


def test_a_library_that_conda_has_signed_is_no_edit(tmp_path):
    facts = {"_path": "lib/a.dylib", "file_mode": "binary", "prefix_placeholder": PLACEHOLDER}
    facts["sha256_in_prefix"] = hashlib.sha256(b"unsigned").hexdigest()
    record = {"files": ["lib/a.dylib"], "paths_data": {"paths": [facts]}}
    write_files(tmp_path, {"lib/a.dylib": "signed", "conda-meta/a.json": json.dumps(record)})
    assert not conda_edits.edits_of(tmp_path, "a.json")
    later = time.time() + 1
    os.utime(tmp_path / "lib/a.dylib", (later, later))
    assert [edit.kind for edit in conda_edits.edits_of(tmp_path, "a.json")] == ["changed"]


def test_no_secret_of_an_environment_is_in_what_is_sent(conda, tmp_path):
    files = {"bin/show": "#!/bin/sh\necho $A $B $C $D", "lib/R/etc/Renviron": ""}
    add_conda_package(tmp_path / "channel", "show", files)
    prefix = conda("project/.pixi/envs/default", "show")
    manifest = f'[activation]\nscripts = ["set.sh"]\nenv = {{C = "c", C_TOKEN = "{SECRET}"}}'
    write_files(
        tmp_path / "project", {"pixi.toml": manifest, "set.sh": f"export D=d D_KEY={SECRET}"}
    )
    mark = {"manifest_path": "pixi.toml", "environment_name": "default"}
    files = {
        "conda-meta/pixi": json.dumps(mark),
        "conda-meta/state": json.dumps({"env_vars": {"A": "a", "WANDB_API_KEY": SECRET}}),
        "etc/conda/activate.d/secrets.sh": f"export B_TOKEN='{SECRET}'\nexport B=b",
        "etc/conda/activate.d/mine.fish": f"set -x B_TOKEN {SECRET}",
        "etc/conda/deactivate.d/mine.sh": f"export B_TOKEN={SECRET}",
        "etc/profile.d/mine.sh": f"export B_TOKEN={SECRET}",
        "etc/conda/activate.d/token.txt": SECRET,
        "setenv.sh": f"export B_TOKEN={SECRET}",
        "lib/R/etc/Renviron.site": f"ENTREZ_KEY={SECRET}",
        "etc/tool/login.json": SECRET,
        "pip.conf": f"index-url = https://me:{SECRET}@example.invalid",
    }
    write_files(prefix, files)
    (twin,) = layers(prefix, "show")
    assert on_a_node(twin, tmp_path / "node", "show") == "a b c d\n"
    assert twin.secrets == {"WANDB_API_KEY", "B_TOKEN", "C_TOKEN", "D_KEY", "ENTREZ_KEY"}
    assert not twin.sources
    definition = {"channels": [f"{tmp_path}/channel", "nodefaults"], "dependencies": ["show"]}
    definition["variables"] = {"A": "a", "WANDB_API_KEY": SECRET}
    described = CondaEnvironment("env.yaml", json.dumps(definition).encode())
    assert on_a_node(described, tmp_path / "other", "show") == "a\n"
    for recipe in twin, described:
        assert SECRET.encode() not in all_that_is_sent(recipe.build("X86_64"))


def test_a_job_gets_an_environments_secret_only_if_it_asks(project, conda, tmp_path):
    add_conda_package(tmp_path / "channel", "show", {"bin/show": "#!/bin/sh\necho $1 $MY_TOKEN"})
    prefix = conda("env", "show")
    write_files(prefix, {"etc/conda/activate.d/mine.sh": f"export MY_TOKEN={SECRET}"})
    command = "show 0 ${{MY_TOKEN:-none}} | wc -w >{output}"
    project.write(f"rule:\n output: 'out'\n conda: '{prefix}'\n shell: '{command}'")
    assert "MY_TOKEN looks like a secret" in project.run("--sdm", "conda")
    assert (project / "out").read_text() == "1\n"
    project.run("-F", "--envvars", "MY_TOKEN", env=laptops.activated(prefix))
    assert (project / "out").read_text() == "2\n"


def test_an_edit_between_two_calls_of_one_executor_reaches_the_second(project, tmp_path):
    script = f"""
        import pathlib, sys
        sys.path.append({str(tmp_path / "site-packages")!r})
        from condorctl_core import CondorExecutor
        def ask():
            import calc
            return calc.X
        with CondorExecutor(config={str(project.config_file)!r}) as pool:
            for value in 1, 2:
                pathlib.Path(sys.path[-1], "calc.py").write_text(f"X = {{value}}")
                print(pool.submit(ask).result())
        """
    write_files(tmp_path / "site-packages", distribution_files("calc", {"calc.py": "X = 0"}))
    project.write(files={"main.py": script})
    done = subprocess.run(
        [sys.executable, "main.py"], cwd=project.folder, capture_output=True, text=True
    )
    assert done.stdout.split() == ["1", "2"], done.stderr
