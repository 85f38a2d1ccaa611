"""Real packages that have optional dependencies or plugins, run locally and on the pool.

A seed decides which of the optional ones are installed. Each case prints what depends on them.
"""

import json
import random
import sys
from pathlib import Path
from typing import NamedTuple

from support import laptops

UV = Path(sys.executable).with_name("uv")


class Case(NamedTuple):
    """It needs the packages in `hosts`, and behaves otherwise with those in `optional`."""

    name: str
    hosts: str
    optional: str
    code: str
    command: str = "python {}"
    suffix: str = ".py"


def _notebook(code):
    cell = {"cell_type": "code", "id": "a", "metadata": {}, "outputs": [], "execution_count": None}
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = {"nbformat": 4, "nbformat_minor": 5, "metadata": {"kernelspec": kernel}}
    return json.dumps(notebook | {"cells": [cell | {"source": code}]})


def _each(*expressions):
    """Prints each one's value, or that it lacks a package."""
    lines = (
        f"try: print({text})\nexcept (ImportError, ValueError) as error: print(type(error))\n"
        for text in expressions
    )
    return "".join(lines)


_TABLE = "import io, pandas\ntable = pandas.DataFrame({'a': [1, 2, 4], 'b': [3.0, 1.0, 2.0]})\n"
_IN_A_NOTEBOOK = "import tabulate\nprint('result', tabulate.tabulate([[1]], tablefmt='plain'))"
_RESULT = " | grep -o 'result [0-9]'"

PYTHON_CASES = [
    Case(
        "strings",
        "pandas",
        "pyarrow",
        "import pandas\ntexts = pandas.Series(['straße']).str.upper()\nprint(texts.array)",
    ),
    Case(
        "formats",
        "pandas",
        "openpyxl tabulate pyarrow jinja2",
        _TABLE
        + _each(
            "table.to_excel(file := io.BytesIO()), pandas.read_excel(file)",
            "pandas.read_parquet(io.BytesIO(table.to_parquet()))",
            "table.to_markdown()",
            "table.to_latex()",
        ),
    ),
    Case(
        "engines",
        "pandas",
        "numexpr bottleneck scipy",
        _TABLE
        + "from pandas.core import nanops\nfrom pandas.core.computation import expressions\n"
        + _each(
            "expressions.USE_NUMEXPR, nanops._USE_BOTTLENECK, table.eval('a + b').sum()",
            "table.a.corr(table.b, method='spearman')",
        ),
    ),
    Case(
        "learning",
        "pandas scikit-learn",
        "pyarrow lz4 psutil rich",
        _TABLE + "from sklearn.linear_model import LinearRegression\n"
        "print(LinearRegression().fit(table[['a']], table.b).coef_.round(6))",
    ),
    Case(
        "arrays",
        "xarray",
        "scipy h5netcdf h5py netcdf4 bottleneck",
        "import os, xarray\nfile = os.environ.get('TMPDIR', '/tmp') + f'/{os.getpid()}.nc'\n"
        + _each(
            "sorted(xarray.backends.list_engines())",
            "xarray.Dataset({'a': ('x', [1.5])}).to_netcdf(file), open(file, 'rb').read(4)",
        ),
    ),
    Case(
        "plugins",
        "pytest",
        "pytest-mock pytest-timeout",
        "def test_it(request):\n plugins = request.config.pluginmanager.list_plugin_distinfo()\n"
        " print('result', sorted(one.project_name for _, one in plugins))",
        "pytest -qs -p no:cacheprovider {} | grep ^result",
    ),
    Case(
        "filesystems",
        "fsspec",
        "lz4 zstandard aiohttp requests",
        "import fsspec\n"
        + _each(
            "sorted(map(str, fsspec.available_compressions()))",
            "fsspec.get_filesystem_class('http')",
        ),
    ),
    Case(
        "encodings",
        "requests",
        "chardet brotli pysocks simplejson",
        "import requests\nprint(requests.compat.chardet.__name__, requests.compat.json.__name__)\n"
        "print(requests.utils.DEFAULT_ACCEPT_ENCODING)\n"
        "print(requests.adapters.SOCKSProxyManager.__module__)",
    ),
    Case(
        "plots",
        "matplotlib",
        "scipy",
        "import io, matplotlib.pyplot as plots\nplots.plot([1, 2])\n"
        "plots.savefig(file := io.BytesIO(), format='raw')\nprint(len(file.getvalue()))",
    ),
    Case(
        "graphs",
        "networkx",
        "scipy lxml",
        "import networkx\ngraph = networkx.path_graph(3)\n"
        + _each(
            "round(networkx.pagerank(graph)[0], 6)",
            "networkx.write_graphml(graph, file := __import__('io').BytesIO()), file.getvalue()",
        ),
    ),
    Case(
        "listing",
        "",
        "tabulate",
        "import importlib.metadata as m, importlib.util as u, pkgutil\n"
        "print(sorted((one.name, one.version) for one in m.distributions()))\n"
        "print(sorted(map(str, m.entry_points(group='console_scripts'))))\n"
        "print(bool(u.find_spec('tabulate')), 'tabulate' in m.packages_distributions())\n"
        "print('tabulate' in [one.name for one in pkgutil.iter_modules()])",
    ),
    Case(
        "papermill",
        "papermill ipykernel tabulate",
        "",
        _notebook(_IN_A_NOTEBOOK).replace("'result', ", "'result' + ' ' + "),
        "papermill {} -" + _RESULT,
        ".ipynb",
    ),
    Case(
        "nbconvert",
        "nbconvert ipykernel tabulate",
        "",
        _notebook(_IN_A_NOTEBOOK),
        "jupyter nbconvert --execute --to html --stdout {}" + _RESULT,
        ".ipynb",
    ),
]

