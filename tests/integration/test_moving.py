"""Profiles that users bring along from other executors."""

import re

import pytest

from support import images
from support.manual import blocks


@pytest.fixture(scope="module")
def running_pool():
    with images.container_pool() as pool:
        yield pool


@pytest.mark.slow
def test_the_official_plugins_profile_works_as_the_manual_changes_it(project):
    [changes] = blocks("docs/moving.md", "diff")
    files = {
        "profile/config.yaml": "\n".join(re.findall(r"(?m)^[ +](.*)", changes)),
        "my_config.yaml": "word: hello",
        "runtime_container.sif": images.busybox_image().read_bytes(),
    }
    project.write(
        'rule a:\n output: "a"\n shell: "ls /in-the-image >a; echo {config[word]} >>a"', files
    )
    project.run("--profile", "profile")
    assert (project / "a").read_text() == "/in-the-image\nhello\n"
    [ad] = project.ads()
    assert (ad["RequestMemory"], ad["RequestDisk"]) == (8 * 1024, 16 * 1024**2)
