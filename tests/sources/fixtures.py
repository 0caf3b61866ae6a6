"""An S3 bucket, a Delta Sharing server and a refusing store, all on loopback."""

import socket
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass

import pytest
import requests
from pyarrow import fs

from raytune_xgb.files import locate
from tests.sources import servers


@dataclass
class Bucket:
    uri: str
    options: dict

    def upload(self, path):
        copy = locate(self.uri, self.options) / path.name
        fs.copy_files(str(path), copy.path, destination_filesystem=copy.filesystem)
        return str(copy)


@pytest.fixture(scope="session")
def s3():
    """Moto's S3 server, in its own process since deltalake can hold the GIL while it waits."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    requests.put(f"{s3}/{name}", timeout=60).raise_for_status()
    keys = {"AWS_ACCESS_KEY_ID": "key-7be2904c", "aws_secret_access_key": "secret-d41c66a0"}
    return Bucket(f"s3://{name}", keys | {"aws_endpoint_url": s3})


@pytest.fixture
def share(tmp_path_factory):
    with servers.serving(servers.Sharing) as server:
        yield servers.Share(server, tmp_path_factory.mktemp("profile"))


@pytest.fixture
def refusing(monkeypatch):
    """A store that refuses all. Whatever would go to another host is sent to it as well."""
    with servers.serving(servers.Refusing) as server:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, server.url)
            monkeypatch.setenv(name.upper(), server.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "127.0.0.1")
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"):
            monkeypatch.setenv(name, server.url.removeprefix("http://"))
        monkeypatch.setenv("IDENTITY_ENDPOINT", server.url)
        yield server
