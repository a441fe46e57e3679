"""Read index pages (PEP 503 and 691) and files, with the installer's network settings."""

import os
import ssl
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urldefrag, urljoin, urlsplit

import msgspec
import requests
import urllib3

from tvmbuild.dists.index.settings import IndexSettings
from tvmbuild.dists.index.urls import local_file, without_credentials
from tvmbuild.errors import FetchError

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html; q=0.1"
_CHECK_SETTINGS = "check the network, and the index settings of pip or uv"


class Link(msgspec.Struct, rename="kebab"):
    url: str
    hashes: dict[str, str] = {}
    yanked: bool | str | None = False
    requires_python: str | None = None


class _JsonPage(msgspec.Struct):
    files: list[Link]


class _HtmlPage(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.base, self.files = "", list[Link]()
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        named = dict(attrs)
        if tag == "base":
            self.base = named.get("href") or ""
        elif tag == "a" and named.get("href"):
            url, fragment = urldefrag(urljoin(self.base, named["href"]))
            yanked, python = "data-yanked" in named, named.get("data-requires-python")
            self.files.append(Link(url, dict(parse_qsl(fragment)), yanked, python))


class _SystemTrust(requests.adapters.HTTPAdapter):
    """Trusts the system's certificate store as well as requests' own bundle, as pip does."""

    def build_connection_pool_key_attributes(
        self, request: Any, verify: Any, cert: Any = None
    ) -> Any:
        import truststore

        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify is True:
            pool["ssl_context"] = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return host, pool


class Client:
    def __init__(self, settings: IndexSettings, environment: Mapping[str, str]) -> None:
        """`environment` is for the keyring program."""
        self._settings, self._environment, self.session = settings, environment, requests.Session()
        retries = int(settings.last("retries") or os.environ.get("UV_HTTP_RETRIES") or 3)
        retry = urllib3.Retry(
            retries,
            status_forcelist=(500, 502, 503, 504),
            backoff_factor=0.25,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, _SystemTrust(max_retries=retry))

    def links(self, url: str, *, is_flat: bool) -> list[Link]:
        """Return the files that a project's page or a find-links location lists."""
        if (path := local_file(url)) and is_flat and path.is_dir():
            return [Link(file.as_uri()) for file in sorted(path.iterdir())]
        with _failing(f"read the index page {url}"):
            page: _JsonPage | _HtmlPage
            if path:
                path = path / "index.html" if path.is_dir() else path
                page = _HtmlPage(path.read_text("utf-8", "replace") if path.is_file() else "")
                url = path.as_uri()
            else:
                response = self._get(url, is_page=True)
                if response.status_code == 404:
                    return []
                response.raise_for_status()
                is_json, url = "json" in response.headers.get("Content-Type", ""), response.url
                decode = msgspec.json.Decoder(_JsonPage).decode
                page = decode(response.content) if is_json else _HtmlPage(response.text)
            return [msgspec.structs.replace(f, url=urljoin(url, f.url)) for f in page.files]

    def save(self, url: str, destination: Path, advance: Callable[[int], None]) -> None:
        """Write what a URL serves to a file. `advance` is told the size of each piece."""
        with (
            _failing(f"download {url}"),
            self._get(url) as response,
            destination.open("wb") as file,
        ):
            response.raise_for_status()
            # Undecoded, because some servers label a .tar.gz as gzip-encoded.
            while chunk := response.raw.read(1 << 20):
                advance(file.write(chunk))

    def size(self, url: str) -> int:
        """Return the size of a URL's file, or 0 if the server does not say."""
        with suppress(FetchError), _failing(""):
            return int(self._get(url, "HEAD").headers.get("Content-Length", 0))
        return 0

    def _get(self, url: str, method: str = "GET", *, is_page: bool = False) -> requests.Response:
        settings, parts = self._settings, urlsplit(url)
        if settings.is_on("offline"):
            raise OSError("uv is set to work offline")
        # A file's address has no credentials, so it takes those of the nearest index on its host.
        host = urlsplit(without_credentials(url)).netloc
        indexes = [u for u in (*settings.addresses, url) if "@" in u and f"@{host}/" in f"{u}/"]
        indexes.sort(key=lambda u: (url.startswith(without_credentials(u)), len(u)))
        login = urlsplit(url if parts.username or not indexes else indexes[-1])
        user, password = unquote(login.username or ""), unquote(login.password or "")
        trusted = {host.rpartition("://")[2] for host in settings["trusted-host"]}
        proxy = settings.last("proxy") or settings.last(f"{parts.scheme}-proxy")
        is_exempt = requests.utils.should_bypass_proxies(url, ",".join(settings["no-proxy"]))
        options: dict[str, Any] = {
            "headers": {"Accept": _ACCEPT} if is_page else {"Accept-Encoding": "identity"},
            "verify": trusted.isdisjoint({host, parts.hostname})
            and (settings.last("cert") or True),
            "cert": settings.last("client-cert"),
            "proxies": {parts.scheme: proxy}
            if proxy and (settings["proxy"] or not is_exempt)
            else {},
            "timeout": float(settings.last("timeout") or 30),
            "stream": method == "GET" and not is_page,
        }
        if not options["verify"]:  # The user has said so.
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        auth = (user, password) if user or password else None
        response = self.session.request(method, without_credentials(url), auth=auth, **options)
        if response.status_code == 401 and (auth := self._from_keyring(login.geturl(), host, user)):
            response.close()
            response = self.session.request(method, without_credentials(url), auth=auth, **options)
        return response

    def _from_keyring(self, url: str, host: str, user: str) -> tuple[str, str] | None:
        programs = {"subprocess": ["keyring"], "import": [sys.executable, "-PE", "-m", "keyring"]}
        program = programs.get(self._settings.last("keyring-provider") or "")
        if not program:
            return None
        for service in (without_credentials(url), host):
            query = ["get", service, user] if user else ["get", service, "--mode", "creds"]
            done = subprocess.run(
                [*program, *query], env=self._environment, input=b"", capture_output=True
            )
            if lines := done.stdout.decode().splitlines():
                return user or lines[0], lines[-1]
        return None


@contextmanager
def _failing(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, msgspec.MsgspecError, urllib3.exceptions.HTTPError) as error:
        raise FetchError(f"cannot {action}: {error}", _CHECK_SETTINGS) from None
