"""Our folders on the laptop. Nothing is created before it is asked for."""

import os
from pathlib import Path

import platformdirs

_APPLICATION = "condorctl"


def user_config_file() -> Path:
    return platformdirs.user_config_path(_APPLICATION, appauthor=False) / "config.yaml"


def state_folder() -> Path:
    """Holds the journal: what must outlive a crash."""
    return _private(platformdirs.user_state_path(_APPLICATION, appauthor=False))


def cache_folder() -> Path:
    """Holds digests and built software: what can be made again."""
    return _private(platformdirs.user_cache_path(_APPLICATION, appauthor=False))


def _private(folder: Path) -> Path:
    os.makedirs(folder, mode=0o700, exist_ok=True)
    return folder
