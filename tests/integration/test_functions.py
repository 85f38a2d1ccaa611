"""`CondorExecutor`, from scripts and a notebook as a user writes them, on nodes with no Python."""

import os
import re
import signal
import textwrap
from pathlib import Path

import pytest

from support.calls import START, run, started, without_progress
from support.leaks import Watch
from support.pool import wait_for
from support.workflow import TIGHT

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/functions.md").read_text(), re.DOTALL
)


@pytest.mark.slow
def test_the_sweep_of_the_manual_with_a_point_that_needs_more_memory(project):
    assert len(re.findall(".+", EXAMPLES[0])) == 5
    project.configure(submit_commands={"requirements": TIGHT.split('"')[1]})
    fit = """
        import os, re, time, numpy
        def train(lr):
            slot = open(os.environ["_CONDOR_MACHINE_AD"]).read()
            if lr == 0.1 and int(re.search(r"(?m)^Memory = (\\d+)", slot)[1]) < 300:
                hoard = numpy.ones(300 * 2**20, "u1")
                time.sleep(600)
            return float(numpy.mean([lr, 3 * lr]))
        """
    files = {"mymodel/__init__.py": "from .fit import train", "mymodel/fit.py": fit}
    # Twice the request must be enough, since HTCondor may stop the call before its peak.
    out, errors = run(project, EXAMPLES[0].replace("2GB", "200MB"), files, start="")
    assert eval(out) == pytest.approx([2 * 10 ** (-4 + 3 * step / 11) for step in range(12)])
    assert re.search(r"train \(11\) used more than its 200 MB of memory.*Trying again", errors), (
        errors
    )
    assert len(project.ads("train")) == 13 and not project.queue()
    assert sorted(os.listdir(project.folder)) == ["main.py", "mymodel"]


