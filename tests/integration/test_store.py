"""The store and `clean` on a real disk, with no SSH and no pool. These need Linux and root."""

import hashlib
import io
import os
import subprocess
import tarfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from condorctl_core import Config
from condorctl_core.commands.cleaning import Cleaner
from condorctl_core.errors import LinkError, NoRoomError, RemoteError
from condorctl_core.laptop import tars
from condorctl_core.laptop.folders import cache_folder
from condorctl_core.laptop.journal import Journal
from condorctl_core.model.paths import shelved
from condorctl_core.model.records import JobRecord
from condorctl_core.model.results import MadeFolder, Result
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.project.delivery import Delivery, folder_beside
from condorctl_core.remote.access_point import AccessPoint, in_workdir, words
from condorctl_core.remote.pool_files import placing
from condorctl_core.remote.store import Holding, Store
from condorctl_core.run.pool.fetching import admission, download
from condorctl_core.run.pool.store_limit import least_recently_used
from support.cli import tree, write
from support.pool import wait_for

MB = 2**20


@contextmanager
def mounted(folder, options):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


@pytest.fixture
def disk(tmp_path):
    with mounted(tmp_path / "disk", "size=16m,nr_inodes=3000") as folder:
        yield folder


@pytest.fixture
def workdir(disk):
    return disk / "work"


@pytest.fixture
def access_point(disk, workdir):
    staging = {"folder": str(disk / "staging"), "url": "http://127.0.0.1/"}
    config = Config(transport="local", remote_workdir=str(workdir), staging=staging)
    with AccessPoint(config) as access_point:
        access_point.call(in_workdir("true"))
        yield access_point


def digest(contents):
    return hashlib.sha256(contents).hexdigest()


def laptop_file(folder, contents):
    (folder / digest(contents)).write_bytes(contents)
    return StoredFile(digest(contents), len(contents), 0o644, origin=folder / digest(contents))


def fill(disk, what):
    with suppress(OSError):
        if what == "bytes":
            (disk / "others").write_bytes(bytes(16 * MB))
        for number in range(3000 if what == "inodes" else 0):
            (disk / str(number)).touch()
    status = os.statvfs(disk)
    assert status.f_bavail * status.f_favail == 0


def clean(access_point):
    with Journal() as journal:
        cleaner = Cleaner(access_point, journal, dry_run=False)
        cleaner.clean()
    return cleaner


def collect(access_point, folder, job, contents):
    made = {str(n): StoredFile(digest(own), len(own), 0o644) for n, own in enumerate(contents)}
    delivery = Delivery(job, made, {name: folder / name for name in made}, folder / "scratch")
    delivery.prepare()
    first = admission([(job, Result(made=made))])
    assert download(Store(access_point), [delivery], first) == []
    delivery.finish()
    return [(folder / name).read_bytes() for name in made]


def test_no_folder_gets_a_name_for_each_file(access_point, workdir, tmp_path):
    inputs, outputs = ([b"%s %d" % (kind, n) for n in range(600)] for kind in (b"in", b"out"))
    assert not Store(access_point).upload([laptop_file(tmp_path, own) for own in inputs])
    write(workdir, {"jobs/a/out/bundle.tar": tars.archive({digest(own): own for own in outputs})})
    # What fails its digest stays where it was unpacked.
    damaged = {digest(own): b"" for own in inputs[:300]}
    write(workdir, {"jobs/b/out/bundle.tar": tars.archive(damaged)})
    access_point.call(in_workdir("job_admit_outputs b"))
    assert collect(access_point, tmp_path, "a", outputs) == outputs
    assert max(len(folders + files) for _, folders, files in os.walk(workdir)) < 256
    assert tree(workdir / "store") == sorted(shelved(digest(own)) for own in inputs + outputs)


