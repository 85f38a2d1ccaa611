"""The variables that the script has set. Its secrets stay here, as do those of the shell."""

import os
import re
import sys
from functools import cache

import psutil

from condorctl_core.project.credentials import is_secret_variable
from condorctl_core.project.shell_variables import SEARCH_PATH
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


def despite_the_laptop() -> environment.Variables:
    """Those of them that would not travel if they came from the shell."""
    return environment.inherited(
        {
            name: values
            for name, values in set_by_script().items()
            if _MEANT_FOR_CALLS.fullmatch(name) or SEARCH_PATH.fullmatch(name)
            if not is_secret_variable(name, values[1])
        }
    )


@cache
def _at_start() -> dict[str, str]:
    """`setproctitle` overwrites the system's record. Then only later changes are known."""
    recorded = psutil.Process().environ()
    return recorded if "PATH" in recorded or "HOME" in recorded else dict(os.environ)
