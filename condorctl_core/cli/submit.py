"""`submit`: queue a script, and print its cluster id."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from condorctl_core.cli.job_options import JobOptions
from condorctl_core.cli.options import connect, submit_words
from condorctl_core.cli.output import note, print_json, say
from condorctl_core.cli.progress import shown_traffic
from condorctl_core.cli.resource_options import with_shared_options
from condorctl_core.cli.status import job_entry
from condorctl_core.text import counted, some_of

if TYPE_CHECKING:
    from condorctl_core.model.job import Job
    from condorctl_core.model.task import Task
    from condorctl_core.remote.access_point import AccessPoint
    from condorctl_core.run.submitting import QueuedJobs

_MOST_SHOWN = 20


@with_shared_options
def submit(job: JobOptions) -> None:
    """Queue a script with its inputs, and print the cluster id.

    \b
    Example:
      condorctl-core submit train.py --input data --gpus 1 --memory 8GB -- --epochs 20
      condorctl-core submit train.py --grid lr=0.1,0.01 --grid seed=1,2,3 -- '{lr}' '{seed}'
      condorctl-core submit align.sh --each samples.csv --input 'reads/{sample}.fq' -- '{sample}'
    """
    if job.dry_run:
        print_dry_run(job, job.outputs or ())
        return
    with connect(job.config) as access_point:
        submitted = queue_job(access_point, job, job.outputs or ())
    announce(submitted.jobs, job.as_json)
    submitted.raise_problems()


def print_dry_run(job: JobOptions, outputs: Sequence[str], will_wait: bool = False) -> None:
    from condorctl_core.commands.drafting import Drafter
    from condorctl_core.commands.program import Probe
    from condorctl_core.config_file import load_config
    from condorctl_core.project.review.preview import preview_of
    from condorctl_core.run.submitting import submit_text

    config = load_config(job.config)
    description = job.description(outputs, config)
    drafter = Drafter(description, config, lambda _: Probe("/"), is_unattended=not will_wait)
    if description.remote_folder is None:
        drafts = list(drafter.drafts(description.requests))
        tasks, preview = [draft.task for draft in drafts], preview_of(drafter.views.project, drafts)
    else:
        tasks, preview = drafter.tasks(description.requests), None
    text = submit_text(tasks, config)
    if job.as_json:
        jobs = [
            {
                "name": task.name,
                "label": task.label,
                "parameters": task.parameters,
                "command": _command(task),
            }
            for task in tasks
        ]
        print_json({"submit_text": text, "jobs": jobs, **(preview.as_json() if preview else {})})
        return
    say(text.rstrip("\n"))
    for task in tasks[:_MOST_SHOWN]:
        note(f"{task.title} would run: {_command(task)}")
    if preview:
        note("\n  ".join(["This would be sent:", *preview.lines(_MOST_SHOWN)]))


def _command(task: "Task") -> str:
    from condorctl_core.model.task import ROOT

    return next(task.commands()).script.replace(ROOT, "").removeprefix("exec ")


def queue_job(
    access_point: "AccessPoint", job: JobOptions, outputs: Sequence[str], will_wait: bool = False
) -> "QueuedJobs":
    """If the caller `will_wait`, a lost link is waited out once the login has worked."""
    from condorctl_core.commands import origin
    from condorctl_core.commands.drafting import Drafter
    from condorctl_core.run import submitting

    config, options = access_point.config, submit_words(job.submit_options)
    description = job.description(outputs, config)
    drafter = Drafter.at(access_point, description, config, is_unattended=not will_wait)
    tasks = drafter.first_tries()
    drafter.notices.sum_up()
    if will_wait:
        access_point.call(":")
        access_point.be_patient()
    with (
        shown_traffic() as traffic,
        submitting.new_run(access_point, "command", traffic) as context,
    ):
        context.run.pack = job.pack or 0
        origin.keep(context, description, tasks)
        return submitting.submit(context, tasks, options)


def announce(jobs: Sequence["Job"], as_json: bool = False) -> None:
    """Only the id goes to stdout, for scripts to take."""
    remark(jobs)
    if jobs and as_json:
        print_json(submission_entry(jobs))
    elif jobs:
        # The clusters of a user's own submit file have an id each.
        clusters = _clusters(jobs)
        say("\n".join(map(str, clusters if jobs[0].record.is_foreign else clusters[:1])))


def remark(jobs: Sequence["Job"]) -> None:
    pins = Counter(pin for job in jobs if (pin := job.record.pin))
    if pins:
        names = [f"{pin} ({count})" if len(jobs) > 1 else pin for pin, count in pins.items()]
        note(f"Best idle GPU machine: {some_of(names)}")
    clusters = Counter(job.record.cluster for job in jobs)
    for cluster in _clusters(jobs):
        note(f"Submitted {counted(clusters[cluster], 'job')} as cluster {cluster}.")
    if len(clusters) > 1:
        name = jobs[0].record.run if jobs[0].record.is_foreign else _clusters(jobs)[0]
        note(f"The id {name} names all of these clusters.")


def submission_entry(jobs: Sequence["Job"]) -> dict[str, object]:
    ids = {"id": str(_clusters(jobs)[0]), "run": jobs[0].record.run}
    return {**ids, "jobs": list(map(job_entry, jobs))}


def _clusters(jobs: Sequence["Job"]) -> list[int]:
    return sorted({job.record.cluster for job in jobs if job.record.cluster})
