"""How a command or a script speaks of the names in it. Only text is looked at here."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache

from condorctl_core.software.commands import BEFORE_A_PROGRAM, SHELL_TOKEN, SUBSTITUTION, unquoted
from condorctl_core.task import ROOT

LONGEST_NAME = 1024
QUOTED = re.compile(r"""(>\s*)?(?:"([^"\n]+)"|'([^'\n]+)')""")
# Not a lone `*`, which is more often a product or a pattern for `find`.
GLOB = re.compile(r"[*?].*[./]|[./].*[*?]")

_WORD = re.compile(r"""(>\s*)?([^\s=,:;|&<>(){}\[\]'"`]+)""")
_LOOKS_LIKE_A_PATH = re.compile(r"/|[^.]\.\w")
_READ_NOTHING = frozenset({"rm", "rmdir", "mkdir", "touch", "chmod", "test", "[", ":", "true"})
_PRINT_THEIR_WORDS = frozenset({"echo", "printf"})
_PRINT_NAMES = frozenset({"ls", "stat", "du", "tree", "basename", "dirname", "realpath"})
_READ_THEIR_WORDS = re.compile(
    r"z?cat|head|tail|wc|sort|uniq|cut|paste|join|comm|cmp|diff|cp|source|\.|(md5|sha\d+)sum"
)
_WRITE_TO_THE_LAST = frozenset({"cp", "mv", "ln", "rsync"})
_RUN_THEIR_WORDS = frozenset({"bash", "sh", "eval", "parallel", "xargs"})
_DEEPEST = 5

_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?<!\S)#[^\n]*""")
_DOCSTRING = re.compile(r"""(\A|:)\s*r?("{3}|'{3}).*?\2""", re.DOTALL)
_MESSAGE = re.compile(r"""\b(?:print|write|info|warning|debug|error)\(\s*f?("[^"\n]*"|'[^'\n]*')""")
_LISTS = re.compile(
    r"(?<![\w.-])(ls|find|tree|du|tar|zip|rsync|compgen) | \.(?![^\s;)])"
    r"|\b([ir]?glob(_wildcards)?|listdir|scandir|iterdir|walk|list\.(files|dirs)|dir_ls|readdir)\b"
)
_SHELL_GLOB = re.compile(r"\*")
_APPENDS = re.compile(r""">>|\btee\s+(-\w*a|--append)|["']a[bt+]{0,2}["']|\bappend *= *T""")
_MEASURES = re.compile(
    r"\b(l?stat|du|wc|getsize|file\.(size|info)|filesize)\b|\bls +-|-(size|printf) "
)
_DELETES = re.compile(r"\b(rm|mv|unlink|rmtree|remove|rename|delete)\b")
_HIDES_ERRORS = re.compile(
    r"[2&]> *(/dev/null|&-)|/dev/null +2>&1"
    r"|\b(except|try|tryCatch|getline|os\.access)\b|(\[|test) -r "
)


class Use(IntEnum):
    """How surely a name stands for files that the job reads."""

    NONE = 0
    LIKELY = 1
    SURE = 2


@dataclass(frozen=True, slots=True)
class Habits:
    """What a job's texts show that it may do, to any file."""

    lists: bool = False
    appends: bool = False
    hides_errors: bool = False
    deletes: bool = False
    measures: bool = False

    def __or__(self, other: "Habits") -> "Habits":
        return Habits(*(getattr(self, name) or getattr(other, name) for name in self.__slots__))


@lru_cache(maxsize=256)
def habits_in(text: str, is_shell: bool) -> Habits:
    lists = _LISTS.search(text) or (is_shell and _SHELL_GLOB.search(text))
    others = (pattern.search(text) for pattern in (_APPENDS, _HIDES_ERRORS, _DELETES, _MEASURES))
    return Habits(bool(lists), *map(bool, others))


def named_paths(text: str) -> Iterator[str]:
    """Every piece of a command or message that could be a path to read."""
    for pattern in (QUOTED, _WORD):
        for redirection, *found in pattern.findall(text):
            name = "".join(found).removeprefix(ROOT)
            if not redirection and len(name) < LONGEST_NAME and "\0" not in name:
                yield name


def by_its_looks(name: str) -> Use:
    """A bare word may be a file, but as well a mode, a subcommand or a sample's name."""
    return Use.SURE if _LOOKS_LIKE_A_PATH.search(name) else Use.LIKELY


@lru_cache(maxsize=256)
def uses_in_source(text: str) -> Mapping[str, Use]:
    """For each of `named_paths` in Python, R and their like."""
    code = without_remarks(text)
    return dict.fromkeys(named_paths(text), Use.NONE) | {
        name: by_its_looks(name) for name in named_paths(code)
    }


def is_message(text: str, source: str) -> bool:
    """Whether the code only prints this string, or a longer one that it is a part of."""
    places = source.count(text) if " " in text else 0
    return places > 0 and places == sum(one.count(text) for one in _MESSAGE.findall(source))


def without_remarks(source: str) -> str:
    return _DOCSTRING.sub(r"\1", _COMMENT.sub(r"\1", source))


