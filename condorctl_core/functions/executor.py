"""`CondorExecutor`: calls of Python functions as jobs."""

import concurrent.futures.thread  # noqa: F401 - see the end of this file
import dataclasses
import itertools
import logging
import os
import reprlib
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

from condorctl_core.commands.description import Description
from condorctl_core.commands.resources import Resources, variables
from condorctl_core.config_file import load_config
from condorctl_core.errors import TaskError
from condorctl_core.functions.dispatching import CallFuture, Dispatcher
from condorctl_core.functions.freezing import Freezer
from condorctl_core.functions.packing import Packer, Parcel
from condorctl_core.functions.results import Receiver
from condorctl_core.functions.tasks import Call, Layout, TaskMaker
from condorctl_core.functions.template import template_for
from condorctl_core.functions.unsent import Unsent
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.model.config import Config
from condorctl_core.model.snapshot import check_task
from condorctl_core.model.task import Request
from condorctl_core.project.placing import REPLACED
from condorctl_core.remote import lending
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.run.run import Run
from condorctl_core.software import laptop
from condorctl_core.software.conda import CondaEnvironment
from condorctl_core.text import counted, printable

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Name = str | os.PathLike[str]

# The notice of a retry names these.
_OTHER_NAMES = {"mem_mb": "memory", "disk_mb": "disk"}

_log = logging.getLogger(__name__)
_unfinished: set["CondorExecutor"] = set()
_made = itertools.count()


@dataclass(frozen=True)
class _Function:
    """Pickled once, for any number of calls. Those of one `version` take about as long."""

    name: str
    version: str
    layout: Layout
    parcel: Parcel | TaskError
    takes_chunks: bool = False


