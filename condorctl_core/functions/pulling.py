"""`pull` for calls: it does what `CondorExecutor.load` does, without waiting for any job."""

import contextlib
from typing import NamedTuple

from condorctl_core.config_file import load_config
from condorctl_core.errors import CondorctlError
from condorctl_core.functions.dispatching import LeftOnThePoolError
from condorctl_core.functions.executor import CondorExecutor
from condorctl_core.functions.saved import SavedCalls
from condorctl_core.model.config import Config
from condorctl_core.run.pool.context import pool_identity


class Pulled(NamedTuple):
    returned: int
    failed: int
    unfinished: int
    first_error: str


def pull(folder: str, name: str, recorded: Config) -> Pulled:
    """The `recorded` config leads to their pool, but may lack what their jobs were given."""
    errors: list[BaseException | None] = []
    with contextlib.chdir(folder):
        for back, listing in enumerate(SavedCalls(folder, name).listings()):
            config = recorded
            with contextlib.suppress(CondorctlError):
                whole = load_config(listing.config_file)
                config = whole if pool_identity(whole) == pool_identity(recorded) else recorded
            executor, futures = CondorExecutor._reopened(name, back, config, with_values=False)
            executor.detach()
            errors += [future.exception() for future in futures]
    failures = [error for error in errors if error and not isinstance(error, LeftOnThePoolError)]
    returned, first = errors.count(None), str(failures[0]) if failures else ""
    return Pulled(returned, len(failures), len(errors) - returned - len(failures), first)
