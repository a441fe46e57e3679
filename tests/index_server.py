"""A package index on loopback, and an environment in which it is the only one."""

import base64
import hashlib
import os
import ssl
import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest


class IndexServer:
    """It also serves as a proxy that answers every request itself."""

    def __init__(self, folder: Path, certificate: tuple[Path, Path] | None = None) -> None:
        self.folder = folder
        self.requests: list[str] = []
        self.refusal: int | None = None
        self.max_age: int | None = None
        """The seconds for which a client may use an answer without asking again."""
        self.login: str | None = None
        """The `user:password` that every request must carry."""
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, self))
        self.address = f"127.0.0.1:{self.http.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.address}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.http.socket = context.wrap_socket(self.http.socket, server_side=True)

    @property
    def downloads(self) -> list[str]:
        """The names of the files that have been asked for."""
        return [path.rpartition("/")[2] for path in self.requests if not path.endswith("/")]

    def publish(
        self, project: str, file: Path, attributes: str = "", *, fragment: str | None = None
    ) -> str:
        """Return the file's sha256. The link ends in that hash, or else in `fragment`."""
        page = self.folder / project / "index.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        page.with_name(file.name).write_bytes(file.read_bytes())
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        link = file.name + (f"#sha256={digest}" if fragment is None else fragment)
        with page.open("a") as html:
            html.write(f'<a href="{link}" {attributes}>{file.name}</a>\n')
        return digest


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, index: IndexServer, *arguments) -> None:
        self.index = index
        super().__init__(*arguments, directory=index.folder)

    def send_head(self):
        self.path, login = urlsplit(self.path).path, self.index.login
        self.index.requests.append(self.path)
        del self.headers["If-Modified-Since"]  # A test changes a page within one second.
        if self.index.refusal:
            return self.send_error(self.index.refusal)
        expected = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        if expected and self.headers["Authorization"] != expected:
            return self.send_error(401)
        return super().send_head()

    def end_headers(self) -> None:
        if self.index.login:  # git sends a password only when it is asked for one.
            self.send_header("WWW-Authenticate", 'Basic realm="index"')
        if self.index.max_age:
            self.send_header("Cache-Control", f"max-age={self.index.max_age}")
        super().end_headers()

    def log_message(self, *_) -> None:
        pass


@pytest.fixture
def no_index_settings(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) or name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)
    monkeypatch.delenv("TVMBUILD_INSTALLER", raising=False)
    # Compiling pip anew in each child process would take most of these tests' time.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_RETRIES", "0")
    for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("TVMBUILD_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def start_index(no_index_settings, tmp_path):
    """A function that starts an index, which nothing is configured to use."""

    def start(name: str, certificate: tuple[Path, Path] | None = None) -> IndexServer:
        server = IndexServer(tmp_path / name, certificate)
        thread = threading.Thread(target=server.http.serve_forever, args=(0.01,))
        thread.start()
        for stop in (thread.join, server.http.server_close, server.http.shutdown):
            running.callback(stop)
        return server

    with ExitStack() as running:
        yield start


@pytest.fixture
def index_server(start_index, monkeypatch):
    server = start_index("index")
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    return server
