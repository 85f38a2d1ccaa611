"""Which image a tag stands for, with a registry on loopback and a pool that only counts pulls."""

import hashlib
import json
import platform
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from condorctl_core.laptop.digests import DigestCache
from condorctl_core.model.config import Config
from condorctl_core.model.records import JobRecord, TaskRecord
from condorctl_core.model.snapshot import StoredFile
from condorctl_core.model.task import Command, PoolFile, Task
from condorctl_core.run.prepare.builder import Builder
from condorctl_core.run.prepare.images import Images
from condorctl_core.run.prepare.reuse_check import difference, note_beside_the_key
from condorctl_core.run.prepare.task_preparer import Preparer
from condorctl_core.software.registries.registry import manifest_url, name_in


class Registry(BaseHTTPRequestHandler):
    """Wants a token, as Docker Hub does."""

    def do_HEAD(self):
        if self.headers["Authorization"] == "Bearer anybody" and self.server.version:
            self.send_response(200)
            self.send_header("Docker-Content-Digest", f"sha256:{self.server.version * 64}")
        else:
            self.send_response(401)
            realm = f"http://127.0.0.1:{self.server.server_port}/token"
            self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",scope="pull"')
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"token": "anybody"}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr("condorctl_core.software.registries.registry._SECONDS", 60)
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_workflow_keeps_its_image_and_all_else_gets_the_newest(registry, tmp_path, laptop_home):
    url, pulls = f"docker://127.0.0.1:{registry.server_port}/tool:latest", []
    context = SimpleNamespace(
        config=Config(host="pool.invalid"),
        arch={"x86_64": "X86_64"}.get(platform.machine(), "aarch64"),
        digests=DigestCache(),
        access_point=SimpleNamespace(call=lambda _: "a node with Apptainer"),
        store=SimpleNamespace(missing=lambda _: []),
    )

    def pull(task, _):
        pulls.append(next(task.commands()).script)
        return None, StoredFile(f"pull {len(pulls)}", 1, 0o644)

    def prepared(folder=None):
        images = Images(context, pull, folder and tmp_path / folder)
        preparer = Preparer(context.config, context.digests, Builder("X86_64"), images=images)
        return preparer.prepare(Task("job", ((Command("true"),),), image=PoolFile(url)))

    def image(folder=None):
        return prepared(folder).snapshot.image.digest

    def objection(folder=None):
        return difference(JobRecord("job", "run", "run"), record, prepared(folder), context.config)

    registry.version = "1"
    assert image("first") == image("second") == image() == "pull 1"
    assert pulls[0].endswith(f"/tool@sha256:{'1' * 64}")
    record = TaskRecord("job", 0, prepared().key, "job", "")
    note_beside_the_key(record, prepared(), context.config)
    registry.version = "2"
    assert objection("first") is None and "another image" in objection()
    assert (image("first"), image("third"), image()) == ("pull 1", "pull 2", "pull 2")
    registry.version = ""
    assert (image("fourth"), image("fourth"), image()) == ("pull 3", "pull 3", "pull 4")
    assert pulls[-1].endswith(url) and objection() is None
    (tmp_path / "first" / f"{hashlib.md5(url.encode()).hexdigest()}.simg").write_text("local")
    assert image("first") == hashlib.sha256(b"local").hexdigest()


@pytest.mark.parametrize(
    ("image", "place"),
    [
        ("ubuntu:24.04", "registry-1.docker.io/v2/library/ubuntu"),
        ("docker.io/rocker/r-ver", "registry-1.docker.io/v2/rocker/r-ver"),
        ("example.invalid:5000/a/b:1--h2_0", "example.invalid:5000/v2/a/b"),
    ],
)
def test_an_image_has_its_place_in_a_registry(image, place):
    assert manifest_url(name_in(f"docker://{image}"), "1") == f"https://{place}/manifests/1"
