"""Which files of an imported package a job is sure to need. One may hold the user's data too."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache

from condorctl_core.laptop.files import text_of
from condorctl_core.project.sharing import Sharing
from condorctl_core.project.texts.habits import Habit, habits_in
from condorctl_core.project.texts.mentions import Use

MODULE = re.compile(r".*\.(py[id]?|so)", re.DOTALL)


@lru_cache(maxsize=64)
def uses_of(
    files: tuple[str, ...], sources: tuple[str, ...] | None, sharing: Sharing
) -> Mapping[str, Use]:
    """An edit during the run can only cost a second try.

    `sources` are the texts that import them. With None they are installed, and any module that
    git does not ignore may be where a program starts.
    """
    ignored = sharing.ignored_among(files)
    modules = (path for path in files if MODULE.fullmatch(path) and path not in ignored)
    sure = [path for path in modules if sources is None or sharing.is_shared(path)]
    uses = dict.fromkeys(sure, Use.SURE)
    texts = [*(sources or ()), *(text_of(path) for path in sure if path.endswith(".py"))]
    while named := _named_in(texts, [path for path in files if path not in uses]):
        uses |= dict.fromkeys(named, Use.SURE)
        texts = [text_of(path) for path in named if path.endswith(".py")]
    return {path: uses.get(path, Use.NONE if path in ignored else Use.LIKELY) for path in files}


@lru_cache(maxsize=64)
def habits_of(modules: tuple[str, ...]) -> Habit:
    found = Habit.NONE
    for source in (text_of(path) for path in modules if path.endswith(".py")):
        found |= habits_in(source, is_shell=False) & (Habit.APPENDS | Habit.TESTS_NAMES)
        # In this much code, `stat` or `du` is mostly a variable.
        if "getsize(" in source or ".st_size" in source:
            found |= Habit.MEASURES
    return found


def _named_in(texts: list[str], files: list[str]) -> list[str]:
    words = set[str]().union(*map(_words, texts)) if files else set()
    imported = {"__init__", "__main__"}.union(*map(_imported_words, texts)) if files else set()

    def is_named(name: str) -> bool:
        return name.partition(".")[0] in imported if MODULE.fullmatch(name) else name in words

    return [path for path in files if is_named(os.path.basename(path))]


def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[\w.+-]+", text))


def _imported_words(text: str) -> frozenset[str]:
    statements = re.findall(r"(?:\bfrom +[\w.]+ +)?\bimport\w*(?:\s*\([^)]*\)|.*)", text)
    return frozenset(re.findall(r"\w+", " ".join(statements)))
