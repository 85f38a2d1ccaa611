"""A call gives what it gives in a process pool. A fresh Python stands for the node."""

# ruff: noqa: E501

import os
import subprocess
import sys
import textwrap

import pytest

NODE = """
import json, os, pickle, sys, types
from pathlib import Path
sys.modules["__main__"], me = types.ModuleType("__main__"), sys.modules["__main__"]
from on_node.script import Script
from on_node.pickling import Paths
state, function, count = json.loads(sys.stdin.read())
script = Script(state, function, Path("pieces"), Paths())
for number in range(count):
    if not os.fork():
        try:
            value = script.call(str(number), [], {})
        except Exception as error:
            value = f"{type(error).__name__}: {error}"
        print(repr(value), flush=True)
        os._exit(0)
    os.wait()
"""
HARNESS = f"""
import json, os, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from condorctl_core import functions
from condorctl_core.functions.on_node.messages import without_log_lines
from condorctl_core.functions.on_node.pickling import Paths
from condorctl_core.functions.state.packing import Packer
from condorctl_core.functions.state.capturing import ScriptState

packer = Packer(Path("pieces"))

def on_node(function, count=1, initializer=None, initargs=(), env={{}}):
    parcel = packer.pack([function], Paths())
    state = ScriptState(packer, initializer, initargs, env).capture(parcel, parcel, True)
    order = json.dumps([state.pieces, parcel.pieces, count])
    start = f"import sys; sys.path += [{{functions.__path__[0]!r}}, 'site-packages']"
    done = subprocess.run(
        [sys.executable, "-c", start + {NODE!r}], input=order, text=True, capture_output=True, env=env
    )
    print(without_log_lines(done.stderr), file=sys.stderr)
    return [eval(line) for line in done.stdout.splitlines()]

def compare(function, **options):
    with ProcessPoolExecutor(1, get_context("fork"), **options) as pool:
        expected = pool.submit(function).result()
    [found] = on_node(function, **options)
    assert found == expected, f"\\n{{found}}\\n{{expected}}"
"""
LIBRARY = """
import socket, sqlite3, threading
KEY, LEVEL, TYPES, NAMED, _told, _options = None, 1, {}, {}, [], {"mode": "slow", "size": 1}
def get_options(): return dict(_options)
def set_options(**options): _options.update(options)
def set_colour(colour): _told.append(colour)
def set_weights(graph, weights): graph.weights = weights
def register(name): return lambda kind: _told.append((name, kind.__name__)) or kind
def double(x): return 2 * x
def init(*values, file=None, port=None):
    if file: Sink(file)
    if port: socket.create_connection(("127.0.0.1", port)).close()
    _told.append(values)
def configure(**options): _options.update(options)
def load_table(size):
    global TABLE
    TABLE = list(range(size))
def prepare_all(size): _fill(size)
def _fill(size): load_table(size)
def tune(**options):
    table = _table()
    for name in options: table[name] = options[name]
def _table(): return _options
def adopt(options): TYPES["kept"] = options
class _Mode:
    level = 0
    def choose(self, level): self.level = level
mode = _Mode()
def go_fast(): mode.choose(9)
def show(value): _start()
def _start():
    global _screen
    if "_screen" not in globals(): _screen = threading.Lock()
def configured(): return _options["size"] != 1
class Sink:
    def __init__(self, name): open(name, "w").close()
class config:
    update = staticmethod(lambda *pair: _told.append(pair))
class config_context:
    def __init__(self, name): self.name = name
    def __enter__(self): _told.append(self.name)
    def __exit__(self, *_): _told.remove(self.name)
class Model:
    def fit(self): return "file"
class Counter:
    def __init__(self): self._lock, self._count = threading.RLock(), 0
    def bump(self): self._count += 1
class Client:
    def __init__(self): self._line, self.timeout, self.headers, self._colour = sqlite3.connect(""), 1, {}, None
    def set_colour(self, colour): self._colour = colour
    def load(self, name): self._line.execute(f"create table {name} (n)")
"""


