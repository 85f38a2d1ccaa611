"""Renders submit text. It holds generated names, numbers and users' expressions, and no more."""

import re
from collections.abc import Sequence

from condorctl_core.condor import policy_commands, site_rules, submit_commands, suitability
from condorctl_core.condor.classad import all_of, literal
from condorctl_core.condor.gpus import require_gpus
from condorctl_core.errors import TaskError
from condorctl_core.model import paths
from condorctl_core.model.config import Config
from condorctl_core.model.holds import FOLDER_IS_GONE
from condorctl_core.model.policy import DISK, MEMORY
from condorctl_core.model.prepared import Submission
from condorctl_core.model.task import Request

JOB_ATTRIBUTE = "CondorsshJob"
RUN_ATTRIBUTE = "CondorsshRun"
# True while a pack has the task of a sweep's job; see run/dag/rows.sh.
IN_PACK_ATTRIBUTE = "CondorsshIsInPack"
SIZES = ("request_cpus", "request_memory", "request_disk")

# HTCondor requeues an evicted job by itself. This keeps it off the same node for a little while.
_NOT_THE_EVICTING_NODE = (
    "(splitSlotName(LastRemoteHost)[1] == TARGET.Machine && time() - LastVacateTime < 30) =!= true"
)
# A node that failed a task is shunned for this long, in case no other node will have it.
_AVOID_SECONDS = 300
_SAME_IN_A_CLUSTER = (
    *("universe", "container_image", "docker_image", "grid_resource", "getenv", "notification"),
    *("max_idle", "max_materialize", "accounting_group", "accounting_group_user"),
)


