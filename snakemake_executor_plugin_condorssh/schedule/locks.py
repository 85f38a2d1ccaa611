"""Our locks name their owner, so that those of a dead one can be told from all others."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from filelock import FileLock
from snakemake.logging import logger

from condorctl_core.laptop.files import text_of
from condorctl_core.laptop.folders import state_folder
from condorctl_core.laptop.liveness import SignOfLife, is_alive
from condorctl_core.model.snapshot import fingerprint
from snakemake_executor_plugin_condorssh import internals
from snakemake_executor_plugin_condorssh.internals import Workflow

_SIGNATURE = "condorssh-owner"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_MACHINE_ID = Path("/etc/machine-id")
_OWN_DISKS = ("apfs", "hfs", "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs")


@contextmanager
def signed_locks(workflow: Workflow) -> Iterator[None]:
    here = places()
    for first_line, remove in internals.locks.lock_holders(workflow):
        match first_line.split():
            case [signature, there, owner, _] if signature == _SIGNATURE and owner.isalnum():
                if not set(here).isdisjoint(there.split(",")) and not is_alive(owner):
                    logger.debug("Removing a lock that a killed run left.")
                    remove()

    owner = secrets.token_hex(8)
    sign_of_life = SignOfLife(owner)
    internals.locks.sign_locks(workflow, f"{_SIGNATURE} {','.join(here)} {owner}")
    try:
        yield
    finally:
        sign_of_life.end()


def places() -> list[str]:
    """A process that shares one of these names with another can see its sign of life.

    That takes one state folder and one machine: a network filesystem may keep locks to each.
    No single fact tells a machine. Its host name follows the network, its boot id ends with a
    restart, and the nodes of a cluster may share a machine id.
    """
    folder = state_folder()
    token, status, machine = _token(folder), folder.stat(), text_of(_MACHINE_ID).strip()
    names = [_short(token, "host", machine, socket.gethostname())]
    if boot := text_of(_BOOT_ID).strip():
        names.append(_short(token, "boot", boot, status.st_dev))
    if _filesystem(folder) in _OWN_DISKS:
        # A copy of the folder on another machine has another inode.
        names.append(_short(token, "disk", machine, status.st_ino))
    return names


def _token(folder: Path) -> str:
    """Tells this state folder from another with the same path."""
    file = folder / "identity"
    with FileLock(folder / "identity.lock"):
        if not text_of(file).strip():
            file.write_text(secrets.token_hex(16))
        return text_of(file).strip()


def _filesystem(folder: Path) -> str:
    real = Path(os.path.realpath(folder))
    try:
        kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    except OSError:
        return ""
    return next((str(kinds[path]) for path in (real, *real.parents) if path in kinds), "")


def _short(*facts: object) -> str:
    return fingerprint(facts)[:16]
