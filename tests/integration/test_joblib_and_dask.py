"""Other libraries' parallel work, on the pool."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

from support.manual import CHECKOUT, blocks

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


def python_with(package, environment):
    variables = os.environ | {"UV_CACHE_DIR": "/var/tmp/condorssh-test-uv"}
    subprocess.check_call(["uv", "venv", "--python", sys.executable, environment], env=variables)
    install = ["uv", "pip", "install", "--python", environment, CHECKOUT, package]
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


@pytest.mark.slow
def test_dask_submits_more_tasks_than_the_laptop_has_cores(project, tmp_path):
    project.write(files={"main.py": DASK})
    run(project, python_with("dask", tmp_path / "environment"))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_manuals_grid_search_gives_the_local_scores(project, tmp_path):
    python = python_with("scikit-learn", tmp_path / "environment")
    [example] = [code for code in blocks("docs/functions.md", "python") if "GridSearchCV" in code]
    project.write(files={"main.py": dedent(SEARCH) + example + dedent(COMPARISON)})
    run(project, python)
    assert project.ads("_fit_and_score")
