"""`CondorExecutor`: calls of Python functions as jobs."""

import concurrent.futures.thread  # noqa: F401 - see the end of this file
import dataclasses
import itertools
import logging
import os
import reprlib
import secrets
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from concurrent.futures import Executor, Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

from condorctl_core.commands.description import job_path, output_patterns
from condorctl_core.commands.inputs import image_named
from condorctl_core.commands.pool_inputs import find_on_pool
from condorctl_core.commands.program import probe_path
from condorctl_core.commands.resources import Resources, variables
from condorctl_core.config_file import load_config
from condorctl_core.errors import TaskError
from condorctl_core.functions import released
from condorctl_core.functions.calls import Call, import_folders, wildcards_in
from condorctl_core.functions.dispatching import CallFuture, Dispatcher
from condorctl_core.functions.drafting import Drafter, Options
from condorctl_core.functions.dry_run import DryRun
from condorctl_core.functions.freezing import Freezer, Moment
from condorctl_core.functions.on_node.pickling import Paths
from condorctl_core.functions.packing import Packer, Parcel
from condorctl_core.functions.results import Receiver
from condorctl_core.functions.script_state import ScriptState
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.model.config import Config
from condorctl_core.model.snapshot import check_task
from condorctl_core.model.task import Command, PoolFile, Request, Task
from condorctl_core.project.review.notices import Notices
from condorctl_core.remote import lending
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.pool_files.describing import describe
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
    """Pickled once, for any number of calls. Those of one `version` take about as long.

    With a `moment`, no code of the user's runs between them, so they need not look for changes.
    """

    function: Callable[..., Any]
    name: str
    version: str
    parcel: Parcel | TaskError
    takes_chunks: bool = False
    is_mapped: bool = False
    moment: Moment | None = None


