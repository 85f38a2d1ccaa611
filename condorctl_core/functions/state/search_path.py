"""The folders from which the script imports the user's own modules."""

import os
import site
import sys
from pathlib import Path

from condorctl_core.laptop import slashed
from condorctl_core.software.installs import layouts
from condorctl_core.software.installs.editable import pointed_to


def import_folders() -> tuple[str, ...]:
    """Those of `sys.path` that are the user's own, and no installation's."""
    folders = [*_site_folders(), *layouts.standard_folders()]
    installed = tuple(f"{slashed.of(folder)}/" for folder in folders)
    return tuple(
        folder
        for folder in dict.fromkeys(map(slashed.abspath, sys.path))
        if not (folder.endswith("-packages") or f"{folder}/".startswith(installed))
        if os.path.isdir(folder)
    )


def installed_folders() -> set[str]:
    """Those that `pip install -e` has put on `sys.path`."""
    files = (file for folder in _site_folders() for file in Path(folder).glob("*.pth"))
    texts = {file.name: file.read_text("utf-8", "replace") for file in files if file.is_file()}
    return {slashed.of(folder) for name, text in texts.items() for folder in pointed_to(name, text)}


def _site_folders() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages()]
