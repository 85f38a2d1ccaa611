"""A command's jobs, and the later tries that `resubmit` has made of them."""

import functools
from collections.abc import Iterable

from condorctl_core.laptop.journal import Journal
from condorctl_core.model.records import JobRecord, RunRecord


def first_run(journal: Journal, run: RunRecord) -> RunRecord:
    return journal.run(run.repeats) or run


def all_tries(journal: Journal, run: RunRecord) -> list[JobRecord]:
    """Of every row, whichever try's run is given."""
    first = run.repeats or run.id
    return [*journal.jobs_submitted_by(first), *journal.later_tries(first)]


def id_of(run: RunRecord, records: Iterable[JobRecord]) -> str:
    """What to type for a run's jobs: the first cluster of a submission, or a workflow's run id."""
    clusters = [record.cluster for record in records if record.cluster]
    return str(min(clusters)) if clusters and run.kind != "workflow" else run.id


def tries_of(
    journal: Journal, run: RunRecord, records: Iterable[JobRecord]
) -> list[list[JobRecord]]:
    """For each of a run's jobs, itself and its later tries."""
    # Another schedd, or one that was set up anew, gives the same ids.
    runs = {other.id for other in journal.find(RunRecord, pool=run.pool, schedd=run.schedd)}

    @functools.cache
    def cluster(number: str) -> dict[str, list[JobRecord]]:
        by_id: dict[str, list[JobRecord]] = {}
        for record in journal.jobs_in_cluster(int(number)):
            by_id.setdefault(str(record.job_id), []).append(record)
        return by_id

    def tries(record: JobRecord) -> list[JobRecord]:
        chain = [record]
        while name := chain[-1].replaced_by:
            found = cluster(name.partition(".")[0]).get(name, ())
            later = [
                other for other in found if other.run in runs and other.created > chain[-1].created
            ]
            if not later:
                break
            chain.append(min(later, key=lambda other: other.created))
        return chain

    return list(map(tries, records))
