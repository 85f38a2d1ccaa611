"""Begins a run, with what earlier ones have left, and ends it."""

import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path

from condorctl_core.condor.schedd import Schedd, read_defaults
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.laptop.journal import Journal
from condorctl_core.laptop.liveness import is_alive
from condorctl_core.model.job import Job
from condorctl_core.model.records import JobRecord, RunRecord, TaskRecord
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.store import Store
from condorctl_core.remote.traffic import Traffic
from condorctl_core.run import space
from condorctl_core.run.machine import adopting, keeping
from condorctl_core.run.machine.state import RunState
from condorctl_core.run.pool.context import Context, new_id, pool_identity

# What the journal keeps of a config: enough to reach the pool again, and nothing secret.
_CONNECTION_KEYS = {
    *("host", "username", "port", "key_file", "known_hosts", "ssh_config", "transport"),
    *("remote_workdir", "store_limit", "setup_command", "host_domain", "required_arch", "staging"),
    *("schedd", "cache_limit"),
}

_log = logging.getLogger(__name__)


def abandoned_runs(journal: Journal, pool: str, project: str) -> list[RunRecord]:
    """The project's runs whose process is gone and that still have open jobs, oldest first."""
    runs = journal.workflow_runs(pool, project)
    return [run for run in runs if journal.open_jobs_of(run.id) and not is_alive(run.id)]


def inherited_jobs(journal: Journal, run: RunRecord) -> list[Job]:
    """What abandoned runs have left. Those with this run's goal become its own."""
    jobs = []
    with journal.transaction():
        abandoned = abandoned_runs(journal, run.pool, run.project)
        for earlier in (other for other in abandoned if other.schedd == run.schedd):
            for record in journal.open_jobs_of(earlier.id):
                if record.goal is None:
                    record.goal = earlier.goal
                if record.goal == run.goal:
                    record.owner = run.id
                jobs.append(Job(record, journal.tasks_of(record.id)))
        journal.save(job.record for job in jobs)
    return jobs


def shared_dags(journal: Journal, inherited: Sequence[Job]) -> set[str]:
    """The ids of those among DAGMan's jobs that have open nodes which were not inherited."""
    names, shared = {job.id for job in inherited}, set()
    for job in inherited:
        if job.is_dagman:
            nodes = journal.find(JobRecord, is_open=True, dagman=job.id)
            if any(node.id not in names for node in nodes):
                shared.add(job.id)
    return shared


def jobs_with_kept_folders(journal: Journal, run: RunRecord) -> list[Job]:
    """Those that the project's earlier runs have closed. The others are inherited."""
    runs = journal.workflow_runs(run.pool, run.project)
    ended = {earlier.id for earlier in runs if not is_alive(earlier.id)}
    if not ended:
        return []
    records = journal.closed_jobs({task.job for task in journal.find(TaskRecord, has_remains=True)})
    return [
        Job(record, journal.tasks_of(record.id))
        for record in records
        if record.owner in ended and not record.is_discarded
    ]


def open_context(
    access_point: AccessPoint,
    kind: str,
    project: str = "",
    goal: str = "",
    folder: Path | None = None,
    traffic: Traffic | None = None,
) -> Context:
    """Log in, and describe a new run. The caller saves it in the journal."""
    config = access_point.config
    journal = Journal()
    defaults = read_defaults(access_point)
    pool = pool_identity(config)
    # The default schedd can differ from login to login. Jobs to adopt are on the recorded one.
    recorded = [run.schedd for run in abandoned_runs(journal, pool, project)]
    schedd = config.schedd or (recorded[-1] if recorded else defaults.schedd)
    connection = config.model_dump(mode="json", include=_CONNECTION_KEYS, exclude_defaults=True)
    folder = folder or cache_folder() / "runs"
    run = RunRecord(new_id(), kind, pool, schedd, project, goal, time.time(), connection=connection)
    run.folder, run.files = os.getcwd(), os.path.abspath(folder)
    return Context(
        config=config,
        access_point=access_point,
        schedd=Schedd(access_point, schedd),
        arch=config.required_arch or defaults.arch,
        store=Store(access_point, traffic),
        journal=journal,
        digests=DigestCache(),
        run=run,
        folder=folder,
    )


def initial_state(context: Context, most_jobs: int | None) -> RunState:
    """With all that the project's earlier runs have left and learned."""
    journal, run = context.journal, context.run
    state = RunState(run, context.config, most_jobs=most_jobs)
    state.rules = {rule.name: rule for rule in journal.rules_of(run.project)}
    adopting.inherit(state, inherited_jobs(journal, run))
    state.shared_dags = shared_dags(journal, state.earlier)
    keeping.inherit(state, [*jobs_with_kept_folders(journal, run), *state.earlier])
    return state


def close_context(context: Context) -> None:
    traffic = context.store.traffic
    context.run.ended = time.time()
    context.run.traffic = {
        "up": traffic.done["up"],
        "down": traffic.done["down"],
        "saved": traffic.saved,
        **space.settle(context.config, context.store.size),
    }
    # A workflow's front end has closing words.
    if context.run.kind != "workflow" and (notice := space.space_notice(context.run)):
        _log.warning("%s", notice)
    context.journal.save([context.run])
    context.digests.close()
    context.journal.close()
