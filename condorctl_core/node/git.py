"""The `git` that a task's commands find. programs.py starts it, as a process of its own.

It answers for the laptop's repositories, and leaves a job's own to the node's git.
"""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from typing import NoReturn

from condorctl_core.node import files, git_answers, manifest, processes
from condorctl_core.node.git_answers import FATAL
from condorctl_core.node.laptop_tools import FOR_THE_NODES_GIT, GIT_INDEX, Checkout, Git

_NO_REPOSITORY = Checkout("")
_NEED_NO_REPOSITORY = frozenset(
    {"init", "clone", "help", "--help", "hash-object", "apply", "merge-file", "check-ref-format"}
    | {"stripspace", "patch-id", "interpret-trailers", "column"}
)
_READ_THE_USERS_SETTINGS = "config", "var"
_SHELLS = "bash", "sh"


def main() -> NoReturn:
    sandbox, position, root, notes, *arguments = sys.argv[1:]
    folder = os.getcwd()
    os.chdir(sandbox)
    view = manifest.read_task(int(position)).view
    assert view and view.git
    os._exit(_Answering(view.git, root, notes, arguments, folder).run())


class _Answering:
    """`notes` is the file in which the runner learns of the call."""

    def __init__(self, git: Git, root: str, notes: str, arguments: list[str], folder: str) -> None:
        self._git = git
        self._root = root
        self._notes = notes
        self._arguments = arguments
        self._call = git_answers.parse_call(arguments)
        self._folder = os.path.realpath(os.path.join(folder, self._call.folder))
        self._checkouts = {root + checkout.top: checkout for checkout in git.checkouts}

    def run(self) -> int:
        question = self._call.question
        if question in (("version",), ("--version",)):
            files.write_all(1, os.fsencode(self._git.version))
            return 0
        if not question or _needs_no_repository(question):
            return self._refuse() if self._copies_a_checkout() else FOR_THE_NODES_GIT
        folder = self._start_of_search()
        if not (top := self._top_of(folder)):
            return self._refuse()
        if _is_the_jobs_own(top) and not self._is_worktree(top):
            return FOR_THE_NODES_GIT
        checkout = self._checkouts.get(top, _NO_REPOSITORY if _is_temporary(top) else None)
        if checkout and not (checkout.git_dir and os.path.isdir(self._folder)):
            return self._answer_without_a_repository()
        if not checkout or self._call.is_unusual or "/.git/" in f"{folder}/".removeprefix(top):
            return self._refuse()
        if question == ("cat-file", "--batch-check"):
            return self._look_up_objects(checkout)
        return self._answer(checkout, folder.removeprefix(self._root))

    def _answer_without_a_repository(self) -> int:
        subcommand, *words = self._call.question
        if subcommand in _READ_THE_USERS_SETTINGS:
            return self._refuse()
        if subcommand == "diff" and sum(not word.startswith("-") for word in words) == 2:
            return FOR_THE_NODES_GIT
        return _fail("not a git repository (or any of the parent directories): .git")

    def _start_of_search(self) -> str:
        if not (name := self._call.git_dir or os.environ.get("GIT_DIR")):
            return self._folder
        git_dir = os.path.realpath(os.path.join(self._folder, name))
        for top, checkout in self._checkouts.items():
            if git_dir in (f"{top}/.git", self._root + checkout.git_dir):
                return top
        return git_dir.removesuffix("/.git")

    def _top_of(self, folder: str) -> str | None:
        """The nearest folder that decides. None if nothing is known of the laptop's."""
        while folder not in (self._root, "/"):
            if folder.removeprefix(self._root) in self._git.other_tops:
                return None
            is_top = os.path.lexists(f"{folder}/.git") or _is_the_jobs_own(folder)
            if is_top or folder in self._checkouts or _is_temporary(folder):
                return folder
            folder = os.path.dirname(folder)
        return None

    def _is_worktree(self, top: str) -> bool:
        return top in self._checkouts and os.path.isfile(f"{top}/.git")

    def _copies_a_checkout(self) -> bool:
        if self._call.question[:1] != ("clone",):
            return False
        names = (word.removeprefix("file://") for word in self._call.question[1:])
        folders = (os.path.realpath(os.path.join(self._folder, name)) for name in names)
        return any(_has_our_index(f"{one.removesuffix('/.git')}/.git") for one in folders)

    def _answer(self, checkout: Checkout, folder: str) -> int:
        question = self._call.question
        if not (answer := git_answers.answer(checkout, question, self._root, folder)):
            return self._refuse()
        if self._is_the_users():
            self._note(
                "told", git_answers.gist(checkout, question), json.dumps([checkout.top, *question])
            )
        files.write_all(1, os.fsencode(answer.text))
        if answer.status == FATAL:
            _fail(f"{self._typed} fails on the machine that has sent this job")
        return answer.status

    def _look_up_objects(self, checkout: Checkout) -> int:
        for name in sys.stdin.buffer:
            if not (line := git_answers.object_line(checkout, os.fsdecode(name).strip())):
                return self._refuse()
            files.write_all(1, line.encode())
        return 0

    def _refuse(self) -> int:
        if self._is_the_users():
            self._note("refused", self._typed)
        return _fail(f"{self._typed} needs the repository, which is not on this node")

    @property
    def _typed(self) -> str:
        return shlex.join(["git", *self._arguments])

    def _is_the_users(self) -> bool:
        """Otherwise a library has called, and is prepared to find no repository."""
        if self._call.question[0] in self._git.subcommands:
            return True
        # Our parent is the script that programs.py has written.
        parent = processes.describe(os.getppid())
        if parent is None:
            return False
        return self._runs_a_users_script(parent.parent) or self._runs_a_users_make(parent.parent)

    def _runs_a_users_script(self, pid: int) -> bool:
        shell, script, *_ = f"{processes.text_of(pid, 'cmdline')}\0".split("\0")
        if os.path.basename(shell) not in _SHELLS or script[:1] in ("", "-"):
            return False
        tops = [os.path.dirname(self._notes), *self._checkouts]
        return not os.path.isabs(script) or files.is_at_or_below(script, tops)

    def _runs_a_users_make(self, pid: int) -> bool:
        """It starts git by itself, or through shells."""
        caller = processes.describe(pid)
        while caller and caller.name in _SHELLS:
            caller = processes.describe(caller.parent)
        if not caller or caller.name not in ("make", "gmake"):
            return False
        return files.is_at_or_below(processes.target_of(caller.pid, "cwd"), list(self._checkouts))

    def _note(self, kind: str, detail: str, path: str = "") -> None:
        with open(self._notes, "ab") as notes:
            notes.write(os.fsencode(f"{kind}\0{detail}\0{path}\0"))


