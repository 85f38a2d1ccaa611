import pytest

from condorctl_core.software.texts.imports import scan_imports
from support.software import write_files


@pytest.mark.parametrize(
    ("source", "modules"),
    [
        ("import a.b as c, d\nfrom e.f import *\n'import text'", "a d e"),
        ("def f():\n try:\n  import a\n except ImportError:\n  from b import c", "a b"),
        ("importlib.import_module('a.b'); __import__(\"c\"); import_module(name)", "a c"),
        ("\ufeffimport a\r\n%matplotlib inline\r\nfrom b import (c,\r\n d)\r\n", "a b"),
        ("print 'old'\nimport a; import b  # why\nif x: import c", "a b c"),
        ("from . import nothing", ""),
    ],
)
def test_imported_modules_are_found(source, modules):
    assert scan_imports([source], []) == (set(modules.split()), set())


def test_local_modules_are_followed_and_packages_come_whole(tmp_path):
    sent = {
        "first/helper.py": "import helper, package.part, loose.used",
        "first/loose/used.py": "from . import sibling\nimport a",
        "first/loose/sibling.py": "from ..above import x",
        "first/above.py": "import b",
        "second/package/__init__.py": "",
        "second/package/part.py": "from .deep.inner import y",
        "second/package/deep/inner.py": "import c",
        "second/package/table.csv": "import nothing",
    }
    left = ["first/loose/data.bin", "first/unused.py", "second/helper.py", "first/numpy/notes"]
    left += [f"second/package/{name}" for name in (".env", ".git/HEAD", "__pycache__/part.pyc")]
    write_files(tmp_path, sent | dict.fromkeys(left, "import never"))
    folders = [tmp_path / "first", tmp_path / "missing", tmp_path / "second"]
    modules, files = scan_imports(["import helper, numpy"], folders)
    assert modules == {"a", "b", "c", "numpy", "helper", "loose", "package"}
    assert files == {tmp_path / path for path in sent}
