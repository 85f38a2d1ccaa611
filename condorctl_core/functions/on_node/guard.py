"""Has the kernel end a process just before it could act on anything outside itself.

Such a process can be stopped and started anew, and nothing happens twice, not even in C code.
It may compute, sleep, read files, print and use threads. The means is a seccomp filter, which all
its descendants inherit.
"""

from __future__ import annotations

import os
import resource
import signal
import struct
import sys
from collections.abc import Callable

# The exit code of a process that was about to act: SIGSYS is handled by C's `_exit`.
WOULD_ACT = int(signal.SIGSYS)
# Linux's __WALL. Any other wait is an act, so a call cannot reap a child that the guard has ended.
OUR_WAIT = 0x40000000

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# The numbers of system calls on those two.
_HARMLESS = """
    read 0 63, readv 19 65, pread64 17 67, lseek 8 62, close 3 57, fadvise64 221 223,
    stat 4 -, fstat 5 80, lstat 6 -, newfstatat 262 79, statx 332 291, statfs 137 43,
    fstatfs 138 44, access 21 -, faccessat 269 48, faccessat2 439 439, readlink 89 -,
    readlinkat 267 78, getdents64 217 61, getcwd 79 17, chdir 80 49,
    mmap 9 222, munmap 11 215, mremap 25 216, mprotect 10 226, madvise 28 233, brk 12 214,
    mbind 237 235, get_mempolicy 239 236, membarrier 324 283,
    fork 57 -, clone 56 220, clone3 435 435, futex 202 98, set_robust_list 273 99, rseq 334 293,
    sched_yield 24 124, sched_getaffinity 204 123, getcpu 309 168, prctl 157 167, exit 60 93,
    exit_group 231 94, rt_sigprocmask 14 135, rt_sigreturn 15 139, sigaltstack 131 132,
    restart_syscall 219 128, nanosleep 35 101, clock_nanosleep 230 115, select 23 -,
    pselect6 270 72, poll 7 -, ppoll 271 73, pause 34 -, alarm 37 -, setitimer 38 103,
    clock_gettime 228 113, clock_getres 229 114, gettimeofday 96 169, times 100 153,
    getrusage 98 165, getrandom 318 278, getpid 39 172, getppid 110 173, gettid 186 178,
    getuid 102 174, geteuid 107 175, getgid 104 176, getegid 108 177, uname 63 160, sysinfo 99 179
"""
_HARMLESS_AT_TIMES = """
    write 1 64, writev 20 66, ftruncate 77 46, open 2 -, openat 257 56, fcntl 72 25, ioctl 16 29,
    rt_sigaction 13 134, wait4 61 260, prlimit64 302 261
"""
_ALL_BITS = 0xFFFFFFFF
_CHANGES_A_FILE = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_GETFD, _SETFD, _GETFL = 1, 2, 3
_TCGETS, _TCGETS2, _TIOCGWINSZ, _FIOCLEX = 0x5401, 0x802C542A, 0x5413, 0x5451

# Of linux/filter.h, linux/seccomp.h and linux/prctl.h.
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_ALLOW, _TRAP = 0x7FFF0000, 0x00030000
_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 36, 38
_SECCOMP = {"x86_64": 317, "aarch64": 277}
# Without that flag, Linux before 5.16 would slow the processor for a filtered process.
_SET_MODE_FILTER, _FLAG_SPEC_ALLOW = 1, 4


def install(writable: list[int]) -> bool:
    """For good. False if the node does not allow it. `writable` are descriptors."""
    if sys.platform != "linux" or os.uname().machine not in _ARCHITECTURES or sys.maxsize < 2**32:
        return False
    try:
        import ctypes

        libc, word = ctypes.CDLL(None), ctypes.c_ulong
    except (ImportError, OSError):
        return False
    steps = _program(os.uname().machine, writable)
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    # One that has blocked the signal dies of it.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    libc.signal(WOULD_ACT, libc._exit)
    for option in _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS:
        libc.prctl(option, word(1), word(0), word(0), word(0))
    numbers = _SECCOMP[os.uname().machine], _SET_MODE_FILTER, _FLAG_SPEC_ALLOW
    return bool(libc.syscall(*map(word, numbers), program) == 0)


def orphans() -> list[int]:
    """What the ended children of the process that has installed it have left running."""
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb") as listing:
            return list(map(int, listing.read().split()))
    except OSError:
        return []


def was_about_to_act(status: int) -> bool:
    """Of a guarded process that has ended."""
    if os.WIFSIGNALED(status):
        return os.WTERMSIG(status) == signal.SIGSYS
    return os.WEXITSTATUS(status) == WOULD_ACT


def child_finder() -> Callable[[], bool]:
    """Gives what says whether the process that asks has a child. Python's own wait would raise."""
    import ctypes

    wait, options = ctypes.PyDLL(None).waitpid, os.WNOHANG | OUR_WAIT
    return lambda: bool(wait(-1, None, options) >= 0)


def _program(machine: str, writable: list[int]) -> list[bytes]:
    def numbers(table: str) -> dict[str, int]:
        column = 1 + list(_ARCHITECTURES).index(machine)
        rows = map(str.split, table.split(","))
        return {row[0]: int(row[column]) for row in rows if row[column] != "-"}

    signals = sorted(set(range(1, signal.NSIG)) - {signal.SIGSYS, signal.SIGCHLD})
    # An argument's position, the bits of it that count, and what those may be.
    conditions = {
        **dict.fromkeys(["write", "writev", "ftruncate"], (0, _ALL_BITS, writable)),
        "open": (1, _CHANGES_A_FILE, [0]),
        "openat": (2, _CHANGES_A_FILE, [0]),
        "fcntl": (1, _ALL_BITS, [_GETFD, _SETFD, _GETFL]),
        "ioctl": (1, _ALL_BITS, [_TCGETS, _TCGETS2, _TIOCGWINSZ, _FIOCLEX]),
        "rt_sigaction": (0, _ALL_BITS, signals),
        "wait4": (2, OUR_WAIT, [OUR_WAIT]),
        "prlimit64": (0, _ALL_BITS, [0]),
    }
    steps = [_step(_LOAD, _NUMBER)]
    for name, number in numbers(_HARMLESS_AT_TIMES).items():
        position, bits, values = conditions[name]
        argument = [_step(_LOAD, _ARGUMENTS + 8 * position), _step(_AND, bits)]
        steps += _if_equal(number, argument + _allow_only(values))
    steps += _allow_only(list(numbers(_HARMLESS).values()))
    own_architecture = _step(_IF_EQUAL, _ARCHITECTURES[machine], skip_if_so=1)
    return [_step(_LOAD, _ARCHITECTURE), own_architecture, _step(_RETURN, _TRAP), *steps]


def _allow_only(values: list[int]) -> list[bytes]:
    steps = [step for value in values for step in _if_equal(value, [_step(_RETURN, _ALLOW)])]
    return [*steps, _step(_RETURN, _TRAP)]


def _if_equal(value: int, steps: list[bytes]) -> list[bytes]:
    return [_step(_IF_EQUAL, value, skip_if_not=len(steps)), *steps]


def _step(operation: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_so, skip_if_not, value)