KINDS = """
import dataclasses, enum, inspect, multiprocessing, pickle, tempfile, threading
sys.path.append("../lib")
import outside
HERE, SCALE, MODE = Path(__file__).absolute().parent, 3, "laptop"
BIG = os.urandom(2**21)

@dataclasses.dataclass
class Point:
    x: int
    def scaled(self): return self.x * SCALE, MODE
class Colour(enum.Enum):
    RED = 1
class Odd(Exception):
    def __init__(self, code, *, why):
        super().__init__(f"{code} because {why}")
        self.code = code
@cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def adder(n): return lambda x: x + n
def square(x): return x * x
def moved(point): return Point(point.x + SCALE)
def in_processes(method, function):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.map_async(function, [2, 3]).get(100), pool.apply(moved, [Point(1)])
def with_a_global(point):
    global MODE
    MODE = "node"
    return pickle.loads(pickle.dumps(point)).scaled(), Point(5), Colour.RED
def late_import():
    from tools.text import shout
    return shout("a")
def reads(path):
    return Path("data/a.txt").read_text(), (HERE / "data/a.txt").read_text(), open("../far.txt").read(), path
def writes(text):
    Path("out").mkdir()
    (HERE / "out" / text).write_text(text)
    Path("same.txt").write_text(text)
    print("\\x1b]0;title\\x07 10%\\r100%", text)
    print("remark", text, file=sys.stderr)
def temporary():
    folder, (descriptor, file) = Path(tempfile.mkdtemp()), tempfile.mkstemp(dir="/tmp")
    os.write(descriptor, b"file")
    (folder / "inner").write_text("inner")
    return folder, folder / "inner", file
def fails():
    Path("partial.txt").write_text("so far")
    raise Odd(7, why="of this")

with CondorExecutor(pack=50, job_name="kinds", inputs=["data", Path("../far.txt"), "../lib/table.txt", "condorssh://there.txt"], leave_out="optional", env={"SPECIES": "cat"}) as executor:
    submit, far = executor.submit, HERE.parent / "far.txt"
    expected = {
        submit(adder(2), x=3): 5,
        submit(lambda a, b, c=0, d=0: (a is b, c, d), *[[]] * 2, d=2, c=1): (True, 1, 2),
        submit(fib, 80): fib(80),
        **{submit(in_processes, how, square): ([4, 9], Point(4)) for how in ("fork", "spawn", "forkserver")},
        submit(with_a_global, Point(2)): ((6, "node"), Point(5), Colour.RED),
        submit(late_import): "A",
        submit(Path("there.txt").read_text): "there\\n",
        submit(outside.double, 4): 8,
        submit(reads, far): ("a", "a", "far", far),
        submit(lambda: (os.environ["SPECIES"], sys.argv, inspect.getsource(square))): ("cat", ["main.py"], inspect.getsource(square)),
        submit(lambda n, data: data[n], 0, BIG): BIG[0],
        submit(lambda nested: nested["data"][1], {"data": BIG}): BIG[1],
        submit(bytes, 2**24 + 1): bytes(2**24 + 1),
        submit(lambda: [os.path.exists(name) for name in ("optional", ".env", "nowhere")]): [False, True, False],
        submit(lambda: [*Path("results").glob("*.csv")]): [Path("results/a.csv")],
        submit(lambda: Path("../stray.txt").write_text("stray")): 5,
        submit(outside.beside, "table.txt"): "table",
        submit(writes, "one"): None,
        submit(writes, "two"): None,
    }
    Path("data/a.txt").write_text("b")
    expected[submit(reads, far)] = "b", "b", "far", far
    made, kept = submit(adder, 10), submit(temporary)
    problems = {
        submit(fails): "Odd: 7 because of this",
        submit(sys.exit, 3): "SystemExit: 3",
        submit(os._exit, 0): "ended its process",
        submit(os._exit, 9): "exit code 9",
        submit(threading.Lock): "returned a value that cannot be pickled",
        submit(print, threading.Lock()): "kinds cannot be sent to a node",
    }
    chunks = executor.map(pow, range(5), [2] * 9, chunksize=3)

import traceback
for future, value in expected.items():
    assert future.result() == value, (future.result(), value)
assert made.result()(1) == 11 and list(chunks) == [0, 1, 4, 9, 16]
folder, inner, file = kept.result()
assert [*folder.iterdir()] == [inner] and (inner.read_text(), open(file).read()) == ("inner", "file")
__import__("shutil").rmtree(folder.parent)
SCALE = 4
assert Point(1).scaled() == (4, "laptop")
for future, words in problems.items():
    shown = "".join(traceback.format_exception(future.exception()))
    assert words in shown, shown
odd = next(iter(problems)).exception()
assert type(odd) is Odd and odd.code == 7
assert 'raise Odd(7, why="of this")' in str(odd.__cause__) and ".pool.test (job" in str(odd.__cause__)
"""


@pytest.mark.lowest
def test_what_people_pass_return_raise_write_and_print(project):
    files = {
        "tools/text.py": "shout = str.upper",
        "../lib/outside.py": "def double(x): return 2 * x\n"
        "def beside(name): return open(__file__.replace('outside.py', name)).read()",
        "../lib/table.txt": "table",
        "optional/a": "",
        ".env": "",
        "data/a.txt": "a",
        "../far.txt": "far",
        "same.txt": "old",
        "results/a.csv": "",
    }
    project.pool.shell("echo there >there.txt")
    out, errors = run(project, KINDS, files)
    assert sorted(out.splitlines()) == ["100% one", "100% two"]
    assert "remark one" in errors and "Traceback" not in errors
    assert errors.count("has replaced") == 1
    assert (project / "elsewhere/stray.txt").read_text() == "stray" and "wrote outside" in errors
    versions = [project / "same.txt", *project.folder.glob("replaced-files/*/*/same.txt")]
    assert sorted(file.read_text() for file in versions) == ["old", "one", "two"]
    assert [(project / name).read_text() for name in ("out/one", "out/two", "partial.txt")] == [
        "one",
        "two",
        "so far",
    ]
    stored = [
        file
        for file in project.workdir.glob("store/*/*")
        if abs(file.stat().st_size - 2**21) < 9999
    ]
    assert len(stored) == 1
    assert not list(Path.home().glob(".cache/condorctl/runs/calls/*"))


