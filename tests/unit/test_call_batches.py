"""What a call is known by, how large a batch gets, and what its forks do."""

import contextlib
import os
import select
import socket
import subprocess
import sys

import pytest

from condorctl_core.functions import reports
from condorctl_core.functions.gathering import Gathering
from condorctl_core.functions.saved import Plan, SavedCalls
from condorctl_core.functions.sizing import Measurements

SCRIPT = """
import dataclasses, enum, pathlib
from condorctl_core.functions import identity
from condorctl_core.functions.on_node.pickling import Paths
class Colour(enum.Enum):
    RED = 1
@dataclasses.dataclass
class Point:
    x: int = 1
KINDS, SCALE = {"a", "b", "c", "d"}, 2
def helper(x): return x in {"p", "q", "r"}
def fit(x, step=1): return [Point(SCALE * x), Colour.RED, helper(x), KINDS]
packer = identity.IdentifyingPacker(pathlib.Path("pieces"))
def known_by(): return identity.of(packer.pack([fit], Paths()))
found = [known_by()]
for change in ("SCALE = 2.0", "KINDS.pop()", "Point.x = 2",
               "fit.__defaults__ = (2,)", "helper = abs"):
    exec(change)
    found.append(known_by())
print(found[0], len(set(found)))
"""


def test_a_function_is_known_by_what_it_does_and_uses_wherever_it_stands(tmp_path):
    def known_by(name, text, seed):
        (tmp_path / name).write_text(text)
        variables = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, name], cwd=tmp_path, env=variables).split()

    first = known_by("a.py", SCRIPT, "1")
    assert known_by("b.py", "import json\nprint(end='')\n" + SCRIPT, "2") == first
    assert first[1] == b"6"


@pytest.mark.parametrize(
    ("seconds", "ready", "most_jobs", "size"),
    [
        (0, 900, 4, 900),
        (0, 20_000, 4, 5000),
        (0, 100_000, 4, 5000),
        (1, 1000, None, 10),
        (1, 1000, 2, 59),
        (5, 30, None, 1),
    ],
)
def test_a_batch_is_worth_its_job_and_leaves_no_slot_idle(seconds, ready, most_jobs, size):
    measured = Measurements()
    measured.note({"seconds": seconds})
    assert measured.batch_size(ready, most_jobs, lambda: 100) == size


def test_the_calls_of_a_map_or_a_loop_are_decided_on_together():
    gathering = Gathering()

    def taken(now, needs_scouts=False, is_last=False):
        return gathering.take(now, lambda _: needs_scouts, is_last)

    gathering.begin_submitting()
    assert taken(100) == []
    assert gathering.add("first", 100) and taken(100) is None and taken(104, True) is None
    assert not gathering.add("second", 104)
    gathering.end_submitting(104)
    assert taken(104.05) is None and taken(104.2) == ["first", "second"]

    gathering.begin_submitting()
    gathering.add("slow", 200)
    assert taken(204) is None and taken(206) == ["slow"]
    gathering.add("last", 206)
    assert taken(206) is None and taken(206, is_last=True) == ["last"]
    wakes = [gathering.add(number, 207) for number in range(11)]
    assert wakes[-1] and taken(207) is None and taken(207, True) == list(range(11))


FORKS = """
import ctypes, functools, json, mmap, os, socket, sys, threading, time, types
from condorctl_core.functions.on_node import forking, quick_fork
quick_fork.watch_for_handlers()
libc = ctypes.CDLL(None)
def become_slow():
    clock[0] += 2
def slowly(action):
    return lambda: (print("once"), action(), become_slow(), time.sleep(0.4))
{calls}
def make(number):
    CALLS[number]()
    return json.dumps(dict(call=number, size=0, ending="returned")).encode() + b"\\n"
with open("result", "wb", buffering=0) as result:
    forker = forking.Forker(lambda n: functools.partial(make, n), result, dict(slow=1), len(CALLS))
    # Time passes only when a call says so.
    clock = memoryview(mmap.mmap(-1, 8)).cast("d")
    forking.time = types.SimpleNamespace(monotonic=lambda: clock[0])
    forker.run()
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It runs a node's code.")


def forked(folder, calls, **options):
    folder.mkdir(exist_ok=True)
    (folder / "slot").write_text("Memory = 150\n")
    variables = os.environ | {"_CONDOR_MACHINE_AD": "slot"}
    script = FORKS.format(calls=calls)
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=variables, check=True, **options)
    return reports.read(folder / "result")


@on_linux
def test_a_fork_that_is_slow_large_or_dies_takes_no_other_with_it(tmp_path):
    calls = """
