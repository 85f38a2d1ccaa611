"""The transport that speaks SSH itself, through paramiko."""

from pathlib import Path

import paramiko

from condorctl_core.model.config import Config
from condorctl_core.remote.ssh.login import Login, LoginTransport
from condorctl_core.remote.ssh.paramiko_login import ParamikoLogin


class ParamikoTransport(LoginTransport):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config = config
        self._unlocked_keys: dict[Path, paramiko.PKey] = {}

    def _new_login(self) -> Login:
        return ParamikoLogin(self._config, self._unlocked_keys)
