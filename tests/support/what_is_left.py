"""What is left when a rerun of a finished project fails or is interrupted.

Which jobs start before that differs from run to run, locally too. So each job notes its own start
and end, and the local run and the pool's are both held to the same rule: an output is the old one
if its job never started, the new one if it ended well, and gone otherwise.
"""

import os
import random
import re
import shutil
import signal
import time

import pytest

from support.pool import wait_for

WAYS = "failure", "keep-going", "detached", "ctrl-c"

_SNAKEFILE = """
SAMPLES = range({count})
rule all:
    input: "total.txt"
rule total:
    input: expand("step{last}/{{s}}", s=SAMPLES)
    output: "total.txt"
    shell: {note!r} + "cat {{input}} >{{output}}; touch $marks/$me.end"
"""
_RULE = """
rule step{step}:
    input: "{source}/{{s}}"
    output: "step{step}/{{s}}"
    resources: {resources}
    shell: {note!r} + "cat {{input}} >{{output}}; " + {trouble!r} + "touch $marks/$me.end"
"""
# The pool's nodes share one folder, which this machine has under another name.
_NOTE = (
    "marks=${{{{MARKS:-/mnt/{name}}}}}; me=$(echo {{output}} | tr /. --); touch $marks/$me.start; "
)
_TROUBLE = (
    "[ -e $marks/mended ] || case $(cat {{input}}) in "
    "*fail{step}*) exit 1;; *hang{step}*) sleep 900;; esac; "
)


def check_seed(project, seed, way):
    """Prints how many outputs are as they should be. Fails if any is not."""
    chance = random.Random(seed)
    count, steps = chance.choice([4, 12, 30]), chance.randint(2, 3)
    marks = project.pool.folder / "shared" / f"marks-{project.top.parent.name}"
    _write(project, chance, count, steps, marks)
    _clear(marks)
    project.run(local=True, env={"MARKS": str(marks)})
    old = _outputs(project)

    culprit, step = chance.randrange(count), chance.randrange(steps)
    texts = {f"in/{sample}": f"new {sample}\n" for sample in range(count)}
    texts[f"in/{culprit}"] += f"{'hang' if way == 'ctrl-c' else 'fail'}{step}\n"
    project.write(files=texts)
    pristine = project.top.with_name("before")
    shutil.copytree(project.top, pristine)

    faults = []
    for place in "local", "pool":
        shutil.rmtree(project.top)
        shutil.copytree(pristine, project.top)
        _clear(marks)
        output = _break_off(project, way, place == "local", marks, f"step{step}-{culprit}")
        if (place, way) == ("pool", "failure"):
            _unmark_the_removed(project, old, marks, output, f"step{step}-{culprit}")
        # Snakemake itself may leave the half-written output of the job that Ctrl-C has stopped.
        if (place, way) == ("local", "ctrl-c"):
            (project / f"step{step}/{culprit}").unlink(missing_ok=True)
        # A call that collects a failure stops there, and the next takes the DAG's other results.
        may_wait = (place, way) == ("pool", "detached")
        faults += (f"{place}: {fault}" for fault in _faults(project, old, marks, may_wait))
    print(f"seed {seed}, {way}: {len(old) - len(faults)} equal, 0 noticed, {len(faults)} wrong")
    if faults:
        pytest.fail("\n".join([*faults, (project / "Snakefile").read_text()]), pytrace=False)

    # No old output may pass for a new one, and no finished job runs again.
    ended = _marked(marks, "end")
    _clear(marks)
    (marks / "mended").touch()
    project.run()
    # Snakemake does not always remake a missing file whose successor is there, locally either.
    excused = {f"step{later}-{culprit}" for later in range(step, steps)}
    assert _marked(marks, "end") - excused == set(map(_job, old)) - ended - excused
    lines = set((project / "total.txt").read_text().splitlines())
    assert lines >= {f"new {sample}" for sample in range(count) if sample != culprit}


def _write(project, chance, count, steps, marks):
    note = _NOTE.format(name=marks.name)
    text = _SNAKEFILE.format(count=count, last=steps - 1, note=note)
    for step in range(steps):
        text += _RULE.format(
            step=step,
            source=f"step{step - 1}" if step else "in",
            resources=chance.choice(["pack=1", "pack=5", "mem_mb=100"]),
            note=note,
            trouble=_TROUBLE.format(step=step),
        )
    project.write(text, {f"in/{sample}": f"old {sample}\n" for sample in range(count)})


def _break_off(project, way, is_local, marks, culprit):
    options = {"local": is_local, "env": {"MARKS": str(marks)} if is_local else {}}
    if way == "ctrl-c":
        with project.start(**options) as snakemake:
            wait_for((marks / f"{culprit}.start").exists, "the job that hangs")
            _await_quiet(marks, culprit)
            # As a terminal does, which also reaches the local jobs.
            os.killpg(snakemake.pid, signal.SIGINT)
            snakemake.wait(120)
        return snakemake.output()
    if way == "detached" and not is_local:
        project.run("--condorssh-detach")
        wait_for(lambda: not project.queue(), "the DAG's end", seconds=600)
    return project.run(*["--keep-going"] * (way == "keep-going"), succeeds=False, **options)


def _unmark_the_removed(project, old, marks, output, culprit):
    """After a failure, waiting jobs are removed. One that was just starting leaves nothing."""
    rules = re.findall(r"more jobs of rule (\w+) do not start", output)
    kept = (path for path, state in _outputs(project).items() if state == old[path])
    for job in {_job(path) for path in kept if re.split("[/.]", path)[0] in rules} - {culprit}:
        for moment in "start", "end":
            (marks / f"{job}.{moment}").unlink(missing_ok=True)


def _await_quiet(marks, culprit):
    """A job that ends just as Ctrl-C comes may go either way."""

    def is_quiet():
        started = _marked(marks, "start")
        time.sleep(8)
        return started == _marked(marks, "start") == _marked(marks, "end") | {culprit}

    wait_for(is_quiet, "the other jobs", seconds=300)


def _faults(project, old, marks, may_wait):
    started, ended, found = _marked(marks, "start"), _marked(marks, "end"), _outputs(project)
    for path in old:
        if _job(path) not in started:
            if found.get(path) != old[path]:
                yield f"{path} is {found.get(path)}, though its job never started"
        elif _job(path) not in ended:
            if path in found:
                yield f"{path} is left, though its job did not end well"
        elif may_wait and found.get(path) == old[path]:
            continue
        elif path not in found or "new" not in found[path][0]:
            yield f"{path} is {found.get(path)}, though its job ended well"
    if strange := [file for file in project.files() if ".condorssh" in file]:
        yield f"{strange} are left"


def _outputs(project):
    files = [*project.folder.glob("step*/*"), *project.folder.glob("total.txt")]
    return {
        str(file.relative_to(project.folder)): (file.read_text(), file.stat().st_mtime_ns)
        for file in files
    }


def _job(output):
    return output.replace("/", "-").replace(".", "-")


def _marked(marks, moment):
    return {mark.stem for mark in marks.glob(f"*.{moment}")}


def _clear(marks):
    shutil.rmtree(marks, ignore_errors=True)
    marks.mkdir()
    marks.chmod(0o777)
