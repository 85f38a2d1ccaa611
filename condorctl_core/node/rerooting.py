"""Replaces a tree's root in text files and pickles, so that their paths lead where they should."""

import os
import re
from contextlib import suppress

from condorctl_core.node import files

PICKLE_STARTS = b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"
_MOST_BYTES = 32 << 20
_PRINTED_PICKLE = re.compile(rb"\\x80\\x0[2-5]")
_FRAME = b"\x95"
_STRINGS = b"\x8cX\x8d"
# A pickle's operations, by the bytes of their argument, of its length, or by its lines.
_FIXED = {b"(.012NQR])}abdelostu\x81\x85\x86\x87\x88\x89\x8f\x90\x91\x92\x93\x94": 0}
_FIXED |= {b"Khq\x80\x82": 1, b"M\x83": 2, b"Jjr\x84": 4, b"G" + _FRAME: 8}
_COUNTED = {b"CU\x8a\x8c": 1, b"BTX\x8b": 4, b"\x8d\x8e\x96": 8}
_TWO_LINES = b"c"


def replace(file: str, old: str, new: str) -> None:
    """`old` is a pattern. A file that cannot be changed safely stays as it is."""
    pattern, root = re.compile(os.fsencode(old)), os.fsencode(new).replace(b"\\", b"\\\\")
    with suppress(OSError, ValueError, OverflowError):
        status = os.lstat(file)
        if status.st_size > _MOST_BYTES:
            return
        data = files.read(file)
        if data.startswith(PICKLE_STARTS):
            data = _in_pickle(data, pattern, root)
        elif b"\0" not in data and not _PRINTED_PICKLE.search(data):
            data = pattern.sub(root, data)
        files.remove("rerooted")
        files.create("rerooted", data, status.st_mode, status.st_mtime)
        os.rename("rerooted", file)


def _in_pickle(data: bytes, pattern: re.Pattern[bytes], root: bytes) -> bytes:
    """Strings and frames are preceded by their lengths. It may be followed by other pickles."""
    sizes = {code: size for codes, size in _FIXED.items() for code in codes}
    widths = {code: width for codes, width in _COUNTED.items() for code in codes}
    changed, position, frame_start, frame_end = bytearray(), 0, 0, 0
    while position < len(data):
        code, start = data[position], position + 1
        if code in sizes:
            end = start + sizes[code]
        elif code in widths:
            start += widths[code]
            end = start + int.from_bytes(data[position + 1 : start], "little")
        elif code in _TWO_LINES:
            end = data.index(b"\n", data.index(b"\n", start) + 1) + 1
        else:
            raise ValueError("It holds raw data, as joblib's do.")
        if code in _STRINGS and pattern.search(data, start, end):
            changed += _string(pattern.sub(root, data[start:end]), is_compact=data[1] >= 4)
        else:
            changed += data[position:end]
        if code in _FRAME:
            frame_start, frame_end = len(changed), end + int.from_bytes(data[start:end], "little")
        if end == frame_end:
            length = len(changed) - frame_start
            changed[frame_start - 8 : frame_start] = length.to_bytes(8, "little")
        position = end
    if position != len(data) or not data.endswith(b"."):
        raise ValueError("It is not whole.")
    return bytes(changed)


def _string(text: bytes, is_compact: bool) -> bytes:
    if is_compact and len(text) < 256:
        return b"\x8c" + len(text).to_bytes(1, "little") + text
    return b"X" + len(text).to_bytes(4, "little") + text
