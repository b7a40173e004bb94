"""`absacap download`, against a server on loopback."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from absacap_models.cli import main
from absacap_models.data.download import COLLECTIONS, Collection

from .support import public_data

CONTENT = b"$T$ is fine\nsoup\n1\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file on the server. It is the whole of the collection "twitter", whose cache is tmp_path/cache."""
    (path := tmp_path / "server" / "twitter" / "train.raw").parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "server")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}/twitter/train.raw"
        files = {"twitter/train.raw": (address, hashlib.sha256(CONTENT).hexdigest())}
        monkeypatch.setitem(COLLECTIONS, "twitter", Collection("Credit", files))
        monkeypatch.setenv("ABSACAP_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield path
        server.shutdown()


def test_a_file_is_fetched_once_and_again_if_damaged(served, tmp_path, capsys):
    cached = tmp_path / "cache" / "twitter" / "train.raw"
    for _ in range(2):
        assert main(["download", "twitter"]) == 0
        assert (capsys.readouterr().out, cached.read_bytes()) == (f"{cached}\n", CONTENT)
        cached.write_bytes(b"damaged")
    cached.write_bytes(CONTENT)
    served.unlink()
    assert main(["download", "twitter"]) == 0


def test_a_mirror_and_a_folder_can_be_named(served, tmp_path):
    [(address, _)] = COLLECTIONS["twitter"].files.values()
    served.rename(served.with_name("moved"))
    (served.parent / "twitter").mkdir()
    (served.parent / "twitter" / "train.raw").write_bytes(CONTENT)
    assert main(["download", "twitter", f"--out={tmp_path}/mine", f"--mirror={address.removesuffix('train.raw')}"]) == 0
    assert (tmp_path / "mine" / "twitter" / "train.raw").read_bytes() == CONTENT


@pytest.mark.parametrize(("content", "message"), [(b"other", "checksum is wrong"), (None, "404")])
def test_a_failed_download_says_why_and_keeps_nothing(served, tmp_path, capsys, content, message):
    served.write_bytes(content) if content else served.unlink()
    assert main(["download", "twitter"]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", ["mams", "twitter", "dmaste", "tsa-md"])
def test_the_checksums_are_those_of_the_public_files(name):
    for relative, (_, checksum) in COLLECTIONS[name].files.items():
        assert hashlib.sha256(public_data(relative).read_bytes()).hexdigest() == checksum
