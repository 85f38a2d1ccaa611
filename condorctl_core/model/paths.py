"""Every path in the work folder on the access point. access_point.sh describes the layout."""

import re

JOBS = "jobs"
# In a job's folder, as a link into the store, and on its node; see node/start.sh.
PYTHON = "condorssh-python.tar"
# In the folder of a job that repeats another: the runner of that one's run.
OWN_RUNNER = "own-runner.sh"
# In a job's folder and on its node; see node/checkpoints.py.
CHECKPOINTS = "checkpoints"
# Likewise; see node/visits.py.
VISIT = "visit"
# The submission id, the task's position if it is packed, and the kind of file.
RETURNED_FILE = re.compile(r"jobs/([0-9a-f]+)/(?:out/(\d{1,6})\.)?(result|stdout|stderr)")
# Likewise, with the time of a try; see node/transcripts.py. A DAG moves it out of out/.
TRANSCRIPT = re.compile(r"jobs/([0-9a-f]+)/(?:out/)?(\d{1,6})\.(\d{1,20}\.try)")


def run_folder(run: str) -> str:
    return f"runs/{run}"


def event_log(run: str) -> str:
    return f"{run_folder(run)}/events.log"


def runner(run: str) -> str:
    return f"{run_folder(run)}/runner.sh"


def description(run: str) -> str:
    """What was typed for a command's jobs."""
    return f"{run_folder(run)}/description.json"


def batch_folder(run: str, name: str) -> str:
    """On AFS, one folder could not hold all submissions of a long run."""
    return f"{run_folder(run)}/{name[0]}/{name}"


def submit_text(batch: str) -> str:
    return f"{batch}/jobs.sub"


def uploaded_files(run: str) -> str:
    """For a user's own submit file, and what it names."""
    return f"{run_folder(run)}/files"


def dag_folder(run: str) -> str:
    return f"{run_folder(run)}/dag"


def dag_file(run: str) -> str:
    return f"{dag_folder(run)}/workflow.dag"


def dag_log(run: str) -> str:
    return f"{dag_folder(run)}/events.log"


def node_script(run: str) -> str:
    return f"{dag_folder(run)}/node.sh"


def job_folder(job: str) -> str:
    return f"{JOBS}/{job}"


def in_job(job: str, name: str) -> str:
    return f"{job_folder(job)}/{name}"


def returned_file(job: str, position: int, kind: str) -> str:
    """A task's "result" or, if it is packed, its "stdout" or "stderr"."""
    return in_job(job, f"out/{position}.{kind}")


def watched(what: int | str) -> str:
    """On the node: a log by its number, or a pack's current "task", "stdout" or "stderr"."""
    return f"watch-{what}"


def shelved(digest: str) -> str:
    """Where a file lies below store/. `find_shelf` in store.sh says the same."""
    return f"{digest[0]}{0 if digest[1] < '8' else 8}/{digest}"


def stored_as_seen_from_a_job(digest: str) -> str:
    return f"../../store/{shelved(digest)}"