def _needs_no_repository(question: Sequence[str]) -> bool:
    subcommand, *words = question
    operands = [word for word in words if not word.startswith("-")]
    if subcommand == "config":
        is_setting = len(operands) > 1 and not any(word.startswith("--get") for word in words)
        return ("--global" in words and is_setting) or not {"-f", "--file"}.isdisjoint(words)
    if subcommand == "ls-remote":
        return any(":" in word or word.startswith("/") for word in operands[:1])
    return subcommand in _NEED_NO_REPOSITORY or "--no-index" in words


def _is_the_jobs_own(folder: str) -> bool:
    """Whether it is the top of a whole repository, or a bare one."""
    if os.path.lexists(f"{folder}/.git"):
        return not _has_our_index(f"{folder}/.git")
    is_bare = all(os.path.exists(f"{folder}/{name}") for name in ("HEAD", "objects", "refs"))
    return is_bare and not _has_our_index(folder)


def _has_our_index(git_dir: str) -> bool:
    try:
        with open(f"{git_dir}/index", "rb") as index:
            return index.read(len(GIT_INDEX)) == GIT_INDEX.encode()
    except OSError:
        return False


def _is_temporary(folder: str) -> bool:
    return folder in ("/tmp", os.path.realpath(os.environ.get("TMPDIR", "/tmp")))


def _fail(reason: str) -> int:
    files.write_all(2, os.fsencode(f"fatal: {reason}\n"))
    return FATAL