class CondorExecutor(Executor):
    """Runs each call on a node of the pool. It logs in when it is made.

    `resources` are the flags of `submit`: cpus, memory, disk, runtime, gpus, gpu_model, gpu_memory,
    gpu_capability, platform, no_auto_target, requirements, rank, notify and settings. So are
    `inputs`, `outputs`, `leave_out`, `env`, `conda`, `container` and `job_name`. No more than
    `max_workers` jobs are in the queue at a time. `pack` calls share a job; without it, their time
    decides that. A `dry_run` connects to nothing, prints what would be sent, and runs no call.

    Results are unpickled, so this trusts the pool's nodes.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        config: Config | _Name | None = None,
        inputs: _Name | Iterable[_Name] = (),
        outputs: _Name | Iterable[_Name] = (),
        leave_out: _Name | Iterable[_Name] = (),
        env: str | Iterable[str] | Mapping[str, object] = (),
        conda: _Name | None = None,
        container: _Name | None = None,
        job_name: str | None = None,
        pack: int | None = None,
        dry_run: bool = False,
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
        # Compiled modules would only be thrown away.
        command = Command(
            "",
            environment=variables(_texts(env), "env"),
            inherited={"PYTHONDONTWRITEBYTECODE": "1"},
        )
        patterns = output_patterns(
            [job_path(name, "`outputs`") for name in _texts(outputs)] or ["*"]
        )
        template = Task("call", ((command,),), patterns=patterns, request=request)
        check_task(template)
        cuda, image = bool(request.gpus.count), os.fspath(container) if container else None
        software = CondaEnvironment.from_file(Path(conda).expanduser(), cuda) if conda else None

        # Dask keeps this many calls under way. Without it, as many as the laptop has cores.
        self._max_workers = max_workers or 10_000
        self._job_name = job_name
        self._lock = threading.RLock()
        self._is_shut_down = False
        self._numbers = itertools.count()
        self._labels: dict[str, Iterator[int]] = {}
        self._scratch = cache_folder() / "runs" / "calls" / secrets.token_hex(8)
        self._packer = Packer(self._scratch / "pieces")
        self._state = ScriptState(self._packer, initializer, initargs)
        self._notices = Notices(partial(_log.warning, "%s"))
        self._dry_run = DryRun()
        self._dispatcher: Dispatcher | None = None
        self._left_by_300347a: set[tuple[str, str]] = set()
        with ExitStack() as on_error:
            on_error.callback(self._tidy)
            access_point = None if dry_run else on_error.enter_context(AccessPoint(config))
            names = _texts(inputs)
            on_pool = _find_on_pool(access_point, [*names, image or ""])
            template = replace(template, image=image_named(image, on_pool))
            self._options = Options(
                config, os.getcwd(), template, names, on_pool, _texts(leave_out), software, dry_run
            )
            freezer = Freezer(None if dry_run else self._scratch / "pieces")
            self._drafter = Drafter(self._options, freezer, self._notices)
            # A wrong input is refused at once.
            self._drafter.inputs(self._drafter.moment().views.project)
            if access_point:
                self._start(access_point, max_workers, may_decide=config.scouts and not pack)
            on_error.pop_all()
        _unfinished.add(self)

    def _start(self, access_point: AccessPoint, most_jobs: int | None, may_decide: bool) -> None:
        # A script that was killed finds its jobs again, each executor its own.
        project, goal = f"functions in {self._options.folder}", f"{sys.argv[:1]} {next(_made)}"
        with lending.offered(access_point):
            run = Run(access_point.config, project=project, goal=goal, most_jobs=most_jobs)
        self._earlier = run.earlier
        self._left_by_300347a = run.earlier.left_in(released.WORKDIR)
        receiver = Receiver(self._packer, self._drafter, run.id, self._notices.say)
        self._dispatcher = Dispatcher(run, self._drafter, receiver, may_decide, most_jobs)
        self._dispatcher.start(self._tidy)

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """The function and its arguments are pickled now. `cancel()` removes the call's job."""
        self._refuse_if_shut_down()
        self._expect_more(True)
        try:
            function = fn if isinstance(fn, _Function) else self._pickled(fn)
            values: Any = args[0] if function.takes_chunks else (*args, *kwargs.values())
            future = self._submit(function, [list(kwargs), *values])
        finally:
            self._expect_more(False)
        if not function.is_mapped:
            self._dry_run.show(only_the_first=True)
        return future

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
        function: Any = replace(self._pickled(fn), takes_chunks=chunksize > 1, is_mapped=True)
        if all(isinstance(one, Sized) for one in iterables) and not options.get("buffersize"):
            function = replace(function, moment=self._drafter.moment())
        if chunksize > 1:
            calls = zip(*iterables, strict=False)
            iterables = (iter(lambda: list(itertools.islice(calls, chunksize)), []),)
        results = super().map(function, *iterables, timeout=timeout, **options)
        self._dry_run.show()
        return results if chunksize == 1 else (value for chunk in results for value in chunk)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` spares the calls that are on a node. Ctrl-C removes all jobs."""
        with self._lock:
            self._is_shut_down = True
        if not self._dispatcher:
            self._dry_run.show()
            self._tidy()
            return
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
        futures = self._dispatcher.futures() if self._dispatcher else []
        if error_type and issubclass(error_type, KeyboardInterrupt):
            self._remove_all()
        elif error_type and (left := [future for future in futures if not future.done()]):
            _log.warning(
                "After a %s, waiting for %s. Ctrl-C removes their jobs.",
                *(error_type.__name__, counted(len(left), "call")),
            )
        self.shutdown()
        return False

    def _expect_more(self, is_coming: bool) -> None:
        if self._dispatcher:
            self._dispatcher.expect_more(is_coming)

    def _pickled(self, function: Callable[..., Any]) -> _Function:
        if not callable(function):
            raise TypeError(
                f"{reprlib.repr(function)} is no function. Pass one without calling it."
            )
        inner: Any = function
        while isinstance(inner, partial):
            inner = inner.func
        name, code = (
            getattr(inner, "__name__", type(inner).__name__),
            getattr(inner, "__code__", None),
        )
        name = f"lambda-{code.co_firstlineno}" if code and name == "<lambda>" else name
        name = str(self._job_name or name)
        # Other arguments may take far longer, so what an earlier executor measured does not count.
        version = f"{self._scratch.name} {hash(code)}"
        return _Function(function, name, version, self._packed([function], name))

    def _packed(self, values: Iterable[object], name: str) -> Parcel | TaskError:
        try:
            return self._packer.pack(values, Paths())
        except Exception as error:  # noqa: BLE001 - a class may raise anything
            problem = TaskError(
                printable(f"{name} cannot be sent to a node: {error}. ")
                + "It travels with its arguments and with the globals that it uses. Let it open "
                "files, locks and connections itself."
            )
            problem.__cause__ = error
            return problem

    def _submit(self, function: _Function, values: list[object]) -> CallFuture:
        name = function.name
        label = str(next(self._labels.setdefault(name, itertools.count())))
        number = next(self._numbers)
        try:
            parcel, arguments = _sendable(function.parcel), _sendable(self._packed(values, name))
            call = Call(
                name,
                label,
                function.version,
                function=parcel,
                arguments=arguments,
                state=self._state.capture(parcel, arguments, not function.moment),
                wildcards=wildcards_in(values[1:]),
                moment=function.moment or self._drafter.moment(),
                import_folders=import_folders(),
                folder=self._scratch / str(number),
                is_chunk=function.takes_chunks,
            )
            draft = self._drafter.draft(call)
            if not self._dispatcher:
                self._dry_run.add(call, draft)
                raise TaskError(f"{printable(draft.task.title)} was not run: this is a dry run.")
            earlier = self._as_released(call, draft, function, values)
        except TaskError as error:
            failed = CallFuture()
            failed.set_exception(error)
            return failed
        with self._lock:
            self._refuse_if_shut_down()
            return self._dispatcher.add(number, call, draft, earlier)

    def _as_released(
        self, call: Call, draft: CallDraft, function: _Function, values: list[object]
    ) -> released.ReleasedCall | None:
        """If 300347a has left a job for this very call."""
        if (call.name, call.label) not in self._left_by_300347a:
            return None

        def pickled_with(paths: Paths) -> Call:
            pack = partial(self._packer.pack, paths=paths)
            return replace(call, function=pack([function.function]), arguments=pack(values))

        described = released.describe(call, draft, self._options, pickled_with)
        return described if self._earlier.can_adopt(described.task) else None

    def _refuse_if_shut_down(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _remove_all(self) -> None:
        with self._lock:
            self._is_shut_down = True
        if self._dispatcher:
            self._dispatcher.remove_jobs()
            for future in self._dispatcher.futures():
                future.cancel()
            self._dispatcher.close()

    def _tidy(self) -> None:
        """A result that could not be delivered stays."""
        self._is_shut_down = True
        _unfinished.discard(self)
        if self._dispatcher:
            self._notices.sum_up()
        shutil.rmtree(self._scratch / "pieces", ignore_errors=True)
        with suppress(OSError):
            self._scratch.rmdir()


def _find_on_pool(access_point: AccessPoint | None, names: list[str]) -> dict[str, PoolFile]:
    if access_point is None:
        return find_on_pool(names, lambda: "~", None)
    home = cache(lambda: probe_path(access_point, ".").home)
    return find_on_pool(names, home, partial(describe, access_point))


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