def test_a_needed_file_is_never_gone_while_it_is_dropped(access_point, workdir, tmp_path):
    needed, other = laptop_file(tmp_path, b"needed"), laptop_file(tmp_path, b"other")
    store = Store(access_point)
    store.upload([needed, other])
    write(workdir, {"jobs/a/needs": f"{needed.digest}\n"})
    [file] = workdir.glob(f"store/*/{needed.digest}")
    before = file.stat().st_ctime_ns
    store.drop([needed.digest, other.digest])
    assert list(workdir.glob("store/*/*")) == [file]
    assert file.stat().st_ctime_ns == before, "it was moved away and back"


def test_the_store_is_also_trimmed_by_count():
    holdings = [Holding(str(n), 0, last_used=-n) for n in range(5)]
    assert [one.digest for one in least_recently_used(holdings, {"4"}, 0, 2)] == ["3", "2"]


def test_the_flat_store_of_the_first_release_opens_whole(access_point, workdir, tmp_path):
    contents = needed, unused, damaged, large = b"needed", b"unused", b"damaged", bytes(9 * MB)
    write(workdir / "store", {digest(own): own for own in contents} | {digest(damaged): b"x"})
    write(workdir, {"jobs/old/needs": f"{digest(needed)}\n"})
    store = Store(access_point)
    assert {one.digest for one in store.holdings()[0]} == set(map(digest, contents))
    assert collect(access_point, tmp_path, "gone", [unused, large]) == [unused, large]

    def missing():
        return access_point.call(in_workdir(words("store_missing", *map(digest, contents))))

    assert missing() == b""
    store.purge_damaged(list(map(digest, contents)))
    assert missing().decode().split() == [digest(damaged)]
    write(workdir, {"jobs/new/bundle.list": f"{shelved(digest(unused))}\n"})
    bundle = access_point.call(in_workdir("job_bundle new", "cat jobs/new/bundle.tar"))
    with tarfile.open(fileobj=io.BytesIO(bundle)) as archive:
        assert archive.extractfile(digest(unused)).read() == unused

    clean(access_point)
    left = {name: (workdir / "store" / name).read_bytes() for name in tree(workdir / "store")}
    assert left == {digest(needed): needed, shelved(digest(needed)): needed}


def test_file_too_large_names_the_cause_on_afs(access_point):
    with pytest.raises(NoRoomError, match=r"jobs/x: File too large\nOn AFS .* too many names"):
        access_point.call("echo 'tar: jobs/x: File too large' >&2; false")


@pytest.mark.parametrize("what", ["bytes", "inodes"])
def test_clean_needs_no_room(access_point, disk, workdir, tmp_path, what):
    needed, unused, resumes, rescued = b"needed", b"unused", b"resumes", b"rescued"
    Store(access_point).upload([laptop_file(tmp_path, own) for own in (needed, unused)])
    write(workdir, {"jobs/a/needs": "\n".join(map(digest, (needed, resumes, rescued, b"")))})
    live = access_point.call(in_workdir("make_temporary incoming/batch.XXXXXXXX")).decode().strip()
    with AccessPoint(access_point.config) as killed, suppress(LinkError):
        killed.call(
            in_workdir(
                'echo x >"$(make_temporary -d incoming/batch.XXXXXXXX)/x"',
                f'printf rescued >"$(make_temporary -d incoming/trash.XXXXXXXX)/{digest(rescued)}"',
                f"mkdir {disk}/staging && make_temporary {disk}/staging/.part.XXXXXXXX",
                f"echo $$ >{tmp_path}/pid && place_begin {disk}/user/out 0 && echo x >$aside/new",
                "kill -KILL 0",
            )
        )
    wait_for(lambda: not Path("/proc", (tmp_path / "pid").read_text().strip()).exists())
    assert tree(disk / "user") and tree(disk / "staging")
    kept = [digest(resumes), "batch.elsewhere", "notes"]
    write(workdir / "incoming", dict.fromkeys([*kept, digest(b"partial"), "batch.old"], "x"))
    os.utime(workdir / "incoming/batch.old", (time.time() - 600,) * 2)
    fill(disk, what)

    assert clean(access_point).recent_bytes == 4096
    assert tree(workdir / "incoming") == sorted([*kept, live.removeprefix("incoming/")])
    assert tree(workdir / "store") == sorted(shelved(digest(own)) for own in (needed, rescued))
    assert os.listdir(disk / "user") == os.listdir(disk / "staging") == []


