"""Inputs that nodes fetch from URLs, whatever their names."""

import gzip

from condorctl_core import Command, Output, PoolFile, Request, Run, Task
from support.cli import write


def test_each_task_gets_its_own_file(project, served, monkeypatch):
    names = "a/r.fq", "b/r.fq", "bundle.tar", "out", "visit"
    write(served.root, {name: f"{name}\n" for name in names} | {"r.gz": gzip.compress(b"r\n")})
    # A task's name, what it runs, its inputs, and what it prints.
    cases = [
        ("namesakes", "cat 0", ["a/r.fq"], "a/r.fq"),
        ("namesakes", "cat 0", ["b/r.fq"], "b/r.fq"),
        ("queries", "cat 0", ["a/r.fq?v=1"], "a/r.fq"),
        ("queries", "cat 0", ["b/r.fq?v=1"], "b/r.fq"),
        ("both", "cat 0 1", ["a/r.fq", "b/r.fq"], "a/r.fq b/r.fq"),
        ("like_ours", "cat 0 1 2", ["bundle.tar", "out", "visit"], "bundle.tar out visit"),
        ("shared", "cat 0; echo changed >0", ["a/r.fq"], "a/r.fq"),
        ("shared", "cat 0; echo also changed >0", ["a/r.fq"], "a/r.fq"),
        ("unpacked", "mv 0 r.gz && gunzip r.gz && cat r", ["r.gz"], "r"),
    ]
    tasks = [
        Task(
            name,
            ((Command(f"({script}) >printed"),),),
            inputs={
                f"work/{position}": PoolFile(f"{served.staging['url']}/{path}")
                for position, path in enumerate(paths)
            },
            outputs=(Output("work/printed", project / str(number)),),
            request=Request(pack=2),
        )
        for number, (name, script, paths, _) in enumerate(cases)
    ]
    monkeypatch.chdir(project.folder)
    with Run(project.pool.config(**project.settings)) as run:
        futures = run.submit_all([(task, None) for task in tasks])
    assert [future.result().failure for future in futures] == [None] * len(cases)
    printed = [(project / str(number)).read_text().split() for number in range(len(cases))]
    assert printed == [expected.split() for *_, expected in cases]
    assert len(project.ads("shared")) == 1
