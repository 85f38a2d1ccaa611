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
    start = f"import sys; sys.path.append({{functions.__path__[0]!r}})"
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


@pytest.fixture
def run(tmp_path):
    def run(script, **modules):
        files = {"main": script, **modules}
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        (tmp_path / "site-packages").mkdir(exist_ok=True)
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
    width = 1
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
                cfg.NESTED["inner"]["a"],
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
