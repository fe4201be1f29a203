"""Fetching the library archive, from a server on loopback."""

import functools
import http.server
import io
import tarfile
import threading
import zipfile

import pytest

from parity.core import disk
from parity.core.errors import Error
from parity.device import archive
from tests.support.harness import settings


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "build").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def library(version="1", digest=None):
            url = f"http://127.0.0.1:{server.server_port}/lib-{{version}}-{{abi}}"
            digest = digest or disk.sha256(tmp_path / f"lib-{version}-x86")
            return archive.library(
                settings(tmp_path, LIBRARY_URL=url, LIBRARY_VERSION=version, LIBRARY_SHA256=digest), "x86"
            )

        yield library
        server.shutdown()


def tar(file, *entries):
    """An entry is a name and its bytes, or a name, a type and a link's target."""
    with tarfile.open(file, "w:gz") as packed:
        for name, *rest in entries:
            member = tarfile.TarInfo(name)
            if len(rest) == 2:
                member.type, member.linkname = rest
                packed.addfile(member)
            else:
                member.size = len(rest[0])
                packed.addfile(member, io.BytesIO(rest[0]))


def test_each_version_is_fetched_once(fetch, tmp_path):
    for version in "12":
        tar(tmp_path / f"lib-{version}-x86", ("lib/a.so.1", version.encode()), ("lib/a.so", tarfile.SYMTYPE, "a.so.1"))
        assert (fetch(version) / "lib/a.so").read_text() == version
    digest = disk.sha256(tmp_path / "lib-1-x86")
    (tmp_path / "lib-1-x86").unlink()
    assert (fetch("1", digest) / "lib/a.so").read_text() == "1"


def test_a_wrong_checksum_a_missing_file_and_no_archive(fetch, tmp_path):
    (tmp_path / "lib-1-x86").write_text("<html>")
    for arguments, message in (
        (("1", "0" * 64), "not LIBRARY_SHA256"),
        (("9", "0" * 64), "404"),
        ((), "not a whole tar"),
    ):
        with pytest.raises(Error, match=message):
            fetch(*arguments)
    assert [entry for entry in (tmp_path / "build").iterdir() if entry.is_dir()] == []


@pytest.mark.parametrize(
    "entries",
    [
        [("../../../escaped", b"x")],
        [("{}/escaped", b"x")],
        [("door", tarfile.SYMTYPE, "../../.."), ("door/escaped", b"x")],
        [("copy", tarfile.LNKTYPE, "../../../lib-1-x86")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_nothing_leaves_the_folder(fetch, tmp_path, entries):
    tar(tmp_path / "lib-1-x86", *((name.format(tmp_path), *rest) for name, *rest in entries))
    with pytest.raises(Error, match="leads outside"):
        fetch()
    assert not (tmp_path / "escaped").exists()


def test_an_archive_that_unpacks_past_the_limit(fetch, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "lib-1-x86", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("zeros", bytes(20_000))
    with pytest.raises(Error, match="unpacks to over"):
        fetch()
