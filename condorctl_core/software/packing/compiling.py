"""Makes wheels of packages that exist only as source: pure Python here, the rest on the pool."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from condorctl_core.errors import SoftwareError
from condorctl_core.laptop import system
from condorctl_core.laptop.files import file_digest
from condorctl_core.laptop.tails import tail
from condorctl_core.model.outcome import Outcome
from condorctl_core.model.task import Command, LaptopFile, Output, Software, Task
from condorctl_core.software.builds import building, cache_users
from condorctl_core.software.builds.cache import downloads_folder, fingerprint_of
from condorctl_core.software.builds.target import Target
from condorctl_core.software.installs.editable import COMPILED_SOURCE
from condorctl_core.software.installs.requirements import Requirements, local_path, project_files
from condorctl_core.software.packing import sdists
from condorctl_core.software.registries.uv_program import for_nodes, uv
from condorctl_core.software.texts.logins import without_logins
from condorctl_core.text import some_of

# By the end of a name in the source archive.
_TOOLS = {
    (".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs", ".f", ".f90", ".f95"): ("gcc", "gxx", "make"),
    (".f", ".f90", ".f95"): ("gfortran",),
    ("cmakelists.txt",): ("cmake", "ninja"),
    ("meson.build",): ("ninja", "pkg-config", "patchelf"),
    ("cargo.toml",): ("rust",),
}
# The jobs that use the wheel do not have the compiler's libraries.
_LINKING = "-static-libgcc -static-libstdc++ -static-libgfortran"
_BUILD = "python -m pip wheel -q --no-index --no-deps --no-build-isolation -w wheel ./source/* >&2"


# Gives the tools for a build. They are an environment, which may itself need wheels.
FromCondaForge = Callable[..., Software]


@dataclass
class _Order:
    """One package on its way to a wheel in `folder`."""

    pin: str
    folder: Path
    task: Task | None = None
    problem: str = ""

    @property
    def name(self) -> str:
        return self.pin.partition(" @ ")[0]

    @property
    def wheel(self) -> Path | None:
        return next(self.folder.glob("*.whl"), None)


@dataclass(frozen=True)
class Compiler:
    python: tuple[int, ...]
    target: Target
    context: Requirements
    from_conda_forge: FromCondaForge

    def wheels(self, pins: Sequence[str]) -> list[Path]:
        """Each is made once. The error names all that cannot be."""
        orders = [_Order(pin, self._folder_of(pin)) for pin in pins]
        cache_users.use(order.folder for order in orders)
        with tempfile.TemporaryDirectory(dir=downloads_folder("staging")) as scratch:
            missing = [order for order in orders if not order.wheel]
            building.side_by_side(lambda order: self._prepare(order, Path(scratch)), missing)
            self._use_pool([order for order in missing if order.task])
        if failed := [order for order in orders if order.problem]:
            raise SoftwareError(
                f"No wheel for the nodes can be made of {', '.join(one.name for one in failed)}. "
                "Take each from a conda channel, choose a version that has a Linux wheel, or name "
                "a wheel file of it.\n" + "\n".join(f"{one.name}: {one.problem}" for one in failed)
            )
        return [order.wheel for order in orders if order.wheel]

    def _folder_of(self, pin: str) -> Path:
        path = local_path(pin)
        files = project_files(path) if path and path.is_dir() else [path] if path else []
        source = without_logins(pin), list(map(file_digest, files))
        nodes = self.python[:2], self.target.machine, self.target.glibc
        return downloads_folder("wheels") / fingerprint_of(source, nodes)[:32]

    def _prepare(self, order: _Order, scratch: Path) -> None:
        building.current().phase = f"getting the source of {order.name}"
        scratch = Path(tempfile.mkdtemp(dir=scratch))
        nodes = for_nodes(self.python, self.target)
        try:
            sdist = sdists.fetch(order.pin, self.context, nodes, scratch)
        except SoftwareError as error:
            order.problem = str(error)
            return
        if not any(map(COMPILED_SOURCE.fullmatch, sdist.names)):
            # What fails here may only lack Linux, or the environment's Python.
            with suppress(SoftwareError):
                uv("build", "--quiet", "--wheel", f"--out-dir={scratch}/wheel", str(sdist.file))
            if any(scratch.glob("wheel/*py3-none-any.whl")):
                shutil.rmtree(order.folder, ignore_errors=True)
                system.replace(scratch / "wheel", order.folder)
                return
        order.task = self._task(order, sdist)

    def _task(self, order: _Order, sdist: sdists.Sdist) -> Task:
        names = [name.lower() for name in sdist.names]
        tools = [
            tool
            for endings, needed in _TOOLS.items()
            if any(name.endswith(endings) for name in names)
            for tool in needed
        ]
        pip = [*self.context.index_options, *sdist.build_requirements()]
        python = f"python={self.python[0]}.{self.python[1]}"
        software = [
            self.from_conda_forge(
                f"that builds {order.name}", python, {"pip": pip}, folder=self.context.folder
            )
        ]
        if tools:
            sysroot = f"sysroot_{self.target.subdir}<={self.target.glibc}"
            software.insert(0, self.from_conda_forge("of compilers", sysroot, *tools))
        return Task(
            name="compile",
            label=order.name,
            stages=((Command(_BUILD, "bash", {"LDFLAGS": _LINKING}, tuple(software)),),),
            inputs={f"work/source/{sdist.file.name}": LaptopFile(sdist.file)},
            outputs=(Output("work/wheel", order.folder),),
        )

    def _use_pool(self, orders: list[_Order]) -> None:
        if not orders:
            return
        build = building.current()
        build.phase = f"compiling {some_of([order.name for order in orders])} on the pool"
        outcomes = build.on_pool([order.task for order in orders if order.task])
        for order, outcome in zip(orders, outcomes, strict=True):
            order.problem = _problem(outcome)


def _problem(outcome: Outcome) -> str:
    if outcome.succeeded:
        return ""
    # pip ends with a dozen lines of its own, and the compiler's words come before those.
    last_words = tail(outcome.stderr, size=8192, lines=30) or outcome.advice
    return f"Its build {outcome.failure}\n{last_words}"
