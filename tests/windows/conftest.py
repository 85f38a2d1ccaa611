import os
import shutil

import pytest

from support import windows

# They need wine, which `scripts/test --windows` installs.
if not os.environ.get("CONDORSSH_WINDOWS"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def laptop(tmp_path_factory):
    with windows.switched_on():
        windows.install(windows.build_wheel(tmp_path_factory.mktemp("wheel")))
        yield


@pytest.fixture
def folder(laptop, running_pool, tmp_path):
    """D:\\my project, with a config. The user's home and Python are on C:."""
    windows.forget_the_user()
    windows.mount("d", tmp_path)
    (windows.HOME / ".ssh").mkdir()
    for name in "id_ed25519", "known_hosts":
        shutil.copy(running_pool.folder / name, windows.HOME / ".ssh")
    project = tmp_path / "my project"
    project.mkdir()
    (project / "condorctl.yaml").write_text(
        f"host: 127.0.0.1\nport: {running_pool.port}\nusername: alice\n"
    )
    return project
