"""Where a shell command names its memory, disk or time, so that its checkpoint outlasts them."""

from contextlib import suppress
from typing import Any

from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.render.action import Setting
from snakemake_executor_plugin_condorssh.render.values import rewrite_value

# Each has a mark, a number that no command holds. Stored keys depend on their order.
_SIZES = (
    *("mem", "mem_mb", "mem_mib", "mem_mb_per_cpu", "request_memory", "htcondor_request_mem_mb"),
    *("disk", "disk_mb", "disk_mib", "request_disk", "htcondor_request_disk_mb"),
    *("runtime", "allowed_execute_duration"),
)
_FIRST_MARK = 918_273_645_001


def sizeless_command(setting: Setting) -> str | None:
    """For a rule with checkpoints, its command with a mark wherever it prints one of its sizes.

    A number that only equals a size stays, and so does whatever is computed from one.
    """
    given = dict(setting.arguments["resources"].items())
    saves = given.get("checkpoint_files") or given.get("checkpoint_exit_code")
    if not saves or internals.rules.kind(setting.job.rule) != "shell":
        return None
    command, marked = _command(setting, given), given
    for mark, name in enumerate(_SIZES, _FIRST_MARK):
        if name not in given:
            continue
        size = given[name]
        trial = marked | {name: mark if isinstance(size, int | float) else f"{mark}MB"}
        # A function among the params may raise anything for a size that it does not expect.
        with suppress(Exception):
            other = _command(setting, trial)
            if other.replace(str(trial[name]), str(size)) == command:
                command, marked = other, trial
    return None if marked is given else command


def _command(setting: Setting, values: dict[str, Any]) -> str:
    job = setting.job
    resources = type(job.resources)(fromdict=values)
    params = rewrite_value(setting.tree, internals.jobs.params_given(job, resources))
    arguments = setting.arguments | {"resources": resources, "params": params}
    return internals.calls.record_command(job.rule, arguments)
