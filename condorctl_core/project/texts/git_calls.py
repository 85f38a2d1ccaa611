"""What a command or a script wants of git. Only text is looked at here."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from condorctl_core.node.git_answers import parse_call
from condorctl_core.project.checkouts import LIST_OF_TAGS
from condorctl_core.project.texts.mentions import without_remarks
from condorctl_core.software.texts.commands import calls_in

Question = tuple[str, ...]

_GIT = re.compile(r"""(?<!import )(?<!from )(?:(?<![\w./@-])|(?<=/bin/))git(?![^"'\s;)`])""")
_STRING = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\\n])*)\1""")
_ARGUMENT_LIST = re.compile(r"""["']git["']\s*,([^\])]{0,1000})""")
_FIRST_IN_A_STRING = re.compile(r"""["']([a-z][a-z-]*)["'\s]""")
_READS_FILES = re.compile(
    r"""\.git\W{1,8}(HEAD|refs|packed-refs)|\b(import|from) git\b"""
    r"|\b(pygit2|dulwich|git2r|gert|LibGit2)\b"
)
_PATH = re.compile(r"(?<!\w)\.git/(\w[\w.-]*(?:/\w[\w.-]*)*)")
_REVISION = r"[\w@][\w./@^~{}-]*"
# Hashes and dates, among any other text.
_FORMAT = r"--(format|pretty)=(?=\S*%)([^%\s]|%[HhTtn%]|%[ac][diIts])*"
_LAST_COMMIT = rf"-1|-n ?1|--max-count=1|-s|--no-patch|--no-color|HEAD|--date=\S+|{_FORMAT}"
# These change nothing, tell no history, and have one answer in all folders of a checkout.
_ANSWERED_AT_HOME = re.compile(
    "|".join(
        (
            rf"rev-parse( (--short(=\d+)?|--abbrev-ref|--verify|-q|--quiet|{_REVISION}))+",
            r"describe( (--(all|tags|always|long|first-parent|exact-match|contains|broken|dirty"
            r"|match|exclude|abbrev|candidates)(=\S*)?|[^\s-]\S*))*",
            rf"log(?=.* (-1|-n ?1|--max-count=1)\b)(?=.*%)( ({_LAST_COMMIT}))+",
            rf"show(?=.* (-s|--no-patch)\b)(?=.*%)( ({_LAST_COMMIT}))+",
            r"rev-list( HEAD)? (--count|-1|-n ?1|--max-count=1)( HEAD)?",
            r"branch --show-current|symbolic-ref( -q| --quiet| --short)* HEAD|tag --points-at HEAD",
            r"diff(-index)?(?=.* --quiet)( (--quiet|--exit-code|--cached|--staged|HEAD|--))+",
            r"status(?=.* --porcelain)(?=.* (-uno|--untracked-files=no))"
            r"( (--porcelain|-uno|--untracked-files=no))+",
            r"diff( --cached)? --abbrev=40 --full-index --raw",
            " ".join(LIST_OF_TAGS),
        )
    )
)
_GITPYTHONS_IS_DIRTY = (
    ("diff", "--cached", "--abbrev=40", "--full-index", "--raw"),
    ("diff", "--abbrev=40", "--full-index", "--raw"),
)


@dataclass(frozen=True)
class GitCalls:
    """`questions` are those that the laptop answers beforehand, each without the word `git`.

    `paths` are those that it names below .git.
    """

    is_called: bool = False
    are_files_read: bool = False
    subcommands: frozenset[str] = frozenset()
    questions: frozenset[Question] = frozenset()
    paths: frozenset[str] = frozenset()

    def __or__(self, other: "GitCalls") -> "GitCalls":
        return GitCalls(
            self.is_called or other.is_called,
            self.are_files_read or other.are_files_read,
            self.subcommands | other.subcommands,
            self.questions | other.questions,
            self.paths | other.paths,
        )


def git_calls_in(text: str) -> GitCalls:
    """In any language."""
    return _git_calls_in(text) if re.search("git|gert|dulwich|LibGit2", text) else GitCalls()


@lru_cache(maxsize=256)
def _git_calls_in(text: str) -> GitCalls:
    code = without_remarks(text)
    are_files_read = bool(_READS_FILES.search(code))
    questions = list(_GITPYTHONS_IS_DIRTY) if are_files_read and "is_dirty(" in code else []
    if are_files_read and re.search(r"\.tags\b", code):
        questions.append(LIST_OF_TAGS)
    subcommands: set[str] = set()
    if is_called := bool(_GIT.search(code)):
        questions += filter(None, (parse_call(words).question for words in _arguments(code)))
        subcommands = {question[0] for question in questions}
        # The arguments may come from elsewhere, as in run(["git", *arguments]).
        if re.search(r"""["']git ?["']""", code):
            subcommands.update(_FIRST_IN_A_STRING.findall(code))
    answered = frozenset(filter(is_answered_at_home, questions))
    paths = frozenset(_PATH.findall(code))
    return GitCalls(
        is_called, are_files_read or bool(paths), frozenset(subcommands), answered, paths
    )


def is_answered_at_home(question: Question) -> bool:
    line = " ".join(re.sub(r"\s", "_", word) for word in question)
    return "$" not in line and "\0" not in line and bool(_ANSWERED_AT_HOME.fullmatch(line))


def _arguments(code: str) -> Iterator[Sequence[str]]:
    strings = [string for _, string in _STRING.findall(code) if "git " in string]
    # A notebook has its lines as strings, and a command behind an exclamation mark.
    for text in code, *(string.lstrip("!").removesuffix("\\n") for string in strings):
        yield from (call[1:] for call in calls_in(text) if os.path.basename(call[0]) == "git")
    for listed in _ARGUMENT_LIST.findall(code):
        # A folder is often no literal.
        listed = re.sub(r"""["']-C["']\s*,[^,]*,""", "", listed)
        words = [string for _, string in _STRING.findall(listed)]
        # R hands them to a shell.
        yield words[0].split() if len(words) == 1 else words