def test_cancelling_removes_the_job_and_spares_the_rest_of_its_pack(project):
    script = """
        executor, called = CondorExecutor(pack=3), []
        first, endless, last = [executor.submit(time.sleep, seconds) for seconds in (0, 600, 0)]
        last.add_done_callback(lambda _: called.append(executor.submit(abs, -1)))
        until(endless.running)
        try:
            next(executor.map(abs, [1], timeout=0))
        except TimeoutError:
            print("late")
        assert endless.cancel() and cf.wait([endless], 0).done
        assert {*cf.as_completed([first, last])} == {first, last} and first.result() is last.result()
        until(lambda: called)
        executor.shutdown(wait=False)
        try:
            executor.submit(abs, 1)
        except RuntimeError:
            print("shut")
        called[0].add_done_callback(lambda future: print(future.result()))
        """
    assert run(project, script) == ("late\nshut\n1\n", "")
    assert [ad["JobStatus"] for ad in project.ads("sleep")] == [3, 4] and not project.queue()


def test_short_calls_are_packed_and_keep_their_order(project):
    script = """
        with CondorExecutor(max_workers=3) as executor:
            print(list(executor.map(lambda x: x * x, range(30))))
        """
    assert eval(run(project, script)[0]) == [x * x for x in range(30)]
    assert len(project.ads()) < 10


FILES = """
import sqlite3
HERE = Path(__file__).absolute().parent
def read(start, end): return open(start + end).read()
def add_row(name):
    with sqlite3.connect(name + ".db") as database:
        database.execute("insert into t values (2)")
        return database.execute("select * from t").fetchall()
def add_line(name, text):
    with open(name + ".csv", "a") as table:
        table.write(text)
def log(text):
    with open("fit.log", "a") as stream:
        stream.write(text)
def write(name, text): Path(name + ".txt").write_text(text)
with sqlite3.connect("trials.db") as database:
    database.executescript("create table t (n); insert into t values (1)")

with CondorExecutor(pack=50, job_name="files", inputs="many") as executor:
    submit = executor.submit
    values = {submit(read, "many/", "299"): "old", submit(read, "no", "te"): "first"}
    Path("many/299").write_text("new")
    Path("note").write_text("second")
    values[submit(read, "no", "te")] = "second"
    values[submit(add_row, "trials")] = [(1,), (2,)]
    values[submit(lambda: os.remove("doo" + "med"))] = None
    values |= {submit(log, text): None for text in "ab"}
    values[submit(write, "linked/far", "through")] = None
    values[submit(write, "made", "by a call")] = None
    too_late = submit(read, "lar", "ge")
    Path("large").write_text("other")
    rivals = [submit(add_line, name, text) for name in ("old", "new") for text in "ab"]
    for future, value in values.items():
        assert future.result() == value, (future.result(), value)
    cf.wait(rivals)
    assert submit(read, "ma", "de.txt").result() == "by a call"
    os.chdir("sub")
    assert submit(lambda: (os.listdir(), os.getcwd(), write("here", "sub"))).result()[:2] == (["x"], str(HERE / "sub"))
assert "large has changed since the call was submitted" in str(too_late.exception()), too_late.exception()
print(*[future.exception() is None for future in rivals])
"""


def test_files_are_as_at_the_submission_and_no_call_loses_what_another_has_added(project):
    files = {f"many/{number}": "old" for number in range(300)}
    files |= {"note": "first", "doomed": "x", "large": 2**21 * "x", "old.csv": "0", "sub/x": ""}
    project.write(files={"../disk/other": ""})
    (project / "linked").symlink_to("../disk")
    out, errors = run(project, FILES, files | {"fit.log": "0"})
    succeeded = [word == "True" for word in out.split()]
    for name, start, (first, second) in ("old", "0", succeeded[:2]), ("new", "", succeeded[2:]):
        assert first != second and (project / f"{name}.csv").read_text() == start + "ab"[second]
    assert (project / "fit.log").read_text() in ("0ab", "0ba")
    assert (project / "sub/here.txt").read_text() == "sub"
    assert (project.top / "disk/far.txt").read_text() == "through"
    assert re.findall(r"changed or deleted (.*) on the node only", errors) == ["doomed"], errors
    assert not (project / "elsewhere").exists()