@lru_cache(maxsize=256)
def uses_in_shell(text: str) -> Mapping[str, Use]:
    """For each of `named_paths`, and for the whole words."""
    uses: dict[str, Use] = {}
    for name, use in _uses(text, is_substituted=False, depth=0):
        uses[name] = max(use, uses.get(name, use))
    return {name: by_its_looks(name) for name in named_paths(text)} | uses


@dataclass
class _Command:
    """`others` are its redirections, remarks and tests. `end` is the token after it."""

    is_substituted: bool
    words: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    end: str = ""

    @property
    def call(self) -> list[str]:
        is_before = map(BEFORE_A_PROGRAM.fullmatch, self.words)
        start = next((index for index, found in enumerate(is_before) if not found), len(self.words))
        return self.words[start:]

    @property
    def program(self) -> str:
        return os.path.basename(next(iter(self.call), ""))


def _commands(text: str, is_substituted: bool) -> list[_Command]:
    commands = [command := _Command(is_substituted)]
    outer: list[_Command] = []
    is_in_backquotes = False
    for token in SHELL_TOKEN.finditer(text.replace("\\\n", " ").replace("||", ";")):
        kind, spelling = token.lastgroup, token[0]
        is_in_backquotes ^= spelling == "`"
        if kind == "word":
            command.words.append(spelling)
        elif kind == "skipped":
            command.others.append(spelling)
        elif kind == "opening" or (spelling == "`" and is_in_backquotes):
            outer.append(command)
            # What a group prints may go anywhere too.
            commands.append(command := _Command(is_substituted=True))
        elif spelling in ")`" and outer:
            command = outer.pop()
        else:
            command.end = spelling
            commands.append(command := _Command(command.is_substituted))
    return commands


def _uses(text: str, is_substituted: bool, depth: int) -> Iterator[tuple[str, Use]]:
    commands = _commands(text, is_substituted) if depth < _DEEPEST else []
    readers = (one for one in commands if one.program not in (*_READ_NOTHING, "tee"))
    operands = {unquoted(word) for command in readers for word in command.call[1:]}
    operands |= {target for command in commands for target in _redirected(command, "<")}
    for command, following in zip(commands, [*commands[1:], None], strict=False):
        is_piped = command.end == "|" and not (following and following.program == "tee")
        is_saved_for_later = not operands.isdisjoint(_redirected(command, ">"))
        is_passed_on = command.is_substituted or is_piped or is_saved_for_later
        yield from _uses_of_words(command, is_passed_on, depth)
        for other in command.others:
            yield from _uses_of_other(other)
        for word in (*command.words, *command.others):
            for inner in SUBSTITUTION.findall(word) if word[0] not in "#'" else ():
                yield from _uses("".join(inner), is_substituted=True, depth=depth + 1)


def _redirected(command: _Command, sign: str) -> list[str]:
    found = (other for other in command.others if other.lstrip("12&").startswith(sign))
    return [unquoted(other.lstrip("12&").lstrip("<>| \t")) for other in found]


def _uses_of_other(text: str) -> Iterator[tuple[str, Use]]:
    for name in named_paths(text):
        if text.startswith(("#", "[[")):
            yield name, Use.NONE
        elif text.startswith("<") and not text.startswith("<<"):
            yield name, Use.SURE
        else:
            yield name, by_its_looks(name)


def _uses_of_words(command: _Command, is_passed_on: bool, depth: int) -> Iterator[tuple[str, Use]]:
    program, first = command.program, len(command.words) - len(command.call)
    for index, word in enumerate(command.words):
        whole = unquoted(word).removeprefix(ROOT)
        if program in _RUN_THEIR_WORDS and " " in whole:
            yield from _uses(whole, command.is_substituted, depth + 1)
            continue
        is_last = index == len(command.words) - 1 > first
        for name in {whole, *named_paths(word)}:
            if index < first:
                yield name, by_its_looks(name)
            elif index == first:
                yield name, Use.SURE if _LOOKS_LIKE_A_PATH.search(name) else Use.NONE
            elif is_last and program in _WRITE_TO_THE_LAST and "-t" not in command.words:
                yield name, Use.NONE
            else:
                yield name, _as_operand(name, word, program, is_passed_on, command.is_substituted)


def _as_operand(name: str, word: str, program: str, is_passed_on: bool, is_value: bool) -> Use:
    looks, whole = by_its_looks(name), unquoted(word)
    if program in _READ_NOTHING:
        return Use.NONE
    if program in _PRINT_NAMES:
        return Use.LIKELY if is_passed_on else Use.NONE
    if program in _PRINT_THEIR_WORDS:
        return Use.LIKELY if is_value or (is_passed_on and looks is Use.SURE) else Use.NONE
    if GLOB.search(name) and word[0] in "'\"" and word[-1] == word[0]:
        # The shell leaves it alone, so it may be a pattern for text.
        return Use.LIKELY
    if name == whole and _READ_THEIR_WORDS.fullmatch(program):
        return Use.SURE
    is_prose = (
        " " in whole and name != whole and not re.search(rf"""['"]{re.escape(name)}""", whole)
    )
    return Use.NONE if is_prose and looks is Use.LIKELY else looks
