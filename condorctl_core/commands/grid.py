"""`--grid NAME=A,B`: a sweep over every combination of values."""

import csv
import itertools
import logging
import math
from collections.abc import Collection, Sequence

from condorctl_core.commands.placeholders import Values, names_in
from condorctl_core.commands.sweep import check_count
from condorctl_core.errors import TaskError
from condorctl_core.text import printable

_log = logging.getLogger(__name__)


def points(axes: Sequence[str], used: Collection[str], arguments: Sequence[str]) -> list[Values]:
    """The last axis changes fastest. `used` are the names that stand in braces somewhere."""
    values: dict[str, list[str]] = {}
    for axis in axes:
        name, axis_values = _axis(axis)
        if name in values:
            raise TaskError(f"--grid has {name!r} twice. Write all its values in one, as A,B,C.")
        if name not in used:
            raise TaskError(
                f"Nothing uses {name!r} of --grid, so the jobs would not differ by it. Pass it to "
                f"the script, as with `-- --{printable(name)} '{{{printable(name)}}}'`."
            )
        if len(axis_values) == 1:
            _check_for_strays(name, arguments)
            advice = "Separate several with commas, and no spaces."
            _log.warning("--grid has only one value for %r, %r. %s", name, axis_values[0], advice)
        values[name] = axis_values
    check_count(math.prod(map(len, values.values())))
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


def _axis(axis: str) -> tuple[str, list[str]]:
    name, _, listed = (part.strip() for part in axis.partition("="))
    shown = f"--grid {printable(axis[:200])}"
    try:
        values = [cell.strip() for cell in next(csv.reader([listed], skipinitialspace=True))]
    except csv.Error:
        values = []
    if not (name and values and all(values)):
        raise TaskError(f"{shown} lacks a name or a value. Write it like lr=0.1,0.01, unspaced.")
    if name == "index":
        raise TaskError(f"{shown}: `index` is each job's number. Choose another name.")
    is_split = any(one.count(a) != one.count(b) for one in values for a, b in ("[]", "()", "{}"))
    if is_split and '"' not in listed:
        raise TaskError(
            f"{shown} would be split inside brackets. Leave the brackets out, or if they belong "
            """to a value, quote it, as in --grid 'layers="[8,8]","[16]"'."""
        )
    return name, values


def _check_for_strays(name: str, arguments: Sequence[str]) -> None:
    """A shell makes `seed={1,2}` into two words, and the second would reach the script."""
    for word in arguments:
        if word.startswith(f"{name}=") and not names_in([word]):
            raise TaskError(
                f"{printable(word)} stands apart from its --grid. List the values with commas "
                f"and without braces, as in --grid {printable(name)}=1,2,3."
            )
