import pytest

from condorctl_core.model.task import PathAddition
from condorctl_core.project.texts.environment import inherited


@pytest.mark.parametrize(
    ("name", "earlier", "value", "expected"),
    [
        (
            "PATH",
            "/home/ada/bin:/bin",
            "a:/home/ada/bin:b:/bin:c",
            PathAddition(("a",), ("b", "c")),
        ),
        ("PATH", "/home/ada/bin:/bin", "/bin::a", PathAddition((), ("a",))),
        ("LD_LIBRARY_PATH", "/opt/lib", "lib:/opt/lib", PathAddition(("lib",))),
        ("PYTHONPATH", None, "lib", "lib"),
        ("DB_PATH", "one.db", "one.db", "one.db"),
        ("DB_PATH", "one.db", "two.db", "two.db"),
        ("OPTIONS", "-a", "-a -b", "-a -b"),
        ("CUDA_VISIBLE_DEVICES", None, "0", None),
        ("not a name", None, "x", None),
    ],
)
def test_what_a_job_inherits(name, earlier, value, expected):
    assert inherited({name: (earlier, value)}).get(name) == expected
