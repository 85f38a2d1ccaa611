"""Other libraries' parallel work, on the pool."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from support.calls import started
from support.manual import CHECKOUT, blocks
from support.pool import wait_for

LOOPS = """
    import os, time
    from joblib import Parallel, delayed
    from condorctl_core import joblib_on_pool

    def where(n, scale=1):
        inner = Parallel(n_jobs=-1)(delayed(os.getpid)() for _ in "ab")
        return n * scale, "_CONDOR_SCRATCH_DIR" in os.environ, inner == [os.getpid()] * 2

    def fail(seconds):
        time.sleep(seconds)
        raise KeyError(seconds)

    with joblib_on_pool(max_workers=2):
        print(Parallel(pre_dispatch=1)(delayed(where)(n, scale=10) for n in (1, 2)))
        print(Parallel(prefer="threads")([delayed(where)(3)])[0][:2])
        try:
            Parallel(n_jobs=-1)(map(delayed(fail), [0, 3600]))
        except KeyError as error:
            print(repr(error))
    """
SEARCH = """
    from sklearn.datasets import load_digits
    from sklearn.ensemble import RandomForestClassifier
    X, y = load_digits(return_X_y=True)
    model, grid = RandomForestClassifier(5, random_state=0), {"max_depth": [2, 8]}
    """
COMPARISON = """
    local = GridSearchCV(model, grid).fit(X, y)
    assert list(search.cv_results_["mean_test_score"]) == list(local.cv_results_["mean_test_score"])
    assert search.best_params_ == {"max_depth": 8} and search.score(X, y) == local.score(X, y)
    """
# Each job waits until the test lets it go.
GATED_SEARCH = """
    from condorctl_core import joblib_on_pool
    from sklearn.model_selection import GridSearchCV
    import socket, uuid
    def scores(model, X, y):
        with socket.socket(type=socket.SOCK_DGRAM) as counter:
            counter.sendto(b"1", ("127.0.0.1", PORT))
        print("fitted", uuid.uuid4())
        return model.score(X, y)
    grid = {"max_depth": [2, 3, 5, 8], "max_features": [2, 4]}
    with joblib_on_pool(max_workers=2, settings={"+Go": "False"}, requirements="MY.Go"):
        search = GridSearchCV(model, grid, scoring=scores, n_jobs=-1).fit(X, y)
    """
DASK = """
    import dask, os
    from dask.callbacks import Callback
    from condorctl_core import CondorExecutor
    under_way = []
    count = Callback(pretask=lambda key, graph, state: under_way.append(len(state["running"])))
    parts = [dask.delayed(pow)(n, 2) for n in range(os.cpu_count() + 3)]
    with CondorExecutor(pack=len(parts)) as executor, count:
        assert dask.compute(*parts, scheduler=executor) == dask.compute(*parts, scheduler="sync")
    assert max(under_way) == len(parts)
    """


def run(project, python=sys.executable):
    variables = os.environ | {"CONDORCTL_CONFIG": str(project.config_file)}
    command = [python, "main.py"]
    return subprocess.check_output(
        command, cwd=project.folder, env=variables, text=True, timeout=850
    )


def python_with(environment, *packages):
    variables = os.environ | {"UV_CACHE_DIR": "/var/tmp/condorssh-test-uv"}
    subprocess.check_call(["uv", "venv", "--python", sys.executable, environment], env=variables)
    install = ["uv", "pip", "install", "--python", environment, CHECKOUT, *packages]
    subprocess.check_call(install, env=variables)
    return environment / "bin/python"


@pytest.mark.lowest
def test_joblibs_loops_run_on_nodes_and_an_error_removes_the_other_jobs(project):
    project.write(files={"main.py": LOOPS})
    assert run(project).splitlines() == [
        "[(10, True, True), (20, True, True)]",
        "(3, False)",
        "KeyError(0)",
    ]
    assert project.ads("where") and not project.queue()


def test_a_killed_loop_gets_the_results_again_that_it_had_already_received(project):
    script = """
        from joblib import Parallel, delayed
        from condorctl_core import joblib_on_pool
        with joblib_on_pool():
            print(Parallel()([delayed(os.urandom)(8)]))
            input()
        """
    with started(project, script) as process:
        first = process.stdout.readline()
    with started(project, script) as process:
        assert process.communicate("\n", timeout=100)[0] == first
    assert len(project.ads()) == 1 and not list(Path.home().glob(".local/state/*/calls-1/*/*"))


@pytest.mark.slow
def test_dask_submits_more_tasks_than_the_laptop_has_cores(project, tmp_path):
    project.write(files={"main.py": DASK})
    run(project, python_with(tmp_path / "environment", "dask"))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_manuals_grid_search_gives_the_local_scores(project, tmp_path):
    python = python_with(tmp_path / "environment", "scikit-learn")
    [example] = [code for code in blocks("docs/functions.md", "python") if "GridSearchCV" in code]
    project.write(files={"main.py": dedent(SEARCH) + example + dedent(COMPARISON)})
    run(project, python)
    assert project.ads("_fit_and_score")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_new_kernel_gets_all_fits_of_a_search_that_was_killed(project, tmp_path, monkeypatch):
    from jupyter_client.manager import run_kernel

    python = python_with(tmp_path / "environment", "scikit-learn", "ipykernel")
    start = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (tmp_path / "kernels/search").mkdir(parents=True)
    (tmp_path / "kernels/search/kernel.json").write_text(json.dumps({"argv": start}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.setenv("CONDORCTL_CONFIG", str(project.config_file))
    monkeypatch.chdir(project.folder)

    def show(kernel, shown):
        """Gives what it has printed so far."""
        while kernel.iopub_channel.msg_ready():
            content = kernel.get_iopub_msg()["content"]
            assert "traceback" not in content, "\n".join([*shown, *content["traceback"]])
            shown.append(content.get("text", ""))
        return "".join(shown)

    # Each fit sends it a byte.
    counter = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    counter.bind(("127.0.0.1", 0))
    cells = SEARCH, GATED_SEARCH.replace("PORT", str(counter.getsockname()[1]))
    first, second = [], []
    with run_kernel(kernel_name="search") as kernel:
        for cell in cells:
            kernel.execute(dedent(cell))
        wait_for(lambda: show(kernel, first) is None or len(project.queue()) == 2, seconds=600)
        project.let_go()
        wait_for(lambda: show(kernel, first).count("fitted") >= 2 and project.queue(), seconds=200)
        os.kill(int(kernel.parent.provisioner.pid), signal.SIGKILL)
    project.let_go()
    wait_for(lambda: not project.queue())
    with run_kernel(kernel_name="search") as kernel:
        for cell in "print('another cell')", *cells, "print('searched')":
            kernel.execute(dedent(cell))
        wait_for(
            lambda: project.let_go(strict=False) or "searched" in show(kernel, second), seconds=200
        )
        fits = re.findall("fitted .*", show(kernel, second))
        with counter, counter.makefile("rb", buffering=0) as datagrams:
            runs = len(list(iter(lambda: datagrams.read(1), None)))
        kernel.execute(dedent(COMPARISON).replace('{"max_depth": 8}', "local.best_params_"))
        kernel.execute("print('compared')")
        wait_for(lambda: "compared" in show(kernel, second))
    received = re.findall("fitted .*", "".join(first))
    assert len(fits) == runs == 40 and set(received) < set(fits)
