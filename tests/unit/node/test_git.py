"""The small git, against the real one."""

import os
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from condorctl_core import Command, Outcome, Output, Task
from condorctl_core.model.task import Folder, Outline, View
from condorctl_core.node.git_answers import answer
from condorctl_core.project.checkouts import Checkouts
from condorctl_core.project.review.git_use import has_old_answer
from condorctl_core.project.texts.git_calls import git_calls_in
from condorctl_core.project.view.tools import Tools
from support.sandbox import lay_out, run_runner

COMMIT = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m private-message"
ANNOTATE = "git -c user.name=a -c user.email=a@b tag -a -m private-message"
START = f"git init -q -b main; mkdir -p sub/deep; echo 1 >sub/f; git add .; {COMMIT}"
QUESTIONS = """
    rev-parse HEAD | rev-parse --short HEAD | rev-parse --short=2 HEAD | rev-parse --short=12 @
    rev-parse --abbrev-ref HEAD | rev-parse --symbolic-full-name HEAD | rev-parse -q --verify HEAD^0
    rev-parse --show-toplevel --show-prefix --show-cdup --is-inside-work-tree HEAD
    rev-parse --git-dir --absolute-git-dir --is-bare-repository --is-shallow-repository
    describe | describe --tags | describe --always | describe --always --dirty | describe HEAD
    describe --tags --long --dirty=+ | describe --tags --abbrev=0 | describe --always --abbrev=0
    describe --tags --exact-match | describe --always --exact-match | describe --abbrev=0 --long
    describe --tags --abbrev=10 --match v[0-9]* | describe --broken --always | describe --dirty HEAD
"""


def shell(folder, script):
    return subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)


def task_in(folder, script, folders=()):
    outline = Outline({str(folder / name)[1:]: Folder() for name in ("", *folders)})
    tools = Tools(SimpleNamespace(cwd=str(folder), is_in_place=lambda _: False, absolute=str))
    view = tools.add_to(View((outline,), gate=None), [script], [], [], has_image=False)
    workdir = str(folder)[1:]
    command, outputs = Command(f"exec >out; {script}"), (Output(f"{workdir}/out"),)
    return Task("t", ((command,),), outputs=outputs, workdir=workdir, view=view)


def on_a_node(task, scratch):
    lay_out(task, scratch)
    result, files, _ = run_runner(scratch)
    return result, b"".join(files.values()).decode().replace(result.root, "")


@pytest.fixture
def top(tmp_path):
    (folder := tmp_path / "repository").mkdir()
    return folder


def test_the_answers_are_gits_own(top):
    steps = (
        (START, "."),
        (f"{ANNOTATE} v1; git pack-refs --all", "sub"),
        (f"{COMMIT}; git tag v2-rc; {COMMIT}; echo 2 >sub/f", "sub/deep"),
        ("git checkout -q --detach v2-rc", "."),
        ("git worktree add -q -b side/a ../tree v1", "../tree/sub"),
    )
    for step, place in steps:
        assert shell(top, f"set -e; {step}").returncode == 0
        folder, checkouts = (top / place).resolve(), Checkouts()
        checkout, _ = checkouts.describe(checkouts.top_of(str(folder)), [], is_asked=True)
        for question in map(str.split, QUESTIONS.strip().replace("\n", "|").split("|")):
            real = subprocess.run(["git", *question], cwd=folder, capture_output=True, text=True)
            ours = answer(checkout, question, "", str(folder))
            assert ours == (real.returncode, real.stdout), (step, question)


@pytest.mark.parametrize(
    ("setup", "place"),
    [
        (f"{START}; git tag v1; {COMMIT}; git tag other", "sub"),
        (f"{START}; git pack-refs --all; git worktree add -q ../tree", "../tree"),
        ("git init -q; mkdir sub", "sub"),
        ("true", "."),
    ],
)
def test_a_job_sees_what_a_local_one_does(top, tmp_path, setup, place):
    shell(top, f"{setup}; git remote add origin https://me:private-token@host/x")
    folder = (top / place).resolve()
    shell(folder, f"mkdir -p vendor; cd vendor; {START}; git tag inner")
    script = f"""
        git describe --tags --match 'v*' || echo unknown; git log -1 --format='%H %cI'; echo $?
        sh -c 'git -C . rev-parse --show-toplevel'; cat .git/HEAD ../.git/HEAD
        /usr/bin/git describe --always
        git -C vendor describe --tags; echo HEAD | git cat-file --batch-check | wc -w | grep 3
        cd $(mktemp -d); git init -q -b own; {COMMIT}; git log --format=%s; git branch"""
    if "commit" not in setup:
        script = script.replace("echo HEAD |", "true ||")
    result, printed = on_a_node(task_in(folder, script, ["vendor"]), tmp_path / "node")
    assert (result.exit_code, printed) == (0, shell(folder, script).stdout)
    assert not [path for path in result.undeclared if ".git" in path]
    sent = (tmp_path / "node/manifest.tar").read_bytes()
    assert b"private-token" not in sent and sent.count(b"private-message") == 1


