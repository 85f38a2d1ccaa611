"""What is decided about calls and users' tasks with no pool."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path
from queue import SimpleQueue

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
from condorctl_core.functions.dispatching import CallFuture, next_within
from condorctl_core.functions.freezing import Freezer
from condorctl_core.functions.on_node import temporary
from condorctl_core.functions.on_node.pickling import Paths, Pickler, Unpickler, load
from condorctl_core.functions.state.packing import Packer
from condorctl_core.laptop.input_files import laptop_files
from condorctl_core.run.vetting import first_mistake

STAGES = ((Command("true"),),)


def test_paths_in_the_tree_get_the_root_of_a_node_and_lose_it_again():
    def sent(values, source, destination):
        Pickler(stream := io.BytesIO(), source, {}).dump(values)
        return Unpickler(io.BytesIO(stream.getvalue()), destination, {}).load()

    values = ["/a/p", Path("/a/p/y"), "/a/paper", "see /a/p", "/a/p/\udcff", "/"]
    there = sent(values, Paths(), node := Paths("/r", ["/a/p"]))
    assert there == ["/r/a/p", Path("/r/a/p/y"), "/a/paper", "see /a/p", "/r/a/p/\udcff", "/"]
    assert sent(there, node, Paths()) == values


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
    packer, paths = Packer(tmp_path), Paths()
    for seed in range(3):
        parcel = packer.pack([f"seed {seed}", large], paths)
        label, loaded, _ = load(parcel.pieces, tmp_path, paths, {})
        assert label == f"seed {seed}" and numpy.all(loaded == large)
    assert len(os.listdir(tmp_path)) == 1


def test_a_parcel_names_what_its_code_imports(tmp_path):
    def function():
        import yaml.composer

        return yaml, numpy.sin

    sources = Packer(tmp_path).pack([function], Paths()).sources
    assert {"import yaml.composer", "import numpy"} <= sources and "import pytest" not in sources


def test_a_file_that_is_too_large_to_copy_is_not_sent_once_it_has_changed(tmp_path):
    with (file := tmp_path / "large").open("wb") as stream:
        stream.truncate(2**30)
    version = Freezer(tmp_path / "copies").version(file, file.stat())
    task = Task("call", STAGES, inputs={"large": version})
    assert [origin for _, origin, _ in laptop_files(task)] == [file]
    file.write_text("other")
    with pytest.raises(CondorctlError, match="large changed before it was sent"):
        list(laptop_files(task))


DRY_RUN = """
import os
from condorctl_core import CondorctlError, CondorExecutor, Config
def fit(name):
    import yaml
    return yaml.safe_load(open("settings.yaml")), name
config = Config(transport="local", remote_workdir=os.path.abspath("never"))
with CondorExecutor(config=config, inputs="labels.txt", dry_run=True) as executor:
    results = executor.map(fit, ["a.csv", "b.csv"])
try:
    next(results)
except CondorctlError as error:
    print(error)
"""


def test_a_dry_run_lists_what_calls_name_and_connects_to_nothing(tmp_path):
    """In this process, all test modules would count as the user's, and be searched."""
    for name in "settings.yaml", "a.csv", "b.csv", "c.csv", "labels.txt":
        (tmp_path / name).write_text("12345")
    (tmp_path / "main.py").write_text(DRY_RUN)
    shown = subprocess.check_output([sys.executable, "main.py"], cwd=tmp_path, text=True)
    assert "this is a dry run" in shown.splitlines()[-1]
    assert shown.count("2 calls of fit would send") == 1 and "software: pyyaml" in shown.lower()
    assert re.findall(r"5 bytes +(\S+)\n", shown) == [
        "labels.txt",
        "a.csv",
        "b.csv",
        "settings.yaml",
    ]
    assert not (tmp_path / "never").exists()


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
    Pickler(stream, Paths(), {}).dump(error)
    back = Unpickler(io.BytesIO(stream.getvalue()), Paths(), {}).load()
    assert (str(back), back.both) == (str(error), (1, 2))


def test_a_callback_that_exits_does_not_stop_the_other_calls(caplog):
    future = CallFuture()
    future.add_done_callback(CallFuture.result)
    future.end(None, SystemExit("bad setting"))
    assert future.done() and "bad setting" in caplog.text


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


def test_no_temporary_file_gets_the_contents_of_another(tmp_path):
    """As with /tmp/a and /dev/shm/a, or with a and A on a Mac."""
    for _ in range(2):
        assert Path(temporary.unpacked([(b"a", 0o600, b"1")], tmp_path)).read_text() == "1"
    with pytest.raises(ValueError, match="would both be"):
        temporary.unpacked([(b"a", 0o600, b"2")], tmp_path)


def test_a_wait_for_news_ends_even_if_its_time_is_over_before_it_begins():
    inbox = SimpleQueue()
    for number in range(100):
        assert next_within(inbox, 1e-6) is None
        inbox.put(number)
        assert next_within(inbox, 1e-6) == number
