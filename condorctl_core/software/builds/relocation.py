"""Writes the bash script that puts an environment's real folder into its files.

The laptop finds every place, so the node searches nothing. Each change is one `printf`, which is
built into bash. Only a change deep inside a binary costs a process, a `dd` to seek there.
"""

import os
import re
import shlex
from collections.abc import Iterator

from condorctl_core.software.builds.tree import File

_BLOCK = 512
# Writing this many unchanged bytes again costs about as much as starting another `dd`.
_GAP = 8192

_ESCAPES = {code: f"\\{code:03o}" for code in range(256) if not 32 <= code < 127 and code != 10}
_ESCAPES |= {ord(character): f"\\{ord(character):03o}" for character in "\\%'"}

# It runs in the environment's folder, which is $1. `p` is that folder as a format for printf.
# Kernels cut a #! line at 127 bytes and at a space, so `bin` then searches PATH, as conda does.
PREAMBLE = r"""set -e
prefix=$1
p=${prefix//'\'/'\134'} && p=${p//'%'/'\045'}
if ((${#prefix} > 100)) || [[ $prefix == *[[:space:]]* ]]; then
  bin='/usr/bin/env '
else
  bin=$p/bin/
fi
room() {
  if ((${#prefix} > $1)); then
    echo "$2 has room for a folder name of $1 bytes, and $prefix is longer." >&2
    echo "Use a newer build of its package, or a container image." >&2
    exit 1
  fi
  printf -v z '%*s' $(($1 - ${#prefix})) ''
  z=${z// /'\000'}
}
"""


def relocation_lines(path: str, file: File, data: bytes) -> Iterator[str]:
    placeholder, word = os.fsencode(file.placeholder), shlex.quote(f"./{path}")
    if placeholder not in data:
        return
    if not file.is_binary:
        yield f"printf -- {_text_format(data, placeholder)} >{word}"
        return
    yield f"room {len(placeholder)} {word}"
    for start, end in _windows(data, placeholder):
        write = f"printf -- {_binary_format(data[start:end], placeholder)}"
        if start == 0:
            yield f"{write} 1<>{word}"
        else:
            yield f"{write} >../patch"
            yield f"dd if=../patch of={word} seek={start // _BLOCK} conv=notrunc 2>/dev/null"


def _literal(data: bytes) -> str:
    return f"'{data.decode('latin-1').translate(_ESCAPES)}'"


def _with_prefix(data: bytes, placeholder: bytes) -> str:
    return '"$p"'.join(map(_literal, data.split(placeholder)))


def _text_format(data: bytes, placeholder: bytes) -> str:
    if shebang := re.match(rb"#! *%b/bin/" % re.escape(placeholder), data):
        return "'#!'\"$bin\"" + _with_prefix(data[shebang.end() :], placeholder)
    return _with_prefix(data, placeholder)


def _c_strings(placeholder: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"(%b[^\0]*)" % re.escape(placeholder))


def _binary_format(data: bytes, placeholder: bytes) -> str:
    """Each C string keeps its length, with zero bytes at its end."""
    return "".join(
        _with_prefix(part, placeholder) + '"$z"' * part.count(placeholder)
        for part in _c_strings(placeholder).split(data)
    )


def _windows(data: bytes, placeholder: bytes) -> list[tuple[int, int]]:
    """Ranges that start at a block and together hold every string with the placeholder."""
    windows: list[tuple[int, int]] = []
    for match in _c_strings(placeholder).finditer(data):
        start = 0 if match.start() < _GAP else match.start() - match.start() % _BLOCK
        if windows and start - windows[-1][1] < _GAP:
            start = windows.pop()[0]
        windows.append((start, match.end()))
    return windows
