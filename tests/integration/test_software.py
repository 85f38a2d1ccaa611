"""Software is built from conda-forge, PyPI and local channels, and used on the pool's nodes."""

import hashlib
import json
import logging
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

from condorctl_core import Command, Run, Task
from condorctl_core.errors import SoftwareError
from condorctl_core.model.task import LaptopFile
from condorctl_core.software.installs.editable import sources_of
from condorctl_core.software.recipes.conda import CondaEnvironment
from condorctl_core.software.recipes.python import laptop_python
from support import software
from support.software import (
    PLACEHOLDER,
    add_conda_package,
    archived,
    distribution_files,
    write_files,
    write_wheel,
)

software_cache, site_packages = software.software_cache, software.site_packages
pytestmark = pytest.mark.usefixtures("software_cache")

MINOR = f"3.{sys.version_info.minor}"
OTHER_MINOR = "3.13" if MINOR == "3.12" else "3.12"


def outcome_of(pool, *commands):
    """Run the commands of one task, one after another."""
    sources = sources_of(recipe for command in commands for recipe in command.software)
    inputs = {str(file).lstrip("/"): LaptopFile(file) for file in sources}
    with Run(pool.config()) as run:
        task = Task("software", tuple((command,) for command in commands), inputs=inputs)
        return run.submit(task).result()


def output_of(pool, *commands):
    outcome = outcome_of(pool, *commands)
    assert outcome.succeeded, outcome.message
    return outcome.stdout.read_text().splitlines()


def bash(script, *recipes):
    return Command(f"set -euo pipefail\n{script}", software=recipes)


def environment(folder, **keys):
    (folder / "env.yaml").write_text(json.dumps(keys))
    return CondaEnvironment.from_file(folder / "env.yaml")


def local_environment(folder, *dependencies, **keys):
    channels = [(folder / "channel").as_uri(), "nodefaults"]
    return environment(folder, channels=channels, dependencies=dependencies, **keys)


def test_the_laptops_python_is_relocated_and_fits_its_disk_estimate(pool):
    (python,) = laptop_python(["os", "snakemake", "not_installed_anywhere"])
    script = """python3 - <<'END'
import bz2, ctypes, lzma, os, sqlite3, ssl, sys, zoneinfo
print("%d.%d" % sys.version_info[:2], zoneinfo.ZoneInfo("Asia/Tokyo"))
print(os.path.relpath(ssl.get_default_verify_paths().openssl_cafile, sys.prefix))
print(len(ssl.create_default_context().get_ca_certs()) > 50)
print(os.path.samefile(sys.executable, os.environ["CONDORSSH_PYTHON"]))
END
du -sB1 "$CONDORSSH_SOFTWARE/env" | cut -f1"""
    *lines, used = output_of(pool, bash(script, python))
    assert lines == [f"{MINOR} Asia/Tokyo", "ssl/cert.pem", "True", "True"]
    assert int(used) <= python.build("X86_64").unpacked_bytes < 1.5 * int(used)


def test_package_layers_have_the_laptops_versions_and_stay_apart(pool, site_packages, tmp_path):
    source = tmp_path / "source"
    write_files(source, {"mine/__init__.py": "def main(): import yaml; print(yaml.__version__)"})
    sys.path.append(str(source))
    info = {
        "direct_url.json": json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}}),
        "entry_points.txt": "[console_scripts]\nmine = mine:main\n",
    }
    files = {"mine.pth": str(source)}
    write_files(site_packages, distribution_files("mine", files, requires=["PyYAML"], info=info))
    finds = 'python -c \'import importlib.util as u; print([m for m in ("pandas", "mine") if u.find_spec(m)])\''
    pandas = """python -c 'import pandas; print(pandas.__version__, pandas.Series([1, 2]).sum())'
python -v -c 'import pandas' 2>&1 | { grep -c 'created.*site-packages' || true; }"""
    assert output_of(
        pool,
        bash(f"{pandas}\n{finds}", *laptop_python(["pandas"])),
        bash(f"mine\n{finds}", *laptop_python(["mine"])),
        bash(finds, *laptop_python([])),
    ) == [f"{version('pandas')} 3", "0", "['pandas']", version("PyYAML"), "['mine']", "[]"]