R_CASES = [
    Case("base", "r-base", "", "cat(sum(1:3), rownames(installed.packages()))", "Rscript {}", ".R"),
    Case(
        "suggests",
        "r-data.table",
        "r-bit64 r-r.utils",
        'print(suppressWarnings(data.table::fread(text = "a\\n12345678901234")))',
        "Rscript {}",
        ".R",
    ),
    Case(
        "computed",
        "r-base",
        "r-jsonlite",
        'name <- paste0("json", "lite")\n'
        "if (requireNamespace(name, quietly = TRUE)) cat(asNamespace(name)$toJSON(1:2))",
        "Rscript {}",
        ".R",
    ),
]


def install(folder, cases, seed, is_conda):
    """An environment with all hosts, and most optional packages. Gives its variables."""
    optional = sorted({name for case in cases for name in case.optional.split()})
    chance = random.Random(seed)
    names = {name for case in cases for name in case.hosts.split()}
    names.update(name for name in optional if chance.random() < 0.7)
    if is_conda:
        renamed = {"matplotlib": "matplotlib-base", "brotli": "brotli-python"}
        specs = (renamed.get(name, name) for name in sorted(names))
        return laptops.activated(laptops.create(folder, f"python={laptops.MINOR}", *specs))
    laptops.call(UV, "venv", f"--python={sys.executable}", folder)
    laptops.pip_install(folder, *sorted(names))
    return laptops.on_path(folder / "bin/python")


def compare(project, cases, variables):
    """Each case is a rule. Gives the names of those that needed a second try."""
    snakefile = f"rule all:\n input: {[f'{case.name}.txt' for case in cases]}\n"
    for case in cases:
        script = f"{case.name}_case{case.suffix}"
        project.write(files={script: case.code})
        snakefile += f"rule {case.name}:\n input: '{script}'\n output: '{case.name}.txt'\n"
        snakefile += f" shell: {case.command.format('{input}') + ' >{output}'!r}\n"
    project.write(snakefile)
    expected = project.files_of_a_local_run(env=variables)
    output = project.run("--keep-going", env=variables, timeout=1700)
    assert project.files() == expected, output
    return [case.name for case in cases if len(project.ads(case.name)) > 1]
