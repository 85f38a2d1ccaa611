"""Which resources a `run:` body reads decides whether it can do without the unknown ones."""

import pytest

from snakemake_executor_plugin_condorssh.render.pickling import attributes_read


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shell('echo resources {other.mem_mb} {resources_dir}')", set()),
        ("print(other, resources.gpu, f'{resources.tmpdir}')", {"gpu", "tmpdir"}),
        ("shell('{resources.mem_mb}' + TEMPLATE)", {"mem_mb", "disk_mb"}),
        ("shell('{resources[mem_mb]}')", {""}),
        ("print(resources, other.gpu)", {""}),
        ("print(resources['gpu'])", {""}),
    ],
)
def test_attributes_are_told_from_other_uses(body, expected):
    namespace = {"TEMPLATE": "{resources.disk_mb}"}
    exec(f"def run(other, resources): {body}", namespace)
    assert attributes_read(namespace["run"], "resources") == expected