def test_lines_that_no_text_shows_to_be_added_are_not_lost(project):
    script = """
        def write(name, text, flag):
            os.write(os.open("-".join(["new", name]), os.O_WRONLY | os.O_CREAT | flag), text)
        with CondorExecutor(pack=50) as executor:
            for name, texts, flag in (
                ("other.csv", [b"a\\n", b"b\\n"], os.O_APPEND),
                ("same.csv", [b"a\\n", b"a\\n"], os.O_APPEND),
                ("fit.log", [b"a\\n", b"a\\n"], os.O_APPEND),
                ("last.csv", [b"a\\n", b"b\\n"], os.O_TRUNC),
            ):
                for text in texts:
                    future = executor.submit(write, name, text, flag)
                    future.add_done_callback(lambda done, name=name: done.exception() and print(name))
        """
    assert sorted(run(project, script)[0].split()) == ["other.csv", "same.csv"]
    assert (project / "new-fit.log").read_text() == "a\na\n"
    assert (project / "new-last.csv").read_text() in ("a\n", "b\n")


def test_calls_that_wait_get_what_the_first_have_needed_but_no_later_edit(project):
    script = """
        import model
        with CondorExecutor(max_workers=1) as executor:
            versions = executor.map(model.version, range(11))
            Path("model.py").write_text("def version(_): return 'newer'")
            print(*versions)
        """
    files = {f"parts/{number}.txt": f"old{number}" for number in range(11)}
    files["model.py"] = "LR = 1\ndef version(n): return open(f'parts/{n}.txt').read()"
    out, errors = run(project, script, files)
    assert out.split() == [f"old{number}" for number in range(11)]
    assert errors.count("and runs again") == 1
    assert sum(ad["ExitCode"] != 0 for ad in project.ads()) <= 5


def test_a_package_leaves_its_ignored_data_and_computed_imports_are_remembered(project):
    script = """
        import birds
        with CondorExecutor() as executor:
            print(executor.submit(birds.make, "ya" + "ml").result())
        """
    code = (
        "from importlib import import_module\ndef make(name): return import_module(name).__name__"
    )
    project.write(files={"birds/__init__.py": code, "birds/sightings.csv": "private-91c3"})
    project.track("birds/__init__.py", ignored=("*.csv",))
    with Watch(project, "private-91c3") as watch:
        assert [run(project, script)[0] for _ in range(2)] == ["yaml\n"] * 2
    assert not watch.contents and len(project.ads("make")) == 3


@pytest.mark.slow
def test_the_second_example_of_the_manual(project):
    out, _ = run(project, EXAMPLES[1], start="")
    assert sorted(out.splitlines()) == ["0 division by zero", "1 1.0", "2 0.5"]


@pytest.mark.slow
def test_a_shutdown_cancels_only_the_calls_that_have_no_node(project):
    script = """
        executor = CondorExecutor(max_workers=1)
        first, second = executor.submit(time.sleep, 600), executor.submit(time.sleep, 600)
        until(first.running)
        executor.shutdown(wait=False, cancel_futures=True)
        print(first.cancelled(), second.cancelled())
        first.cancel()
        """
    assert run(project, script)[0] == "False True\n"
    assert len(project.ads()) == 1 and not project.queue()


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "with CondorExecutor(**GATED) as executor: list(executor.map(abs, [1, 2]))",
        "with CondorExecutor(**GATED) as executor: executor.map(abs, [1, 2])",
        "list(map(CondorExecutor(**GATED).submit, [abs] * 2, [1, 2]))[0].result()",
        "CondorExecutor(**GATED).map(abs, [1, 2])",
    ],
)
def test_ctrl_c_removes_all_jobs(project, script):
    with started(project, script) as process:
        wait_for(lambda: len(project.queue()) == 2)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=100)[1]
    assert not project.queue()


