"""A damaged digest cache costs time, and nothing else."""

import hashlib
import random
from contextlib import closing

import pytest

from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.folders import cache_folder

PAGE = 4096


@pytest.mark.parametrize("first_use", ["read", "write", "clean"])
@pytest.mark.parametrize(
    ("start", "size"), [(0, PAGE), (PAGE - 60, 60), (PAGE, 99 * PAGE), (2 * PAGE, PAGE)]
)
def test_it_is_rebuilt_wherever_the_damage_shows(tmp_path, start, size, first_use):
    (file := tmp_path / "file").write_bytes(b"x")
    status, digest = file.stat(), hashlib.sha256(b"x").hexdigest()
    with closing(DigestCache()) as cache:
        for path in (file, *(tmp_path / str(number) for number in range(300))):
            cache.remember(path, status, digest)
    with (cache_folder() / "digests-1.sqlite").open("r+b") as stream:
        stream.seek(start)
        stream.write(random.Random(0).randbytes(size))

    with closing(DigestCache()) as cache:
        if first_use == "read":
            assert cache.digest(file, status) == digest
        elif first_use == "clean":
            cache.drop_vanished()
        cache.remember(file, status, digest)
    with closing(DigestCache()) as cache:
        assert cache.known(file, status) == digest


def test_a_damaged_digest_is_not_believed(tmp_path):
    (file := tmp_path / "file").write_bytes(b"x")
    digest = hashlib.sha256(b"x").hexdigest()
    with closing(DigestCache()) as cache:
        cache.remember(file, file.stat(), digest)
    database = cache_folder() / "digests-1.sqlite"
    database.write_bytes(database.read_bytes().replace(digest[:8].encode(), b"../../.."))
    with closing(DigestCache()) as cache:
        assert cache.digest(file, file.stat()) == digest
