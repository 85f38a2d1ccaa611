"""The certificates and proxies of .condarc, against servers on loopback."""

import json
import ssl
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import zstandard

from condorctl_core.errors import SoftwareError
from condorctl_core.software.builds.target import Target
from condorctl_core.software.registries import channels
from support.laptops import call
from support.software import add_conda_package

pytestmark = pytest.mark.lowest


class Files(SimpleHTTPRequestHandler):
    """Answers as a proxy too, which is asked for a whole URL."""

    def translate_path(self, path):
        return super().translate_path(urlsplit(path).path.removeprefix("/t/s3cr3t"))

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, context=None):
    add_conda_package(folder / "lab", "greet", {"bin/greet": str(folder)})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def fetch(channel, home, **settings):
    (home / ".condarc").write_text(json.dumps(settings))
    (file,) = channels.download(channels.Solver([channel], Target.of("X86_64")).solve(["greet"]))
    file.unlink()
    return file.name


def certificate(folder, name):
    files = str(folder / f"{name}.pem"), str(folder / f"{name}.key")
    kind = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"
    subject = "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"
    call("openssl", "req", "-x509", *kind, *subject, "-out", files[0], "-keyout", files[1])
    return files


def test_certificates(tmp_path, laptop_home):
    server, client = certificate(tmp_path, "server"), certificate(tmp_path, "client")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*server)
    with serving(tmp_path, context) as address:
        get = partial(fetch, f"https://{address}/t/s3cr3t/lab", laptop_home)
        assert "greet" in get(ssl_verify=False) and "greet" in get(ssl_verify=server[0])
        with pytest.raises(SoftwareError, match="CERTIFICATE_VERIFY_FAILED") as refused:
            get(ssl_verify=client[0])
        assert "s3cr3t" not in str(refused.value)
        context.load_verify_locations(client[0])
        context.verify_mode = ssl.CERT_REQUIRED
        assert get(ssl_verify=server[0], client_ssl_cert=client[0], client_ssl_cert_key=client[1])


def test_a_proxy_reaches_a_channel_that_the_laptop_cannot(tmp_path, laptop_home):
    with serving(tmp_path) as proxy:
        index = tmp_path / "lab/linux-64/repodata.json"
        index.with_suffix(".json.zst").write_bytes(zstandard.compress(index.read_bytes()))
        index.unlink()
        # Nothing listens there.
        assert fetch(
            "http://127.0.0.1:1/lab", laptop_home, proxy_servers={"http": f"http://{proxy}"}
        )
