"""`{name}` and `{name:03d}` in what a user typed.

Other text in braces stays, since JSON and awk programs are ordinary arguments.
"""

import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal

from condorctl_core.errors import TaskError
from condorctl_core.laptop import slashed
from condorctl_core.text import printable

Values = Mapping[str, str]

_BRACES = re.compile(r"\{([^{}\n]{1,200})\}")
# Python's formats, but for those that may as well be a mapping or the shell's: `{lr:0.1}`,
# `{n: 3}`, `${n:-0}`. A mistyped one, such as `%03d` or `03i`, counts, so that it is refused.
_FIELD = re.compile(
    r"""(?P<name>[^!:]+) (?:!(?P<conversion>[rsa]))? (?::(?P<format>
        (?:.?[<>^]|.=)? [+%]? z? \#? \d{0,3} [,_]? (?:\.\d{1,3})? [bdeEfFgGnosxX%]
        | (?P<padding>.?[<>^]\d{1,3}) (?:\.\d{1,3})?
        | [+%]? (?:0\d{1,3} (?:\.\d{1,3})? | \.\d{1,3}) [a-zA-Z]?
        | [,_q]
    ))?""",
    re.VERBOSE,
)
_WHOLE_NUMBER_TYPES = tuple("bdoxX")
_NUMBER = re.compile(r"[-+]?(\d{1,300}\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.IGNORECASE | re.ASCII)


def names_in(texts: Iterable[str]) -> set[str]:
    return {_name(field) for text in texts for field in _BRACES.findall(text)}


def is_number(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value))


def with_formats(texts: Iterable[str]) -> list[str]:
    """The texts that not every value fits."""
    return [text for text in texts if any(_name(one) != one for one in _BRACES.findall(text))]


def fill(text: str, values: Values) -> str:
    def filled(braces: re.Match[str]) -> str:
        if braces[1] in values:
            return values[braces[1]]
        field = _FIELD.fullmatch(braces[1])
        if field and field["name"] in values:
            return _formatted(values[field["name"]], field)
        return braces[0]

    return _BRACES.sub(filled, text)


def fill_paths(texts: Iterable[str], values: Values) -> list[str]:
    """An empty cell names no file. `reads/{mate}` must not become the whole folder."""
    paths = []
    for text in map(slashed.of, texts):
        last = text.rstrip("/").rpartition("/")[2]
        if last and not fill(last, values):
            continue
        path = slashed.of(fill(text, values))
        if path.startswith("/") and not fill(text.partition("/")[0] or "/", values):
            raise TaskError(
                f"An empty cell makes {printable(text)} into {printable(path)}. Fill it in, with "
                "a dot for the current folder."
            )
        paths.append(path)
    return paths


def _name(text: str) -> str:
    field = _FIELD.fullmatch(text)
    return field["name"] if field else text


def _formatted(value: str, field: re.Match[str]) -> str:
    spec = field["format"] or ""
    if field["conversion"]:
        value = {"r": repr, "s": str, "a": ascii}[field["conversion"]](value)
    if spec == "q":
        return shlex.quote(value)
    if not value:
        return ""
    with suppress(ValueError, OverflowError):
        if field["conversion"] or field["padding"] or spec.endswith("s"):
            return format(value, spec)
        return format(_number(value, is_whole=spec.endswith(_WHOLE_NUMBER_TYPES)), spec)
    raise TaskError(
        f"{{{printable(field[0])}}} cannot format {printable(repr(value[:60]))}. Correct the value "
        "or the format: 03d is for whole numbers, .2f for any number, and .5s for text."
    )


def _number(text: str, is_whole: bool) -> int | float:
    """A spreadsheet may save 7 as 7.0."""
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    number = Decimal(text)
    if number == int(number) and (is_whole or text.lstrip("+-").isdigit()):
        return int(number)
    return float(number)
