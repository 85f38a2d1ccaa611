"""What is decided about calls and users' tasks with no pool."""

import io
import os
import runpy
import subprocess
import sys
import time
import types
from collections import deque
from pathlib import Path

import numpy
import pytest

from condorctl_core import (
    Command,
    CondorctlError,
    CondorExecutor,
    Config,
    LaptopFile,
    Output,
    Request,
    Task,
    python_environment,
)
from condorctl_core.functions import on_node
from condorctl_core.functions.dispatching import CallFuture
from condorctl_core.functions.freezing import Freezer
from condorctl_core.functions.module_values import settings_in
from condorctl_core.functions.on_node import Places
from condorctl_core.functions.pacing import Pacing
from condorctl_core.functions.packing import Packer
from condorctl_core.functions.unsent import Unsent
from condorctl_core.model.scouts import Scouting
from condorctl_core.run.vetting import first_mistake

STAGES = ((Command("true"),),)


def test_paths_follow_their_place_and_other_text_stays():
    stream = io.BytesIO()
    values = ["/a/p", "/a/p/in/x", Path("/a/p/y"), "/a/paper", "see /a/p", "/a/p/\udcff"]
    on_node.Pickler(stream, Places(["/a/p", "/a/p/in"]), {}).dump(values)
    stream.seek(0)
    there = on_node.Unpickler(stream, Places(["/w", "/i"]), {}).load()
    assert there == ["/w", "/i/x", Path("/w/y"), "/a/paper", "see /a/p", "/w/\udcff"]


@pytest.mark.parametrize(
    "large",
    [
        numpy.arange(10**5),
        numpy.arange(10**5).reshape(100, -1).T,
        numpy.arange(10**6)[::3],
        {str(number): number for number in range(10**5)},
    ],
)
def test_a_large_argument_is_one_file_for_all_calls(tmp_path, large):
    packer, places = Packer(tmp_path), Places([])
    for seed in range(3):
        parcel = packer.pack([f"seed {seed}", large], places)
        label, loaded, _ = on_node._load(parcel.pieces, tmp_path, places, {})
        assert label == f"seed {seed}" and numpy.all(loaded == large)
    assert len(os.listdir(tmp_path)) == 1


def test_a_parcel_names_what_its_code_imports(tmp_path):
    def function():
        import yaml.composer

        return yaml, numpy.sin

    sources = Packer(tmp_path).pack([function], Places([])).sources
    assert {"import yaml.composer", "import numpy"} <= sources and "import pytest" not in sources


def test_each_call_keeps_the_version_of_a_file_that_it_was_submitted_with(tmp_path):
    (data := tmp_path / "data/empty").mkdir(parents=True)
    task = Task("own", STAGES, inputs={"work/data": LaptopFile(data.parent)})
    freezer, calls = Freezer(tmp_path / "copies"), []
    for text in "aab":
        data.with_name("fold").write_text(text)
        calls.append(freezer.inputs(task).inputs)
    data.with_name("fold").unlink()
    assert [own["work/data/fold"].path.read_text() for own in calls] == [*"aab"]
    assert calls[0].keys() == {"work/data/empty", "work/data/fold"}


def test_a_node_notes_what_a_call_has_looked_for_in_vain(tmp_path):
    script = """if True:
        import contextlib, glob, os, pathlib, pickle, shutil
        from condorctl_core.functions.on_node import _Searches
        (searches := _Searches()).watch()
        os.path.isfile("a[1]"), pathlib.Path("../b").exists(), list(os.walk("/absent/c"))
        glob.glob("*.csv", root_dir="d"), list(pathlib.Path().rglob("*.pt"))
        os.makedirs("made/below"), open("scratch", "w").close(), os.remove("scratch")
        pathlib.Path("unused").resolve(), os.path.exists("/laptop/script.py")
        os.access("e", os.R_OK), os.access(".", os.R_OK), pickle.dumps(os.stat)
        type("Accessor", (), {"stat": os.stat})().stat(".")
        for name, look in {"f": os.path.getsize, "g": os.stat, "h": pathlib.Path.stat}.items():
            with contextlib.suppress(OSError):
                look(pathlib.Path(name))
        os.symlink("made", "link"), shutil.copy2("link", "copy", follow_symlinks=False)
        print(*searches.in_vain({os.getcwd(): "", os.path.abspath(".."): "../"}))
        """
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert {*found.split()} == {
        *("a[[]1]", "../b", "/absent/c", "d", "d/*.csv", "**/*.pt"),
        *"efgh",
    }


@pytest.mark.parametrize(
    ("base", "arguments"),
    [(ValueError, ["bad"]), (OSError, ["bad"]), (OSError, [2, "gone", "f"]), (SyntaxError, None)],
)
def test_an_exception_with_its_own_arguments_keeps_its_message(base, arguments):
    class OwnError(base):
        def __init__(self, first, second):
            if arguments:
                super().__init__(*arguments)
            self.both = first, second

    stream, error = io.BytesIO(), OwnError(1, 2)
    on_node.Pickler(stream, Places([]), {}).dump(error)
    back = on_node.Unpickler(io.BytesIO(stream.getvalue()), Places([]), {}).load()
    assert (str(back), back.both) == (str(error), (1, 2))


