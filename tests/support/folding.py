"""A disk through FUSE that keeps names as a Mac's does, and forbids those that Windows does."""

import errno
import os
import re
import subprocess
import sys
import time
import unicodedata
from contextlib import contextmanager

import mfusepy

from support.pool import wait_for

UTIME_NOW = 2**30 - 1
FORBIDDEN = re.compile(r'.*[<>:"\\|?*\udc80-\udcff].*|.*[. ]|(con|aux|nul)(\..*)?', re.I | re.S)


@contextmanager
def folding_disk(folder):
    """Mounts one on a new folder."""
    storage = folder.with_name(f"{folder.name}-storage")
    storage.mkdir(parents=True)
    folder.mkdir()
    tests = os.path.dirname(os.path.dirname(__file__))
    command = [sys.executable, "-m", "support.folding", folder]
    with subprocess.Popen(command, cwd=tests, env=os.environ | {"STORAGE": str(storage)}) as server:
        try:
            wait_for(lambda: os.path.ismount(folder) or server.poll() is not None, "the mount")
            assert server.poll() is None
            yield folder
        finally:
            subprocess.run(["umount", "--lazy", folder], check=False)
            server.kill()


def folded(name):
    return unicodedata.normalize("NFD", name).lower()


def stored(path):
    found = os.environ["STORAGE"]
    for name in filter(None, path.split("/")):
        if not os.path.lexists(f"{found}/{name}"):
            name = next((old for old in os.listdir(found) if folded(old) == folded(name)), name)
        found += f"/{name}"
    return found


def new(path):
    if FORBIDDEN.fullmatch(os.path.basename(path)):
        raise OSError(errno.EINVAL, "forbidden")
    return stored(path)


class Disk(mfusepy.Operations):
    use_ns = True

    def getattr(self, path, fh=None):
        status = os.fstat(fh) if fh else os.lstat(stored(path))
        plain = ("st_mode", "st_ino", "st_nlink", "st_size", "st_uid", "st_gid")
        times = {name: getattr(status, f"{name}_ns") for name in ("st_mtime", "st_ctime")}
        return {name: getattr(status, name) for name in plain} | times

    def readdir(self, path, fh):
        return [(name, self.getattr(f"{path}/{name}"), 0) for name in os.listdir(stored(path))]

    def create(self, path, mode, flags=None):
        return os.open(new(path), os.O_RDWR | os.O_CREAT, mode)

    def open(self, path, flags):
        return os.open(stored(path), flags)

    def release(self, path, fh):
        os.close(fh)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def truncate(self, path, length, fh=None):
        os.truncate(fh or stored(path), length)

    def mkdir(self, path, mode):
        os.mkdir(new(path), mode)

    def rmdir(self, path):
        os.rmdir(stored(path))

    def unlink(self, path):
        os.unlink(stored(path))

    def rename(self, old, path):
        os.rename(stored(old), new(path))

    def symlink(self, path, target):
        os.symlink(target, new(path))

    def readlink(self, path):
        return os.readlink(stored(path))

    def chmod(self, path, mode):
        os.chmod(stored(path), mode)

    def utimens(self, path, times=None):
        now = time.time_ns()
        times = tuple(now if one == UTIME_NOW else one for one in times or (now, now))
        os.utime(stored(path), ns=times, follow_symlinks=False)


if __name__ == "__main__":
    # The kernel must not remember a file under one of its spellings.
    options = {"attr_timeout": 0, "entry_timeout": 0, "use_ino": True, "hard_remove": True}
    mfusepy.FUSE(Disk(), sys.argv[1], foreground=True, nothreads=True, **options)
