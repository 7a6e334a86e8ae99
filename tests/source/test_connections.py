"""Poor connections, and the user's certificates, proxies and conda settings."""

import random
import ssl
import subprocess

import fsspec
import pytest

from buildkit.base import downloads
from buildkit.base.errors import SourceError
from buildkit.base.http_handlers import Access
from buildkit.provide.toolkits.condarc import read_settings
from buildkit.wheels.stores import open_store
from tests.support.kit import buildkit, context, tool, write


@pytest.fixture
def certificates(server, tmp_path):
    """Makes the server speak TLS, and returns a folder of certificates that trusts it."""
    folder, key = write(tmp_path / "certificates", {".keep": ""}), tmp_path / "key"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    make += " -addext basicConstraints=CA:FALSE"
    subprocess.run(
        [tool("openssl"), *make.split(), "-keyout", key, "-out", folder / "test.pem"], check=True, capture_output=True
    )
    subprocess.run(["openssl", "rehash", folder], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "test.pem", key)
    accept = server.get_request
    server.get_request = lambda: (lambda plain, address: (tls.wrap_socket(plain, server_side=True), address))(*accept())
    server.url = server.url.replace("http:", "https:")
    return folder


def test_a_download_goes_on_for_as_long_as_it_makes_headway(server, tmp_path):
    content = random.Random(0).randbytes(11 << 20)
    write(server.folder, {"file": content})
    server.always = "piece"
    downloads.download(f"{server.url}/file", tmp_path / "file", context())
    assert (tmp_path / "file").read_bytes() == content and len(server.requests) == 6
    server.always = "truncate"  # the same half each time
    with pytest.raises(SourceError, match="the connection closed"):
        downloads.download(f"{server.url}/file", tmp_path / "again", context())
    assert len(server.requests) == 6 + 3


def test_a_folder_of_certificates(server, certificates, tmp_path):
    write(server.folder, {"file": "content"})
    with pytest.raises(SourceError):
        downloads.download(f"{server.url}/file", tmp_path / "file", context())
    downloads.download(f"{server.url}/file", tmp_path / "file", context(), Access(str(certificates)))
    assert (tmp_path / "file").read_text() == "content"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".condarc", "channels: [defaults, 'https://${SITE}/c/conda-forge/']"),
        (".conda/condarc", "custom_channels: {conda-forge: https://$SITE/c}"),
        (".config/conda/condarc.d/site.yaml", "\ufeffchannel_alias: https://mirror.invalid/c  # ours\r\n"),
        ("env/.condarc", "mirrored_channels:\n  conda-forge:\n    - https://mirror.invalid/c/conda-forge"),
        ("root/.condarc", "channel_alias: https://mirror.invalid/c".encode("utf-16")),
    ],
)
def test_each_place_and_spelling_of_a_mirror(name, text, tmp_path):
    env = {
        "HOME": tmp_path,
        "CONDA_PREFIX": tmp_path / "env",
        "CONDA_EXE": tmp_path / "root/bin/conda",
        "SITE": "mirror.invalid",
    }
    write(tmp_path, {name: text})
    assert (
        read_settings({key: str(value) for key, value in env.items()}).channel == "https://mirror.invalid/c/conda-forge"
    )


@pytest.mark.slow
@pytest.mark.parametrize("verify", ["true", "false", "{folder}", "{folder}/test.pem"])
def test_ssl_verify(verify, server, certificates, tmp_path):
    write(tmp_path, {"condarc": f"channel_alias: {server.url}\nssl_verify: {verify.format(folder=certificates)}"})
    buildkit("toolkit", "install", "12.8", env={"CONDARC": tmp_path / "condarc"}, code=3)
    assert bool(server.requests) is (verify != "true")


def test_proxy_servers(server, tmp_path):
    write(tmp_path, {"condarc": f"channel_alias: http://mirror.invalid\nproxy_servers:\n  http: {server.url}"})
    server.always = "404"
    buildkit("toolkit", "install", "12.8", env={"CONDARC": tmp_path / "condarc"}, code=3)
    assert server.requests[0][0].startswith("http://mirror.invalid/conda-forge/")


def test_a_store_with_folders_gets_them_and_never_shows_a_part(tmp_path, monkeypatch):
    store, wheel = open_store(f"local://{tmp_path}/store", context()), write(tmp_path, {"a.whl": "whole"}) / "a.whl"
    store.put("key/hash/a.whl", wheel)

    def cut_short(system, source, path):
        system.pipe_file(path, b"wh")
        raise ConnectionError("reset")

    monkeypatch.setattr(type(fsspec.filesystem("local")), "put_file", cut_short)
    with pytest.raises(SourceError):
        store.put("key/hash/a.whl", wheel)
    assert [path.read_text() for path in (tmp_path / "store/key/hash").iterdir()] == ["whole"]