def test_files_are_dropped_with_no_room_for_the_trash(access_point, disk, workdir, tmp_path):
    Store(access_point).upload([laptop_file(tmp_path, own) for own in (b"needed", b"unused")])
    write(workdir, {"jobs/a/needs": f"{digest(b'needed')}\n"})
    fill(disk, "inodes")
    Store(access_point).drop([digest(b"needed"), digest(b"unused")])
    assert tree(workdir / "store") == [shelved(digest(b"needed"))]


@pytest.mark.parametrize("what", ["bytes", "inodes"])
def test_results_are_collected_from_a_full_disk(access_point, disk, workdir, tmp_path, what):
    contents = admitted, bundled, alone, _ = b"admitted", b"bundled", bytes(9 * MB), b"bundled"
    Store(access_point).upload([laptop_file(tmp_path, admitted)])
    bundle = tars.archive({digest(bundled): bundled})
    write(workdir / "jobs/a/out", {"bundle.tar": bundle, f"files/{digest(alone)}": alone})
    fill(disk, what)
    assert collect(access_point, tmp_path, "a", contents) == list(contents)


def test_what_does_not_fit_leaves_nothing_behind(access_point, disk, workdir, tmp_path):
    store = Store(access_point)
    with pytest.raises(NoRoomError, match=r"has 20.* MB, and there was room for 1.* larger disk"):
        store.upload([laptop_file(tmp_path, bytes(20 * MB))])
    store.upload([file := laptop_file(tmp_path, bytes(9 * MB))])
    with pytest.raises(NoRoomError, match=r"/staging on .* is full.* set `staging`"):
        access_point.call(in_workdir(words("store_publish", disk / "staging", file.digest)))
    with pytest.raises(RemoteError, match="No space left"):
        placing.place(access_point, [{f"{disk}/out": [("", MadeFolder(0o755)), ("/a", file)]}])
    assert tree(disk) == ["work/format", f"work/store/{shelved(file.digest)}"]


def test_clean_deletes_the_downloads_that_nothing_can_resume(access_point, tmp_path):
    scratch, file = cache_folder() / "runs/incoming", StoredFile(digest(b"x"), 1, 0o644)
    closed, waiting = "c" * 16, "f" * 16
    with mounted(tmp_path / "far", "size=1m") as far, Journal() as journal:
        for job in (closed, waiting):
            journal.save([JobRecord(job, "run", "run", "", is_open=job == waiting)])
            destinations = {"far": far / job / "out", "near": tmp_path / "out"}
            Delivery(f"{job}.0", dict.fromkeys(destinations, file), destinations, scratch).prepare()
        clean(access_point)
        assert tree(scratch) == [f"{waiting}.0.0.far", f"{waiting}.0.1"]
        assert tree(far) == [f"{waiting}/.condorssh-incoming/{waiting}.0.0"]
        assert os.listdir(far / closed) == []


def test_clean_finds_what_a_killed_fetch_left_once_it_has_rested(access_point, tmp_path):
    fetch = folder_beside(tmp_path / "here/out", cache_folder() / "runs/incoming")
    (fetch.__enter__() / "new").touch()
    clean(access_point)
    assert tree(tmp_path / "here")
    for path in (*tmp_path.glob("here/**/*"), *cache_folder().glob("runs/incoming/*")):
        os.utime(path, (time.time() - 600,) * 2, follow_symlinks=False)
    clean(access_point)
    assert os.listdir(tmp_path / "here") == []


def test_a_walk_stops_at_its_limit_and_keeps_line_ends(access_point, tmp_path):
    write(tmp_path / "walked", dict.fromkeys(("a\nb", "c\nd", "e\nf"), ""))
    *records, rest = access_point.call(words("pool_walk", 2, tmp_path / "walked")).split(b"\0")
    assert ([record[-2:-1] for record in records], rest) == ([b"\n"] * 2, b"")
