"""What a task is told of the laptop's programs, packages and git repositories, by its paths."""

from collections.abc import Iterable
from typing import Any, NamedTuple

# The small git's exit code for a call that it does not answer itself.
FOR_THE_NODES_GIT = 213
# In place of the index. A real git then fails, where it would report that no file is tracked.
GIT_INDEX = "The repository has stayed on the machine that sent this job.\n"
# In a software's folder, it has a file for each package that was not sent (left_behind.py).
LEFT_BEHIND = "left-behind"
# There lie instead the files of those packages whose stand-ins are hard links.
HARD_LINKED = "left-behind-hard-linked"


def file_for(package: str, is_hard_linked: bool) -> str:
    """From the software's folder. What a user has added by hand is named by its path."""
    folder = HARD_LINKED if is_hard_linked else LEFT_BEHIND
    return f"{folder}/{package.replace('/', '%2F')}"


def package_of(file: str) -> str:
    return file.rpartition("/")[2].replace("%2F", "/")


class Programs(NamedTuple):
    """`listing` is a file of the sandbox, with a short digest of each program's name.

    `named` are those in the task's texts, and `spared` those that it may go without.
    """

    listing: str
    named: list[str]
    spared: list[str]


class Checkout(NamedTuple):
    """Without a `git_dir`, `top` is in no repository. `branch` is a full name, or empty.

    The digits are those of a short name for the commit. A tag comes with its distance.
    `answers` has git's exit code and output for further questions.
    """

    top: str
    git_dir: str = ""
    common_dir: str = ""
    commit: str = ""
    branch: str = ""
    commit_size: int = 0
    usual_digits: int = 0
    least_digits: int = 0
    nearest_tag: tuple[str, int] = ("", 0)
    nearest_annotated_tag: tuple[str, int] = ("", 0)
    is_dirty: bool = False
    is_shallow: bool = False
    answers: dict[str, tuple[int, str]] | None = None


class Git(NamedTuple):
    """`version` is empty if the laptop has no git. Of `other_tops`, the task knows nothing else.

    `subcommands` are those that its own texts may call. If `are_files_read`, they look into .git.
    """

    version: str
    checkouts: list[Checkout]
    other_tops: list[str]
    subcommands: list[str]
    are_files_read: bool


def decode_git(fields: Iterable[Any]) -> Git:
    git = Git._make(fields)
    return git._replace(checkouts=list(map(Checkout._make, git.checkouts)))