def test_a_script_that_was_killed_picks_up_its_jobs(project):
    script = """
        def twice(x): return 2 * x
        with CondorExecutor(**GATED) as executor:
            print(list(executor.map(twice, [1, 2])))
        """
    with started(project, script):
        wait_for(lambda: len(project.queue()) == 2)
    project.let_go()
    assert run(project, script)[0] == "[2, 4]\n"
    assert len(project.ads()) == 2


@pytest.mark.slow
def test_calls_that_must_all_fail_are_not_all_queued(project):
    script = """
        import broken
        with CondorExecutor() as executor:
            futures = [executor.submit(broken.f) for _ in range(30)]
        print(*{str(future.exception()).rpartition(": ")[2] for future in futures})
        """
    broken = "import os\nassert '_CONDOR_SLOT' not in os.environ, 'only here'\ndef f(): pass"
    assert run(project, script, {"broken.py": broken})[0] == "only here\n"
    assert len(project.ads()) == 5


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.8", "3.13"])
def test_a_node_with_another_python(project, version):
    script = """
        import dataclasses
        class Model:
            def __init__(self, weight): self.weight = weight
            def fit(self): return Model(sum([self.weight * n for n in range(3)]))
        @dataclasses.dataclass
        class Generated:
            x: int
        def nested(n):
            return (lambda: n, lambda: -n)[1]
        with CondorExecutor(conda="env.yaml", pack=9, job_name="other") as executor:
            version = executor.submit(lambda: ("%d.%d" % sys.version_info[:2], Path("a")))
            model, second = executor.submit(Model(2).fit), executor.submit(nested(4))
            generated = executor.submit(Generated, 1)
        print(*version.result(), type(model.result()) is Model, model.result().weight, second.result())
        print(generated.exception())
        """
    files = {"env.yaml": f"channels: [conda-forge]\ndependencies: [python={version}]"}
    first, second = run(project, script, files)[0].split("\n", 1)
    assert first == f"{version} a True 6 -4" and "in a module that you import" in second


@pytest.mark.slow
def test_a_notebook(project, monkeypatch):
    from jupyter_client.manager import run_kernel

    project.write(files={"helper.py": "def f(x): return x + 1"})
    monkeypatch.setenv("CONDORCTL_CONFIG", str(project.config_file))
    monkeypatch.chdir(project.folder)

    def cell(code):
        shown = []
        reply = kernel.execute_interactive(
            textwrap.dedent(code),
            output_hook=lambda message: shown.append(message["content"]),
            timeout=200,
        )
        shown = [part.get("text", "") for part in shown] + reply["content"].get("traceback", [])
        return without_progress(re.sub(r"\x1b\[[\d;]*m", "", "".join(shown)))

    with run_kernel() as kernel:
        cell(START + "import helper, math\nexecutor = CondorExecutor()")
        cell(
            "class Score(int): pass\ndef score(x):\n    print('at', x)\n    return Score(math.isqrt(helper.f(x)) // x)"
        )
        assert cell("print(type(executor.submit(score, 3).result()) is Score)").endswith("True\n")
        assert "return Score(math.isqrt(helper.f(x)) // x)" in cell(
            "executor.submit(score, 0).result()"
        )
        project.write(files={"helper.py": "import yaml\ndef f(x): return yaml.safe_load('81')"})
        assert "helper.py has changed since" in cell("executor.submit(score, 1).result()")
        cell("import importlib\nimportlib.reload(helper)")
        assert cell("print(executor.submit(score, 1).result())") == "at 1\n9\n"
        waiting = kernel.execute(
            "with CondorExecutor(**GATED) as gated: gated.submit(abs, 1).result()"
        )
        wait_for(project.queue)
        os.kill(int(kernel.parent.provisioner.pid), signal.SIGINT)
        reply = kernel.get_shell_msg(timeout=100)
        assert (
            reply["parent_header"]["msg_id"] == waiting
            and reply["content"]["ename"] == "KeyboardInterrupt"
        )
        assert not project.queue()
        assert cell("with executor: print(*executor.map(score, [9]))") == "at 9\n1\n"
