"""Makes a task's tree the root, in a user and mount namespace. mounts.py says what else is there.

The runner goes in too, so that it starts commands cheaply and reads their links as they do.
"""

import errno
import os
from functools import cache

from condorctl_core.node import disk, files, kernel, mounts
from condorctl_core.node.manifest import Outlined, Placement
from condorctl_core.node.state import TRANSIENT, Mount, Mounts, Work

# In the sandbox, where a new root is put together.
_ASSEMBLY = "root"


class _Namespaces:
    """Descriptors of two mount namespaces: one like the node's, and the last task's."""

    def __init__(self) -> None:
        _unshare()
        self.nodes = _present()
        self.tasks: int | None = None


def choose_root(work: Work, placements: list[Placement], outlined: list[Outlined]) -> None:
    """Before the tree is laid out. The lists lose what a shared folder is to cover."""
    if os.path.exists(work.folder) and os.path.samefile("/", work.folder):
        # A visitor's `again`.
        work.root = ""
        return
    try:
        planned = mounts.plan(work, placements, outlined)
    except mounts.ClashError as clash:
        work.clash = str(clash)
        return
    if _namespaces():
        work.root, work.mounts = "", planned
        of_the_tree = files.with_parents(path for path in planned if work.place_of(f"/{path}"))
        for path in planned.keys() - of_the_tree:
            work.given.setdefault(path, TRANSIENT)
        if work.sandbox.job.shared_paths:
            placements[:] = [one for one in placements if not mounts.is_shared(work, one.path)]
            outlined[:] = [one for one in outlined if not mounts.is_shared(work, one.path)]


def make_stubs(work: Work) -> None:
    """A pack's task may have them from the one before it."""
    for path, mount in work.mounts.items():
        if path not in work.taken_over and not mount.source.startswith(f"{work.folder}/"):
            _make_stub(work.path(path), mount)


def enter(work: Work, earlier: Work | None = None) -> None:
    if not work.mounts or not (namespaces := _namespaces()):
        return
    is_intact = work.mounts.keys() <= work.taken_over.keys()
    if namespaces.tasks is not None and earlier and earlier.mounts == work.mounts and is_intact:
        kernel.join(namespaces.tasks)
    else:
        try:
            _make_root(work.folder, work.mounts)
        except OSError as error:
            disk.check()
            raise OSError(f"The job's folders could not be mounted: {error}") from error
        if namespaces.tasks is not None:
            os.close(namespaces.tasks)
        namespaces.tasks = _present()
    os.chdir(work.sandbox.folder)
    if not os.path.exists(work.private):
        leave(work)
        raise OSError("The scratch folder could not be mounted.")


def leave(work: Work) -> None:
    """Only outside can the stubs be deleted, and the node's folders be listed."""
    if work.mounts and (namespaces := _namespaces()):
        kernel.join(namespaces.nodes)
        os.chdir(work.sandbox.folder)


@cache
def _namespaces() -> _Namespaces | None:
    """None if the node forbids them.

    A child tries first. Ubuntu lets a process in, but it can then neither use them nor leave.
    """
    files.make_folder(f"{_ASSEMBLY}/etc")
    if not (child := os.fork()):
        code = 1
        try:
            _unshare()
            _present()
            _make_root(_ASSEMBLY, {"etc": Mount("folder", "/etc")})
            code = 0
        finally:
            os._exit(code)
    try:
        return None if os.waitpid(child, 0)[1] else _Namespaces()
    except OSError:
        # The user's other jobs have taken the last one meanwhile.
        return None


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    kernel.unshare(kernel.NEW_USERS | kernel.NEW_MOUNTS)
    files.write("/proc/self/setgroups", "deny")
    files.write("/proc/self/uid_map", f"{user} {user} 1")
    files.write("/proc/self/gid_map", f"{group} {group} 1")
    # Apptainer's root is unbindable. Making it private would cure that too, but what the node
    # mounts later, such as a repository of CVMFS, must still arrive.
    for propagation in kernel.SHARED, kernel.SLAVE:
        kernel.mount("", "/", propagation | kernel.RECURSIVE)


def _present() -> int:
    return os.open("/proc/self/ns/mnt", os.O_RDONLY)


def _make_root(tree: str, planned: Mounts) -> None:
    """By `pivot_root`, since after `chroot` no command could start a container."""
    kernel.unshare(kernel.NEW_MOUNTS)
    kernel.mount(tree, _ASSEMBLY, kernel.BIND)
    # Otherwise the scratch folder would bring a copy of the new root along.
    kernel.mount("", _ASSEMBLY, kernel.UNBINDABLE)
    for path, mount in planned.items():
        if mount.source.startswith(f"{tree}/"):
            _make_stub(f"{_ASSEMBLY}/{path}", mount)
        if mount.kind != "link":
            _bind(mount.source, f"{_ASSEMBLY}/{path}")
    kernel.mount("", _ASSEMBLY, kernel.PRIVATE)
    kernel.change_root(_ASSEMBLY)


def _bind(source: str, stub: str) -> None:
    """An entry may have gone since it was listed, be closed to this user, or be out of order."""
    try:
        kernel.mount(source, stub, kernel.BIND | kernel.RECURSIVE)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.EPERM, errno.ENOSPC, errno.ENOMEM):
            raise


def _make_stub(path: str, mount: Mount) -> None:
    files.make_folder(path if mount.kind == "folder" else os.path.dirname(path))
    if mount.kind == "link":
        os.symlink(mount.source, path)
    elif mount.kind == "file" and not os.path.exists(path):
        files.write(path)
