"""Renders a DAG and its nodes' submit text. With no laptop there, the text has the retry policy."""

import re
from collections.abc import Iterator, Mapping, Sequence

from condorctl_core.condor import expressions, policy_commands, submit, submit_commands
from condorctl_core.condor.classad import all_of
from condorctl_core.model import paths, scouts
from condorctl_core.model.config import Config
from condorctl_core.model.policy import DISK, MEMORY, Resource
from condorctl_core.model.prepared import PreparedJob
from condorctl_core.model.task import Request, Task
from condorctl_core.run.dag.step import Step

# As in node.sh, packs.sh and rows.sh.
_GIVE_UP, _SKIP, _ASK_AGAIN = 2, 77, 75
_CLAIM_END = "CondorsshClaimEnd"
# A job takes its spool with it. One that was killed has its only checkpoint there, for node.sh.
_UNTIL_RESCUED = "JobStatus == 3 && LastJobStatus == 5 && time() - EnteredCurrentStatus < 120"


def dag_text(
    steps: Mapping[str, Step],
    packs: Mapping[str, Sequence[str]],
    run_id: str,
    node_retries: int,
    keep_going: bool,
) -> Iterator[str]:
    """The lines of the DAG. `steps`, `packs` and their members are by submission id."""
    folder, script = paths.dag_folder(run_id), f"/bin/sh {paths.node_script(run_id)}"
    goes_on = "yes" if keep_going else "no"
    names: dict[Task, str] = {step.task: _node_name(job, step) for job, step in steps.items()}
    pack_of = {member: pack for pack, members in packs.items() for member in members}
    for job, step in steps.items():
        name, retries = names[step.task], len(step.retries)
        rules = f"{node_retries} {retries} {goes_on}"
        yield from _node(name, job, step)
        yield f"SCRIPT PRE {name} {script} before {folder} {job} {pack_of.get(job, '')}".rstrip()
        yield f"SCRIPT POST {name} {script} after {folder} {job} {rules} $RETURN $JOBID"
        yield f"RETRY {name} {retries + node_retries} UNLESS-EXIT {_GIVE_UP}"
        yield from (f"PARENT {names[parent]} CHILD {name}" for parent in step.parents())
    for pack, jobs in packs.items():
        members = [steps[job] for job in jobs]
        name = _node_name(pack, members[0])
        yield from _node(name, pack, members[0])
        yield f"SCRIPT PRE {name} {script} before_pack {folder} {pack}"
        rules = f"{node_retries} {goes_on}"
        yield f"SCRIPT POST {name} {script} after_pack {folder} {pack} {rules} $RETURN"
        parents = dict.fromkeys(parent for member in members for parent in member.parents())
        yield from (f"PARENT {names[parent]} CHILD {name}" for parent in parents)
        yield from (f"PARENT {name} CHILD {names[member.task]}" for member in members)
    limits: dict[str, int] = {}
    for throttle in filter(None, (step.throttle for step in steps.values())):
        category = _word(throttle.name)
        limits[category] = min(throttle.limit, limits.get(category, throttle.limit))
    yield from (f"MAXJOBS {category} {limit}" for category, limit in limits.items())


def _node(name: str, job: str, step: Step) -> Iterator[str]:
    yield f"JOB {name} {paths.in_job(job, 'job.sub')}"
    yield f"PRE_SKIP {name} {_SKIP}"
    if step.task.request.priority:
        yield f"PRIORITY {name} {step.task.request.priority}"
    if step.throttle:
        yield f"CATEGORY {name} {_word(step.throttle.name)}"


def node_text(prepared: PreparedJob, asked: Request, config: Config, run_id: str) -> str:
    """node.sh puts the macros `workdir` and `made_kb` in front, when the inputs are there."""
    job = prepared.submission
    log = f"$(workdir)/{paths.dag_log(run_id)}"
    commands = submit_commands.merge(
        submit.runner_commands(run_id, job.id, ",".join((*job.files, "made")), log),
        submit.job_commands(job, config),
    )
    # DAGMan keeps the claim itself.
    commands.pop("keep_claim_idle", None)
    commands |= policy_commands.retries(commands, _first_requests(prepared, asked), asked, config)
    commands["periodic_remove"] = _removal(commands)
    if job.checkpoint_exit_code:
        commands.setdefault("leave_in_queue", _UNTIL_RESCUED)
    return _text_of(commands)


