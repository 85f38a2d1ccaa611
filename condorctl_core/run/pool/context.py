"""What all workers of a run share."""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from condorctl_core.condor.schedd import Schedd
from condorctl_core.errors import SoftwareError
from condorctl_core.laptop.digests import DigestCache
from condorctl_core.laptop.input_files import stored_file
from condorctl_core.laptop.journal import Journal
from condorctl_core.model.config import Config
from condorctl_core.model.records import RunRecord
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.store import Store
from condorctl_core.software.node_python import node_python
from condorctl_core.text import WarnOnce

_log = logging.getLogger(__name__)


def new_id() -> str:
    return secrets.token_hex(8)


def pool_identity(config: Config) -> str:
    return f"{config.address}:{config.remote_workdir}"


@dataclass
class Context:
    """`folder` is on the laptop, for jobs' streams and for files on their way in.

    `in_store` is a hint: the digests that this run has seen there. `options` are for condor_submit.
    If it `packs_rows`, its jobs can make way for packs; see run/dag/rows.py.
    """

    config: Config
    access_point: AccessPoint
    schedd: Schedd
    arch: str
    store: Store
    journal: Journal
    digests: DigestCache
    run: RunRecord
    folder: Path
    in_store: set[str] = field(default_factory=set)
    options: Sequence[str] = ()
    packs_rows: bool = False
    warn_once: WarnOnce = field(default_factory=lambda: WarnOnce(_log.warning))
    _python: Path | SoftwareError | None = None

    def python(self) -> StoredFile:
        """The runner's. If that cannot be built, a run tries only once."""
        if self._python is None or (isinstance(self._python, Path) and not self._python.exists()):
            try:
                self._python = node_python(self.arch)
            except SoftwareError as error:
                self._python = error
        if isinstance(self._python, SoftwareError):
            raise self._python
        return stored_file(self._python, self.digests)

    def is_python(self, file: StoredFile) -> bool:
        return file.origin is not None and file.origin == self._python