def test_values_that_the_program_has_changed_in_a_module_are_found(tmp_path, monkeypatch):
    (file := tmp_path / "own_settings.py").write_text(
        """\
import enum, typing
LR: float = 0.1
OPTIONS = {"depth": 1}
WEIGHTS = None
SAME = (1, "a")
_cache = None
DEVICE = "cuda"
if SAME:
    DEVICE = "cpu"
FOUND = []
FOUND.append(1)
MODELS = {}
(lambda one: MODELS.setdefault("a", one))(len)
class Net:
    depth = 1
NESTED = {"a": {}}
NESTED["a"]["b"] = 2
class Point(typing.NamedTuple):
    x: float = 0.1
class Colour(enum.Enum):
    RED = 1
"""
    )
    monkeypatch.setitem(sys.modules, "own_settings", module := types.ModuleType("own_settings"))
    vars(module).update(runpy.run_path(str(file)))
    settings = settings_in([file])
    assert not any(setting.has_changed() for setting in settings)
    module.LR, module.OPTIONS["depth"], module.Net.depth = 0.5, 2, 7
    module.WEIGHTS, module._cache = numpy.ones(2), 1
    changed = [setting.path for setting in settings if setting.has_changed()]
    assert changed == [("LR",), ("OPTIONS",), ("WEIGHTS",), ("Net", "depth")]


def test_a_callback_that_exits_does_not_stop_the_other_calls(caplog):
    future = CallFuture()
    future.add_done_callback(CallFuture.result)
    future.end(None, SystemExit("bad setting"))
    assert future.done() and "bad setting" in caplog.text


def test_only_files_that_the_user_had_at_the_time_count_as_unsent(tmp_path):
    (tmp_path / "spare").mkdir()
    for name in "a.csv", "b.csv", "spare/b":
        (tmp_path / name).touch()
    unsent, now = Unsent(tmp_path, ["spare/"]), time.time()
    patterns = ["*.csv", "spare/*", "absent", "/etc/passwd"]
    assert unsent.names(patterns, now, []) == ["a.csv", "b.csv"]
    assert unsent.names(patterns, now - 60, []) == []
    assert unsent.names(["/etc", "/etc/passwd"], now, [Path("/etc")]) == ["/etc"]


def test_five_calls_go_first_and_the_rest_when_those_have_shown_enough():
    assert Pacing(Scouting(0), deque(range(10))).allowed(1, False) == 10
    pacing = Pacing(Scouting(0), deque(range(5000)))
    assert pacing.take(pacing.allowed(1, False), range(1, 5000)) == [1, 2, 3, 4, 5]
    assert pacing.allowed(2, True) == 0
    assert pacing.allowed(20, True) == 995
    for _ in range(3):
        pacing.note_end(True, None)
    assert pacing.allowed(21, True) == 4994


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"gpu": 1}, TypeError, "takes no `gpu`. Its resources are cpus"),
        ({"memory": "lots"}, CondorctlError, "`memory`: 'lots' is not a size"),
        ({"max_workers": 0}, ValueError, "`max_workers` is 0"),
        ({"inputs": "absent"}, CondorctlError, "'absent' does not exist"),
        ({"outputs": "../x"}, CondorctlError, "outside the job's folder"),
        ({"env": "NOT_SET_HERE"}, CondorctlError, "is not set here"),
        ({"env": {"a b": 1}}, CondorctlError, "no variable name"),
        ({"conda": "absent.yaml"}, CondorctlError, "Cannot read absent.yaml"),
    ],
)
def test_a_wrong_option_is_refused_at_once(options, kind, words):
    with pytest.raises(kind, match=words):
        CondorExecutor(config=Config(transport="local"), **options)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"stages": "true"}, "`task.stages` is 'true'. Give it as tuple."),
        ({"stages": (Command("true"),)}, "`task.stages[0]` is Command("),
        ({"stages": (("true",),)}, "`task.stages[0][0]` is 'true'. Give it as Command."),
        ({"stages": ((Command("", environment={"A": 1}),),)}, "environment['A']` is 1"),
        ({"stages": ((Command("", software=("env.yaml",)),),)}, "software[0]` is 'env.yaml'"),
        ({"inputs": {"work/a": "a"}}, "Give it as LaptopFile or TaskOutput or PoolFile."),
        ({"inputs": {"work/a": LaptopFile(None)}}, "['work/a'].path` is None"),
        ({"outputs": ("work/a",)}, "Give it as Output."),
        ({"outputs": (Output("work/a", "."),)}, "would replace the folder"),
        ({"outputs": (Output("work/a", f"{__file__}/a"),)}, "is no folder of yours"),
        ({"request": Request(cpus=0)}, "`task.request.cpus` is 0"),
        ({"request": Request(gpus=1)}, "Give it as GpuRequest."),
    ],
)
def test_a_mistake_in_a_task_is_named(fields, words):
    assert words in first_mistake(Task("own", **{"stages": STAGES} | fields))


def test_lists_numbers_and_text_serve_as_they_are():
    request = Request(memory_mb=numpy.int64(5), attributes={"Any": [1]})
    commands = [[Command("true", software=python_environment("yaml"))]]
    outputs = [Output("work/a", "~/new/a")]
    task = Task("own", commands, 3, {"work/a": LaptopFile("a")}, outputs, request=request)
    assert first_mistake(task) is None and task.title == "own (3)"
    assert outputs[0].destination == Path.home() / "new/a"
    with pytest.raises(CondorctlError, match="has the module absent"):
        python_environment("yaml", "absent")
