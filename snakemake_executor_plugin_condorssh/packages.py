"""Which files of an imported package a job is sure to need. One may hold the user's data too."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from snakemake_executor_plugin_condorssh.mentions import Use
from snakemake_executor_plugin_condorssh.view.sharing import Sharing

MODULE = re.compile(r".*\.(py[id]?|so)", re.DOTALL)


def uses_of(files: list[str], sources: Iterable[str], sharing: Sharing) -> dict[str, Use]:
    """`sources` are the texts that import them."""
    ignored = sharing.ignored_among(files)
    uses = {path: Use.SURE for path in files if MODULE.fullmatch(path) and path not in ignored}
    texts = [*sources, *(_text(path) for path in uses if path.endswith(".py"))]
    doubtful = [path for path in files if path not in uses]
    while named := [path for path in doubtful if _is_named(path, texts)]:
        uses |= dict.fromkeys(named, Use.SURE)
        doubtful = [path for path in doubtful if path not in uses]
        texts = [_text(path) for path in named if path.endswith(".py")]
    return uses | {path: Use.NONE if path in ignored else Use.LIKELY for path in doubtful}


def _is_named(path: str, texts: list[str]) -> bool:
    name = os.path.basename(path)
    if not MODULE.fullmatch(name):
        return any(name in _words(text) for text in texts)
    stem = name.partition(".")[0]
    if stem in ("__init__", "__main__"):
        return True
    return any(stem in _imported_words(text) for text in texts)


@lru_cache(maxsize=4096)
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[\w.+-]+", text))


@lru_cache(maxsize=4096)
def _imported_words(text: str) -> frozenset[str]:
    statements = re.findall(r"(?:\bfrom +[\w.]+ +)?\bimport\w*(?:\s*\([^)]*\)|.*)", text)
    return frozenset(re.findall(r"\w+", " ".join(statements)))


@lru_cache(maxsize=4096)
def _text(path: str) -> str:
    """An edit during the run can only cost a second try."""
    return Path(path).read_text(errors="replace") if os.access(path, os.R_OK) else ""
