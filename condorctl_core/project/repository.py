"""What git says about a project's files. Paths are real and absolute."""

import os
import subprocess
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from condorctl_core.laptop import slashed, system


class Repository:
    """The part of a git repository below `folder`. Without one, git knows no file."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._is_ignored: dict[str, bool] = {}

    def tracks(self, path: str) -> bool:
        """False for a file that was added by force, against a .gitignore."""
        return path in self._tracked

    def ignored_among(self, paths: Collection[str]) -> set[str]:
        inside = [path for path in paths if path.startswith(f"{self._folder}/")]
        if unknown := [path for path in inside if path not in self._is_ignored]:
            ignored = self._ask("check-ignore", "--stdin", "-z", about=unknown)
            self._is_ignored |= {path: path in ignored for path in unknown}
        return set(filter(self._is_ignored.__getitem__, inside))

    @cached_property
    def _tracked(self) -> set[str]:
        listed = self._ask("ls-files", "-z", "--recurse-submodules")
        return listed - self._ask("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")

    def _ask(self, *arguments: str, about: Collection[str] = ()) -> set[str]:
        top = Path(self._folder)
        # On a Mac without developer tools, a call of git opens a dialog.
        if not any((folder / ".git").exists() for folder in (top, *top.parents)):
            return set()
        paths = b"".join(os.fsencode(path) + b"\0" for path in about)
        names = run_git(self._folder, arguments, paths)[1].split("\0")
        return {slashed.join(self._folder, name) for name in names if name}


def run_git(folder: str, arguments: Sequence[str], stdin: bytes = b"") -> tuple[int, str]:
    """Its exit code and output. It takes no lock that the user's own git would stumble over."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            input=stdin,
            env=os.environ | {"GIT_OPTIONAL_LOCKS": "0"},
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        return 127, ""
    return done.returncode, system.decoded(done.stdout)
