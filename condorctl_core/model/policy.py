"""The one table of what follows when HTCondor stops a job, and how a request grows.

Workflows, commands, `why` and the report read it. condor/expressions.py puts it into ClassAds.
"""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from condorctl_core.model.config import Config
from condorctl_core.model.holds import Cause, Hold
from condorctl_core.model.progress import Progress
from condorctl_core.model.task import Request

MAX_EVICTIONS = 10

# A request grows to the larger of these multiples of what the job had and used, in whole steps.
TIMES_WHAT_IT_HAD, TIMES_WHAT_IT_USED, STEP_MB = 2, 1.5, 128
# Without `max_memory` or `max_disk`, it may reach this many times the first request.
_MOST_GROWTH = 4


@dataclass(frozen=True)
class Resource:
    """`setting` is its name in a rule, and `per_mb` how many of HTCondor's units make one MB.

    Without a limit in the config, it may always grow to `allowed_mb`.
    """

    name: str
    setting: str
    per_mb: int
    allowed_mb: int

    def used_mb(self, usage: Mapping[str, float]) -> float:
        return usage.get(self.name.title(), 0) / self.per_mb


MEMORY = Resource("memory", "mem_mb", per_mb=1, allowed_mb=8 * 1024)
DISK = Resource("disk", "disk_mb", per_mb=1024, allowed_mb=20 * 1024)


class Remedy(enum.Enum):
    WAIT = "it goes on when someone releases it"
    GROW = "it runs again with more, up to the ceiling"
    RETRY = "it runs again elsewhere, with its files sent again, up to `node_retries` times"
    FAIL = "its task fails"


@dataclass(frozen=True)
class PolicyRow:
    """`advice` is for the user, once the remedy is used up."""

    remedy: Remedy
    advice: str
    resource: Resource | None = None


_ASK_THE_SITE = "show the reason to the pool's administrators"
_RAISE_CAP = (
    "If the site permits it, raise the limit, as with `htcondor_submit_{0}=50000` in a rule or "
    "`--set {0}=50000` on the command line."
)
POLICY = {
    Cause.USER: PolicyRow(
        Remedy.WAIT, "It goes on when it is released. If someone else held it, ask them first."
    ),
    Cause.MEMORY: PolicyRow(
        Remedy.GROW,
        "Ask for more memory (`mem_mb` in a rule, `--memory` on the command line).",
        MEMORY,
    ),
    Cause.DISK: PolicyRow(
        Remedy.GROW, "Ask for more disk (`disk_mb` in a rule, `--disk` on the command line).", DISK
    ),
    Cause.TIME: PolicyRow(
        Remedy.FAIL,
        "Ask for more time (`runtime` in a rule, `--runtime` on the command line). If the site "
        "allows no more, split the job or let it save checkpoints (`checkpoint_exit_code`).",
    ),
    Cause.TOTAL_TIME: PolicyRow(
        Remedy.FAIL,
        "Raise `allowed_job_duration`, which counts file transfers too. If the "
        "site sets it, split the job.",
    ),
    Cause.INPUT: PolicyRow(
        Remedy.RETRY, "Check that the input named there exists and can be read, and run it again."
    ),
    Cause.URL: PolicyRow(
        Remedy.RETRY,
        "Check that the nodes can fetch that URL, or `staging.url` if it is a staged file. "
        "Without `staging` in the pool's config, files travel from the access point instead.",
    ),
    Cause.IMAGE: PolicyRow(
        Remedy.RETRY,
        "Check that `apptainer exec IMAGE bash -c true` works, and build or download "
        f"the image again if not. If it does, {_ASK_THE_SITE}.",
    ),
    Cause.NODE: PolicyRow(
        Remedy.RETRY,
        "Run it again. Nodes and container images need bash, tar and coreutils. If it "
        f"repeats, {_ASK_THE_SITE}.",
    ),
    Cause.INPUT_CAP: PolicyRow(
        Remedy.FAIL,
        "Send large inputs through `staging`, read them from `shared_paths`, or split "
        f"the job. {_RAISE_CAP.format('max_transfer_input_mb')}",
    ),
    Cause.OUTPUT_CAP: PolicyRow(
        Remedy.FAIL,
        "Compress the outputs, write them to a folder in `shared_paths`, or split "
        f"the job. {_RAISE_CAP.format('max_transfer_output_mb')}",
    ),
    Cause.ACCESS_POINT_FULL: PolicyRow(
        Remedy.FAIL, "Free space on the access point, as with `condorctl-core clean`."
    ),
    Cause.FOLDER: PolicyRow(
        Remedy.FAIL,
        "If the job's folder was deleted, run it again. Otherwise set `remote_workdir` "
        "to a folder that HTCondor itself may write to.",
    ),
    Cause.CREDENTIAL: PolicyRow(
        Remedy.FAIL,
        "Renew it on the access point, as the site's documentation says, and run it again.",
    ),
    Cause.CHECKPOINT: PolicyRow(
        Remedy.FAIL,
        "Check that the access point has room for the checkpoint's files, and run it again.",
    ),
    Cause.SUBMIT_COMMAND: PolicyRow(
        Remedy.FAIL,
        "Correct the submit command that the reason names: in the rule's "
        "resources, in `--set`, or in the config's `submit_commands`.",
    ),
    Cause.SITE: PolicyRow(Remedy.FAIL, f"Change the job as the reason says, or {_ASK_THE_SITE}."),
    Cause.EVICTED: PolicyRow(
        Remedy.FAIL,
        "Make the job shorter, or let it save checkpoints more often (`checkpoint_exit_code`).",
    ),
    Cause.CONTACT: PolicyRow(Remedy.FAIL, f"Run it again. If it repeats, {_ASK_THE_SITE}."),
    Cause.REFUSED: PolicyRow(Remedy.FAIL, f"Run it again. If it repeats, {_ASK_THE_SITE}."),
    Cause.UNKNOWN: PolicyRow(Remedy.FAIL, f"Correct what the reason names, or {_ASK_THE_SITE}."),
}


