"""The runner as it is sent: one script, since HTCondor starts only one."""

from functools import cache
from importlib import resources

_PARTS = "disk.sh", "stand_ins.sh", "checkpoints.sh", "packed_tasks.sh", "visits.sh"


@cache
def runner_script() -> str:
    folder = resources.files(__package__)
    text = folder.joinpath("runner.sh").read_text()
    for name in _PARTS:
        text = text.replace(f". ./{name}\n", folder.joinpath(name).read_text())
    return text
