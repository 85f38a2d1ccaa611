"""The runner as it is sent: one script, since HTCondor starts only one."""

from functools import cache
from importlib import resources


@cache
def runner_script() -> str:
    folder = resources.files(__package__)
    main, part = (folder.joinpath(name).read_text() for name in ("runner.sh", "stand_ins.sh"))
    return main.replace(". ./stand_ins.sh\n", part)