def test_a_laptop_package_on_no_index_is_copied_unless_it_is_compiled(site_packages, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    tag = "cp311-cp311-macosx_11_0_arm64"
    write_files(site_packages, distribution_files("plain", {"plain.py": "A = 1"}, tag=tag))
    write_files(site_packages, distribution_files("native", {"native.so": ""}, tag=tag))
    bundle = laptop_python(["plain"])[1].build("X86_64")
    assert archived(bundle, f"lib/python{MINOR}/site-packages/plain.py") == b"A = 1"
    with pytest.raises(SoftwareError, match=r"No wheel for the nodes can be made of native==1\.0"):
        laptop_python(["native"])[1].build("X86_64")


@pytest.mark.parametrize(
    ("version", "platform", "cuda", "build"),
    [
        ("1.0+cpu", "manylinux_2_28_x86_64", False, "laptop"),
        ("1.0+cpu", "linux_x86_64", False, "laptop"),
        ("1.0+cu121", "manylinux2014_x86_64", True, "laptop"),
        ("1.0+cpu", "manylinux_2_28_x86_64", True, "index"),
        ("1.0+cpu", "manylinux_2_34_x86_64", False, "index"),
        ("1.0+cpu", "manylinux_2_28_aarch64", False, "index"),
        ("1.0+cpu", "musllinux_1_2_x86_64", False, "index"),
        ("1.0", "macosx_11_0_arm64", False, "index"),
    ],
)
def test_a_special_build_is_copied_or_replaced_with_all_that_the_other_needs(
    site_packages, tmp_path, monkeypatch, version, platform, cuda, build
):
    for name, value in {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    python = f"cp3{sys.version_info.minor}-cp3{sys.version_info.minor}"
    # Each case has a name of its own, since builds are kept.
    name = f"flame_{platform}_{version[4:]}_{cuda}".lower()
    files = {f"{name}.so": "laptop"}
    write_files(site_packages, distribution_files(name, files, version, tag=f"{python}-{platform}"))
    needs = ['blas_for_gpus; sys_platform == "linux"', 'absent; extra == "all"']
    needs += ['absent; sys_platform == "win32"']
    tag = f"{python}-manylinux_2_17_x86_64"
    write_wheel(tmp_path, name, {f"{name}.so": "index"}, tag=tag, requires=needs)
    write_wheel(tmp_path, "blas_for_gpus", {"blas.py": "needed"})

    bundle, site = laptop_python([name], cuda=cuda)[1].build("X86_64"), f"lib/python{MINOR}"
    assert archived(bundle, f"{site}/site-packages/{name}.so").decode() == build
    assert archived(bundle, f"{site}/site-packages/blas.py") == {"index": b"needed"}.get(build)


def test_an_environment_without_python_is_relocated_and_borrows_the_laptops(pool):
    text = "\ufeffname: x\r\nprefix: /Users/x\r\ndependencies:\r\n  - conda-forge::openssl=3\r\n"
    openssl = CondaEnvironment("openssl.yaml", text.encode())
    alone = 'openssl version -d; echo "OPENSSLDIR: \\"$CONDA_PREFIX/ssl\\""; echo "${CONDORSSH_PYTHON-none}"'
    found, expected, python, borrowed = output_of(
        pool,
        bash(alone, openssl),
        bash('"$CONDORSSH_PYTHON" -V', *laptop_python([], unless=openssl), openssl),
    )
    assert (found, python) == (expected, "none")
    assert borrowed.startswith(f"Python {MINOR}.")


@pytest.mark.slow
def test_a_pip_section_adds_to_conda_packages_for_the_environments_python(pool, tmp_path):
    entry_points = {"entry_points.txt": "[console_scripts]\ngreet = greet:main\n"}
    greet = "import sys, kept\ndef main(): print('%d.%d' % sys.version_info[:2], kept.BY)"
    write_wheel(tmp_path, "greet", {"greet.py": greet}, requires=["kept"], info=entry_points)
    write_wheel(tmp_path, "raised", {"raised/__init__.py": ""}, version="2.0")
    (tmp_path / "requirements.txt").write_text("markupsafe\n./raised-2.0-py3-none-any.whl\n")
    files = distribution_files("kept", {"kept.py": "BY = 'conda'\ndef main(): print('noarch')"})
    files |= distribution_files("raised", {"raised/__init__.py": "", "raised/old.py": ""})
    files = {f"site-packages/{path}": text for path, text in files.items()}
    files["info/link.json"] = json.dumps({"noarch": {"entry_points": ["kept = kept:main"]}})
    add_conda_package(tmp_path / "channel", "kept", files, depends=["python"], noarch="python")
    pip = ["-r requirements.txt", "./greet-1.0-py3-none-any.whl"]
    recipe = environment(
        tmp_path,
        channels=["./channel", "conda-forge"],
        dependencies=[f"python={OTHER_MINOR}", "kept", {"pip": pip}],
    )
    layers = laptop_python(["pandas"], unless=recipe)
    script = """greet; kept; pip --version >/dev/null
"$CONDORSSH_PYTHON" -c 'import markupsafe._speedups, importlib.util as u, importlib.metadata as m
print(m.version("raised"), u.find_spec("raised.old"), u.find_spec("pandas"))'"""
    lines = output_of(pool, bash(script, *layers, recipe))
    assert lines == [f"{OTHER_MINOR} conda", "noarch", "2.0 None None"]
    assert [layer.build("X86_64").files for layer in layers] == [{}, {}]


def test_activation_link_scripts_and_post_deploy_run_in_order(pool, tmp_path):
    step = 'echo "$PKG_NAME $PKG_VERSION" >>"$PREFIX/steps"'
    files = {
        "bin/.base-post-link.sh": step,
        "etc/conda/activate.d/a.sh": 'export SEEN="$NOT_SET$OURS"; false',
        "etc/conda/env_vars.d/base.json": json.dumps({"DATA": f"{PLACEHOLDER}/d", "OURS": "no"}),
        "share/Name": "upper\n",
        "share/name": "lower\n",
    }
    add_conda_package(tmp_path / "channel", "base", files)
    files = {"bin/.app-post-link.sh": step}
    add_conda_package(tmp_path / "channel", "app", files, version="2", depends=["base"])
    post_deploy = b'#!/usr/bin/env bash\r\n[[ $SEEN ]] && echo deployed >>"$CONDA_PREFIX/steps"\r\n'
    (tmp_path / "env.post-deploy.sh").write_bytes(post_deploy)
    recipe = local_environment(tmp_path, "app", variables={"OURS": "it's $(text)"})
    script = """cd "$CONDA_PREFIX"; cat steps share/Name share/name
echo "$SEEN ${DATA#"$PWD"} ${PYTHONPATH-unset}" """
    config = pool.config(job_setup="set -eu", environment={"PYTHONPATH": "/elsewhere"})
    with Run(config) as run:
        outcome = run.submit(Task("software", ((bash(script, recipe),),))).result()
    assert outcome.succeeded, outcome.message
    expected = ["base 1", "app 2", "deployed", "upper", "lower", "it's $(text) /d unset"]
    assert outcome.stdout.read_text().splitlines() == expected


@pytest.mark.lowest
def test_a_pin_file_replaces_the_solve_and_is_verified(pool, tmp_path):
    old = add_conda_package(tmp_path / "channel", "tool", {"bin/tool": "echo old"})
    add_conda_package(tmp_path / "channel", "tool", {"bin/tool": "echo new"}, version="2")
    pin_file = tmp_path / "env.linux-64.pin.txt"
    checksum = hashlib.md5(old.read_bytes()).hexdigest()
    pin_file.write_text(f"# platform: linux-64\r\n@EXPLICIT\r\n{old.as_uri()}#{checksum}\r\n")
    assert output_of(pool, bash("tool", local_environment(tmp_path, "tool"))) == ["old"]
    pin_file.write_text(f"@EXPLICIT\n{old.as_uri()}#{'0' * 32}\n")
    with pytest.raises(SoftwareError, match=r"tool-1-0\.tar\.bz2 does not match its checksum"):
        local_environment(tmp_path, "tool").build("X86_64")


def test_a_failing_link_script_names_its_package(pool, tmp_path):
    files = {"bin/.genome-post-link.sh": 'echo "no network" >"$PREFIX/.messages.txt"; exit 6'}
    add_conda_package(tmp_path / "channel", "genome", files)
    outcome = outcome_of(pool, bash("true", local_environment(tmp_path, "genome")))
    assert not outcome.succeeded
    assert "link script of the package genome" in outcome.message
    assert "no network" in outcome.message


@pytest.mark.lowest
def test_the_first_channel_wins_unless_a_spec_names_another(tmp_path):
    for channel, number in ("first", "1"), ("second", "2"):
        add_conda_package(tmp_path / channel, "tool", {"which": channel}, version=number)
    channels = ["./first", "./second", "nodefaults"]
    for spec, expected in ("tool", b"first"), (f"{tmp_path.as_uri()}/second::tool", b"second"):
        recipe = environment(tmp_path, channels=channels, dependencies=[spec])
        assert archived(recipe.build("X86_64"), "which") == expected


@pytest.mark.lowest
def test_a_solve_fails_with_its_reason_until_the_nodes_have_what_it_needs(tmp_path, monkeypatch):
    needs = ["__cuda >=12", "__glibc >=2.34"]
    add_conda_package(tmp_path / "channel", "kernels", {"lib/k": "k"}, depends=needs)
    recipe = local_environment(tmp_path, "kernels")
    with_cuda = CondaEnvironment.from_file(recipe.name, cuda=True)
    with pytest.raises(SoftwareError, match=r"(?s)env\.yaml.*kernels.*__glibc >=2\.34"):
        with_cuda.build("X86_64")
    monkeypatch.setenv("CONDA_OVERRIDE_GLIBC", "2.34")
    with pytest.raises(SoftwareError, match="__cuda >=12"):
        recipe.build("X86_64")
    assert archived(with_cuda.build("X86_64"), "lib/k") == b"k"


def test_a_build_is_reused_without_its_channel_unless_it_is_damaged(tmp_path, caplog):
    caplog.set_level(logging.INFO, "condorctl_core.software")
    # Builds are kept between test runs, whose folders may have the same names.
    tmp_path = Path(tempfile.mkdtemp(dir=tmp_path))
    package = add_conda_package(tmp_path / "channel", "tool", {"bin/tool": "true"})
    first = local_environment(tmp_path, "tool").build("X86_64")
    archive = first.files["pieces/0.tar.zst"]
    contents = archive.read_bytes()
    archive.write_bytes(contents[:-1])
    assert local_environment(tmp_path, "tool").build("X86_64") == first
    assert archive.read_bytes() == contents
    package.unlink()
    assert local_environment(tmp_path, "tool").build("X86_64") == first
    assert len(caplog.records) == 2


@pytest.mark.slow
def test_python_and_wheels_are_built_for_aarch64():
    python, packages = (layer.build("aarch64") for layer in laptop_python(["yaml"]))
    module = f"yaml/_yaml.cpython-{MINOR.replace('.', '')}-aarch64-linux-gnu.so"
    programs = [
        python.files["unpacker/bin/zstd"].read_bytes(),
        archived(python, f"bin/python{MINOR}"),
        archived(packages, f"lib/python{MINOR}/site-packages/{module}"),
    ]
    assert {program[18] for program in programs} == {183}, "ELF's number for aarch64"
