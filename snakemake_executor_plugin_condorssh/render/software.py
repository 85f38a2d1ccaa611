"""Which software each job gets."""

import os
import posixpath
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

from condorctl_core.errors import TaskError
from condorctl_core.model.config import Config
from condorctl_core.model.snapshot import fingerprint
from condorctl_core.model.task import Bundle, Ingredient, LaptopFile, PoolFile, Software
from condorctl_core.project.texts.following import with_python
from condorctl_core.software import laptop
from condorctl_core.software.environments import installation_named, own_environment
from condorctl_core.software.laptop import Choice, Chooser
from condorctl_core.software.recipes.conda import CondaEnvironment
from condorctl_core.software.recipes.python import laptop_python
from condorctl_core.software.texts.commands import Packages, Uses, as_calls, as_told
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Job, Workflow
from snakemake_executor_plugin_condorssh.internals.software import Deployment
from snakemake_executor_plugin_condorssh.render.snakemake_modules import MODULES, SnakemakeModules
from snakemake_executor_plugin_condorssh.rules.resources import known, listed, may_use_gpu

_CONDA_PLATFORMS = ("linux-64", "linux-aarch64", "linux-ppc64le")
# A job's shell is no login shell, so it may not know `module` yet.
_DEFINE_MODULE = (
    "for f in /etc/profile.d/modules.sh /etc/profile.d/lmod.sh /etc/profile.d/z00_lmod.sh; do "
    'command -v module >/dev/null || ! [ -r "$f" ] || . "$f"; done; '
)


class PythonNeed(Enum):
    """The last two need Snakemake's modules on the node, and only the laptop's Python version can
    load a `run:` body."""

    OF_PATH = auto()
    SNAKEMAKES = auto()
    FOR_A_SCRIPT = auto()
    FOR_A_BODY = auto()


@dataclass(frozen=True)
class Need:
    """What a command shows of the software that it uses."""

    uses: Uses = field(default_factory=Uses)
    python: PythonNeed | None = None

    def __or__(self, more: Uses) -> "Need":
        return replace(self, uses=self.uses | more)

    @property
    def imports_snakemake(self) -> bool:
        return self.python in (PythonNeed.FOR_A_SCRIPT, PythonNeed.FOR_A_BODY)


@dataclass(frozen=True)
class _NodePython:
    """Makes the node's interpreter the job's `python`. A link would lose a virtual environment."""

    program: str

    @property
    def fingerprint(self) -> str:
        return fingerprint(["node python", self.program])

    def describe(self) -> list[Ingredient]:
        return []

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
    """What a job gets for its `need`. `choice` is the part that is the laptop's own."""

    need: Need
    learned: Uses
    deployment: Deployment
    software: list[Software] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    choice: Choice = field(default_factory=Choice)
    prefix_on_node: str | None = None

    def around(self, script: str) -> str:
        if self.prefix_on_node:
            quoted = shlex.quote(self.prefix_on_node)
            script = f'export CONDA_PREFIX={quoted} PATH={quoted}/bin:"$PATH"; {script}'
        modules = self.deployment.modules
        return _DEFINE_MODULE + modules(script) if modules else script


