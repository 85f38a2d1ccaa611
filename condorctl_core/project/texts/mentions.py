"""How a command or a script speaks of the names in it. Only text is looked at here."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache

from condorctl_core.laptop import slashed
from condorctl_core.model.task import ROOT
from condorctl_core.software.texts.commands import (
    SUBSTITUTION,
    VARIABLE,
    SimpleCommand,
    simple_commands,
    unquoted,
)

LONGEST_NAME = 1024
QUOTED = re.compile(r"""(>\s*)?(?:"([^"\n]+)"|'([^'\n]+)')""")
# Not a lone `*`, which is more often a product or a pattern for `find`.
GLOB = re.compile(r"[*?].*[./]|[./].*[*?]")

_WORD = re.compile(r"""(>\s*)?([^\s=,:;|&<>(){}\[\]'"`]+)""")
_LOOKS_LIKE_A_PATH = re.compile(r"/|[^.]\.\w")
_READ_NOTHING = frozenset(
    {"rm", "unlink", "rmdir", "mkdir", "touch", "chmod", "test", "[", ":", "true"}
)
_PRINT_THEIR_WORDS = frozenset({"echo", "printf"})
_PRINT_NAMES = frozenset({"ls", "stat", "du", "tree", "basename", "dirname", "realpath"})
_READ_THEIR_WORDS = re.compile(
    r"z?cat|head|tail|wc|sort|uniq|cut|paste|join|comm|cmp|diff|cp|source|\.|(md5|sha\d+)sum"
)
_WRITE_TO_THE_LAST = frozenset({"cp", "mv", "ln", "rsync"})
_RUN_THEIR_WORDS = frozenset({"bash", "sh", "eval", "parallel", "xargs"})
_TAKE_A_PATTERN = frozenset({"grep", "egrep", "zgrep", "rg", "sed", "awk"})
# What these are given through a pipe is not opened as a file.
_ONLY_COUNT_OR_SAVE = frozenset({"tee", "wc"})
_DEEPEST = 5

_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?<!\S)#[^\n]*""")
_DOCSTRING = re.compile(r"""(\A|:)\s*r?("{3}|'{3}).*?\2""", re.DOTALL)
_MESSAGE = re.compile(r"""\b(?:print|write|info|warning|debug|error)\(\s*f?("[^"\n]*"|'[^'\n]*')""")


class Use(IntEnum):
    """How surely a name stands for files that the job reads."""

    NONE = 0
    LIKELY = 1
    SURE = 2


@dataclass(frozen=True)
class ParamText:
    """`param` is its name, if it has one. `keys` lead to the text through dictionaries."""

    text: str
    position: int
    param: str | None
    keys: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        """Equal for the counterparts in a rule's other jobs, and for all items of a list."""
        return "/".join([self.param or str(self.position), *self.keys])


@lru_cache(maxsize=256)
def named_paths(text: str) -> tuple[str, ...]:
    """Every piece of a command or message that could be a path to read, once."""
    pieces = QUOTED.findall(text) + _WORD.findall(text)
    names = ("".join(found).removeprefix(ROOT) for redirected, *found in pieces if not redirected)
    possible = (one for one in dict.fromkeys(names) if len(one) < LONGEST_NAME and "\0" not in one)
    return tuple(filter(slashed.means_the_same, possible))


def by_its_looks(name: str) -> Use:
    """A bare word may be a file, but as well a mode, a subcommand or a sample's name."""
    return Use.SURE if _LOOKS_LIKE_A_PATH.search(name) else Use.LIKELY


@lru_cache(maxsize=256)
def uses_in_source(text: str) -> Mapping[str, Use]:
    """For each of `named_paths` in Python, R and their like."""
    code = _MESSAGE.sub(_without_prose, without_remarks(text))
    return dict.fromkeys(named_paths(text), Use.NONE) | {
        name: by_its_looks(name) for name in named_paths(code)
    }


def _without_prose(message: re.Match[str]) -> str:
    """One word may be a name for another program to open. An f-string may hold code."""
    return "" if " " in message[1] and "(" not in message[1] else message[0]


def is_message(text: str, source: str) -> bool:
    """Whether the code only prints this string, or a longer one that it is a part of."""
    places = source.count(text) if " " in text else 0
    return places > 0 and places == sum(one.count(text) for one in _MESSAGE.findall(source))


def without_remarks(source: str) -> str:
    return _DOCSTRING.sub(r"\1", _COMMENT.sub(r"\1", source))


@lru_cache(maxsize=64)
def uses_in_shell(text: str) -> Mapping[str, Use]:
    """For each of `named_paths`, and for the whole words."""
    uses: dict[str, Use] = {}
    for name, use in _uses(text, is_substituted=False, depth=0):
        uses[name] = max(use, uses.get(name, use))
    return {name: by_its_looks(name) for name in named_paths(text)} | uses


@dataclass(frozen=True)
class _Command:
    """What it prints may become another's arguments if it `is_substituted`, and may be read by
    another if it `is_passed_on`. Its `call` are its `words` from the program on."""

    words: tuple[str, ...]
    call: tuple[str, ...]
    others: tuple[str, ...]
    substitutions: tuple[str, ...]
    has_stdin: bool
    is_substituted: bool
    is_passed_on: bool

    @property
    def program(self) -> str:
        return _program(self.call)

    @cached_property
    def reads_nothing(self) -> bool:
        return _reads_nothing(self.call)

    @property
    def variables(self) -> set[str]:
        return set(VARIABLE.findall(" ".join([*self.words, *self.others])))

    def may_open_its_words(self) -> bool:
        if any(map(SUBSTITUTION.search, self.words)) or self.has_stdin:
            return True
        if self.program in _PRINT_NAMES | _PRINT_THEIR_WORDS:
            return self.is_passed_on
        return not self.reads_nothing