shared = open("slot")
def hoards():
    shared.read()
    os.system("true")
    held = b"x" * (200 << 20)
    become_slow()
    time.sleep(600)
def reads_and_waits():
    import decimal
    print(open("slot").read(), flush=True)
    threading.Thread(target=time.sleep, args=[600]).start()
    become_slow()
CALLS = [hoards, reads_and_waits, lambda: os._exit(0), lambda: os._exit(31)]
CALLS += [lambda: print(shared.read(6)), lambda: open("made", "w").close(), int]
"""
    found = forked(tmp_path, calls)
    endings = [report["ending"] for report in found.values()]
    assert endings == ["alone", "alone", "crashed", "crashed", "returned", "returned"]
    assert found[4]["stdout"] == "Memory\n" and found[5]["is_apart"]


@on_linux
def test_a_slow_call_that_has_acted_from_c_is_not_stopped_and_acts_once(tmp_path):
    calls = """
def append(text):
    libc.write(libc.open(b"../log", os.O_WRONLY | os.O_APPEND), text, len(text))
def send():
    address = b"\\1\\0../socket"
    libc.sendto(libc.socket(socket.AF_UNIX, socket.SOCK_DGRAM, 0), b"sent", 4, 0, address, 11)
def fork():
    if not libc.fork():
        append(b"fork ")
        os._exit(0)
log = open("../log", "ab")
ACTIONS = [lambda: append(b"file "), lambda: libc.write(log.fileno(), b"open ", 5), send]
ACTIONS += [lambda: libc.system(b"printf 'system ' >>../log"), lambda: libc.mkdir(b"../new", 0o700)]
# Calls that do nothing keep the guard on.
CALLS = [call for acts in [fork, *map(slowly, ACTIONS)] for call in (acts, *[int] * 10)]
"""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server, contextlib.chdir(tmp_path):
        server.bind("socket")
        found = forked(tmp_path / "tree", calls)
        server.setblocking(False)
        assert server.recv(9) == b"sent"
        with pytest.raises(BlockingIOError):
            server.recv(9)
    assert sorted((tmp_path / "log").read_text().split()) == ["file", "fork", "open", "system"]
    assert (tmp_path / "new").is_dir()
    assert {(found[n]["ending"], found[n]["stdout"]) for n in range(11, 66, 11)} == {
        ("returned", "once\n")
    }


@on_linux
def test_a_slow_call_is_not_stopped_if_it_could_write_to_a_mapped_file(tmp_path):
    calls = """
with open("../count", "r+b") as file:
    libc.mmap.restype = ctypes.POINTER(ctypes.c_char)
    count = libc.mmap(None, 1, mmap.PROT_WRITE, mmap.MAP_SHARED, file.fileno(), ctypes.c_long(0))
CALLS = [slowly(lambda: count.__setitem__(0, b"1"))]
"""
    (tmp_path / "count").write_text("0")
    assert forked(tmp_path / "tree", calls)[0]["ending"] == "returned"
    assert (tmp_path / "count").read_text() == "1"


@on_linux
def test_the_first_try_of_a_call_leaves_no_process_behind(tmp_path):
    calls = """
def ends_its_child():
    parent = os.getpid()
    if not (child := os.fork()):
        while os.getppid() == parent:
            time.sleep(0.01)
        become_slow()
        time.sleep(600)
    os.kill(child, 9)
CALLS = [ends_its_child]
"""
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe:
        found = forked(tmp_path, calls, pass_fds=[writer])
        os.close(writer)
        # It ends once no process has it.
        assert select.select([pipe], [], [], 60)[0] and found[0]["ending"] == "returned"


@on_linux
def test_a_library_is_told_of_each_fork(tmp_path):
    calls = """
told = []
os.register_at_fork(after_in_child=lambda: told.append(os.getpid()))
CALLS = [lambda: print(told[-1] == os.getpid())] * 2
"""
    assert [report["stdout"] for report in forked(tmp_path, calls).values()] == ["True\n"] * 2


def test_a_batch_stays_until_all_its_results_are_fetched(tmp_path):
    def added():
        plan = Plan("0-1", {"calls": [["a", []], ["b", []]]}, [], {}, {})
        return saved.add(plan, {}, "run", lambda _: False)

    saved = SavedCalls(str(tmp_path), "fit")
    batch, namesake = added(), added()
    assert namesake.plan.label == "0-1.2"
    saved.note_fetched(batch, [1])
    later = SavedCalls(str(tmp_path), "fit")
    later.begin("later", {})
    assert sorted(len(one.fetched) for one in later.left) == [0, 1]
    saved.note_fetched(batch, [0])
    assert not batch.folder.exists() and namesake.folder.exists()