class CondorExecutor(Executor):
    """Runs each call on a node of the pool. It logs in when it is made.

    `resources` are the flags of `submit`: cpus, memory, disk, runtime, gpus, gpu_model, gpu_memory,
    gpu_capability, platform, no_auto_target, requirements, rank, notify and settings. So are
    `inputs`, `outputs`, `env`, `conda`, `container` and `job_name`. No more than `max_workers` jobs
    are in the queue at a time. `pack` calls share a job; without it, their time decides that.
    A call fails if it looks for a file of yours that is in neither `inputs` nor `leave_out`.

    Results are unpickled, so this trusts the pool's nodes.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        config: Config | _Name | None = None,
        inputs: _Name | Iterable[_Name] = (),
        outputs: _Name | Iterable[_Name] = (),
        leave_out: _Name | Iterable[_Name] = (),
        env: str | Iterable[str] | Mapping[str, object] = (),
        conda: _Name | None = None,
        container: _Name | None = None,
        job_name: str | None = None,
        pack: int | None = None,
        **resources: Any,
    ) -> None:
        _check_counts(max_workers=max_workers, pack=pack)
        request = replace(_request(resources), pack=pack or 1)
        if not isinstance(config, Config):
            config = load_config(Path(config) if config else None)
        # In a notebook, packages may have been installed since the last executor was made.
        laptop.forget()
        if isinstance(env, Mapping):
            env = [f"{name}={value}" for name, value in env.items()]
        # What `submit` makes of these is the template of each call's task.
        description = Description(
            "/bin/true",
            inputs=_texts(inputs),
            outputs=_texts(outputs),
            passed_variables=variables(_texts(env), "env"),
            request=request,
            container=os.fspath(container) if container else None,
        )
        cuda, folder = bool(request.gpus.count), Path.cwd()
        software = CondaEnvironment.from_file(Path(conda).expanduser(), cuda) if conda else None
        with ExitStack() as on_error:
            access_point = on_error.enter_context(AccessPoint(config))
            template = template_for(access_point, description)
            check_task(template)
            # A script that was killed finds its jobs again, each executor its own.
            project, goal = f"functions in {folder}", f"{sys.argv[:1]} {next(_made)}"
            with lending.offered(access_point):
                self._run = Run(config, project=project, goal=goal, most_jobs=max_workers)
            on_error.pop_all()

        self._job_name = job_name
        self._layout = partial(Layout, folder, template.inputs, config)
        self._lock = threading.RLock()
        self._is_shut_down = False
        self._numbers = itertools.count()
        self._labels: dict[str, Iterator[int]] = {}
        self._scratch = cache_folder() / "runs" / "calls" / self._run.id
        self._packer = Packer(self._scratch / "pieces")
        self._maker = TaskMaker(template, config, software, Freezer(self._scratch / "pieces"))
        unsent = Unsent(folder, _texts(leave_out))
        receiver = Receiver(self._packer, unsent, folder / REPLACED / self._run.id[:8])
        self._dispatcher = Dispatcher(self._run, receiver, config.scouts and not pack, max_workers)
        _unfinished.add(self)
        self._dispatcher.start(self._tidy)

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """The function and its arguments are pickled now. `cancel()` removes the call's job."""
        self._refuse_if_shut_down()
        self._dispatcher.expect_more(True)
        try:
            function = fn if isinstance(fn, _Function) else self._pickled(fn)
            values: Any = args[0] if function.takes_chunks else (*args, *kwargs.values())
            return self._submit(function, [list(kwargs), *values])
        finally:
            self._dispatcher.expect_more(False)

    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[_T]:
        """The function is pickled once. `chunksize` calls share one start of Python."""
        _check_counts(chunksize=chunksize)
        self._refuse_if_shut_down()
        function: Any = replace(self._pickled(fn), takes_chunks=chunksize > 1)
        if chunksize == 1:
            return super().map(function, *iterables, timeout=timeout, **options)
        calls = zip(*iterables, strict=False)
        chunks = iter(lambda: list(itertools.islice(calls, chunksize)), [])
        results = super().map(function, chunks, timeout=timeout, **options)
        return (value for chunk in results for value in chunk)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` spares the calls that are on a node. Ctrl-C removes all jobs."""
        with self._lock:
            self._is_shut_down = True
        try:
            futures = self._dispatcher.futures() if cancel_futures else []
            for future in [future for future in futures if not future.running()]:
                future.cancel()
            self._dispatcher.close()
            if wait:
                self._dispatcher.wait()
        except KeyboardInterrupt:
            self._remove_all()
            raise

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> Literal[False]:
        if error_type and issubclass(error_type, KeyboardInterrupt):
            self._remove_all()
        elif error_type and (left := [own for own in self._dispatcher.futures() if not own.done()]):
            _log.warning(
                "After a %s, waiting for %s. Ctrl-C removes their jobs.",
                *(error_type.__name__, counted(len(left), "call")),
            )
        self.shutdown()
        return False

    def _pickled(self, function: Callable[..., Any]) -> _Function:
        if not callable(function):
            raise TypeError(
                f"{reprlib.repr(function)} is no function. Pass one without calling it."
            )
        own: Any = function
        while isinstance(own, partial):
            own = own.func
        name, code = getattr(own, "__name__", type(own).__name__), getattr(own, "__code__", None)
        name = f"lambda-{code.co_firstlineno}" if code and name == "<lambda>" else name
        name, layout = str(self._job_name or name), self._layout()
        # Other arguments may take far longer, so what an earlier executor measured does not count.
        version = f"{self._run.id} {hash(code)}"
        return _Function(name, version, layout, self._packed([function], layout, name))

    def _packed(self, values: Iterable[object], layout: Layout, name: str) -> Parcel | TaskError:
        try:
            return self._packer.pack(values, layout.places)
        except Exception as error:  # noqa: BLE001 - a class may raise anything
            problem = TaskError(
                printable(f"{name} cannot be sent to a node: {error}. ")
                + "It travels with its arguments and with the globals that it uses. Let it open "
                "files, locks and connections itself."
            )
            problem.__cause__ = error
            return problem

    def _submit(self, function: _Function, values: list[object]) -> CallFuture:
        name, layout = function.name, function.layout
        label = str(next(self._labels.setdefault(name, itertools.count())))
        number = next(self._numbers)
        try:
            parcel, arguments = (
                _sendable(function.parcel),
                _sendable(self._packed(values, layout, name)),
            )
            folder, files = self._scratch / str(number), self._maker.frozen_inputs()
            call = Call(
                name, label, parcel, arguments, layout, folder, files, function.takes_chunks
            )
            task = replace(self._maker.task(call), version=function.version)
        except TaskError as error:
            failed = CallFuture()
            failed.set_exception(error)
            return failed
        with self._lock:
            self._refuse_if_shut_down()
            return self._dispatcher.add(number, call, task)

    def _refuse_if_shut_down(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _remove_all(self) -> None:
        with self._lock:
            self._is_shut_down = True
        self._run.cancel()
        for future in self._dispatcher.futures():
            future.cancel()
        self._dispatcher.close()

    def _tidy(self) -> None:
        """A result that could not be delivered stays."""
        self._is_shut_down = True
        _unfinished.discard(self)
        shutil.rmtree(self._scratch / "pieces", ignore_errors=True)
        with suppress(OSError):
            self._scratch.rmdir()


def _sendable(parcel: Parcel | TaskError) -> Parcel:
    if isinstance(parcel, TaskError):
        raise parcel.with_traceback(None)
    return parcel


def _check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int) and count >= 1):
            raise ValueError(f"`{name}` is {count!r}. Give a whole number from 1 up.")


def _request(resources: dict[str, Any]) -> Request:
    given = {_OTHER_NAMES.get(name, name): value for name, value in resources.items()}
    known = [field.name for field in dataclasses.fields(Resources)]
    for name in sorted(given.keys() - known):
        raise TypeError(f"CondorExecutor takes no `{name}`. Its resources are {', '.join(known)}.")
    return Resources(**given).request(spell="`{}`".format)


def _texts(names: _Name | Iterable[_Name]) -> list[str]:
    several = [names] if isinstance(names, str | os.PathLike) else names or ()
    return [os.fspath(name) for name in several]


def _at_exit() -> None:
    """As other executors do, it lets the calls end, unless Ctrl-C has ended the script."""
    is_script = not hasattr(sys, "ps1")
    for executor in list(_unfinished):
        if is_script and isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            executor.__exit__(KeyboardInterrupt)
        executor.shutdown()


# `atexit` would be too late to start threads. These hooks run in reverse order, and builds of
# software need the thread pools, which their own hook closes.
threading._register_atexit(_at_exit)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_unfinished.clear)