def _program(call: Sequence[str]) -> str:
    return os.path.basename(call[0]) if call else ""


def _reads_nothing(call: Sequence[str]) -> bool:
    is_deleting = _program(call) == "find" and "-delete" in call and "-exec" not in call
    return is_deleting or _program(call) in _READ_NOTHING


def _uses(text: str, is_substituted: bool, depth: int) -> Iterator[tuple[str, Use]]:
    if depth >= _DEEPEST:
        return
    commands = list(_follow_what_is_printed(simple_commands(text, is_substituted)))
    assignments, idle = list(map(_set_variables, commands)), set[str]()
    if any(assignments):
        opened = {name for one in commands if one.may_open_its_words() for name in one.variables}
        idle = {name for command in commands for name in command.variables} - opened
    for command, assigned in zip(commands, assignments, strict=True):
        yield from _uses_of(command, bool(assigned) and assigned <= idle, depth)


@lru_cache(maxsize=1024)
def _uses_of(command: _Command, is_idle: bool, depth: int) -> list[tuple[str, Use]]:
    uses = [(name, Use.NONE if is_idle else use) for name, use in _uses_of_words(command, depth)]
    for other in command.others:
        uses += _uses_of_other(other)
    for inner in command.substitutions:
        uses += _uses(inner, is_substituted=True, depth=depth + 1)
    return uses


def _follow_what_is_printed(commands: list[SimpleCommand]) -> Iterator[_Command]:
    calls = [tuple(command.call) for command in commands]
    read = {target for command in commands for target in command.redirected("<")}
    for call in calls:
        if not (_reads_nothing(call) or _program(call) == "tee"):
            read.update(name for word in call[1:] for name in named_paths(word))
    for command, call in zip(commands, calls, strict=True):
        following = command.following if command.end == "|" else None
        receiver = _program(following.call) if following else None
        is_substituted = command.is_substituted or receiver in _RUN_THEIR_WORDS
        is_piped = receiver is not None and receiver not in _ONLY_COUNT_OR_SAVE
        is_read_later = not read.isdisjoint(command.redirected(">"))
        yield _Command(
            words=tuple(command.words),
            call=call,
            others=tuple(command.others),
            substitutions=tuple(command.substitutions()),
            has_stdin=bool(command.redirected("<")),
            is_substituted=is_substituted,
            is_passed_on=is_substituted or is_piped or is_read_later,
        )


def _set_variables(command: _Command) -> set[str]:
    """Of a command that does nothing else."""
    if command.program == "for":
        return set(command.call[1:2])
    return (
        set() if command.call else {word.partition("=")[0] for word in command.words if "=" in word}
    )


def _uses_of_other(text: str) -> Iterator[tuple[str, Use]]:
    for name in named_paths(text):
        if text.startswith(("#", "[[")):
            yield name, Use.NONE
        elif text.startswith("<") and not text.startswith("<<"):
            yield name, Use.SURE
        else:
            yield name, by_its_looks(name)


def _uses_of_words(command: _Command, depth: int) -> Iterator[tuple[str, Use]]:
    first = len(command.words) - len(command.call)
    program, unread = command.program, _unread_word(command)
    for index, word in enumerate(command.words):
        whole = unquoted(word).removeprefix(ROOT)
        if program in _RUN_THEIR_WORDS and " " in whole:
            yield from _uses(whole, command.is_substituted, depth + 1)
            continue
        for name in {whole, *named_paths(word)}:
            if index < first:
                yield name, by_its_looks(name)
            elif index == first:
                yield name, Use.SURE if _LOOKS_LIKE_A_PATH.search(name) else Use.NONE
            elif index == unread:
                yield name, Use.NONE
            else:
                yield name, _as_operand(name, word, program, command)


def _unread_word(command: _Command) -> int | None:
    """The position of a destination, or of a pattern for text."""
    program, words = command.program, command.words
    operands = [word for word in command.call[1:] if not word.startswith("-")]
    if program in _WRITE_TO_THE_LAST and len(operands) > 1 and "-t" not in words:
        return len(words) - 1
    takes_a_file = any(re.match(r"-\w*f|--file", word) for word in words)
    if program in _TAKE_A_PATTERN and operands and not takes_a_file:
        is_one_word = re.fullmatch(r"[\w.*-]+", unquoted(operands[0]))
        return words.index(operands[0]) if is_one_word else None
    return None


def _as_operand(name: str, word: str, program: str, command: _Command) -> Use:
    looks, whole = by_its_looks(name), unquoted(word)
    if command.reads_nothing:
        return Use.NONE
    if program in _PRINT_NAMES:
        return Use.LIKELY if command.is_passed_on else Use.NONE
    if program in _PRINT_THEIR_WORDS:
        is_a_path = command.is_substituted or (command.is_passed_on and looks is Use.SURE)
        return Use.LIKELY if is_a_path else Use.NONE
    if GLOB.search(name) and word[0] in "'\"" and word[-1] == word[0]:
        # The shell leaves it alone, so it may be a pattern for text.
        return Use.LIKELY
    if name == whole and _READ_THEIR_WORDS.fullmatch(program):
        return Use.SURE
    is_quoted_within = re.search(rf"""['"]{re.escape(name)}""", whole) if " " in whole else True
    is_prose = name != whole and not is_quoted_within
    return Use.NONE if is_prose and looks is Use.LIKELY else looks
