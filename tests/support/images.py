"""A container image that holds only bash and BusyBox, and a pool that can run it."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from filelock import FileLock

from support import conda_tools
from support.pool import Pool, apptainer, free_port, wait_for


@contextmanager
def container_pool(*software):
    """One node, which also sees the folders in `software`."""
    program = apptainer()
    with Pool(
        POOL_NODES="cpu1|16|32000|X86_64|0|||",
        POOL_SOFTWARE=" ".join(map(str, (program.parents[1], *software))),
        POOL_APPTAINER=str(program),
    ) as pool:
        # Otherwise a job with an image would wait for ever.
        node = pool.admin("condor_status -af HasSingularity SingularityOfflineReason")
        assert node.startswith("true"), node
        yield pool


def busybox_image(has_bash=True):
    """Built from Debian's static programs at its first use. It has the file /in-the-image."""
    image = conda_tools.FOLDER / ("busybox.sif" if has_bash else "busybox-alone.sif")
    builder = apptainer()
    with FileLock(f"{image}.lock"), tempfile.TemporaryDirectory() as folder:
        if not image.exists():
            root = _root_folder(Path(folder))
            if not has_bash:
                (root / "bin/bash").unlink()
            path = {"PATH": f"{builder.parent}:{os.environ['PATH']}"}
            _run(builder, "build", "--force", f"{image}.part", root, env=os.environ | path)
            os.rename(f"{image}.part", image)
    return image


@contextmanager
def registry(folder):
    """A real one on loopback. Its `image` is like `busybox_image`, and `stop()` ends it."""
    crane = conda_tools.install("crane", ["crane"]) / "bin/crane"
    address = f"localhost:{free_port()}"
    with subprocess.Popen([crane, "registry", "serve", "--address", address]) as server:
        try:
            _root_folder(folder)
            catalog = [crane, "catalog", address]
            wait_for(lambda: not subprocess.call(catalog), "the registry")

            def push(tag, text="inside\n"):
                (folder / "root/in-the-image").write_text(text)
                _run("tar", "-cf", folder / "layer.tar", "-C", folder / "root", ".")
                _run(crane, "append", "-f", folder / "layer.tar", "-t", f"{address}/busybox:{tag}")
                return f"docker://{address}/busybox:{tag}"

            yield SimpleNamespace(image=push("1"), push=push, stop=server.terminate)
        finally:
            server.terminate()


def _root_folder(folder):
    root, unpacked = folder / "root", folder / "unpacked"
    (root / "bin").mkdir(parents=True)
    _run("apt-get", "update", "-qq")
    _run("apt-get", "download", "-qq", "bash-static", "busybox-static", cwd=folder)
    for package in folder.glob("*.deb"):
        _run("dpkg", "-x", package, unpacked)
    for name, program in {"bash": "bash-static", "busybox": "busybox"}.items():
        next(unpacked.glob(f"**/bin/{program}")).rename(root / "bin" / name)
    for applet in set(_run(root / "bin/busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "in-the-image").write_text("inside\n")
    return root


def _run(*command, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
