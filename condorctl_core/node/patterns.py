"""Users' globs, which are written as for a shell."""

import re
from fnmatch import fnmatchcase


def for_python(pattern: str) -> str:
    def translated(match: re.Match[str]) -> str:
        if not match[1]:
            return "[!"
        return f"[{match[1]}]" if match[1] in "*?[" else match[1]

    return re.sub(r"\\(.)|\[\^", translated, pattern, flags=re.DOTALL)


def covers(pattern: str, path: str) -> bool:
    """Whether it matches the path, or a folder above. A `*` also matches slashes."""
    pattern = for_python(pattern)
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")
