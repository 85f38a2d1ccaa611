"""`CondorExecutor`: calls of Python functions as jobs."""

import concurrent.futures.thread  # noqa: F401 - see the end of this file
import copy
import itertools
import logging
import os
import reprlib
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sized
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

from condorctl_core.commands.description import job_path, output_patterns
from condorctl_core.commands.inputs import image_named
from condorctl_core.commands.pool_inputs import find_on_pool
from condorctl_core.commands.program import probe_path
from condorctl_core.commands.resources import variables
from condorctl_core.config_file import load_config
from condorctl_core.errors import CondorctlError, TaskError
from condorctl_core.functions import identity, loading, needs, released
from condorctl_core.functions.calls import Call, wildcards_in
from condorctl_core.functions.dispatching import Dispatcher
from condorctl_core.functions.drafting import Drafter, Options
from condorctl_core.functions.dry_run import DryRun
from condorctl_core.functions.freezing import Freezer, Moment
from condorctl_core.functions.futures import CallFuture, OpenCall, Place, note_fetched
from condorctl_core.functions.needs import Name
from condorctl_core.functions.on_node.pickling import Paths
from condorctl_core.functions.saved import PROJECT, SavedCalls
from condorctl_core.functions.state.capturing import ScriptState
from condorctl_core.functions.state.packing import Parcel
from condorctl_core.functions.state.search_path import import_folders
from condorctl_core.functions.tasks import CallDraft
from condorctl_core.laptop import slashed, system
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.model.config import Config
from condorctl_core.model.snapshot import check_task
from condorctl_core.model.task import Command, PoolFile, Task
from condorctl_core.project.review.notices import Notices
from condorctl_core.remote import lending
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.pool_files.describing import describe
from condorctl_core.run.run import Run
from condorctl_core.software import laptop
from condorctl_core.software.recipes.conda import CondaEnvironment
from condorctl_core.text import counted, printable

_P = ParamSpec("_P")
_T = TypeVar("_T")

_NONE: set[str] = set()

_log = logging.getLogger(__name__)
_unfinished: set["CondorExecutor"] = set()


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
    import_folders: tuple[str, ...] = field(default_factory=import_folders)
    argv: tuple[str, ...] = field(default_factory=lambda: tuple(map(slashed.for_node, sys.argv)))
    # With a `moment`, what its calls have in common, by their state and the paths that they name.
    setups: dict[Hashable, tuple[str, CallDraft]] = field(default_factory=dict)


