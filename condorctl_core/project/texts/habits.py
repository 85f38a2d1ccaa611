"""What a job's texts show that it may do, to whichever files."""

import re
from enum import Flag, auto
from functools import lru_cache


class Habit(Flag):
    NONE = 0
    LISTS_ITS_WORKING_FOLDER = auto()
    LISTS_A_COMPUTED_FOLDER = auto()
    APPENDS = auto()
    MEASURES = auto()
    TESTS_NAMES = auto()
    READS_A_COMPUTED_HIDDEN_FILE = auto()


_LISTER = r"(?<![\w.-])(ls|find|tree|du|tar|zip|rsync|compgen|grep +-\w*[rR]\w*)\b[^;|&>\n]*"
_FUNCTION = r"\b(i?glob|glob_wildcards|listdir|scandir|walk|list\.(files|dirs)|dir_ls|readdir)\(\s*"
_IN_ANY_TEXT = {
    Habit.LISTS_ITS_WORKING_FOLDER: re.compile(
        rf"""{_FUNCTION}(["'](\.|[^"'/]*\*[^"']*)["'])?\s*[,)]"""
    ),
    Habit.LISTS_A_COMPUTED_FOLDER: re.compile(
        rf"""{_FUNCTION}[^"')\s]|(?<!glob)\.(r?glob|iterdir)\("""
    ),
    Habit.APPENDS: re.compile(
        r""">>|\btee\s+(-\w*a|--append)|[,=]\s*["']a[bt+]{0,2}["']|\bappend *= *T"""
    ),
    Habit.MEASURES: re.compile(
        r"\b(l?stat|du|getsize|st_size|file\.(size|info)|filesize)\b(?! *=[^=])"
        r"|\bls( +-\S+)* +-\w*[lsS]|-(size|printf) |\bfile_(size|info)\("
    ),
    Habit.TESTS_NAMES: re.compile(
        r"(\[|\btest|!|-[ao]|&&|\|\|) +-[defhLrsx] |\bcompgen -G"
        r"|\b(l?exists|file_exists|is_?(file|dir|path)|access)\(|\bexcept [\w (,]*FileNotFoundError"
    ),
    Habit.READS_A_COMPUTED_HIDDEN_FILE: re.compile(
        # It is sourced, or its dot stands before the computed part.
        r"((?<![\w.-])source|(^|[;&|({]|\bthen|\bdo)\s*\.) +(?=[^\n;|&]*[$*`])"
        r"""(?![^\n;|&]*/[\w.-]+["']?\s*($|[;|&)]))"""
        r"""|[\s/"'<]\.(\$|\{|%s)|["']\.["'] *\+""",
        re.MULTILINE,
    ),
}
_IN_SHELL = {
    Habit.LISTS_ITS_WORKING_FOLDER: re.compile(
        rf"""\bls( +-\S+)* *($|[;|>)&\n])|{_LISTER} \.(?![^\s;)])|(?<!\S)(\./)?[^\s/"'$]*\*"""
    ),
    Habit.LISTS_A_COMPUTED_FOLDER: re.compile(rf"{_LISTER}\$|\bcd [^;|&\n]*\$|\$\S*\*"),
}


@lru_cache(maxsize=256)
def habits_in(text: str, is_shell: bool) -> Habit:
    found = Habit.NONE
    for patterns in (_IN_ANY_TEXT, _IN_SHELL) if is_shell else (_IN_ANY_TEXT,):
        for habit, pattern in patterns.items():
            if pattern.search(text):
                found |= habit
    return found
