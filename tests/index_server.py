"""A package index on loopback, and an environment in which it is the only one."""

import hashlib
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


class IndexServer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.requests: list[str] = []
        self.refusal: int | None = None
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, self))
        self.url = f"http://127.0.0.1:{self.http.server_port}"

    def publish(self, project: str, file: Path, attributes: str = "") -> str:
        """Returns the file's sha256."""
        page = self.folder / project / "index.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        page.with_name(file.name).write_bytes(file.read_bytes())
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        with page.open("a") as html:
            html.write(f'<a href="{file.name}#sha256={digest}" {attributes}>{file.name}</a>\n')
        return digest


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, index: IndexServer, *arguments) -> None:
        self.index = index
        super().__init__(*arguments, directory=index.folder)

    def do_GET(self) -> None:
        self.index.requests.append(self.path)
        if self.index.refusal:
            self.send_error(self.index.refusal)
        else:
            super().do_GET()

    def log_message(self, *_) -> None:
        pass


@pytest.fixture
def no_index_settings(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("TVMBUILD_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def index_server(no_index_settings, tmp_path, monkeypatch):
    server = IndexServer(tmp_path / "index")
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    thread = threading.Thread(target=server.http.serve_forever, args=(0.01,))
    thread.start()
    yield server
    server.http.shutdown()
    server.http.server_close()
    thread.join()
