import gc
import os
import signal
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import hypothesis
import pytest

# With Python's 700, much of the time of rewriting the asserts goes on collecting garbage.
gc.set_threshold(20_000)
pytest.register_assert_rewrite("support")

from support.pool import Pool
from support.software import share_node_python, share_software_cache
from support.workflow import Project

# Under `&` or nohup these are ignored, and our programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    for marker in (
        "slow: left to `scripts/test --slow`",
        "lowest: also run with the lowest version of each dependency",
        "newest: also run on the newest HTCondor",
    ):
        config.addinivalue_line("markers", marker)


@pytest.fixture(autouse=True)
def laptop_home(tmp_path_factory, monkeypatch, request):
    """Give each test a laptop of its own, with no config, journal, agent or SSH settings."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in list(os.environ):
        if name.startswith(("XDG_", "CONDORCTL_", "SSH_", "SNAKEMAKE_")):
            monkeypatch.delenv(name)
    if not request.path.is_relative_to(Path(__file__).with_name("unit")):
        share_node_python()
    return home


@pytest.fixture(scope="session")
def running_pool():
    with Pool() as pool:
        yield pool


@pytest.fixture
def pool(running_pool):
    """This worker's pool, with an empty queue."""
    yield running_pool
    # A slot can outlast its job by many minutes, as after a restart of the schedd.
    running_pool.admin("condor_rm -all >/dev/null 2>&1; condor_vacate -fast -all >/dev/null; true")


@pytest.fixture
def project(pool, tmp_path, request):
    share_software_cache()
    starts_quickly = request.path.parent.name == "integration"
    return Project(tmp_path / "top", pool, tmp_path / "pool.yaml", starts_quickly)


@pytest.fixture
def served(pool, tmp_path):
    """An HTTP server for a folder on the access point. It has `staging`, `root` and `fetched`."""
    folder = f"/home/alice/public-{tmp_path.name}"
    pool.shell(f"mkdir {folder}")

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.fetched.append(self.path.lstrip("/"))

    handler = partial(Handler, directory=pool.path(folder))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.staging = {"folder": folder, "url": url, "threshold": 1}
        server.root, server.fetched = pool.path(folder), []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        values = getattr(item, "funcargs", {}).values()
        for pool in {value for value in values if isinstance(value, Pool)}:
            report.sections.append(("Captured daemon logs", pool.logs()))
    return report