def rows_text(
    packs: Sequence[str], watched: Sequence[str], row_count: int, pack_size: int, run_id: str
) -> Iterator[str]:
    """The lines of a sweep's DAG. Its packs start only if the `watched` rows prove short."""

    def script(when: str, node: str, action: str, *arguments: object) -> str:
        call = paths.node_script(run_id), action, paths.dag_folder(run_id), *map(str, arguments)
        return f"SCRIPT DEFER {_ASK_AGAIN} 3 {when} {node} /bin/sh {' '.join(call)}"

    yield "JOB claims none NOOP"
    yield script("PRE", "claims", "renew_claims", run_id)
    yield "ABORT-DAG-ON claims 1"
    if watched:
        limits = scouts.ENOUGH_SUCCESSES, scouts.ENOUGH_SECONDS
        yield "JOB scouts none NOOP"
        yield script(
            "PRE", "scouts", "await_scouts", run_id, row_count, pack_size, *limits, *watched
        )
        yield "PARENT scouts CHILD claims"
    for pack in packs:
        name = f"pack_{pack}"
        yield f"JOB {name} {paths.in_job(pack, 'job.sub')}"
        yield f"PRE_SKIP {name} {_SKIP}"
        yield script("PRE", name, "claim_rows", pack)
        yield script("POST", name, "settle_rows", pack, "$RETURN")
        if watched:
            yield f"PARENT scouts CHILD {name}"
    yield "FINAL end none NOOP"
    yield script("PRE", "end", "free_rows", run_id)


def row_pack_text(prepared: PreparedJob, idle_seconds: int, config: Config, run_id: str) -> str:
    """It has one try, since its rows have their own. rows.sh puts the macro `workdir` in front."""
    job = prepared.submission
    log = f"$(workdir)/{paths.event_log(run_id)}"
    commands = submit_commands.merge(
        submit.runner_commands(run_id, job.id, ",".join(job.files), log),
        submit.job_commands(job, config),
    )
    # After an eviction it could start again before it is removed, and repeat its finished rows.
    commands["requirements"] = all_of([commands["requirements"], "(MY.NumJobStarts ?: 0) == 0"])
    # DAGMan keeps the slot itself.
    commands.pop("keep_claim_idle", None)
    commands["periodic_remove"] = (
        f"({commands['periodic_remove']}) =?= true || time() > {_CLAIM_END} "
        f"|| JobStatus == 5 && !{expressions.is_held_by_user()} "
        f"|| JobStatus == 1 && (NumJobStarts > 0 || time() - QDate > {idle_seconds})"
    )
    return _text_of(commands)


def _text_of(commands: Mapping[str, str]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in commands.items()) + "queue\n"


def manager_commands(job_id: str, config: Config, run_id: str) -> list[str]:
    """What DAGMan's own job needs besides: our tags, and whom the site bills."""
    site = submit_commands.site_commands(config)
    commands = {name: site[name] for name in site if name.startswith(("+", "accounting_group"))}
    commands |= submit.tags(run_id, job_id) | {"log": paths.dag_log(run_id)}
    return [f"{name} = {value}" for name, value in commands.items()]


def _first_requests(prepared: PreparedJob, asked: Request) -> dict[Resource, str]:
    """They count the inputs from earlier jobs."""
    granted = prepared.submission.request
    assert granted.memory_mb and granted.disk_mb
    disk = f"max({{{1024 * granted.disk_mb}, {1024 * prepared.least_disk_mb} + $(made_kb)}})"
    if not asked.disk_mb:
        disk = f"{1024 * granted.disk_mb} + 2 * $(made_kb)"
    return {MEMORY: str(granted.memory_mb), DISK: disk}


def _removal(commands: Mapping[str, str]) -> str:
    """A held job would stall the DAG for ever, so it is removed unless it is released."""
    release = commands["periodic_release"]
    is_stuck = f"JobStatus == 5 && !{expressions.is_held_by_user()} && ({release}) =!= true"
    return f"({commands['periodic_remove']}) =?= true || {is_stuck}"


def _node_name(job: str, step: Step) -> str:
    return f"{_word(step.task.name)}_{job}"


def _word(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)[:64]