@pytest.mark.parametrize(
    "call", ["git log", "git config remote.origin.url", "git clone . copy", "git -C / describe"]
)
def test_another_call_fails_the_job(top, tmp_path, call):
    shell(top, START)
    disguised = f"$(echo {shlex.quote(call.upper().replace('-C', '@'))} | tr A-Z a-z | sed s/@/-C/)"
    result, _ = on_a_node(task_in(top, f"{disguised} || true"), tmp_path / "node")
    assert (result.exit_code, result.traces.refused) == (1, [call])


def test_without_a_repository_the_users_settings_are_missed(top, tmp_path):
    script = "echo 1 >a; git diff --quiet a a; echo $?; git config user.name || true"
    result, _ = on_a_node(task_in(top, script), tmp_path / "node")
    assert result.traces.refused == ["git config user.name"]


def test_a_makefile_is_the_users(top, tmp_path):
    shell(top, START)
    makefile = "V := $(shell git log -1 --format=%H)\nall:\n\t@echo $(V)\nold:\n\t-$G log | cat\n"
    (top / "Makefile").write_text(makefile)
    (tmp_path / "copy").write_text(makefile)
    script = f"make -sf {tmp_path}/copy"
    assert on_a_node(task_in(top, script), tmp_path / "node")[1] == shell(top, script).stdout
    (top / "Makefile").unlink()
    result, _ = on_a_node(task_in(top, f"G=gi; {script} old G=${{G}}t"), tmp_path / "other")
    assert result.traces.refused == ["git log -1 --format=%H", "git log"]


def test_the_nodes_git_does_not_answer_in_its_place(top, tmp_path):
    shell(top, START)
    script = f"PATH={os.path.dirname(shutil.which('git'))}; git describe --always || echo unknown"
    result, _ = on_a_node(task_in(top, script), tmp_path / "node")
    assert (result.exit_code, result.traces.refused) == (1, ["git"])


def test_the_rest_of_the_folder_is_missed(top, tmp_path):
    shell(top, START)
    task = task_in(top, "cat .git/HEAD .git/config; ls .git/refs/tags; true")
    result, _ = on_a_node(task, tmp_path / "node")
    assert [path.partition(".git/")[2] for path in result.traces.needed] == ["config", "refs/tags"]


@pytest.mark.parametrize("packing", ["true", "git pack-refs --all"])
def test_gitpython_finds_the_commit_and_tags_and_misses_the_rest_in_silence(top, tmp_path, packing):
    shell(top, f"{START}; git tag v1; {packing}; {ANNOTATE} rc/2; echo 2 >sub/f")
    code = """import git
repository = git.Repo(search_parent_directories=True)
print(*repository.tags)
print(repository.head.commit.hexsha, repository.active_branch, repository.is_dirty())
repository.git.status(with_exceptions=False)"""
    script = f"cd sub; {shlex.join([sys.executable, '-c', code])}"
    result, printed = on_a_node(task_in(top, script, ["sub"]), tmp_path / "node")
    assert (result.exit_code, printed) == (0, shell(top, script).stdout)
    assert printed.startswith("rc/2 v1\n") and printed.endswith(" main True\n")


def test_only_the_users_questions_outdate_a_result(top, tmp_path):
    shell(top, START)
    library = """sh -c "$(echo 'GIT STATUS; GIT DESCRIBE --ALWAYS; TRUE' | tr A-Z a-z)" """
    scripts = {
        f"{library}; git rev-parse --show-toplevel": False,
        "git rev-parse --abbrev-ref HEAD": False,
        "git rev-parse HEAD": True,
        "cat .git/refs/heads/main": True,
    }
    results = {}
    for number, script in enumerate(scripts):
        task = task_in(top, script)
        results[script], _ = on_a_node(task, tmp_path / f"node{number}")
        assert results[script].exit_code == 0
        assert not has_old_answer(Outcome(task, traces=results[script].traces))
    shell(top, COMMIT)
    for script, is_outdated in scripts.items():
        outcome = Outcome(task_in(top, script), traces=results[script].traces)
        assert has_old_answer(outcome) == is_outdated, script


def test_a_macs_git_is_not_started_without_need(top, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("condorctl_core.software.laptop.find_program", "/usr/bin/{}".format)
    monkeypatch.setattr(subprocess, "run", None)
    assert task_in(top, "echo digit github.com/a.git").view.git is None


@pytest.mark.parametrize(
    ("text", "questions"),
    [
        ('v=$(git -C "$d" describe --match "v*" 2>/dev/null)', ["describe --match v*"]),
        ('run(["git", "-C", here, "log", "-1",\n "--format=%h"])', ["log -1 --format=%h"]),
        ('check_output("git rev-list --count HEAD".split())', ["rev-list --count HEAD"]),
        ('system2("git", c("rev-parse", "HEAD~1"), stdout=TRUE)', ["rev-parse HEAD~1"]),
        ("git log --format=%H; git log -1; git log -1 --format=%s; git show --format=%H", []),
        ("git diff --quiet --output=x; git diff; git tag v9; git rev-parse --all $x", []),
        ("# git describe", []),
    ],
)
def test_the_laptop_answers_only_what_is_harmless(text, questions):
    assert [" ".join(one) for one in git_calls_in(text).questions] == questions
