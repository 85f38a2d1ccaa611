"""Finds the programs that shell text and source code call, without running them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import dropwhile

from condorctl_core.model.task import ROOT
from condorctl_core.text import frozen

Call = tuple[str, ...]

CODE = re.compile(r".*\.(py|sh|bash|r|rmd|jl|pl|awk)", re.IGNORECASE | re.DOTALL)

_WORD = r"""(?:[^\s;|&<>()`'"\\$]|\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$(?!\())+"""
_TOKEN = re.compile(
    r"(?P<skipped>\#[^\n]*|\$?\(\([^\n]*?\)\)|\[\[ [^\n]*? \]\]|\w+\+?=\([^()]*\)|\d*[<>]&[\d-]+"
    rf"|(?:\d*|&)[<>]+\|?[ \t]*{_WORD})|(?P<opening>[$<>]?\()|(?P<end>\|\||[;|&\n)`])"
    rf"|(?P<word>{_WORD})",
    re.DOTALL,
)
_HERE_DOCUMENT = re.compile(r"""(<<-?[ \t]*['"]?(\w+)\b[^\n]*\n)(?:[^\n]*\n)*?[ \t]*\2$""", re.M)
SUBSTITUTION = re.compile(r"(?<!\\)(?:\$\((?!\()(.*)\)|`(.*)`)", re.DOTALL)
_QUOTING = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)""", re.DOTALL)
_BEFORE_A_PROGRAM = re.compile(r"if|then|el(se|if)|do|while|until|[!{]|\w+\+?=.*", re.DOTALL)
_WRAPPER = re.compile(r"(/usr)?(/bin/)?(env|exec|nice|nohup|parallel|stdbuf|time|timeout|xargs)")
_WRAPPERS_OWN = re.compile(r"-.*|[\d.]+[smhd]?|\w+=.*|[{%@$].*", re.DOTALL)
_OR_NOTHING = re.compile(r"\|\|\s*(true|:)")
_KEEPS_OUTPUT = re.compile(r"[1&]?>+(?![>&]| */dev/null)")
_SHELL = re.compile(r"(/usr)?(/bin/)?(ba)?sh")
_NAME = re.compile(r"(?<![\w./$-])\w[\w.+-]*(?![\w./=+-])")
_COMMENT_LINE = re.compile(r"^[ \t]*#(?!!).*", re.MULTILINE)
VARIABLE = re.compile(r"\$\{?(\w+)")
_ASSIGNED_PATH = re.compile(r"""\w=["']?([^\s"';:=]*/bin(?:/[\w.+-]+)?)(?![^\s"';:)])""")

_STARTING = r"\b(?:shell|system2?|popen|Popen|check_call|check_output|subprocess\.\w+|which)\("
_STARTED_TEXT = re.compile(
    _STARTING + r"""\s*(?:\[|paste0?\(|sprintf\()?\s*[rf]*("{3}|'{3}|["'])(.*?)\1""", re.DOTALL
)
_STARTS_A_PROCESS = re.compile(rf"{_STARTING}|\b(subprocess|pexpect|plumbum|os\.(exec|spawn)\w+)\b")
_FIRST_IN_A_STRING = re.compile(r"""["']\s*(\w[\w.+-]*)[\s"']""")
_SHEBANG = re.compile(r"#! *(.*)")
_DEEPEST = 5

_R_LOADING = re.compile(
    r"\b(?:library|require|(?:require|load|attach)Namespace|p_load|importr)\(([^()]*)"
)
_R_NAMESPACE = re.compile(r"""([A-Za-z][\w.]*):::?[\w.`]|\bpackage *= *\\?["']([\w.]+)""")
_R_NAME = re.compile(r"[A-Za-z][\w.]*")
_R_QUOTED_NAME = re.compile(r"""["']([A-Za-z][\w.]*)\\?["']""")
_R_LOADS_BY_VALUE = re.compile(r"character\.only|\b(library|require(Namespace)?) *[,)]")

# The shell's own words and coreutils. Nodes have these, even if an environment has them too.
ON_EVERY_NODE = frozenset(
    """: [ alias arch b2sum base32 base64 basename bash bg break cat cd chgrp chmod chown cksum comm
    command continue cp csplit cut date dd df dir dirname done du echo env esac exit expand export
    expr factor false fg fi fmt fold for groups hash head id install join kill link ln local ls
    md5sum mkdir mkfifo mktemp mv nice nl nohup nproc numfmt od paste pr printenv printf pwd read
    readlink realpath return rm rmdir seq set sh sha1sum sha224sum sha256sum sha384sum sha512sum
    shift shopt shred shuf sleep sort split stat stdbuf sum sync tac tail tee test time timeout
    touch tr true truncate tsort tty type ulimit umask uname unexpand uniq unlink unset wait wc
    whoami yes }""".split()  # noqa: SIM905
)
# The smallest installations of Linux have these, and GPU nodes the last.
_BASIC = re.compile(
    r"[gm]?awk|cmp|diff|[efrz]?grep|find|flock|free|getent|getopt|g(un)?zip|hostname|lscpu|more|ps"
    r"|rev|sed|setsid|tar|taskset|which|xargs|zcat|condor_\w+|nvidia-smi"
)

# In place of a package's name.
ALL = "all"


@dataclass(frozen=True, slots=True)
class Packages:
    """What is known of a job's packages besides its imports, by their names.

    The user has `asked` for some, and has left out the `refused`. Jobs have met the stand-ins of
    the `learned`, in this order. `in_r` are words that may name R packages in its texts.
    The modules in `supplied` reach it in another way.
    """

    asked: frozenset[str] = frozenset()
    refused: frozenset[str] = frozenset()
    learned: tuple[str, ...] = ()
    in_r: frozenset[str] = frozenset()
    supplied: frozenset[str] = frozenset()

    def __or__(self, other: "Packages") -> "Packages":
        if other == Packages():
            return self
        return Packages(
            self.asked | other.asked,
            self.refused | other.refused,
            tuple(dict.fromkeys(self.learned + other.learned)),
            self.in_r | other.in_r,
            self.supplied | other.supplied,
        )

    @property
    def wanted(self) -> list[str]:
        return [*sorted(self.asked), *(name for name in self.learned if name not in self.refused)]

    def before_learning(self) -> Iterator["Packages"]:
        """A job that had fewer, and met no stand-in, has the same result."""
        for count in reversed(range(len(self.learned))):
            yield replace(self, learned=self.learned[:count])


@dataclass(frozen=True, slots=True)
class Uses:
    """`calls` are sure to be commands. `words` may name programs too, or be anything else.

    `assigned` are the programs and the folders of programs that are put into variables, by their
    paths, and `variables` are those that are read.
    """

    calls: tuple[Call, ...] = ()
    words: frozenset[str] = frozenset()
    modules: frozenset[str] = frozenset()
    starts_processes: bool = False
    assigned: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()
    packages: Packages = Packages()

    def __or__(self, other: "Uses") -> "Uses":
        if other == Uses():
            # Each waiting job keeps its own, and even an empty set takes 200 bytes.
            return self
        return Uses(
            self.calls + other.calls,
            self.words | other.words,
            self.modules | other.modules,
            self.starts_processes or other.starts_processes,
            self.assigned | other.assigned,
            self.variables | other.variables,
            self.packages | other.packages,
        )


@dataclass(slots=True)
class SimpleCommand:
    """Its `words` keep their quotes. `others` are its redirections, remarks and tests.

    `end` is the token between it and the `following` one. What it prints may become another's
    arguments if it `is_substituted`. It is no `call` if it is a function's name or a pattern.
    """

    is_substituted: bool
    words: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    end: str = ""
    following: "SimpleCommand | None" = None
    is_call: bool = True

    @property
    def call(self) -> list[str]:
        """From its program on."""
        return list(dropwhile(_BEFORE_A_PROGRAM.fullmatch, self.words))

    def substitutions(self) -> Iterator[str]:
        """The commands that lie within its quotes and redirections."""
        for word in *self.words, *self.others:
            if word[0] not in "#'":
                yield from map("".join, SUBSTITUTION.findall(word))

    def redirected(self, sign: str) -> list[str]:
        others = [other.lstrip("12&") for other in self.others]
        return [unquoted(other.lstrip("<>| \t")) for other in others if other.startswith(sign)]


def simple_commands(text: str, is_substituted: bool = False) -> list[SimpleCommand]:
    """In the order in which they run. `$_` stands for what a substitution gives."""
    commands, command = [], SimpleCommand(is_substituted)
    outer: list[SimpleCommand] = []
    is_in_backquotes = False
    for token in _TOKEN.finditer(text.replace("\\\n", " ")):
        kind, spelling = token.lastgroup, token[0]
        is_in_backquotes ^= spelling == "`"
        if kind == "word":
            command.words.append(spelling)
        elif kind == "skipped":
            command.others.append(spelling)
        elif kind == "opening" or (spelling == "`" and is_in_backquotes):
            if spelling == "(" and command.words:
                command.is_call = False
                commands.append(command)
                command = SimpleCommand(command.is_substituted)
            elif spelling != "(" and not "".join(command.words[-1:]).endswith("="):
                command.words.append("$_")
            outer.append(command)
            # What a group prints may go anywhere too.
            command = SimpleCommand(is_substituted=True)
        elif spelling in ")`" and outer:
            commands.append(command)
            command = outer.pop()
        else:
            command.end, command.is_call = spelling, spelling != ")"
            command.following = SimpleCommand(command.is_substituted)
            commands.append(command)
            command = command.following
    return [*commands, command, *reversed(outer)]


def is_basic(program: str) -> bool:
    return program in ON_EVERY_NODE or bool(_BASIC.fullmatch(program))


def as_told(packages: Iterable[str], left_out: Iterable[str]) -> Uses:
    """By the user. To leave out a folder such as `wandb` says nothing of that package."""
    refused = (name for name in left_out if not ("/" in name or os.path.lexists(name)))
    return Uses(packages=Packages(frozen(packages), frozen(refused)))


def in_r_code(text: str) -> Uses:
    """The packages that it loads, in a text of any language."""
    arguments = _R_LOADING.findall(text)
    names = _R_NAME.findall(" ".join(arguments))
    if "::" in text or "package" in text:
        names += map("".join, _R_NAMESPACE.findall(text))
    if _R_LOADS_BY_VALUE.search(text):
        names += _R_QUOTED_NAME.findall(text)
    return Uses(packages=Packages(in_r=frozen(names))) if names else Uses()


def as_calls(programs: Iterable[str]) -> Uses:
    return Uses(tuple((name,) for name in programs))


def in_shell(text: str) -> Uses:
    text = text.replace(ROOT, "")
    return Uses(
        tuple(calls_in(text)),
        names_in_shell(text),
        assigned=frozen(_ASSIGNED_PATH.findall(text)),
        variables=frozen(VARIABLE.findall(text)),
        packages=in_r_code(text).packages,
    )


def names_in_shell(text: str) -> frozenset[str]:
    """All words that could be a program."""
    return frozenset(_NAME.findall(_COMMENT_LINE.sub("", text)))


def optional_programs(text: str) -> frozenset[str]:
    """Those that it only calls as `program || true`, without keeping what they print."""
    return _optional_programs(text) if _OR_NOTHING.search(text) else frozenset()


@lru_cache(maxsize=256)
def _optional_programs(text: str) -> frozenset[str]:
    optional, needed = set(), set()
    for command in simple_commands(text):
        fallback = command.following.call if command.following and command.end == "||" else []
        kept = (other for other in command.others if _KEEPS_OUTPUT.match(other))
        if fallback in (["true"], [":"]) and not (command.is_substituted or any(kept)):
            optional.update(command.call[:1])
        else:
            needed.update(command.call[:1])
        needed.update(call[0] for inner in command.substitutions() for call in calls_in(inner))
    return frozenset(optional - needed)


@lru_cache(maxsize=256)
def in_source(text: str) -> Uses:
    """For Python, R and their like."""
    if not _STARTS_A_PROCESS.search(text):
        return in_r_code(text)
    calls = (call for _, command in _STARTED_TEXT.findall(text) for call in calls_in(command))
    words = frozenset(_FIRST_IN_A_STRING.findall(text))
    return Uses(tuple(calls), words, starts_processes=True) | in_r_code(text)


@lru_cache(maxsize=256)
def in_script(name: str, text: str) -> Uses:
    """For a file that a command names."""
    first_line = "".join(_SHEBANG.findall(text.partition("\n")[0]))
    is_shell = name.endswith((".sh", ".bash")) or re.search(r"\b(ba)?sh\b", first_line)
    interpreter = in_shell(first_line) if "/env " in first_line else Uses()
    return interpreter | (in_shell(text) if is_shell else in_source(text))


def calls_in(text: str, depth: int = 0) -> Iterator[Call]:
    """Each simple command as its words, without quotes. A wrapped one follows its wrapper."""
    if depth > _DEEPEST:
        return
    for command in simple_commands(_HERE_DOCUMENT.sub(r"\1", text.replace("\\\n", " "))):
        for inner in command.substitutions():
            yield from calls_in(inner, depth + 1)
        if command.is_call:
            yield from _unwrapped(map(unquoted, command.words), depth)


def unquoted(word: str) -> str:
    return _QUOTING.sub(lambda found: found[1] or found[2] or found[3] or "", word)


def _unwrapped(words: Iterable[str], depth: int) -> Iterator[Call]:
    call = tuple(dropwhile(_BEFORE_A_PROGRAM.fullmatch, words))
    if not call or depth > _DEEPEST:
        return
    yield call
    program, *arguments = call
    if _WRAPPER.fullmatch(program):
        wrapped = list(dropwhile(_WRAPPERS_OWN.fullmatch, arguments))
        is_one_text = bool(wrapped) and " " in wrapped[0]
        yield from (
            calls_in(wrapped[0], depth + 1) if is_one_text else _unwrapped(wrapped, depth + 1)
        )
    elif _SHELL.fullmatch(program) and "-c" in arguments[:-1]:
        yield from calls_in(arguments[arguments.index("-c") + 1], depth + 1)
    elif program == "find" and "-exec" in arguments:
        yield from _unwrapped(arguments[arguments.index("-exec") + 1 :], depth + 1)
