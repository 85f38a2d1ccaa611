"""Environments as people make them on their laptops, with the real micromamba, pixi and uv."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from filelock import FileLock

from support import conda_tools
from support.software import write_files

CHECKOUT = Path(__file__).parents[2]
MINOR = f"3.{sys.version_info.minor}"
# Each test has a home of its own, so the usual caches would start empty every time.
CACHES = {
    "UV_CACHE_DIR": "/var/tmp/condorssh-test-uv",
    "PIXI_CACHE_DIR": str(conda_tools.FOLDER / "cache/pixi"),
    "CONDA_PKGS_DIRS": str(conda_tools.FOLDER / "cache/mamba"),
}


def call(*command, cwd=None, env=None):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | CACHES | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def program(name):
    return conda_tools.install(name, [name]) / "bin" / name


def create(prefix, *specs, channels=("conda-forge",), platform=None):
    options = [f"--channel={channel}" for channel in channels]
    options += [f"--platform={platform}"] if platform else []
    command = program("micromamba"), "create", "--yes", f"--prefix={prefix}"
    with FileLock(conda_tools.FOLDER / "creating.lock"):
        call(*command, "--override-channels", *options, *specs, env={"CONDA_OVERRIDE_OSX": "14"})
    return prefix


def pip_install(prefix, *requirements):
    uv = Path(sys.executable).with_name("uv")
    call(uv, "pip", "install", "--quiet", f"--python={prefix}/bin/python", *requirements)


def with_snakemake(prefix, *specs):
    """One conda environment for everything: Snakemake, this plugin and the user's tools."""
    pip_install(create(prefix, f"python={MINOR}", *specs), "--compile-bytecode", CHECKOUT)
    return prefix


def activated(prefix):
    """The variables of a shell in which it is active."""
    return variables_under(program("micromamba"), "run", f"--prefix={prefix}")


def variables_under(*launcher, cwd=None):
    listing = "import json, os; print(json.dumps(dict(os.environ)))"
    return json.loads(call(*launcher, sys.executable, "-c", listing, cwd=cwd))


def on_path(*programs):
    folders = [str(Path(one).parent) for one in programs]
    return CACHES | {"PATH": os.pathsep.join([*folders, os.environ["PATH"]])}


def python_project(name, code, requires=(), more=""):
    """The files of a project whose command `name` calls `main` in that code."""
    settings = f"""[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "{name}"
version = "1.0"
requires-python = ">=3.11"
dependencies = {json.dumps(list(requires))}
scripts.{name} = "{name}:main"
{more}"""
    return {"pyproject.toml": settings, f"src/{name}/__init__.py": code}


def compiled_project(name, answer):
    """Its command prints what this C expression gives."""
    code = f"def main():\n    from {name}.core import answer\n    print(answer())\n"
    setup = (
        "from setuptools import Extension, setup\n"
        f"setup(ext_modules=[Extension('{name}.core', ['src/{name}/core.c'])])\n"
    )
    source = f"""#include <Python.h>
static PyObject *answer(PyObject *self, PyObject *none) {{ return PyLong_FromLong({answer}); }}
static PyMethodDef methods[] = {{{{"answer", answer, METH_NOARGS}}, {{NULL}}}};
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "core", NULL, -1, methods}};
PyMODINIT_FUNC PyInit_core(void) {{ return PyModule_Create(&module); }}
"""
    return python_project(name, code) | {"setup.py": setup, f"src/{name}/core.c": source}


def write_sdist(folder, name, files):
    folder.mkdir(parents=True, exist_ok=True)
    metadata = f"Metadata-Version: 2.2\nName: {name}\nVersion: 1.0\n"
    with (
        tempfile.TemporaryDirectory() as source,
        tarfile.open(folder / f"{name}-1.0.tar.gz", "w:gz") as archive,
    ):
        write_files(Path(source), files | {"PKG-INFO": metadata})
        archive.add(source, f"{name}-1.0")


def git_repository(folder, files):
    write_files(folder, files)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in ("init",), ("add", "."), (*author, "commit", "-m", "First"), ("tag", "v1"):
        call("git", *step, cwd=folder)
    return f"git+{folder.as_uri()}@v1"