@pytest.fixture
def run(tmp_path):
    def run(script, **modules):
        (tmp_path / "site-packages").mkdir(exist_ok=True)
        for name, text in {"main": script, "site-packages/library": LIBRARY, **modules}.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        (tmp_path / "site-packages/harness.py").write_text(HARNESS)
        path = [str(tmp_path / "site-packages"), os.environ.get("PYTHONPATH", "")]
        done = subprocess.run(
            [sys.executable, "main.py"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": ":".join(path), "PYTHONDONTWRITEBYTECODE": ""},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


SETTINGS = """
import argparse, dataclasses, enum, functools, threading, time, typing
from math import *
@dataclasses.dataclass
class Options:
    lr: float = 0.1
class Guarded:
    def __init__(self): self.lock, self.depth = threading.Lock(), 1
class Net:
    width = spare = 1
    def forward(self): return "file"
    @staticmethod
    def kind(): return "file"
class Colour(enum.Enum):
    RED, BLUE = 1, 2
class Point(typing.NamedTuple):
    x: int = 0
class Plugin:
    named = {}
    def __init_subclass__(cls): cls.named[cls.__name__] = cls
PARSER = argparse.ArgumentParser("any")
CONF, GUARDED, COLOUR, MISSING = Options(), Guarded(), Colour.RED, object()
LR, SIZE, EARLY, STAMP, _table = 0.1, 1, 1, time.time(), None
SPARE = 1
MODELS, HOLDER = {}, {"conf": CONF, "missing": MISSING}
NESTED = {"inner": {"a": 1}, "file": len(__file__) > 0}
def init(size):
    global _table
    _table = list(range(size))
def register(function):
    MODELS[function.__name__] = lambda: function() * SIZE
    return function
def score(): return "file"
def wrapped(): return LR
@functools.cache
def cached(): return "file"
@functools.singledispatch
def show(value): return "any"
def by_default(conf=CONF): return conf.lr
"""


def test_values_and_patches_in_the_users_modules(run):
    script = """
        import functools, cfg
        cfg.EARLY = 2
        import columns, model, plugins, unrelated
        from cfg import CONF
        from harness import compare
        cfg.LR, CONF.lr, cfg.GUARDED.depth, cfg.Net.width, cfg.ADDED = 0.5, 0.7, 3, 4, [5]
        cfg.COLOUR = cfg.Colour.BLUE
        for name in ["SIZE"]: setattr(cfg, name, 6)
        cfg.init(3)
        del cfg.SPARE, cfg.Net.spare
        class Mine(cfg.Plugin):
            size = 8
        inner = cfg.NESTED["inner"]
        inner["a"] = 2
        cfg.score = cfg.cached = lambda: "patched"
        cfg.Net.forward = lambda self: "patched"
        cfg.Net.kind = staticmethod(lambda: "patched")
        def doubled(function):
            return functools.wraps(function)(lambda: 2 * function())
        cfg.wrapped = doubled(cfg.wrapped)
        cfg.show.register(int, lambda value: "int")

        def call():
            import csv
            found = [
                csv.get_dialect("mine").delimiter,
                cfg.LR, model.LR, cfg.CONF.lr, cfg.by_default(), cfg.GUARDED.depth, cfg.Net.width,
                cfg.ADDED, cfg.COLOUR.name, cfg.Colour.RED.value, cfg.Point().x, cfg.STAMP,
                cfg._table, cfg.score(), cfg.cached(), cfg.Net().forward(), cfg.Net().kind(),
                cfg.show(1), cfg.show(""), model.early(), model.score(), model.Early().value,
                cfg.HOLDER["conf"] is cfg.CONF is model.CONF, cfg.HOLDER["missing"] is cfg.MISSING,
                cfg.MODELS["tree"](), cfg.wrapped(), cfg.floor(1.5),
                Mine.size, cfg.Plugin.named["Mine"].size, vars(cfg.PARSER.parse_args([])),
                cfg.NESTED["inner"]["a"], hasattr(cfg, "SPARE"), hasattr(cfg.Net, "spare"),
            ]
            CONF.lr, cfg.LR = 9, 10
            return [*found, cfg.by_default(), cfg.wrapped()]
        compare(call)
        """
    model = """
        import dataclasses
        from cfg import CONF, EARLY, LR, score
        def early(value=EARLY): return value
        @dataclasses.dataclass
        class Early:
            value: int = EARLY
        """
    plugins = "import cfg\n@cfg.register\ndef tree(): return 7"
    unrelated = "import codecs, os\ncodecs.register(lambda _: None)\nif 'PATH' not in os.environ: os._exit(3)"
    columns = "import csv\ncsv.register_dialect('mine', delimiter='|')"
    run(script, cfg=SETTINGS, model=model, plugins=plugins, columns=columns, unrelated=unrelated)


def test_what_stays_the_nodes_and_what_cannot_travel(run):
    module = """
        import os, sqlite3
        PID, MODE = os.getpid(), os.environ.get("MODE")
        KEY = os.environ.get("API_KEY")
        WORKERS = PID + 1
        CONF = {"lr": 1, "password": "none"}
        COPIED = database = None
        STYLE = {"sort_keys": True}
        STYLE["ext.i18" + "n.trimmed"] = False
        OPEN, LOGIN = [], [b"hunter"]
        def connect():
            global database
            database = sqlite3.connect(":memory:")
        """
    script = """
        import os, base64
        os.environ["API_KEY"] = secret = "hunter" + str(22 * 101)
        import cfg, harness
        cfg.connect()
        cfg.OPEN.append(cfg.sqlite3.connect("")), cfg.LOGIN.append(secret.encode())
        cfg.COPIED, cfg.CONF["lr"], cfg.CONF["password"] = secret, 2, secret[::-1]
        def tried(use):
            try:
                return use()
            except RuntimeError as error:
                return str(error)
        def call():
            uses = lambda: cfg.database.cursor(), lambda: cfg.LOGIN[0], lambda: f"{cfg.COPIED}", lambda: cfg.CONF["password"] + ""
            return cfg.WORKERS == os.getppid() + 1, cfg.MODE, cfg.CONF["lr"], *map(tried, uses)
        [found] = harness.on_node(call, env={"MODE": "fast"})
        assert found[:3] == (True, "fast", 2), found
        assert "cfg.database has not come to the node, since it cannot be pickled" in found[3]
        assert all("a secret that `env=` does not name" in text for text in found[4:]), found
        assert harness.on_node(lambda: list(cfg.STYLE.values())) == [[True, False]]
        assert "a secret" in harness.on_node(lambda: cfg.CONF["password"] + "", env={"N": "2"})[0]
        assert "cfg.OPEN has not come" in harness.on_node(lambda: len(cfg.OPEN))[0]
        assert harness.on_node(lambda: cfg.COPIED, env={"API_KEY": secret}) == [secret]

        parcel = harness.packer.pack([call], harness.Paths())
        state = harness.ScriptState(harness.packer, None, (), {}).capture(parcel, parcel, True)
        sent = b"".join(
            state.files[piece].read_bytes() if piece in state.files else base64.b64decode(piece)
            for piece in state.pieces
        )
        assert b"cfg" in sent and secret.encode() not in sent and secret[::-1].encode() not in sent
        """
    run(script, cfg=module)


def test_patches_and_settings_of_libraries(run):
    script = """
        import builtins, contextlib, csv, functools, json, locale, math, os, socket, sys, yaml
        from unittest import mock
        import library, setup
        from library import Model, config
        from harness import compare, on_node
        dumps, root = json.dumps, math.sqrt
        json.dumps = functools.wraps(dumps)(lambda value, **more: dumps(value, **{"indent": 0, **more}))
        math.sqrt = lambda x: -root(x)
        for name in ["fit"]: setattr(Model, name, lambda self: "patched")
        builtins.HELPER, json.encoder.FLOAT_REPR, library.NAMED["a"] = 5, "mine", [1]
        builtins.sorted = functools.partial(sorted, key=str)
        library._told.append(os.path.basename(os.path.dirname(__file__)))
        library.LEVEL += 1
        import model
        csv.field_size_limit(int(1e6))
        if "mine" not in csv.list_dialects():
            csv.register_dialect("mine", delimiter="|")
        locale.setlocale(locale.LC_NUMERIC, "C.UTF-8")
        (lambda: socket.setdefaulttimeout(7))()
        library.set_options(**json.loads('{"mode": "fast"}'))
        for pair in {"x64": True, "nans": False}.items():
            config.update(*pair)
        if len(sys.argv) > 5:
            config.update("never", 1)
        @library.register("net")
        class Net: pass
        library.TYPES[Net] = 3
        yaml.add_representer(Net, lambda dumper, _: dumper.represent_str("net"))
        def prepare(colour, shade="dark"):
            both = f"{shade} {colour}"
            library.set_colour(both)
        prepare("red")
        class Run:
            def __init__(self, name):
                self.name = name
                config.update("made", name)
            def start(self): config.update("started", self.name)
        run = Run("a")
        run.start()
        def call():
            import csv, locale, socket, yaml
            return (
                json.dumps([1]), math.sqrt(4), library.double(1), Model().fit(), HELPER, math.tau,
                json.encoder.FLOAT_REPR, library.NAMED, library.LEVEL, model.use(), library.TYPES[Net],
                csv.field_size_limit(), csv.get_dialect("mine").delimiter, yaml.dump(Net()),
                locale.setlocale(locale.LC_NUMERIC), socket.getdefaulttimeout(),
                library.get_options(), library._told, sorted([9, 10]),
            )
        @contextlib.contextmanager
        def quiet(level):
            config.update("quiet", level)
            yield
            config.update("quiet", 0)
        def main():
            for colour in "green", "blue":
                with library.config_context(colour), mock.patch("math.tau", 6):
                    compare(call)
        with quiet(2):
            main()
        config.update("later", 1)

        library.KEY = os.environ["API_KEY"] = "hunter" + str(22 * 101)
        assert "library.KEY has not come to the node" in on_node(lambda: library.KEY + "")[0]
        """
    setup = "import library\nlibrary.config.update('early', 1)"
    model = """
        import library
        from math import sqrt
        from library import LEVEL, double
        library.double = lambda x: double(x) + 1
        def use(): return sqrt(9), LEVEL, double(1)
        """
    run(script, setup=setup, model=model)


def test_setters_in_the_cells_of_a_notebook(run):
    script = """
        from IPython.core.interactiveshell import InteractiveShell
        def main(shell):
            for cell in (
                "import library, harness\\ndef call(): return library._told",
                "library.config.update('first', 1)",
                "library.config.update('second', 2)\\nharness.compare(call)\\nlibrary.config.update('third', 3)",
                "n = 4\\nlibrary.config.update('fourth', n)",
                "n = 5\\nharness.compare(call)",
                "try: library.configure(mode=typo)\\nexcept NameError: pass",
                "%%time\\nmode = 'ab'.title()\\nlibrary.configure(mode=mode)",
                "def call(): return library._options",
                "%%time\\nlibrary.configure(size=9)\\nharness.compare(call)",
                "def fails():\\n  library.configure(a=1)\\n  1 / 0\\nif n:\\n  fails()\\n  library.configure(b=1)",
                "%%time\\nlibrary.configure(c=1)\\n1 / 0\\nlibrary.configure(d=1)",
                "harness.compare(call)",
            ):
                result = shell.run_cell(cell, store_history=True)
                if "1 / 0" not in cell: result.raise_error()
        main(InteractiveShell.instance())
        """
    run(script)


def test_a_setter_is_never_guessed_and_nothing_runs_twice(run):
    script = """
        import library
        from harness import on_node
        made = []
        class Graph:
            def __init__(self): made.append(self)
            def get(self): return made.append(self)
        def call(): return __import__("library")._told
        def prepare(name):
            graph = Graph()
            library.set_weights(graph, [1])
            library.set_colour(name)
        prepare("red")
        assert on_node(call) == [["red"]]
        prepare(made[0].get())
        assert "calls library.set_colour, which a node cannot repeat" in on_node(call)[0]
        assert on_node(lambda: 1) == [1] and len(made) == 3
        """
    run(script)


def test_a_function_of_any_name_that_changes_its_package(run):
    script = """
        import library
        from harness import compare
        library.load_table(3)
        library.mode.choose(2)
        library.tune(size=5)
        library.show(object().__repr__())
        def call(): return library.TABLE, library._options, library.mode.level
        compare(call)
        library.prepare_all(4)
        library.go_fast()
        compare(call)
        """
    run(script)


@pytest.mark.parametrize("call", ["read()", "ThreadPoolExecutor().submit(read).result()"])
def test_a_garbage_collection_cannot_deadlock_the_reading_of_the_script(run, call):
    # To free a thread's local values, Python 3.11.2 takes the lock that guards all threads' frames.
    script = f"""
        import faulthandler, gc, threading, time
        from concurrent.futures import ThreadPoolExecutor
        from condorctl_core.functions.state.library_changes import LibraryChanges
        read = LibraryChanges({{}}).read
        for _ in range(5):
            threading.Thread(target=lambda: time.sleep(100), daemon=True).start()
        faulthandler.dump_traceback_later(60, exit=True)
        gc.callbacks.append(lambda *_: threading.local())
        gc.set_threshold(1, 10**6)
        assert ("gc", "set_threshold") in [change.route for change in {call}]
        assert gc.isenabled()
        """
    run(script)


def test_a_setter_in_a_loop_and_one_whose_argument_has_changed_since(run):
    script = """
        import types, library
        from harness import *
        from condorctl_core.functions.state.library_changes import LibraryChanges
        def found():
            return [one.value[:2] if one.value else one.how for one in LibraryChanges({}).read()]
        def is_refused(): return found()[-1] == "unknown"
        def grow(options): options["size"] += 1
        def apply(options): library.tune(size=options.size)
        def counted():
            count = 0
            while count < 2:
                library.set_colour("red")
                count += 1
                library.set_colour(count)
            assert found() == [(("red",), {}), "unknown"]
        def drained(todo):
            while todo:
                todo.pop()
                library.set_colour("red")
            assert is_refused()
        def left_early():
            for size in 1, 2:
                library.init(size)
                break
            assert is_refused()
        def item(options):
            library.tune(**options)
            options["size"] = 2
            assert is_refused()
        def method(options):
            library.tune(size=options.get("size"))
            options["mode"] = "fast"
            options.update({"a": 1}), options.update(b=1)
            assert not is_refused()
            options.update(size=2)
            assert is_refused()
        def of_a_module():
            library.init(os.getenv("A"), os.sep)
            os.environ["B"] = "b"
            if False: os.remove("b")
            assert not is_refused()
        def items(options):
            for pair in options.items(): library.config.update(*pair)
            for name in options: options[name] = 2
            assert is_refused()
        def by_a_function():
            options = {"size": 1}
            library.tune(**options)
            grow(options)
            assert is_refused()
        def handed_on(options):
            apply(options)
            options.other = 2
            assert found() == [((), {"size": 1})]
            options.size = 2
            assert is_refused()
        def kept(options):
            library.adopt(options)
            options["size"] = 2
            assert found() == [(({"size": 2},), {})]
            library.TYPES.pop("kept")
            assert found()[0] == "unknown"
        def fill():
            options = {}
            options["size"] = 3
            library.tune(**options)
        def filled():
            fill()
            assert is_refused()
        # Called by another name, a case that has ended is not followed.
        cases = counted, of_a_module, left_early, by_a_function, filled
        for case in cases: case()
        for case in item, method, items, kept: case({"size": 1})
        for case, value in (drained, [1]), (handed_on, types.SimpleNamespace(size=1)): case(value)
        """
    run(script)


def test_a_setter_gets_the_values_that_its_variables_had_then(run):
    script = """
        import library, types
        from harness import compare, on_node
        def call(): return __import__("library")._told, library._options, hasattr(library, "double")
        size = 1
        library.init(size)
        size = size + 1
        handle = library.init(size)
        for name in "a", "b":
            loud = name.upper()
            library.set_colour(loud)
        if not library.configured():
            library.configure(size=size)
        del library.double
        def unrelated(): name = handle = 0
        for size in 3, 4:
            compare(call)
        options = types.SimpleNamespace(colour="red")
        library.set_colour(options.colour)
        options.colour = "blue"
        assert "library.set_colour, which a node cannot repeat" in on_node(lambda: __import__("library"))[0]
        """
    run(script)


def test_a_patch_by_a_computed_name_in_a_later_round(run):
    script = """
        import library
        from harness import compare
        def call(): return library.LEVEL, library.double(1)
        for name, value in ("LEVEL", 2), ("double", lambda x: 0):
            setattr(library, name, value)
            compare(call)
        def call(): return library.Model().fit()
        def patch(owner, name): setattr(owner, name, lambda *_: name)
        for kind, name in ("Counter", "bump"), ("Model", "fit"):
            patch(vars(library)[kind], name)
            compare(call)
        def call(): return library.KEY
        def main():
            for owner in library.Model, library:
                owner.KEY = 7
                compare(call)
        main()
        """
    run(script)


def test_what_a_setter_does_outside_happens_once(run):
    script = """
        import library, pathlib, socket
        from harness import on_node
        def call(): return __import__("library").LEVEL
        def tried(setter):
            if setter == "sink":
                library.set_colour(library.Sink("rows.csv"))
            if setter == "file":
                library.init(file="rows.csv")
            if setter == "port":
                library.init(port=PORT)
            if setter == "secret":
                library.init(password)
            pathlib.Path("rows.csv").write_text("rows")
            [found] = on_node(call)
            assert pathlib.Path("rows.csv").read_text() == "rows"
            return found
        server, password = socket.create_server(("127.0.0.1", 0)), "hunter" + str(22 * 101)
        PORT = server.getsockname()[1]
        for setter, problem in ("sink", "gone"), ("file", "changes rows.csv"), ("port", "opens a connection"), ("secret", "a secret"):
            assert problem in tried(setter), setter
        """
    run(script)


def test_a_function_and_a_class_among_the_arguments_can_be_pickled_again(run):
    script = """
        import pickle, harness
        def square(x): return x * x
        class Point: x = 3
        def call(values=(square, Point())):
            function, point = pickle.loads(pickle.dumps(values))
            return function(point.x)
        harness.compare(call)
        """
    run(script)


def test_state_in_closures_defaults_and_objects_that_cannot_be_pickled(run):
    module = """
        import functools, itertools, queue, sqlite3, threading, library
        def counted(function):
            count, seen, lock = 0, [], threading.Lock()
            @functools.wraps(function)
            def wrapper(*arguments):
                nonlocal count
                with lock:
                    count += 1
                seen.append(count)
                return count, list(seen), function(*arguments)
            def reset():
                nonlocal count
                count = 10
            wrapper.reset = reset
            return wrapper
        @counted
        @counted
        def step(): return 0
        class Net:
            @staticmethod
            @counted
            def step(): return 0
        def pair():
            value = 1
            def put(new):
                nonlocal value
                value = new
            return put, lambda: value
        put, get = pair()
        def remember(x, seen=[], *, by_name={}):
            seen.append(x)
            by_name[x] = 1
            return list(seen), dict(by_name)
        TODO, COUNTER, CLIENT, OTHER = queue.Queue(), library.Counter(), library.Client(), library.Client()
        MEMORY, NUMBERS = sqlite3.connect(":memory:"), (n for n in itertools.count())
        MEMORY.execute("create table t (n)")
        def configure(seconds): CLIENT.timeout = seconds
        """
    script = """
        import cfg
        from harness import *
        def pair(value):
            def put(new):
                nonlocal value
                value = new
            return put, lambda: value
        put, get = pair(1)
        def call():
            before = put(5), get(), cfg.get(), cfg.step(), cfg.Net.step(), cfg.remember(2), next(cfg.NUMBERS)
            cfg.put(3), cfg.step.reset()
            client = cfg.CLIENT.timeout, cfg.CLIENT.headers, cfg.CLIENT._colour, cfg.OTHER.timeout
            return before, cfg.get(), cfg.step(), cfg.TODO.get(timeout=1), cfg.COUNTER._count, client
        cfg.step(), cfg.Net.step(), cfg.put(2), cfg.remember(1), cfg.TODO.put(4), cfg.COUNTER.bump()
        cfg.configure(9)
        cfg.CLIENT.headers.update(a=1)
        cfg.CLIENT.set_colour("red")
        compare(call)

        state, parcel = ScriptState(packer, None, (), {}), packer.pack([call], Paths())
        def capture(): return state.capture(parcel, parcel, True)
        for change in "cfg.step.reset()", "cfg.put(7)", "cfg.configure(8)", "next(cfg.NUMBERS)":
            before = capture()
            assert capture() is before
            exec(change)
            assert capture() != before, change
        cfg.MEMORY.execute("insert into t values (1)")
        cfg.OTHER.load("more")
        def tried(name):
            try:
                return repr(getattr(cfg, name))
            except RuntimeError as error:
                return str(error)
        [found] = on_node(lambda: list(map(tried, ["MEMORY", "NUMBERS", "OTHER"])))
        assert all("has not come to the node" in text for text in found), found
        """
    run(script, cfg=module)


def test_a_timestamp_changes_no_seed_and_only_the_calls_that_use_it(run):
    module = """
        import os, time
        def stamp(): return time.time_ns()
        LR = 0.1
        START, FACTS = stamp(), {"pid": os.getpid()}
        OUT, BEGAN = f"runs/{START}", None
        def folder(): return OUT
        def train(): return LR
        def save(): return folder()
        """
    script = """
        import time, cfg, harness
        from condorctl_core.functions import identity
        cfg.BEGAN = time.time()
        NOW = time.time()
        packer = identity.IdentifyingPacker(harness.Path("pieces"))
        for function in cfg.train, cfg.save, lambda: cfg.BEGAN, lambda: NOW, lambda: vars(cfg):
            parcel = packer.pack([function], harness.Paths())
            state = harness.ScriptState(packer, None, (), {}).capture(parcel, parcel, True)
            print(identity.next_id(identity.of_setup(function, parcel, state, [], False), ""))
        """
    pairs = list(zip(*(run(script, cfg=module).split() for _ in range(2)), strict=True))
    assert [first == second for first, second in pairs] == [True, False, False, False, False]
    assert all(first.split("_")[-1] == second.split("_")[-1] for first, second in pairs)


def test_a_change_between_calls_is_seen_and_an_edit_is_refused(run):
    script = """
        import importlib, logging, pathlib, cfg, pytest
        from harness import *
        state, parcel = ScriptState(packer, None, (), {}), packer.pack([cfg.score], Paths())
        def capture(): return state.capture(parcel, parcel, True)
        for change in (
            "cfg.LR = 2", "cfg.CONF.lr = 3", "cfg.GUARDED.depth = 4", "cfg.Net.width = 5",
            "cfg.MODELS['a'] = len", "cfg.NEW = 1", "logging.root.setLevel(10)",
        ):
            before = capture()
            assert capture() is before
            exec(change)
            assert capture() != before, change
        file = pathlib.Path("cfg.py")
        file.write_text("# A remark moves all lines.\\n" + file.read_text())
        capture()
        for old, new in ('"any"', '"edited"'), ("conf=CONF", "conf=HOLDER"), ('"file"', '"edited"'):
            file.write_text(file.read_text().replace(old, new))
            with pytest.raises(Exception, match="cfg.py has changed since it was imported"):
                capture()
            importlib.reload(cfg)
            capture()
        """
    run(script, cfg=SETTINGS)


def test_settings_an_initializer_and_decorators_of_the_script(run):
    script = """
        import decimal, functools, logging, sys, warnings, numpy, pandas
        from harness import compare
        logging.basicConfig(filename="run.log", level=logging.INFO, format="<%(message)s>")
        logging.getLogger("noisy").setLevel(logging.ERROR)
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "harmless")
        warnings.simplefilter("ignore", pandas.errors.PerformanceWarning)
        numpy.seterr(divide="raise")
        numpy.set_printoptions(precision=2)
        pandas.set_option("display.float_format", "{:.1f}".format)
        decimal.getcontext().prec = 3
        sys.setrecursionlimit(2345)
        MODEL, SEEN = None, []
        class Box:
            @functools.cached_property
            def size(self): return len(SEEN)
            @functools.singledispatchmethod
            def put(self, value): return "any"
            @put.register
            def _(self, value: int): return "int"
        @functools.singledispatch
        def show(value): return "any"
        @show.register
        def _(value: list): return list(map(show, value))
        def start(name):
            global MODEL
            MODEL = name
            SEEN.append(name)
        def raises(action, *arguments):
            try:
                action(*arguments)
            except Exception as error:
                return type(error).__name__
        def call():
            import numpy, pandas
            logging.info("kept")
            logging.getLogger("noisy").warning("dropped")
            return (
                raises(warnings.warn, "harmful"), raises(warnings.warn, "harmless"),
                raises(warnings.warn, "slow", pandas.errors.PerformanceWarning),
                raises(numpy.divide, 1, 0), str(numpy.ones(1) / 3), str(pandas.Series([1 / 3])),
                str(decimal.Decimal(1) / 3), sys.getrecursionlimit(),
                MODEL, Box().size, Box().put(1), Box().put(""), show([1, [2]]),
            )
        compare(call, initializer=start, initargs=["net"])
        assert open("run.log").read() == "<kept>\\n" * 2
        """
    run(script)


def test_calls_never_draw_the_same_numbers_by_accident(run):
    script = """
        import random, numpy, noise
        from random import random as uniform
        from harness import on_node
        def draw(): return uniform(), numpy.random.rand()
        def are_apart(rows): return len({number for row in rows for number in row}) == 2 * len(rows)
        assert are_apart(on_node(draw, 2) + on_node(draw, 2))
        def seeded(seed):
            random.seed(seed), numpy.random.seed(seed)
            [uniform() for _ in range(50_000)]
            return on_node(draw, 2)
        first = seeded(0)
        assert first == seeded(0) and are_apart(first + seeded(1))

        rng, again = random.Random(0), random.Random(0)
        def from_a_seed():
            again.seed(1)
            return again.random()
        assert "generator in `rng`, so all would draw the same numbers. Pass a seed" in on_node(lambda: rng.random())[0]
        assert "`noise.Source`" in on_node(lambda: noise.Source.rng.random())[0]
        assert on_node(from_a_seed) == [from_a_seed()]
        """
    run(script, noise="import numpy\nclass Source: rng = numpy.random.default_rng(0)")


def test_the_state_is_known_again_in_another_run(run):
    script = """
        import logging, os, random, cfg, harness
        from condorctl_core.functions import identity
        logging.basicConfig(filename=f"{os.getpid()}.log")
        random.seed(0)
        class Mine(cfg.Plugin): pass
        cfg.STAMP, cfg.NAMES, cfg.score = 0, set("abcdef"), lambda: cfg.LR
        cfg.register(lambda: 1)
        cfg.HOLDER["lock"] = cfg.GUARDED
        packer = identity.IdentifyingPacker(harness.Path("pieces"))
        parcel = packer.pack([cfg.wrapped], harness.Paths())
        print(identity.of(harness.ScriptState(packer, None, (), {}).capture(parcel, parcel, True)))
        """
    first = run(script, cfg=SETTINGS)
    assert run(script.replace("random.seed", "import numpy; random.seed"), cfg=SETTINGS) == first
    assert run(script.replace("lambda: cfg.LR", "lambda: cfg.SIZE"), cfg=SETTINGS) != first
