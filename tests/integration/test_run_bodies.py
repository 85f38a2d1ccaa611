"""`run:` bodies whose helpers are more than plain functions."""

import re

import pytest

SNAKEFILE = """
    import contextlib, functools, multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    from dataclasses import dataclass

    def doubled(function):
        @functools.wraps(function)
        def wrapper(n):
            return 2 * function(n)
        return wrapper

    def square(n):
        return n * n

    @doubled
    def cube(n):
        return n * square(n)

    @functools.lru_cache(maxsize=7)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @contextlib.contextmanager
    def opened(name):
        with open(name, "w") as file:
            yield file

    @functools.singledispatch
    def kind(value):
        return "thing"

    @kind.register(int)
    def _(value):
        return "number"

    @dataclass
    class Point:
        x: int

    def moved(point):
        return Point(point.x + 1)

    rule all:
        input: "processes", "decorated", "dispatched"
    rule processes:
        output: "processes"
        run:
            with ProcessPoolExecutor(2) as executor:
                cubes = list(executor.map(cube, range(4)))
            with multiprocessing.Pool(2) as pool:
                results, points = (pool.map(square, range(4)), cubes), pool.map(moved, [Point(1)])
            with open(output[0], "w") as file:
                print(results, points, file=file)
    rule decorated:
        output: "decorated"
        run:
            with opened(output[0]) as file:
                print(fibonacci(80), fibonacci.cache_info().maxsize, cube.__name__, file=file)
    rule dispatched:
        output: "dispatched"
        run:
            with open(output[0], "w") as file:
                print(kind(1), kind(""), file=file)
    """


def test_decorated_helpers_and_worker_processes(project):
    """Not compared with a local run, where a fork among Snakemake's threads may hang."""
    project.write(SNAKEFILE)
    output = project.run(verbose=True)
    assert (project / "decorated").read_text() == "23416728348467685 7 cube\n"
    assert (project / "dispatched").read_text() == "number thing\n"
    assert (project / "processes").read_text() == "([0, 1, 4, 9], [0, 2, 16, 54]) [Point(x=2)]\n"
    assert "processes is job" in output
    assert "decorated is job" in output


@pytest.mark.slow
def test_no_traceback_shows_a_pickle(project):
    project.write(
        """
        class Unloadable:
            def __reduce__(self):
                return int, ("no number",)
        VALUE = Unloadable()

        rule all:
            input: "body", "script"
        rule body:
            output: touch("body")
            run:
                print(VALUE)
        rule script:
            output: touch("script")
            params: value=VALUE
            script: "script.py"
        """,
        {"script.py": "print(snakemake.params.value)\n"},
    )
    output = project.run("--keep-going", succeeds=False)
    assert output.count("ValueError: invalid literal") == 2
    assert not re.search(r"[A-Za-z0-9+]{80}", output)
