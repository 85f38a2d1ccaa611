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
    from condorctl_core.run.submitting import Submitted

_SHOWN_COMMANDS = 20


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


def print_dry_run(job: JobOptions, outputs: Sequence[str]) -> None:
    from condorctl_core.commands.description import make_tasks
    from condorctl_core.commands.program import Probe
    from condorctl_core.config_file import load_config
    from condorctl_core.run.submitting import submit_text
    from condorctl_core.software.editable import ROOT_VARIABLE

    config = load_config(job.config)
    tasks = make_tasks(job.description(outputs, config), config, lambda _: Probe("/"))
    text = submit_text(tasks, config)
    if job.as_json:
        jobs = [
            {
                "name": one.name,
                "label": one.label,
                "parameters": one.parameters,
                "command": _command(one),
            }
            for one in tasks
        ]
        print_json({"submit_text": text, "jobs": jobs})
    else:
        say(text.rstrip("\n"))
    for task in () if job.as_json else tasks[:_SHOWN_COMMANDS]:
        note(f"{task.title} would run: {_command(task)}")
    if job.conda or any(ROOT_VARIABLE in one.inherited for one in tasks[0].commands()):
        note("The job's software was not built, so its files and their disk are left out.")


def _command(task: "Task") -> str:
    from condorctl_core.model.task import ROOT

    script = next(task.commands()).script.replace(f"{ROOT}/work/", "./")
    return script.replace(ROOT, "..").removeprefix("exec ")


def queue_job(
    access_point: "AccessPoint", job: JobOptions, outputs: Sequence[str], is_patient: bool = False
) -> "Submitted":
    """With `is_patient`, a lost link is waited out once the login has worked."""
    from condorctl_core.commands import origin
    from condorctl_core.commands.description import tasks_for
    from condorctl_core.run import submitting

    config, options = access_point.config, submit_words(job.submit_options)
    description = job.description(outputs, config)
    tasks = tasks_for(access_point, description)
    if is_patient:
        access_point.call(":")
        access_point.be_patient()
    with (
        shown_traffic() as traffic,
        submitting.new_run(access_point, "command", traffic) as context,
    ):
        origin.keep(context, description)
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
    own = {"id": str(_clusters(jobs)[0]), "run": jobs[0].record.run}
    return {**own, "jobs": list(map(job_entry, jobs))}


def _clusters(jobs: Sequence["Job"]) -> list[int]:
    return sorted({job.record.cluster for job in jobs if job.record.cluster})