class CondorExecutor(Executor):
    """Runs each call on a node of the pool. It logs in when it is made.

    `resources` are the flags of `submit`: cpus, memory, disk, runtime, gpus, gpu_model, gpu_memory,
    gpu_capability, platform, no_auto_target, requirements, rank, notify and settings. So are
    `inputs`, `outputs`, `leave_out`, `env`, `packages`, `conda`, `container`, `job_name`,
    `checkpoint_file` and `checkpoint_exit_code`. No more than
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
        config: Config | Name | None = None,
        inputs: Name | Iterable[Name] = (),
        outputs: Name | Iterable[Name] = (),
        leave_out: Name | Iterable[Name] = (),
        env: str | Iterable[str] | Mapping[str, object] = (),
        packages: str | Iterable[str] = (),
        conda: Name | None = None,
        container: Name | None = None,
        job_name: str | None = None,
        pack: int | None = None,
        dry_run: bool = False,
        **resources: Any,
    ) -> None:
        _check_counts(max_workers=max_workers, pack=pack)
        self._needs, self._pack = needs.read(resources, pack), pack
        config_file = None if isinstance(config, Config) or not config else slashed.abspath(config)
        inputs, outputs, leave_out = map(needs.texts, (inputs, outputs, leave_out))
        if (packages := needs.texts(packages)) and (conda or container):
            raise TaskError(
                "`packages` adds to your own environment, which is not sent with `conda` or "
                "`container`. Remove it."
            )
        if not isinstance(config, Config):
            config = load_config(Path(config) if config else None)
        # In a notebook, packages may have been installed since the last executor was made.
        laptop.forget()
        if isinstance(env, Mapping):
            env = [f"{name}={value}" for name, value in env.items()]
        # For `load`, which makes another executor like this one.
        self._keywords = {
            "max_workers": max_workers,
            "config": config_file,
            "pack": pack,
            "inputs": inputs,
            "outputs": outputs,
            "leave_out": leave_out,
            "env": (env := needs.texts(env)),
            "packages": packages,
            "conda": conda,
            "container": container,
        }
        # Compiled modules would only be thrown away.
        command = Command(
            "",
            environment=variables(needs.texts(env), "env"),
            inherited={"PYTHONDONTWRITEBYTECODE": "1"},
        )
        patterns = output_patterns(
            [job_path(name, "`outputs`") for name in needs.texts(outputs)] or ["*"]
        )
        template = Task("call", ((command,),), patterns=patterns, request=self._needs.request)
        check_task(template)
        image, software = os.fspath(container) if container else None, None
        if conda:
            software = cache(partial(CondaEnvironment.from_file, Path(conda).expanduser()))
            software(bool(template.request.gpus.count))

        # Dask keeps this many calls under way. Without it, as many as the laptop has cores.
        self._max_workers = max_workers or 10_000
        self._job_name = job_name
        self._lock = threading.RLock()
        self._is_shut_down = threading.Event()
        self._is_loading = False
        self._saved: dict[str, SavedCalls] = {}
        self._labels: dict[str, Iterator[int]] = {}
        self._scratch = cache_folder() / "runs" / "calls" / secrets.token_hex(8)
        self._packer = identity.IdentifyingPacker(self._scratch / "pieces")
        self._state = ScriptState(self._packer, initializer, initargs, command.environment)
        self._notices = Notices(partial(_log.warning, "%s"))
        self._dry_run = DryRun()
        self._dispatcher: Dispatcher | None = None
        self._left_by_300347a: set[tuple[str, str]] = set()
        with ExitStack() as on_error:
            on_error.callback(self._tidy)
            access_point = None if dry_run else on_error.enter_context(AccessPoint(config))
            names = needs.texts(inputs)
            on_pool = _find_on_pool(access_point, [*names, image or ""])
            template = replace(template, image=image_named(image, on_pool))
            self._options = Options(
                config,
                slashed.getcwd(),
                template,
                names,
                on_pool,
                needs.texts(leave_out),
                software,
                dry_run,
                packages,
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
        with lending.offered(access_point):
            run = Run(
                access_point.config,
                project=f"{PROJECT}{self._options.folder}",
                # No earlier job is this run's before a call has asked for it.
                goal=self._scratch.name,
                keep_results=True,
                keeps_unclaimed=True,
                most_jobs=most_jobs,
            )
        self._earlier, self._run_id = run.earlier, run.id
        self._left_by_300347a = run.earlier.left_in(released.WORKDIR)
        self._dispatcher = Dispatcher(
            *(run, self._drafter, self._packer, self._saved.__getitem__, self._scratch),
            *(self._notices.say, may_decide, most_jobs),
        )
        self._dispatcher.start(self._tidy)

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """The function and its arguments are pickled now. `cancel()` removes the call's job."""
        return self._submit_any(fn, args, kwargs)

    def _submit_any(self, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CallFuture:
        self._refuse_if_shut_down()
        with self._gathering():
            function = fn if isinstance(fn, _Function) else self._pickled(fn)
            values: Any = args[0] if function.takes_chunks else (*args, *kwargs.values())
            future = self._submit(function, [list(kwargs), *values])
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
        """The function is pickled once. `chunksize` calls share one process."""
        _check_counts(chunksize=chunksize)
        self._refuse_if_shut_down()
        function: Any = replace(self._pickled(fn), takes_chunks=chunksize > 1, is_mapped=True)
        if all(isinstance(one, Sized) for one in iterables) and not options.get("buffersize"):
            function = replace(function, moment=self._drafter.moment())
        if chunksize > 1:
            calls = zip(*iterables, strict=False)
            iterables = (iter(lambda: list(itertools.islice(calls, chunksize)), []),)
        if options:
            results = super().map(function, *iterables, timeout=timeout, **options)
        else:
            rows = zip(*iterables, strict=False)
            with self._gathering():
                futures = [self._submit_any(function, row, {}) for row in rows]
            results = _in_order(futures, timeout)
        self._dry_run.show()
        return results if chunksize == 1 else (value for chunk in results for value in chunk)

    def options(self, *, job_name: str | None = None, **resources: Any) -> "CondorExecutor":
        """The same executor, for calls with other resources, another checkpoint or name."""
        other = copy.copy(self)
        other._needs = needs.read({**self._needs.typed, **resources}, self._pack)
        other._job_name = job_name or self._job_name
        check_task(replace(self._options.template, request=other._needs.request))
        return other

    def detach(self) -> None:
        """Waits until all calls are in the queue, and leaves them there for `load`."""
        with self._lock:
            self._is_shut_down.set()
        if self._dispatcher:
            self._dispatcher.leave(once_queued=True)
            self._dispatcher.wait()
        else:
            self.shutdown()

    @classmethod
    def load(
        cls, name: str, *, back: int = 0, config: Config | Name | None = None
    ) -> list[Future[Any]]:
        """The futures of the latest calls of this name that were left in this folder, in order.

        `back=1` gives those of the executor before. Their jobs go on if this process ends.
        """
        executor, futures = cls._reopened(name, back, config)
        executor.shutdown(wait=False)
        return futures

    @classmethod
    def _reopened(
        cls, name: str, back: int, config: Config | Name | None, with_values: bool = True
    ) -> tuple["CondorExecutor", list[Future[Any]]]:
        saved = SavedCalls(slashed.getcwd(), name)
        listing = loading.choose(saved, name, back)
        keywords = listing.header["keywords"] | ({"config": config} if config else {})
        try:
            executor = cls(**keywords)
        except CondorctlError:
            # What has ended can be fetched without the files and variables that it was given.
            executor = cls(**{key: keywords[key] for key in ("config", "outputs", "pack")})
        executor._is_loading, executor._saved[name] = True, saved
        assert executor._dispatcher
        dispatcher, drafter = executor._dispatcher, executor._drafter
        return executor, loading.restore(name, saved, listing, dispatcher, drafter, with_values)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` spares the calls that are on a node. Ctrl-C removes all jobs."""
        with self._lock:
            self._is_shut_down.set()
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

    def _gathering(self) -> AbstractContextManager[None]:
        return self._dispatcher.gathering() if self._dispatcher else nullcontext()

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
        with self._lock:
            if name not in self._labels:
                self._begin(name)
            label = str(next(self._labels[name]))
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
                import_folders=function.import_folders,
                needs=self._needs,
                argv=function.argv,
                is_chunk=function.takes_chunks,
            )
            call.setup, draft = self._set_up(function, call)
            call.id = identity.next_id(call.setup, identity.of(arguments))
            # Empty sets of their own would take 40 MB for 100,000 calls.
            arguments.sources, arguments.texts = (
                arguments.sources or _NONE,
                arguments.texts or _NONE,
            )
            if not self._dispatcher:
                self._dry_run.add(call, draft)
                raise TaskError(printable(f"{name} ({label}) was not run: this is a dry run."))
            earlier = self._as_released(call, draft, function, values)
        except TaskError as error:
            failed = CallFuture()
            failed.set_exception(error)
            return failed
        with self._lock:
            self._refuse_if_shut_down()
            future = CallFuture()
            self._dispatcher.add(OpenCall(call, draft, future, self._dispatcher.cancel, earlier))
        return future

    def _begin(self, name: str) -> None:
        if self._dispatcher:
            self._saved[name] = saved = SavedCalls(self._options.folder, name)
            saved.begin(self._run_id, {"submitted": time.time(), "keywords": self._keywords})
        self._labels[name] = itertools.count()

    def _set_up(self, function: _Function, call: Call) -> tuple[str, CallDraft]:
        """Most calls of a map get what the one before has got."""
        state, arguments = identity.of(call.state), call.arguments
        kind = state, frozenset(arguments.sources), call.params
        if not (function.moment and (known := function.setups.get(kind))):
            setup = identity.of_setup(
                function.function, call.function, call.state, call.argv, call.is_chunk
            )
            known = setup, self._drafter.draft(call)
            if known[1].is_for_any_arguments:
                function.setups[kind] = known
        return known

    def _as_released(
        self, call: Call, draft: CallDraft, function: _Function, values: list[object]
    ) -> released.ReleasedCall | None:
        """If 300347a has left a job for this very call."""
        if (call.name, call.label) not in self._left_by_300347a:
            return None

        def pickled_with(paths: Paths) -> Call:
            pack = partial(self._packer.pack, paths=paths, make_pickler=released.ReleasedPickler)
            return replace(call, function=pack([function.function]), arguments=pack(values))

        described = released.describe(call, draft, self._options, pickled_with)
        return described if self._earlier.can_adopt(described.task) else None

    def _refuse_if_shut_down(self) -> None:
        if self._is_shut_down.is_set():
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _remove_all(self) -> None:
        """Calls that were only loaded are left as they are."""
        with self._lock:
            self._is_shut_down.set()
        if self._dispatcher and self._is_loading:
            self._dispatcher.leave(once_queued=False)
            self._dispatcher.wait()
        elif self._dispatcher:
            self._dispatcher.remove_jobs()
            for future in self._dispatcher.futures():
                future.cancel()
            self._dispatcher.close()

    def _tidy(self) -> None:
        """A result that could not be delivered stays."""
        self._is_shut_down.set()
        _unfinished.discard(self)
        if self._dispatcher:
            self._notices.sum_up()
        for saved in list(self._saved.values()):
            saved.close()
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


def _in_order(futures: list[CallFuture], timeout: float | None) -> Iterator[Any]:
    """The results count as fetched only at its end, since a killed script has lost them."""
    end, given = None if timeout is None else time.monotonic() + timeout, list[Place]()

    def results() -> Iterator[Any]:
        futures.reverse()
        try:
            while futures:
                Future.exception(futures[-1], end and end - time.monotonic())
                if place := futures[-1].place:
                    given.append(place)
                yield Future.result(futures.pop())
        finally:
            for future in futures:
                future.cancel()
            note_fetched(given)

    return results()


def _at_exit() -> None:
    """As other executors do, it lets the calls end, unless Ctrl-C has ended the script."""
    is_script = not hasattr(sys, "ps1")
    for executor in list(_unfinished):
        last_error = getattr(sys, "last_value", None)
        if executor._is_loading or (is_script and isinstance(last_error, KeyboardInterrupt)):
            executor.__exit__(KeyboardInterrupt)
        executor.shutdown()


# `atexit` would be too late to start threads. These hooks run in reverse order, and builds of
# software need the thread pools, which their own hook closes.
threading._register_atexit(_at_exit)  # type: ignore[attr-defined]
system.after_fork(in_child=_unfinished.clear)