class SoftwareChooser:
    def __init__(self, workflow: Workflow, config: Config) -> None:
        self._workflow = workflow
        self._config = config
        self.may_launch = True
        self._environments: dict[tuple[str, bool], CondaEnvironment] = {}

    def image(self, job: Job, uses_python: bool) -> LaptopFile | PoolFile | None:
        if not (name := self._image_name(job, uses_python)):
            return None
        name = name.removeprefix("file://")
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

    def provide(self, job: Job, need: Need, learned: Uses, is_survey: bool = False) -> Provision:
        """`learned` is what the rule's jobs have turned out to lack. A survey precedes all jobs."""
        may_launch = self.may_launch and not is_survey
        config, own = self._config, internals.software.deployment(self._workflow, job)
        provision = Provision(need, learned, own)
        # Not the job's own resources, which may only be computed once its inputs exist.
        cuda = may_use_gpu(internals.rules.declared_resources(job.rule))
        has_image = bool(self._image_name(job, bool(need.python)))
        has_none = own == Deployment() and not has_image
        told = (_names_in(job, name, not is_survey) for name in ("packages", "leave_out"))
        need |= as_told(*told) | Uses(packages=learned.packages)
        if need.imports_snakemake:
            need |= Uses(packages=Packages(supplied=MODULES))
        if has_none and laptop.is_wanted(config):
            self._provide_the_laptops(provision, need | learned, cuda, may_launch)
        else:
            if config.twins and not has_image:
                # Locally, the activated environment is there behind any other.
                packages = replace(need.uses.packages, asked=frozenset())
                uses = Uses(learned.calls, packages=packages)
                behind = Chooser(uses, config.is_shared, may_launch).choose(None, cuda)
                provision.software += behind.layers
            need = need | Uses(modules=learned.modules) if has_none else need
            self._provide_as_told(provision, job, need, cuda, has_image)
        return provision

    def with_more(self, provisions: Mapping[Job, Provision], more: Uses) -> list[Software]:
        """What these jobs would get if they were known to use that too."""
        others = (
            self.provide(job, had.need, had.learned | more) for job, had in provisions.items()
        )
        return [recipe for provision in others for recipe in provision.software]

    def _provide_the_laptops(
        self, provision: Provision, need: Need, cuda: bool, may_launch: bool
    ) -> None:
        uses, is_of_path = need.uses, need.python is PythonNeed.OF_PATH
        if is_of_path:
            uses = with_python(uses)
        python = own_environment() if need.python and not is_of_path else None
        choice = Chooser(uses, self._config.is_shared, may_launch).choose(python, cuda)
        provision.software += choice.layers
        if need.imports_snakemake:
            provision.software.append(SnakemakeModules())
        provision.choice = choice

    def _provide_as_told(
        self, provision: Provision, job: Job, need: Need, cuda: bool, has_image: bool
    ) -> None:
        """By the rule's directives and the pool's config."""
        own, file = provision.deployment, self._environment_file(job, bool(need.python), cuda)
        is_shared = own.conda_name and self._config.is_shared(own.conda_name)
        provision.prefix_on_node = own.conda_name if is_shared else own.conda_in_image
        named = installation_named(own.conda_name) if own.conda_name and not is_shared else None
        if need.python is PythonNeed.FOR_A_BODY:
            provision.software += self._outer_python(need, cuda)
        elif file or named:
            # As locally, a script whose environment has no Python runs with Snakemake's.
            if need.imports_snakemake and not (named and named.has("python")):
                provision.software += self._outer_python(need, cuda, unless=file)
        elif need.python and (provision.prefix_on_node or own.modules or has_image):
            provision.environment["CONDORSSH_PYTHON"] = "python"
        elif need.python:
            provision.software += self._outer_python(need, cuda)
        if need.imports_snakemake:
            provision.software.append(SnakemakeModules())
        if named:
            uses = need.uses | as_calls(["python"] if need.python else [])
            provision.software += laptop.whole(named, uses, cuda)
        if file:
            provision.software.append(file)

    def _image_name(self, job: Job, uses_python: bool) -> str | None:
        own = internals.software.deployment(self._workflow, job)
        declared = internals.rules.declared_resources(job.rule).get("container_image")
        name = job.resources.get("container_image") if declared is ... else declared
        gets_default = not uses_python and own == Deployment()
        name = name or own.image or (gets_default and self._config.default_container)
        return str(name) if name else None

    def _outer_python(
        self, need: Need, cuda: bool, unless: CondaEnvironment | None = None
    ) -> list[Software]:
        if self._config.python != "laptop":
            return [_NodePython(self._config.python)]
        return list(laptop_python(need.uses.modules, unless, cuda, need.uses.packages))

    def _environment_file(self, job: Job, uses_python: bool, cuda: bool) -> CondaEnvironment | None:
        own = internals.software.deployment(self._workflow, job)
        declared = internals.rules.declared_resources(job.rule)
        default = self._config.default_conda
        has_own = own != Deployment() or declared.get("container_image")
        name = own.conda_file or (default and not has_own and not uses_python and str(default))
        if not name:
            return None
        if (name, cuda) not in self._environments:
            self._environments[name, cuda] = (
                self._read(job, name, cuda)
                if own.conda_file
                else CondaEnvironment.from_file(Path(name), cuda=cuda)
            )
        return self._environments[name, cuda]

    def _read(self, job: Job, name: str, cuda: bool) -> CondaEnvironment:
        def read(suffix: str | None) -> bytes | None:
            return internals.software.read_conda_file(self._workflow, job, suffix)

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


def _names_in(job: Job, resource: str, may_compute: bool) -> list[str]:
    """A job's own resources may only be computed once its inputs exist."""
    declared = internals.rules.declared_resources(job.rule).get(resource)
    if declared is not ...:
        return listed(declared)
    return listed(known(dict(job.resources.items())).get(resource)) if may_compute else []
