"""Notices when a command calls a program that only the laptop has, and gives it the small git.

Bash tells of each program that it does not find. For `sh`, `subprocess` and `command -v`, those
that the task's texts name have a stand-in at the end of PATH. A full path gets a bash function.
"""

import json
import os
import sys
import time
from shlex import join, quote

from condorctl_core.node import files
from condorctl_core.node.laptop_tools import FOR_THE_NODES_GIT, Git
from condorctl_core.node.manifest import Step
from condorctl_core.node.result import Record, read_records
from condorctl_core.node.state import Work
from condorctl_core.node.tools import short_digest

# As for a stand-in that was read, so that one try shows all that a short task lacks.
_GRACE_SECONDS = 10
_MOST_RECORDS = 200
_PLACES_OF_GIT = "/usr/bin/git", "/usr/local/bin/git", "/opt/homebrew/bin/git"

# A handler runs in a subshell. The message is bash's own.
_START_OF_BASH = """\
command_not_found_handle() {{
  {{ set +eux; }} 2>/dev/null
  printf 'lacked\\0%s\\0\\0' "$1" >>{notes}
  printf '%s: line %s: %s: command not found\\n' "${{BASH_SOURCE[1]:-$0}}" "$BASH_LINENO" "$1" >&2
  return 127
}}
if [ -r "${{CONDORSSH_BASH_ENV-}}" ]; then . "$CONDORSSH_BASH_ENV"; fi
"""
_BY_PATH = """\
[[ -e {path} ]] || function {path} {{
  printf 'lacked\\0%s\\0\\0' {path} >>{notes}
  command {path} "$@"
}}
"""
# With -p, it takes neither functions nor options from its caller.
_PROGRAM = """\
#!{bash} -p
_real=$(PATH=${{PATH//{folder}/\\/nowhere}} type -P {name})
{answering}
[[ -z $_real ]] || exec "$_real" "$@"
printf 'lacked\\0%s\\0\\0' {name} >>{notes}
echo {name}: command not found >&2
exit 127
"""


def steps(work: Work) -> list[Step]:
    """The last of a command's set-up. What `job_setup` lacks is the site's affair."""
    if not (view := work.task.view):
        return []
    found = []
    first = f"{work.private}/first" if view.git and view.git.version else ""
    last = f"{work.private}/last" if view.programs and view.programs.named else ""
    if first or last:
        found.append(Step("extend", "PATH", first, last))
    if first and view.git and view.git.subcommands:
        found.append(Step("set", "GIT_TRACE_SETUP", _git_trace(work)))
    if view.programs:
        found.append(Step("alias", "CONDORSSH_BASH_ENV", "BASH_ENV"))
        found.append(Step("set", "BASH_ENV", f"{work.private}/bash-env"))
    return found


def lay_out(work: Work) -> None:
    if not (view := work.task.view):
        return
    if view.programs:
        start = _START_OF_BASH.format(notes=quote(_notes(work)))
        if view.git and view.git.version:
            ours = quote(f"{work.private}/first/git")
            start += "".join(f'function {path} {{ {ours} "$@"; }}\n' for path in _PLACES_OF_GIT)
        for name in view.programs.named:
            if name.startswith("/"):
                start += _BY_PATH.format(path=name, notes=quote(_notes(work)))
            else:
                _write_program(work, "last", name)
        files.write(f"{work.private}/bash-env", start)
    if view.git and view.git.version:
        _write_program(work, "first", "git", _asking_our_git(work, view.programs is None))


def _notes(work: Work) -> str:
    return f"{work.private}/calls"


def _git_trace(work: Work) -> str:
    """Where a real git notes its repository, if a command gets past ours."""
    return f"{work.private}/git-trace"


def _write_program(work: Work, place: str, name: str, answering: str = "") -> None:
    files.make_folder(folder := f"{work.private}/{place}")
    text = _PROGRAM.format(
        bash=work.sandbox.tools.bash,
        folder=quote(folder),
        name=quote(name),
        notes=quote(_notes(work)),
        answering=answering,
    )
    files.write(f"{folder}/{name}", text)
    os.chmod(f"{folder}/{name}", 0o755)


def _asking_our_git(work: Work, has_own_image: bool) -> str:
    """In the rule's own image, a local job has git only if that image does."""
    modules = os.path.abspath(os.path.join(__file__, "../../.."))
    python = [sys.executable, "-I", "-S", "-B", "-X", "utf8"]
    # As in start.sh.
    if os.path.exists(loader := f"{os.path.dirname(modules)}/{os.uname().machine}"):
        python[:0] = loader, "--library-path", f"{os.path.dirname(modules)}/lib"
    code = f"import sys; sys.path[:0] = [{modules!r}]; import {__package__}.git as g; g.main()"
    arguments = work.sandbox.folder, str(work.position), work.root, _notes(work)
    lines = [
        f'LC_ALL=C LD_PRELOAD= {join([*python, "-c", code, *arguments])} "$@"',
        f"_status=$?; [[ $_status == {FOR_THE_NODES_GIT} ]] || exit $_status",
        "unset GIT_TRACE_SETUP",
    ]
    if has_own_image:
        lines = ["if [[ $_real ]]; then", *lines, "fi"]
    return "\n".join(lines)


class Calls:
    """What a task's commands have noted."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._size = 0
        self._records: list[Record] = []
        self._misled_at: float | None = None

    def should_stop(self) -> bool:
        self._read()
        return self._misled_at is not None and time.monotonic() > self._misled_at + _GRACE_SECONDS

    def finish(self) -> None:
        """Records it all, and notes whether the task was misled."""
        work = self._work
        self._read()
        work.result.records += self._records[:_MOST_RECORDS]
        work.is_misled |= self._misled_at is not None
        if work.task.view and work.task.view.git:
            self._note_files_as_told(work.task.view.git)
            self._note_real_git(work.task.view.git)

    def _note_real_git(self, git: Git) -> None:
        work = self._work
        if not os.path.exists(_git_trace(work)):
            return
        trace = os.fsdecode(files.read(_git_trace(work)))
        tops = (work.root + checkout.top for checkout in git.checkouts if checkout.git_dir)
        if any(f" worktree: {top}\n" in trace for top in tops):
            work.result.add("refused", "git")
            work.is_misled = True

    def _note_files_as_told(self, git: Git) -> None:
        if git.are_files_read:
            from condorctl_core.node.git_answers import gist

            for checkout in git.checkouts:
                self._work.result.add("told", gist(checkout, ()), json.dumps([checkout.top]))

    def _read(self) -> None:
        status = files.status_of(notes := _notes(self._work))
        if not status or status.st_size == self._size:
            return
        self._size = status.st_size
        self._records = list(filter(self._matters, dict.fromkeys(read_records(notes))))
        self._records.sort(key=lambda record: record.kind == "told")
        if self._misled_at is None and any(record.kind != "told" for record in self._records):
            self._misled_at = time.monotonic()

    def _matters(self, record: Record) -> bool:
        if record.kind != "lacked":
            return record.kind in ("told", "refused")
        programs = self._work.task.view and self._work.task.view.programs
        if not programs or record.detail in programs.spared:
            return False
        if record.detail in programs.named:
            return True
        return short_digest(record.detail).encode() in files.read(programs.listing).split()
