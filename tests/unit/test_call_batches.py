"""What a call is known by, how large a batch gets, and what its forks do."""

import os
import subprocess
import sys

import pytest

from condorctl_core.functions import reports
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


FORKS = """
import json, os, time
from condorctl_core.functions.on_node.forking import Forker
shared = open("slot")
def acts():
    shared.read()
    os.system("true")
    time.sleep(0.5)
def hoards():
    os.system("true")
    held = b"x" * (200 << 20)
    time.sleep(600)
CALLS = [acts, lambda: time.sleep(600), hoards, lambda: os._exit(0), lambda: print(shared.read(6))]
CALLS += [lambda: open("made", "w").close(), int]
def make(number):
    CALLS[number]()
    return json.dumps({"call": number, "size": 0, "ending": "returned"}).encode() + b"\\n"
with open("result", "wb", buffering=0) as result:
    Forker(make, result, {"slow": 0.4}).run(len(CALLS))
"""


def test_a_fork_that_is_slow_large_or_dies_takes_no_other_with_it(tmp_path):
    (tmp_path / "slot").write_text("Memory = 150\n")
    variables = os.environ | {"_CONDOR_MACHINE_AD": "slot"}
    subprocess.run([sys.executable, "-c", FORKS], cwd=tmp_path, env=variables, check=True)
    found = reports.read(tmp_path / "result")
    endings = [report["ending"] for report in found.values()]
    assert endings == ["returned", "alone", "alone", "crashed", "returned", "returned"]
    assert found[4]["stdout"] == "Memory\n" and found[5]["is_apart"]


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
