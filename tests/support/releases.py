"""Earlier releases, from the git history."""

import subprocess
from pathlib import Path


def unpack_release(commit, folder):
    """Gives the variables under which our commands are those of that release."""
    archive = subprocess.check_output(
        ["git", "-c", "safe.directory=*", "archive", commit], cwd=Path(__file__).parents[2]
    )
    folder.mkdir()
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    return {"PYTHONPATH": str(folder)}
