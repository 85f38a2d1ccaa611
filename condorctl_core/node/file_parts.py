"""Reads and copies parts of files, which few jobs need."""

import os


def end_of(path: str, size: int, end: int | None = None) -> bytes | None:
    """The last bytes of a file, or those before `end`. None if it is no file that can be read."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            end = file.seek(0, os.SEEK_END) if end is None else end
            return file.read(end - file.seek(max(0, end - size)))
    except OSError:
        return None


def append_from(path: str, source: str, start: int) -> None:
    """Adds all from that byte of the source on."""
    with open(path, "ab") as target, open(source, "rb") as file:
        file.seek(start)
        while block := file.read(1 << 18):
            target.write(block)