def advice_for(hold: Hold) -> str:
    return POLICY[hold.cause].advice


def is_fault(hold: Hold) -> bool:
    """Whether it is the pool's, and not the task's."""
    return POLICY[hold.cause].remedy is Remedy.RETRY


def grown(had_mb: float, used_mb: float) -> int:
    """What to ask for after a job has run out of memory or disk."""
    wanted = max(TIMES_WHAT_IT_HAD * had_mb, TIMES_WHAT_IT_USED * used_mb)
    return math.ceil(wanted / STEP_MB) * STEP_MB


class Shortage(NamedTuple):
    """What a job has run out of, and what it should ask for next."""

    resource: Resource
    had_mb: int
    wanted_mb: int

    def allowed_mb(self, asked: Request, config: Config) -> int:
        """It is what the job had, if that cannot grow."""
        return max(self.had_mb, min(self.wanted_mb, ceiling(self.resource, asked, config)))


def shortage_of(progress: Progress, granted: Mapping[str, int]) -> Shortage | None:
    """By what has stopped the job, or else by its last hold."""
    hold = progress.stop or progress.hold
    if not (hold and (resource := POLICY[hold.cause].resource)):
        return None
    had = granted[resource.name]
    return Shortage(resource, had, grown(had, resource.used_mb(progress.usage)))


def ceiling(resource: Resource, asked: Request, config: Config) -> int:
    """How far it may grow, in MB. A request that is given as an expression cannot."""
    if f"request_{resource.name}" in user_command_names(asked, config):
        return 0
    limit, first = {
        MEMORY: (config.max_memory, asked.memory_mb or config.default_memory),
        DISK: (config.max_disk, asked.disk_mb or 0),
    }[resource]
    return limit or max(_MOST_GROWTH * first, resource.allowed_mb)


def user_command_names(request: Request, config: Config) -> set[str]:
    """The submit commands that the user or the site sets, in lower case."""
    return {name.lower() for name in (*request.submit_commands, *config.submit_commands)}


def is_last_attempt(granted: Request, asked: Request, config: Config) -> bool:
    """Whether running out of memory or disk would end the task."""
    sizes = {MEMORY: granted.memory_mb or 0, DISK: granted.disk_mb or 0}
    return any(size >= ceiling(resource, asked, config) > 0 for resource, size in sizes.items())
