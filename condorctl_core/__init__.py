"""Run work on an HTCondor pool over SSH. docs/library.md describes the names below.

They are the whole public interface. They load on first use, which keeps `--help` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from condorctl_core.config_file import load_config
    from condorctl_core.errors import CondorctlError
    from condorctl_core.functions.executor import CondorExecutor
    from condorctl_core.functions.joblib_calls import joblib_on_pool
    from condorctl_core.model.config import Config
    from condorctl_core.model.outcome import Outcome
    from condorctl_core.model.task import (
        Checkpoint,
        Command,
        GpuRequest,
        LaptopFile,
        Output,
        PoolFile,
        Request,
        Task,
        TaskOutput,
    )
    from condorctl_core.run.run import Run
    from condorctl_core.software.public import conda_environment, python_environment

__all__ = [
    "Checkpoint",
    "Command",
    "CondorExecutor",
    "CondorctlError",
    "Config",
    "GpuRequest",
    "LaptopFile",
    "Outcome",
    "Output",
    "PoolFile",
    "Request",
    "Run",
    "Task",
    "TaskOutput",
    "conda_environment",
    "joblib_on_pool",
    "load_config",
    "python_environment",
]

_MODULES = {
    "CondorExecutor": "functions.executor",
    "CondorctlError": "errors",
    "Config": "model.config",
    "Outcome": "model.outcome",
    "Run": "run.run",
    "conda_environment": "software.public",
    "joblib_on_pool": "functions.joblib_calls",
    "load_config": "config_file",
    "python_environment": "software.public",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'model.task')}"), name)