def plain_name(name: str) -> str:
    """A name that is safe in submit text and as a file name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip(".-")[:64] or "job"


def job_commands(job: Submission, config: Config) -> dict[str, str]:
    """The commands that may differ from job to job."""
    request, saves = job.request, paths.CHECKPOINTS in job.returns
    # Each checkpoint starts the site's clock anew.
    if job.checkpoint_exit_code is None:
        site_rules.check_runtime(request, config)
    commands = submit_commands.merge(
        {"universe": "vanilla", "batch_name": plain_name(job.name)},
        _lifecycle(job, config),
        site_rules.gpu_commands(request, config),
        submit_commands.site_commands(config),
        _resources(request),
        site_rules.time_commands(request, config),
        _requirements(job, config),
        _container(job.image) if job.image else {},
        submit_commands.user_commands(request.attributes, request.submit_commands),
    )
    if request.prerequisites:
        commands = suitability.with_conditions(commands, request, job.on_undescribed_cards)
    if request.auto_retry:
        commands |= _auto_retry(commands, request, config)
    if not (request.machine or job.has_tried_all_nodes):
        commands = policy_commands.with_search_for_namespaces(commands)
    commands = policy_commands.with_hold_rule(commands, policy_commands.DISK_FULL)
    commands = policy_commands.with_hold_rule(
        commands, policy_commands.requeue_limit(config.node_retries, saves)
    )
    if request.runtime_seconds and not job.checkpoint_exit_code:
        return policy_commands.with_hold_rule(commands, policy_commands.TIME_LIMIT_BACKSTOP)
    return commands


def cluster_kind(job: Submission, config: Config) -> tuple[object, ...]:
    """Jobs of equal kind can share a cluster. A later job inherits whatever it does not set."""
    commands = job_commands(job, config)
    kind = frozenset(commands), *(commands.get(name) for name in _SAME_IN_A_CLUSTER)
    # These decide whether it keeps its `require_gpus`, once the pool has been looked at.
    if job.request.gpus.count and (prerequisites := suitability.in_force(job.request)):
        return *kind, prerequisites, job.request.machine
    return kind


def render(jobs: Sequence[Submission], config: Config, run_id: str) -> str:
    """Submit text for jobs of one kind, to be submitted from the work folder."""
    variants: dict[tuple[tuple[str, str], ...], int] = {}
    own_commands = (tuple(job_commands(job, config).items()) for job in jobs)
    numbers = [variants.setdefault(variant, len(variants)) for variant in own_commands]
    columns = {
        "job": [job.id for job in jobs],
        # condor_submit warns of a column that nothing uses.
        **({"variant": [str(number) for number in numbers]} if len(variants) > 1 else {}),
        "files": [",".join(job.files) for job in jobs],
    }
    rows = ["  " + " ".join(row) for row in zip(*columns.values(), strict=True)]

    log = f"$ENV(CONDORSSH_WORKDIR)/{paths.event_log(run_id)}"
    shared = runner_commands(run_id, "$(job)", "$(files)", log)
    text = submit_commands.merge(shared, _varying([dict(variant) for variant in variants]))
    lines = [f"{name} = {value}" for name, value in text.items()]
    return "\n".join([*lines, f"queue {', '.join(columns)} from (", *rows, ")", ""])


def _varying(variants: list[dict[str, str]]) -> dict[str, str]:
    """A row of `queue` cannot hold spaces, so it names a variant, which selects among macros."""
    merged = {}
    for index, name in enumerate(variants[0]):
        values = [variant[name] for variant in variants]
        if len(set(values)) == 1:
            merged[name] = values[0]
        else:
            merged |= {f"value_{index}_{variant}": value for variant, value in enumerate(values)}
            merged[name] = f"$(value_{index}_$(variant))"
    return merged


def runner_commands(run_id: str, job: str, files: str, log: str) -> dict[str, str]:
    return {
        "executable": paths.runner(run_id),
        "initialdir": paths.job_folder(job),
        "log": log,
        "output": "stdout",
        "error": "stderr",
        "should_transfer_files": "YES",
        "transfer_input_files": files,
        # A schedd that is killed can forget that a job ended, and start it again. By then we have
        # its result and have deleted its folder, and nobody would remove it.
        "periodic_remove": f"JobStatus == 5 && HoldReasonCode == {FOLDER_IS_GONE}",
    } | tags(run_id, job)


def tags(run_id: str, job: str) -> dict[str, str]:
    return {f"+{JOB_ATTRIBUTE}": f'"{job}"', f"+{RUN_ATTRIBUTE}": literal(run_id)}


def _lifecycle(job: Submission, config: Config) -> dict[str, str]:
    lifecycle = {
        "transfer_output_files": ",".join(("out", *job.returns)),
        # So that a job that is stopped still hands back its logs and its checkpoint.
        "when_to_transfer_output": "ON_EXIT_OR_EVICT",
        "+SpoolOnEvict": "false",
    }
    if job.checkpoint_exit_code is not None:
        lifecycle["checkpoint_exit_code"] = str(job.checkpoint_exit_code)
        lifecycle["transfer_checkpoint_files"] = "checkpoint.tar"
    lifecycle["priority"] = str(job.request.priority)
    if not job.request.gpus.count:
        # A row's slot would be lost in the seconds between the claim of the rows and their packs.
        keeps_slot = job.request.more_to_come or job.may_join_pack
        lifecycle["keep_claim_idle"] = str(config.keep_claim if keeps_slot else 0)
    if job.stream:
        lifecycle |= {"stream_output": "true", "stream_error": "true"}
    return lifecycle


def _resources(request: Request) -> dict[str, str]:
    resources = {
        "request_cpus": str(request.cpus),
        "request_memory": f"{request.memory_mb}MB",
        "request_disk": f"{request.disk_mb}MB",
    }
    if request.gpus.count:
        resources["request_gpus"] = str(request.gpus.count)
        if condition := require_gpus(request.gpus):
            resources["require_gpus"] = condition
    return resources


def _auto_retry(commands: dict[str, str], request: Request, config: Config) -> dict[str, str]:
    sizes = {MEMORY: request.memory_mb or 0, DISK: request.disk_mb or 0}
    firsts = {resource: str(resource.per_mb * size) for resource, size in sizes.items()}
    # The runner reports a signal to its command as an exit code, so this one was the node's.
    is_over = f"ExitBySignal =!= true || NumJobCompletions > {config.node_retries}"
    retries = policy_commands.retries(commands, firsts, request, config)
    return retries | {"on_exit_remove": commands.get("on_exit_remove", is_over)}


def _container(image: str) -> dict[str, str]:
    return {
        "universe": "container",
        "container_image": image,
        # A site may make images common to a cluster, and then only its first job would start.
        "container_is_common": "false",
        # Versions that lack that command warn of it, unless something uses its value.
        "+ContainerIsCommon": "$(container_is_common)",
    }


def _requirements(job: Submission, config: Config) -> dict[str, str]:
    conditions = []
    if job.may_join_pack:
        conditions.append(f"MY.{IN_PACK_ATTRIBUTE} =!= true")
    if config.required_arch:
        conditions.append(f"TARGET.Arch == {literal(config.required_arch)}")
    if job.request.machine:
        conditions.append(_is_machine(config.machine_name(job.request.machine)))
    else:
        conditions.append(_NOT_THE_EVICTING_NODE)
        # A job's `rank` loses to the negotiator's own, so the pick is a requirement that expires.
        if job.pin:
            conditions.append(f"{_is_machine(job.pin)} || time() - QDate > {config.gpu_pin}")
        for node in job.avoid:
            conditions.append(f"!({_is_machine(node)}) || time() - QDate > {_AVOID_SECONDS}")
    return {"requirements": all_of(conditions)}


def is_machine_name(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name))


def _is_machine(name: str) -> str:
    if not is_machine_name(name):
        raise TaskError(f"{name!r} is not a machine name. `condorctl-core check` lists them.")
    return f"TARGET.Machine == {literal(name)}"
