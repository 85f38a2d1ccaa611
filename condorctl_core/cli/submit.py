"""`submit`: queue a script, and print its cluster id."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from condorctl_core.cli.job_options import JobOptions, with_job_options
from condorctl_core.cli.options import connect, submit_words
from condorctl_core.cli.output import note, say
from condorctl_core.cli.progress import shown_traffic
from condorctl_core.text import counted, some_of

if TYPE_CHECKING:
    from condorctl_core.access_point import AccessPoint
    from condorctl_core.model.job import Job
    from condorctl_core.run.submitting import Submitted

_SHOWN_COMMANDS = 20


@with_job_options
def submit(job: JobOptions) -> None:
    """Queue a script with its inputs, and print the cluster id.

    \b
    Example:
      condorctl-core submit train.py --input data --gpus 1 --memory 8GB -- --epochs 20
      condorctl-core submit align.sh --each samples.csv --input 'reads/{sample}.fq' -- '{sample}'
    """
    if job.dry_run:
        print_dry_run(job, job.outputs or ())
        return
    with connect(job.config) as access_point:
        queue_job(access_point, job, job.outputs or ())


def print_dry_run(job: JobOptions, outputs: Sequence[str]) -> None:
    from condorctl_core.config_file import load_config
    from condorctl_core.jobs.description import make_tasks
    from condorctl_core.jobs.program import Probe
    from condorctl_core.run.submitting import submit_text
    from condorctl_core.software.editable import ROOT_VARIABLE
    from condorctl_core.task import ROOT

    config = load_config(job.config)
    tasks = make_tasks(job.description(outputs, config), config, lambda _: Probe("/"))
    say(submit_text(tasks, config).rstrip("\n"))
    for task in tasks[:_SHOWN_COMMANDS]:
        script = next(task.commands()).script.replace(f"{ROOT}/work/", "./")
        note(f"{task.title} would run: {script.replace(ROOT, '..').removeprefix('exec ')}")
    if job.conda or any(ROOT_VARIABLE in one.inherited for one in tasks[0].commands()):
        note("The job's software was not built, so its files and their disk are left out.")


def queue_job(
    access_point: "AccessPoint", job: JobOptions, outputs: Sequence[str], is_patient: bool = False
) -> "Submitted":
    """With `is_patient`, a lost link is waited out once the login has worked."""
    from condorctl_core.jobs.description import make_tasks
    from condorctl_core.jobs.program import probe_path
    from condorctl_core.run import submitting

    config, options = access_point.config, submit_words(job.submit_options)
    description = job.description(outputs, config)
    tasks = make_tasks(description, config, partial(probe_path, access_point))
    if is_patient:
        access_point.call(":")
        access_point.be_patient()
    with shown_traffic() as traffic:
        submitted = submitting.submit(access_point, tasks, options, traffic)
    announce(submitted.jobs)
    submitted.raise_problems()
    return submitted


def announce(jobs: Sequence["Job"]) -> None:
    """Only cluster ids go to stdout, for scripts to take."""
    pins = Counter(pin for job in jobs if (pin := job.record.pin))
    if pins:
        names = [f"{pin} ({count})" if len(jobs) > 1 else pin for pin, count in pins.items()]
        note(f"Best idle GPU machine: {some_of(names)}")
    clusters = Counter(job.record.cluster for job in jobs)
    for cluster, count in clusters.items():
        note(f"Submitted {counted(count, 'job')} as cluster {cluster}.")
        say(str(cluster))
    if len(clusters) > 1:
        note(f"The id {jobs[0].record.run} names all of these clusters.")


def id_of(jobs: Sequence["Job"]) -> str:
    """What to type for all the jobs of one submission."""
    is_one_cluster = len({job.record.cluster for job in jobs}) == 1
    return str(jobs[0].record.cluster) if is_one_cluster else jobs[0].record.run
