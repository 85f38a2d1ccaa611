"""The variables that the script has set. Its secrets stay here, as do those of the shell."""

import os
import re
import sys
from collections.abc import Collection
from functools import cache
from typing import Any

import psutil

from condorctl_core.model.task import PathAddition
from condorctl_core.project.shell_variables import SEARCH_PATH, choose
from condorctl_core.project.texts import environment

# A kernel sets these for the notebook's screen.
_OF_A_KERNEL = re.compile(r"MPLBACKEND|(CLI|FORCE_)COLOR(_FORCE)?|GIT_PAGER|(PYDEVD|JPY)_.*")
# The shell's describe the laptop, but a script that sets them means its calls too.
_MEANT_FOR_CALLS = re.compile(r"\w+_(NUM|MAXIMUM)_THREADS")


def set_by_script() -> dict[str, tuple[str | None, str]]:
    """The earlier and the present value of each. What it imports and calls counts too."""
    earlier, in_a_kernel = _at_start(), "ipykernel" in sys.modules
    return {
        name: (earlier.get(name), value)
        for name, value in sorted(os.environ.items())
        if value != earlier.get(name) and not (in_a_kernel and _OF_A_KERNEL.fullmatch(name))
    }


def for_calls(given: Collection[str]) -> dict[str, Any]:
    """For on_node/script.py. What `env=` has `given` wins.

    Of PATH and its like, only the entries travel that the script has put before and after.
    """
    changes = {name: values for name, values in set_by_script().items() if name not in given}
    harmless = choose(changes).values
    found: dict[str, Any] = {"unless set": {}, "always": {}, "entries": {}}
    for name, value in environment.inherited(changes).items():
        if isinstance(value, PathAddition):
            found["entries"][name] = value.before, value.after
        elif SEARCH_PATH.fullmatch(name):
            found["entries"][name] = environment.entries_of(value), ()
        elif _MEANT_FOR_CALLS.fullmatch(name):
            found["always"][name] = value
        elif name in harmless and name != "TZ":
            found["unless set"][name] = harmless[name]
    return found


@cache
def _at_start() -> dict[str, str]:
    """`setproctitle` overwrites the system's record. Then only later changes are known."""
    recorded = psutil.Process().environ()
    return recorded if "PATH" in recorded or "HOME" in recorded else dict(os.environ)
