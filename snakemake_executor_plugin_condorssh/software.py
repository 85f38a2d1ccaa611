"""Which software each job gets."""

import os
import posixpath
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from condorctl_core.config import Config
from condorctl_core.errors import TaskError
from condorctl_core.files.snapshot import fingerprint
from condorctl_core.software.conda import CondaEnvironment
from condorctl_core.software.python import laptop_python
from condorctl_core.task import Bundle, LaptopFile, PoolFile, Software
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.render.snakemake_modules import SnakemakeModules
from snakemake_executor_plugin_condorssh.resources import may_use_gpu

_CONDA_PLATFORMS = ("linux-64", "linux-aarch64", "linux-ppc64le")
# A job's shell is no login shell, so it may not know `module` yet.
_DEFINE_MODULE = (
    "for f in /etc/profile.d/modules.sh /etc/profile.d/lmod.sh /etc/profile.d/z00_lmod.sh; do "
    'command -v module >/dev/null || ! [ -r "$f" ] || . "$f"; done; '
)


@dataclass(frozen=True)
class PythonNeed:
    """`is_script` is for Snakemake's own kinds of Python, which need its modules on the node.
    `is_pickled` is for a `run:` body, which only the laptop's Python version can load."""

    modules: frozenset[str]
    is_script: bool = False
    is_pickled: bool = False


@dataclass(frozen=True)
class _NodePython:
    """Makes the node's interpreter the job's `python`. A link would lose a virtual environment."""

    program: str

    @property
    def fingerprint(self) -> str:
        return fingerprint(["node python", self.program])

    def build(self, arch: str) -> Bundle:
        install = (
            """printf '#!/bin/sh\\nexec "$CONDORSSH_NODE_PYTHON" "$@"\\n' >python && """
            "chmod +x python && ln -s python python3"
        )
        activate = (
            f"export CONDORSSH_PYTHON={shlex.quote(self.program)} CONDORSSH_NODE_PYTHON\n"
            'if CONDORSSH_NODE_PYTHON=$(command -v "$CONDORSSH_PYTHON"); then\n'
            "  CONDORSSH_PYTHON=$CONDORSSH_NODE_PYTHON PATH=$CONDORSSH_SOFTWARE:$PATH\n"
            "fi\n"
        )
        return Bundle({}, install, activate)


@dataclass
class Provision:
    script: str
    software: list[Software] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


class SoftwareChooser:
    def __init__(self, workflow: Workflow, config: Config) -> None:
        self._workflow = workflow
        self._config = config
        self._environments: dict[tuple[str, bool], CondaEnvironment] = {}

    def environments(self, jobs: Iterable[Job]) -> list[CondaEnvironment]:
        """The jobs' own environments, and the default one if some job is likely to get it."""
        found = (
            self._environment(job, uses_python=internals.kind(job.rule) == "run") for job in jobs
        )
        return list({env.fingerprint: env for env in found if env}.values())

    def image(self, job: Job, uses_python: bool) -> LaptopFile | PoolFile | None:
        own = internals.deployment(self._workflow, job)
        name = job.resources.get("container_image") or own.image
        if not name and not uses_python and own == internals.Deployment():
            name = self._config.default_container
        if not name:
            return None
        name = str(name).removeprefix("file://")
        if job.resources.get("universe") == "docker" and "://" not in name:
            return PoolFile(f"docker://{name}")
        if "://" in name or self._config.is_shared(name):
            return PoolFile(name)
        if os.path.isfile(os.path.expanduser(name)):
            return LaptopFile(Path(name).expanduser().absolute())
        if posixpath.isabs(name) and not os.path.exists(name):
            return PoolFile(name)
        raise TaskError(
            f"The image {name!r} is not a file here. Name a .sif file, or a URL such as "
            "docker://debian:13."
        )

    def provide(self, job: Job, script: str, python: PythonNeed | None) -> Provision:
        own = internals.deployment(self._workflow, job)
        environment = self._environment(job, uses_python=python is not None)
        if prefix := own.conda_in_image or own.conda_name:
            quoted = shlex.quote(prefix)
            script = f'export CONDA_PREFIX={quoted} PATH={quoted}/bin:"$PATH"; {script}'
        if own.modules:
            script = _DEFINE_MODULE + own.modules(script)
        provision = Provision(script)
        if python:
            brings_python = bool(prefix or own.modules or self.image(job, uses_python=True))
            self._provide_python(provision, python, environment, brings_python)
        provision.software += [environment] if environment else []
        return provision

    def _provide_python(
        self,
        provision: Provision,
        need: PythonNeed,
        environment: CondaEnvironment | None,
        brings_python: bool,
    ) -> None:
        uses_laptops = self._config.python == "laptop"
        if need.is_pickled and uses_laptops:
            provision.software += laptop_python(need.modules)
        elif environment:
            # As locally, a script whose environment has no Python runs with Snakemake's.
            if need.is_script and uses_laptops:
                provision.software += laptop_python(need.modules, unless=environment)
            elif need.is_script:
                provision.software.append(_NodePython(self._config.python))
        elif brings_python:
            provision.environment["CONDORSSH_PYTHON"] = "python"
        elif uses_laptops:
            provision.software += laptop_python(need.modules)
        else:
            provision.software.append(_NodePython(self._config.python))
        if need.is_script:
            provision.software.append(SnakemakeModules())

    def _environment(self, job: Job, uses_python: bool) -> CondaEnvironment | None:
        own = internals.deployment(self._workflow, job)
        if own.conda_name and not self._config.is_shared(own.conda_name):
            raise TaskError(
                f"Rule {job.rule.name} names the conda environment {own.conda_name!r}, which "
                "exists only on this machine. Give an environment file (`conda env export`)."
            )
        # Not the job's own resources, which may only be computed once its inputs exist.
        declared = internals.declared_resources(job.rule)
        default = self._config.default_conda
        has_own = own != internals.Deployment() or declared.get("container_image")
        name = own.conda_file or (default and not has_own and not uses_python and str(default))
        if not name:
            return None
        cuda = may_use_gpu(declared)
        if (name, cuda) not in self._environments:
            self._environments[name, cuda] = (
                self._read(job, name, cuda)
                if own.conda_file
                else CondaEnvironment.from_file(Path(name), cuda=cuda)
            )
        return self._environments[name, cuda]

    def _read(self, job: Job, name: str, cuda: bool) -> CondaEnvironment:
        def read(suffix: str | None) -> bytes | None:
            return internals.read_conda_file(self._workflow, job, suffix)

        pins = {platform: read(f".{platform}.pin.txt") for platform in _CONDA_PLATFORMS}
        is_local = os.path.isfile(name)
        return CondaEnvironment(
            name=os.path.relpath(name) if is_local else name,
            definition=read(None) or b"",
            folder=Path(name).absolute().parent if is_local else None,
            pins={platform: pin for platform, pin in pins.items() if pin},
            post_deploy=read(".post-deploy.sh"),
            cuda=cuda,
        )
