"""What the laptop's git would print, from the little that a task knows of a repository."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from condorctl_core.node.laptop_tools import Checkout

FATAL = 128

_WITH_A_VALUE = "-C", "-c", "--git-dir", "--work-tree"
_WITHOUT_EFFECT = "-P", "--no-pager", "--no-optional-locks", "--no-replace-objects"
_HARMLESS_SETTING = re.compile(r"(safe|color|pager|advice|user|gc)\.|log\.showsignature=false")
_HEAD = re.compile(r"(HEAD|@)(\^0|\^\{(commit)?\})?")
_NAMING = re.compile(r"--(short(=\d+)?|abbrev-ref|symbolic-full-name|verify|quiet)|-q")
_DESCRIBING = re.compile(
    r"--(tags|always|long|exact-match|(dirty|broken)(=.+)?|abbrev=\d+|match=.*)|HEAD"
)


class Call(NamedTuple):
    """`question` starts with the subcommand. `folder` and `git_dir` are as the options say.

    If it `is_unusual`, further options could change the answer.
    """

    question: tuple[str, ...]
    folder: str = ""
    git_dir: str = ""
    is_unusual: bool = False


class Answer(NamedTuple):
    """`text` is for stdout."""

    status: int
    text: str = ""


def parse_call(arguments: Sequence[str]) -> Call:
    rest, call = list(arguments), Call(())
    while rest and rest[0].startswith("-") and rest[0] not in ("--version", "--help"):
        option, has_value, value = rest.pop(0).partition("=")
        if option in _WITH_A_VALUE and rest and not has_value:
            value = rest.pop(0)
        if option == "-C":
            call = call._replace(folder=posixpath.join(call.folder, value))
        elif option == "--git-dir":
            call = call._replace(git_dir=value)
        elif option == "-c" and _HARMLESS_SETTING.match(value.lower()):
            continue
        elif option not in (*_WITHOUT_EFFECT, "--work-tree"):
            call = call._replace(is_unusual=True)
    return call._replace(question=tuple(rest))


def key_of(question: Sequence[str]) -> str:
    """In `Checkout.answers`."""
    return "\0".join(question)


def answer(checkout: Checkout, question: Sequence[str], root: str, folder: str) -> Answer | None:
    """None if only the laptop could tell. It is asked in the laptop's `folder`, below `root`."""
    if checkout.answers and (known := checkout.answers.get(key_of(question))):
        return Answer(*known)
    if question[0] == "rev-parse":
        return _rev_parse(checkout, question[1:], _places(checkout, root, folder))
    if question[0] == "describe":
        return _describe(checkout, question[1:])
    return None


def gist(checkout: Checkout, question: Sequence[str]) -> str:
    """Equal for equal answers, wherever it is asked. An empty question stands for git's files."""
    if not question:
        return f"{checkout.branch} {checkout.commit}"
    found = answer(checkout, question, "", checkout.top)
    return f"{found.status} {found.text}" if found else ""


def object_line(checkout: Checkout, name: str) -> str | None:
    """As `cat-file --batch-check` prints it. That is how GitPython finds the commit."""
    if checkout.commit and _is_head(checkout, name):
        return f"{checkout.commit} commit {checkout.commit_size}\n"
    return None


def _is_head(checkout: Checkout, name: str) -> bool:
    return bool(_HEAD.fullmatch(name)) or name == checkout.commit


def _places(checkout: Checkout, root: str, folder: str) -> dict[str, str]:
    """What rev-parse says of where it is asked."""
    prefix = f"{folder}/".removeprefix(f"{checkout.top.rstrip('/')}/")
    way_up, git_dir = "../" * prefix.count("/"), root + checkout.git_dir
    places = {
        "--show-toplevel": root + checkout.top,
        "--show-prefix": prefix,
        "--show-cdup": way_up,
        "--absolute-git-dir": git_dir,
        "--git-dir": git_dir,
        "--git-common-dir": root + checkout.common_dir,
        "--is-inside-work-tree": "true",
        "--is-inside-git-dir": "false",
        "--is-bare-repository": "false",
        "--is-shallow-repository": str(checkout.is_shallow).lower(),
    }
    if checkout.git_dir == posixpath.join(checkout.top, ".git"):
        places["--git-common-dir"] = f"{way_up}.git"
        places["--git-dir"] = git_dir if prefix else ".git"
    return places


def _rev_parse(checkout: Checkout, words: Sequence[str], places: dict[str, str]) -> Answer | None:
    """For places, and the commit as the last word."""
    lines, options = [], []
    for word in words:
        if word in places:
            lines.append(places[word])
        elif _NAMING.fullmatch(word):
            options.append(word)
        elif not (_is_head(checkout, word) and word == words[-1]):
            return None
        elif checkout.commit:
            is_symbolic = word in ("HEAD", "@")
            if not is_symbolic and {"--abbrev-ref", "--symbolic-full-name"} & set(options):
                return None
            lines.append(_name_of_head(checkout, options))
            options = []
        else:
            return Answer(FATAL)
    if options:
        return None
    return Answer(0, "".join(f"{line}\n" for line in lines))


def _name_of_head(checkout: Checkout, options: list[str]) -> str:
    if "--abbrev-ref" in options:
        return checkout.branch.removeprefix("refs/heads/") or "HEAD"
    if "--symbolic-full-name" in options:
        return checkout.branch or "HEAD"
    for option in reversed(options):
        if option.startswith("--short"):
            return _shortened(checkout, option.partition("=")[2])
    return checkout.commit


def _shortened(checkout: Checkout, length: str | None) -> str:
    if length:
        return checkout.commit[: max(int(length), checkout.least_digits)]
    return checkout.commit[: checkout.usual_digits]


def _describe(checkout: Checkout, words: Sequence[str]) -> Answer | None:
    joined = re.sub(r"(?<![^\0])--(match|abbrev)\0", r"--\1=", key_of(words))
    words = joined.split("\0") if joined else []
    if not all(map(_DESCRIBING.fullmatch, words)):
        return None
    options = dict(word.partition("=")[::2] for word in words)
    tag, distance = checkout.nearest_tag if "--tags" in options else checkout.nearest_annotated_tag
    patterns = [word.removeprefix("--match=") for word in words if word.startswith("--match=")]
    if tag and patterns and not any(fnmatchcase(tag, pattern) for pattern in patterns):
        return None
    looks_at_files = "--dirty" in options or "--broken" in options
    is_contradictory = (looks_at_files and "HEAD" in options) or (
        "--long" in options and options.get("--abbrev") == "0"
    )
    if is_contradictory or not checkout.commit or ("--exact-match" in options and distance):
        return Answer(FATAL)
    name = _description(checkout, options, tag, distance)
    if name and looks_at_files and checkout.is_dirty:
        name += options.get("--dirty") or "-dirty"
    return Answer(0, f"{name}\n") if name else Answer(FATAL)


def _description(checkout: Checkout, options: dict[str, str], tag: str, distance: int) -> str:
    has_digits = options.get("--abbrev") != "0"
    commit = _shortened(checkout, options.get("--abbrev")) if has_digits else checkout.commit
    if not tag:
        return commit if "--always" in options and "--exact-match" not in options else ""
    if has_digits and (distance or "--long" in options):
        return f"{tag}-{distance}-g{commit}"
    return tag
