"""Same, or noticed: a random project gives a local run's files, or fails and names the file."""

import os
import re
from collections import Counter

import pytest

from support.leaks import Watch
from support.pool import wait_for
from support.random_projects import LIMIT, PRIVATE, PROGRAMS, generate

# Lines that list a job's files whether or not anything is amiss.
_ROUTINE = re.compile(r"(?m)^ +(input|output|log|reason): .*|^Rule \w+ also gets .*")


def check_seed(project, seed, count, detached=False):
    """Prints and gives the number of cases for each verdict. Fails if any is wrong."""
    project.configure(undeclared_limit=LIMIT)
    cases = generate(project.folder, seed, count)
    before = project.files()
    env = {"PATH": f"{os.environ['PATH']}:{os.path.normpath(project / PROGRAMS)}"}
    expected = project.files_of_a_local_run("--scheduler", "greedy", env=env)
    run = _PoolRun(project, env)
    with Watch(project, PRIVATE) as watch:
        if detached:
            run.call("--condorssh-detach")
            assert "to DAGMan" in run.output, run.output
            wait_for(lambda: not project.queue(), "the DAG's end", seconds=600)
        run.call()
    found = project.files()

    paths = sorted(before.keys() | expected.keys() | found.keys())
    states = {
        path.removeprefix("project/"): (before.get(path), expected.get(path), found.get(path))
        for path in paths
    }
    # `git describe --dirty` notes the files' times in it.
    states.pop(".git/index", None)
    aside = project.files(project / ".snakemake/condorssh/undeclared")
    kept = {(os.path.basename(path), contents) for path, (_, contents) in aside.items()}
    verdicts, faults = Counter(equal=0, noticed=0, wrong=0), []
    for case in cases:
        own = {p: states.pop(p) for p in [*states] if case.name in p or case.mark in p}
        if wrong := [*_wrong_outputs(case, own, run), *_wrong_other_files(case, own, run, kept)]:
            faults.append("\n".join([*wrong, str(case), *run.errors(case)]))
        verdicts["wrong" if wrong else "noticed" if _missing(case, own) else "equal"] += 1
    faults += [f"{path} differs" for path, (_, local, pool) in states.items() if pool != local]
    faults += [f"this reached the pool for no reason: {data!r:.300}" for data in watch.contents]
    if run.has_failed and verdicts["equal"] == len(cases):
        faults.append(f"the run failed, though every case is equal:\n{run.output}")
    if "Traceback" in re.sub(r"(?m)^  +.*", "", run.output):
        faults.append(f"there is a traceback:\n{run.output}")

    title = f"seed {seed}, {'detached' if detached else 'plain'}"
    print(f"{title}:", ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items()))
    if faults:
        pytest.fail("\n\n".join(f"{title}: {fault}" for fault in faults), pytrace=False)
    return verdicts


def _missing(case, states):
    return [path for path in case.each(*case.outputs) if states[path][2] is None]


def _wrong_outputs(case, states, run):
    for path in case.each(*case.outputs):
        _, local, pool = states[path]
        if pool not in (local, None):
            yield f"SILENT: {path} is {pool!r:.300}, and locally {local!r:.300}"
    if missing := _missing(case, states):
        if not run.has_failed:
            yield f"{missing} are missing, with exit code 0"
        elif case.must_succeed:
            yield "a case failed that must succeed"
        elif not any(case.mark in error for error in run.errors(case)):
            yield "a case failed, and no error names the file"


def _wrong_other_files(case, states, run, kept):
    """One notice may speak for all jobs of a rule."""
    is_named = case.mark in _ROUTINE.sub("", run.output)
    for path, (before, local, pool) in states.items():
        if path in case.each(*case.outputs):
            continue
        if before and pool not in (before, local) and path not in case.each(*case.inputs):
            yield f"{path} was not declared, and has changed to {pool!r:.300}"
        elif pool and not before and not local and not is_named:
            yield f"{path} exists only after the run on the pool"
        elif pool != local and not is_named and not _missing(case, states):
            yield f"{path} is {pool!r:.300} and locally {local!r:.300}, and nothing says so"
        elif pool != local and not _missing(case, states) and _is_lost(path, before, local, kept):
            yield f"{path} is locally {local!r:.300}, and that is kept nowhere"


def _is_lost(path, before, local, kept):
    """Of a file that was only added to, the added part is kept."""
    if not (local and isinstance(local[1], bytes)) or (before and before[1] == local[1]):
        return False
    name = os.path.basename(path)
    is_added = any(one == f"{name}.added" and local[1].endswith(part) for one, part in kept)
    return not ((name, local[1]) in kept or is_added or len(local[1]) > 2**20)


class _PoolRun:
    def __init__(self, project, env):
        self._env = env
        self.output, self.has_failed, self._project = "", False, project

    def call(self, *arguments):
        with self._project.start(
            "--keep-going", *arguments, env=self._env, verbose=False
        ) as snakemake:
            snakemake.wait(600)
        self.output += snakemake.output()
        self.has_failed = snakemake.returncode != 0

    def errors(self, case):
        message = rf"(?s)Error in rule {case.name}_\d+:\s+message: (.*?)\n +jobid: "
        return list(dict.fromkeys(re.findall(message, self.output)))
