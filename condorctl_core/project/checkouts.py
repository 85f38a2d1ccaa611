"""What jobs are told of the laptop's git repositories: the commit's names, and nothing older."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from condorctl_core.laptop import slashed, system
from condorctl_core.model.task import ROOT
from condorctl_core.node.git_answers import key_of
from condorctl_core.node.laptop_tools import GIT_INDEX, Checkout
from condorctl_core.project.repository import run_git

# It prints them as .git/packed-refs has them, which is where libraries look.
LIST_OF_TAGS = "show-ref", "--tags"

# An edited file makes a checkout dirty, and leaves no mark in .git. A slow git is asked less often.
_FRESH_SECONDS = 5
_DESCRIPTION = re.compile(r"(?:(.*)-(\d+)-g)?([0-9a-f]+)\n")


@dataclass
class _State:
    marks: Sequence[object]
    fresh_until: float
    checkout: Checkout
    files: dict[str, str]
    answers: dict[str, tuple[int, str]] = field(default_factory=dict)


class Checkouts:
    """Git is asked again only if a repository may have changed. Paths are real and absolute."""

    def __init__(self) -> None:
        self._tops: dict[str, str | None] = {}
        self._states: dict[str, _State] = {}

    @cached_property
    def version(self) -> str:
        return run_git("/", ["version"])[1]

    def top_of(self, folder: str) -> str | None:
        if folder not in self._tops:
            if os.path.lexists(f"{folder}/.git"):
                self._tops[folder] = folder
            else:
                parent = os.path.dirname(folder)
                self._tops[folder] = None if parent in ("/", folder) else self.top_of(parent)
        return self._tops[folder]

    def describe(
        self, top: str, questions: Iterable[Sequence[str]], is_asked: bool
    ) -> tuple[Checkout, dict[str, str]]:
        """It has a node's paths. Also gives the few files of .git that a job gets, by the laptop's.

        A folder's path ends in a slash.
        """
        state = self._states.get(top)
        if state is None or _has_aged(state, is_asked):
            state = self._states[top] = _read(top)
        answers = {}
        for question in questions if self.version else ():
            if (key := key_of(question)) not in state.answers:
                state.answers[key] = run_git(top, question)
            answers[key] = state.answers[key]
        checkout, files = state.checkout._replace(answers=answers), state.files
        _, tags = answers.get(key_of(LIST_OF_TAGS), (0, ""))
        if tags and checkout.git_dir:
            packed = f"{checkout.common_dir}/packed-refs"
            files = files | {packed: files.get(packed, "") + tags}
        top, git_dir, common_dir = (path and slashed.on_node(path) for path in checkout[:3])
        return checkout._replace(top=top, git_dir=git_dir, common_dir=common_dir), files


def _has_aged(state: _State, is_asked: bool) -> bool:
    return (is_asked and time.monotonic() > state.fresh_until) or state.marks != _marks(
        state.checkout
    )


def _marks(checkout: Checkout) -> list[object]:
    """What a commit, a tag or a change of branch alters."""
    shared = (f"{checkout.common_dir}/{name}" for name in (checkout.branch, "refs/tags"))
    paths = [f"{checkout.git_dir}/HEAD", *shared] if checkout.git_dir else []
    return [os.stat(path).st_mtime_ns for path in paths if os.path.exists(path)]


def _read(top: str) -> _State:
    link = _text(f"{top}/.git").removeprefix("gitdir: ").strip()
    git_dir = slashed.realpath(slashed.join(top, link or ".git"))
    common_dir = slashed.realpath(slashed.join(git_dir, _text(f"{git_dir}/commondir").strip()))
    head = _text(f"{git_dir}/HEAD").strip()
    checkout = Checkout(top)
    if re.fullmatch(r"ref: refs/\S+|[0-9a-f]{40,}", head):
        branch = head.removeprefix("ref: ") if " " in head else ""
        is_shallow = os.path.exists(f"{common_dir}/shallow")
        checkout = Checkout(top, git_dir, common_dir, branch=branch, is_shallow=is_shallow)
    marks, began = _marks(checkout), time.monotonic()
    files = _files(checkout) if checkout.git_dir else {}
    if checkout.git_dir:
        checkout = _with_commit(checkout)
    now = time.monotonic()
    return _State(marks, now + max(_FRESH_SECONDS, 20 * (now - began)), checkout, files)


def _with_commit(checkout: Checkout) -> Checkout:
    top = checkout.top
    _, status = run_git(top, ["status", "--porcelain=v2", "--branch", "--untracked-files=no"])
    facts = dict(re.findall(r"^# branch\.(\w+) (\S+)$", status, re.MULTILINE))
    if not re.fullmatch(r"[0-9a-f]+", commit := facts.get("oid", "")):
        return checkout
    tag, distance, usual = _description(top, "--tags")
    annotated_tag, annotated_distance, least = _description(top, "--abbrev=4")
    return checkout._replace(
        commit=commit,
        # HEAD does not name it where a repository keeps its branches in a table.
        branch=f"refs/heads/{facts['head']}" if checkout.branch else "",
        commit_size=int(run_git(top, ["cat-file", "-s", commit])[1] or 0),
        usual_digits=len(usual),
        least_digits=len(least),
        nearest_tag=(tag, distance),
        nearest_annotated_tag=(annotated_tag, annotated_distance),
        is_dirty=any(not line.startswith("#") for line in status.splitlines()),
    )


def _description(top: str, option: str) -> tuple[str, int, str]:
    found = _DESCRIPTION.fullmatch(run_git(top, ["describe", "--long", "--always", option])[1])
    return (found[1] or "", int(found[2] or 0), found[3]) if found else ("", 0, "")


def _files(checkout: Checkout) -> dict[str, str]:
    git_dir, common_dir, branch = checkout.git_dir, checkout.common_dir, checkout.branch
    files = dict.fromkeys((f"{common_dir}/objects/", f"{common_dir}/refs/"), "")
    files[f"{git_dir}/index"] = GIT_INDEX
    for path in f"{git_dir}/HEAD", f"{git_dir}/commondir", f"{common_dir}/{branch}":
        if text := _text(path):
            files[path] = text
    if branch and f"{common_dir}/{branch}" not in files:
        lines = _text(f"{common_dir}/packed-refs").splitlines(keepends=True)
        wanted = (line for line in lines if line.startswith("#") or line.endswith(f" {branch}\n"))
        files[f"{common_dir}/packed-refs"] = "".join(wanted)
    if git_dir != (link := f"{checkout.top}/.git"):
        files[link] = f"gitdir: {ROOT}{slashed.on_node(git_dir)}\n"
    return files


def _text(path: str) -> str:
    try:
        return system.decoded(Path(path).read_bytes())
    except OSError:
        return ""
