"""Tests of downloading, against an HTTP server on the loopback interface."""

import hashlib
import logging
import shutil
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from typing import NamedTuple

import pytest

from migraph.datasets import DataError, download, load
from tests.datasets import samples


class FileServer(NamedTuple):
    directory: Path
    requested_paths: list[str]


def compute_checksums(directory):
    return {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in directory.iterdir()
    }


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    """A server for the Planetoid dataset "toy" and the zipped TU dataset "TOY2"."""
    directory = samples.write_dataset(tmp_path, "server", samples.create_planetoid_files())
    tu_directory = samples.write_dataset(tmp_path, "tu", samples.create_tu_files())
    tu_directory = tu_directory.rename(tmp_path / "TOY2")
    checksums = {"toy": compute_checksums(directory), "TOY2": compute_checksums(tu_directory)}
    shutil.make_archive(str(directory / "TOY2"), "zip", tmp_path, "TOY2")
    requested_paths = []

    class RecordingHandler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested_paths.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(RecordingHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "read_checksums", lambda: checksums)
        for url_constant in "PLANETOID", "TU":
            monkeypatch.setattr(download, url_constant, f"http://127.0.0.1:{server.server_port}/")
        yield FileServer(directory, requested_paths)
        server.shutdown()


@pytest.mark.parametrize(("name", "request_count"), [("toy", 7), ("toy2", 1)])
def test_dataset_is_downloaded_once(file_server, tmp_path, monkeypatch, name, request_count):
    monkeypatch.setenv("MIGRAPH_DATA", str(tmp_path / "data"))
    for _ in range(2):
        assert load(name).graph.n_node.sum() == 6
        assert len(file_server.requested_paths) == request_count


def test_download_logs_one_warning(file_server, tmp_path, caplog):
    for _ in range(2):
        load("toy", tmp_path / "data")
    message = f"Downloading dataset toy to {tmp_path / 'data' / 'toy' / 'raw'}."
    warnings = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert [(record.name, record.message) for record in warnings] == [(download.__name__, message)]


def test_failed_request_is_retried(file_server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "RETRIES", 1)
    archive_path = file_server.directory / "TOY2.zip"
    moved_path = archive_path.rename(tmp_path / "moved.zip")
    monkeypatch.setattr("time.sleep", lambda _: moved_path.rename(archive_path))
    assert load("toy2", tmp_path / "data").graph.n_node.sum() == 6
    assert file_server.requested_paths == ["/TOY2.zip"] * 2


def test_file_with_wrong_checksum_is_discarded(file_server, tmp_path):
    (file_server.directory / "ind.toy.tx").write_bytes(b"corrupt content")
    with pytest.raises(DataError, match=r"ind\.toy\.tx does not match its checksum"):
        load("toy", tmp_path / "data")
    assert not list((tmp_path / "data").rglob("ind.toy.tx"))


@pytest.mark.parametrize("is_listening", [False, True], ids=["connection refused", "read timeout"])
def test_network_error_lists_missing_files_and_alternatives(tmp_path, monkeypatch, is_listening):
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        if is_listening:
            unresponsive_socket.listen()
        _, port = unresponsive_socket.getsockname()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.2)
        monkeypatch.setattr(download, "PLANETOID", f"http://127.0.0.1:{port}/")
        with pytest.raises(DataError) as raised:
            load("cora", tmp_path)
    raw_directory = tmp_path / "Cora" / "raw"
    for fragment in "ind.cora.allx", str(raw_directory), "MIGRAPH_DATA", "chains_mignn":
        assert fragment in str(raised.value)
