"""Channels on loopback that want a token, or that refuse everybody."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import laptops
from support.software import add_conda_package

TOKEN = "s3cr3t-t0ken"
SNAKEFILE = "rule greet:\n output: 'out'\n conda: 'env.yaml'\n shell: 'greet >{output}'"


class Guard(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.path.startswith(f"/t/{TOKEN}/"):
            self.path = self.path.removeprefix(f"/t/{TOKEN}")
            return super().send_head()
        return self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    """The URL below which the channel `lab` lies."""
    greet = {"bin/greet": f"#!/bin/sh\necho hello # {tmp_path}"}
    add_conda_package(tmp_path / "served/lab", "greet", greet)
    handler = partial(Guard, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def write_environment(project, *channels, specs=("greet",)):
    environment = {"channels": [*channels, "nodefaults"], "dependencies": specs}
    project.write(SNAKEFILE, {"env.yaml": json.dumps(environment)})


def assert_no_token_is_kept(project, laptop_home, output):
    assert TOKEN not in output
    places = project.workdir, laptop_home / ".local/state"
    files = [file for place in places for file in place.rglob("*") if file.is_file()]
    assert files and not [file for file in files if TOKEN.encode() in file.read_bytes()]


@pytest.mark.slow
def test_a_channel_that_refuses_is_named_and_the_advice_works(project, server, laptop_home):
    write_environment(project, "conda-forge", f"{server}/lab")
    output = project.run("--sdm", "conda", succeeds=False)
    assert f"The channel {server}/lab cannot be read" in output
    assert "put its URL with the token into .condarc" in output

    (laptop_home / ".condarc").write_text(f"channels: [{server}/t/{TOKEN}/lab]")
    output = project.run("--sdm", "conda")
    assert (project / "out").read_text() == "hello\n"
    assert_no_token_is_kept(project, laptop_home, output)


def test_a_channels_name_is_looked_up_in_condarc(project, server, laptop_home):
    (laptop_home / ".condarc").write_text(f"custom_channels: {{lab: '{server}/t/${{LOGIN}}'}}")
    write_environment(project, "lab", specs=["greet=9"])
    output = project.run("--sdm", "conda", env={"LOGIN": TOKEN}, succeeds=False)
    output += project.run("--sdm", "conda", env={"LOGIN": f"{TOKEN}-old"}, succeeds=False)
    write_environment(project, "lab")
    output += project.run("--sdm", "conda", env={"LOGIN": TOKEN})
    assert_no_token_is_kept(project, laptop_home, output)


def test_a_twin_downloads_with_the_login_that_its_records_lack(
    project, server, laptop_home, tmp_path
):
    (laptop_home / ".condarc").write_text(f"channels: [{server}/t/{TOKEN}/lab]")
    prefix = laptops.create(tmp_path / "env", "greet", channels=[f"file://{tmp_path}/served/lab"])
    (file,) = prefix.glob("conda-meta/greet-*.json")
    url = f"{server}/lab/linux-64/greet-1-0.tar.bz2"
    record = json.loads(file.read_text()) | {"url": url, "package_tarball_full_path": "/cleaned"}
    file.write_text(json.dumps(record))
    project.write("rule greet:\n output: 'out'\n shell: 'greet >{output}'")
    output = project.run(env=laptops.activated(prefix))
    assert (project / "out").read_text() == "hello\n"
    assert_no_token_is_kept(project, laptop_home, output)


@pytest.mark.slow
def test_an_export_from_windows_is_recognised(project):
    specs = ["zlib=1.2.13=hcfcfb64_5", "vc=14.3=hb25d44b_16", "ucrt=10.0.22621.0=h57928b3_0"]
    write_environment(project, "conda-forge", specs=specs)
    output = project.run("--sdm", "conda", succeeds=False)
    assert "exported on another platform" in output and "the lines of vc, ucrt" in output
