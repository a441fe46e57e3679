"""Find and download a project's files from the indexes that the user's pip and uv would use."""

import hashlib
import ssl
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar, cast
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from tvmbuild import storage
from tvmbuild.dists.index_settings import IndexSettings, user_settings
from tvmbuild.errors import ConfigError, FetchError

# unearth and its HTTP client take longer to import than a small audit takes to run, and a cached
# file needs neither, so they are imported where the network is first needed.
if TYPE_CHECKING:
    from unearth import Link
    from unearth.fetchers import Fetcher, PyPIClient

_T = TypeVar("_T")
_ATTEMPTS = 3
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html; q=0.1"
_CHECK_SETTINGS = "check the network, and the index settings of pip and uv"


@dataclass(frozen=True)
class IndexFile:
    project: str
    filename: str
    version: Version
    sha256: str | None
    yanked: bool
    requires_python: str | None
    url: str = field(repr=False, compare=False)
    """May hold credentials, and differs from mirror to mirror: never store or print it."""

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def tags(self) -> frozenset[Tag]:
        return parse_wheel_filename(self.filename)[3] if self.is_wheel else frozenset()


class Index:
    """All configured indexes and find-links locations as one. Use it in a `with` block."""

    def __init__(self, settings: IndexSettings | None = None) -> None:
        self._given_settings = settings
        self._files: dict[str, tuple[IndexFile, ...]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if client := self.__dict__.pop("_client", None):
            client.close()

    def files(self, project: str) -> tuple[IndexFile, ...]:
        """Every wheel and sdist of a project, yanked ones included, newest first."""
        name = canonicalize_name(project)
        if name not in self._files:
            self._files[name] = self._list(name)
        return self._files[name]

    def best_wheel(
        self,
        requirement: Requirement | str,
        tags: Iterable[Tag] | None = None,
        python: str | None = None,
    ) -> IndexFile:
        """The wheel that an installer would pick.

        `tags` go from most to least preferred, and default to this interpreter's. `python`, such
        as "3.12", is checked against Requires-Python.
        """
        preferred = list(sys_tags() if tags is None else tags)
        rank = {tag: rank for rank, tag in enumerate(reversed(preferred))}
        wheels = self._admitted(requirement, lambda f: not f.tags.isdisjoint(rank), python)
        if not wheels:
            raise self._no_match(requirement, f"wheel for {preferred[0]}" if rank else "wheel")
        return max(
            wheels,
            key=lambda wheel: (
                not wheel.yanked,
                wheel.version,
                max(rank[tag] for tag in wheel.tags if tag in rank),
                parse_wheel_filename(wheel.filename)[2],
            ),
        )

    def sdist(self, requirement: Requirement | str) -> IndexFile:
        """The newest source distribution that the requirement admits."""
        sdists = self._admitted(requirement, lambda file: not file.is_wheel, None)
        if not sdists:
            raise self._no_match(requirement, "sdist")
        return max(sdists, key=lambda f: (not f.yanked, f.version, f.filename.endswith(".gz")))

    def fetch(self, project: str, filename: str, sha256: str | None = None) -> Path:
        """The file in the download cache. A cached file with the right hash needs no network."""
        if Path(filename).name != filename or filename.startswith("."):
            raise FetchError(f"{filename!r} is not a file name")
        path = storage.cache_dir() / "downloads" / filename
        # The hash at download time, so that corruption shows even when the caller knows no hash.
        receipt = path.parent / ".sha256" / filename
        known = sha256 or (receipt.read_text("ascii", "replace") if receipt.is_file() else None)
        if known and path.is_file() and storage.sha256_of(path) == known.lower():
            return path

        file = next((f for f in self.files(project) if f.filename == filename), None)
        if file is None:
            raise FetchError(f"the index has no file {filename} for {project}")
        with storage.whole_file(path) as temporary:
            actual = _retrying(f"download {filename}", partial(self._download, file, temporary))
            expected = sha256 or file.sha256
            if expected and actual != expected.lower():
                raise FetchError(
                    f"hash mismatch for {filename}: expected sha256 {expected}, got {actual}"
                )
        with storage.whole_file(receipt) as temporary:
            temporary.write_text(actual, "ascii")
        return path

    def _admitted(
        self,
        requirement: Requirement | str,
        wanted: Callable[[IndexFile], bool],
        python: str | None,
    ) -> Sequence[IndexFile]:
        parsed = Requirement(str(requirement))
        # As in PEP 592, only an exact pin reaches a yanked file.
        pinned = any(s.operator in ("==", "===") and "*" not in s.version for s in parsed.specifier)
        files = [
            file
            for file in self.files(parsed.name)
            if wanted(file) and (pinned or not file.yanked) and _runs_on(file, python)
        ]
        versions = set(parsed.specifier.filter({file.version for file in files}))
        return [file for file in files if file.version in versions]

    def _no_match(self, requirement: Requirement | str, what: str) -> FetchError:
        name = Requirement(str(requirement)).name
        versions = list(dict.fromkeys(str(file.version) for file in self.files(name)))
        return FetchError(
            f"the index has no {what} that matches {requirement}; "
            f"the newest releases of {name} are {', '.join(versions[:6])}"
        )

    @cached_property
    def _settings(self) -> IndexSettings:
        return self._given_settings or user_settings()

    @cached_property
    def _index_urls(self) -> list[str]:
        from unearth import PackageFinder

        if self._settings.no_index:
            return []
        main = self._settings.index_url or PackageFinder().sources[0]["url"]
        return [_as_url(url) for url in (*self._settings.extra_index_urls, main)]

    @cached_property
    def _client(self) -> "PyPIClient":
        from unearth.auth import MultiDomainBasicAuth
        from unearth.fetchers import PyPIClient

        settings = self._settings
        verify: ssl.SSLContext | bool = True
        if settings.cert or settings.client_cert:
            try:
                verify = ssl.create_default_context()
                if settings.cert and Path(settings.cert).is_dir():
                    verify.load_verify_locations(capath=settings.cert)
                elif settings.cert:
                    verify.load_verify_locations(cafile=settings.cert)
                if settings.client_cert:
                    verify.load_cert_chain(settings.client_cert)
            except OSError as error:
                names = " and ".join(filter(None, (settings.cert, settings.client_cert)))
                raise ConfigError(f"cannot load the certificates in {names}: {error}") from None
        try:
            client = PyPIClient(
                trusted_hosts=[host.rpartition("://")[2] for host in settings.trusted_hosts],
                verify=verify,
                timeout=settings.timeout,
                proxy=settings.proxy,
                follow_redirects=True,
            )
        except (ValueError, ImportError):  # A SOCKS proxy needs a package that is not installed.
            raise ConfigError(
                "the proxy is not an HTTP or HTTPS address", _CHECK_SETTINGS
            ) from None
        client.auth = MultiDomainBasicAuth(prompting=False, index_urls=self._index_urls)
        return client

    def _list(self, project: str) -> tuple[IndexFile, ...]:
        from unearth.evaluator import Evaluator

        evaluator = Evaluator(project, ignore_compatibility=True, allow_yanked=True)
        pages = [f"{url.rstrip('/')}/{project}/" for url in self._index_urls]
        links = [link for url in pages for link in self._links(url, flat=False)]
        for location in self._settings.find_links:
            links += self._links(_as_url(location), flat=True)

        files: dict[str, IndexFile] = {}
        for link in links:
            package = evaluator.evaluate_link(link)
            if package and package.version and link.filename not in files:
                files[link.filename] = IndexFile(
                    project=project,
                    filename=link.filename,
                    version=Version(package.version),
                    sha256=(link.hash_option or {}).get("sha256", [None])[0],
                    yanked=link.is_yanked,
                    requires_python=link.requires_python,
                    url=link.url_without_fragment,
                )
        if not files:
            raise FetchError(f"the index has no project named {project}")
        return tuple(sorted(files.values(), key=lambda f: (f.version, f.filename), reverse=True))

    def _links(self, url: str, *, flat: bool) -> list["Link"]:
        from unearth import Link, collector

        location = Link(url)
        if location.is_file:
            if not location.file_path.exists():
                return []
            client = cast("Fetcher", self._client)
            return list(collector.collect_links_from_location(client, location, expand=flat))

        # unearth's own collector logs a failed request and goes on, which would turn an index that
        # is down into "no such project", or silently into an older release from another index.
        def request() -> list[Link]:
            response = self._client.get(url, headers={"Accept": _ACCEPT})
            if response.status_code == 404:
                return []
            response.raise_for_status()
            kind = response.headers.get("Content-Type", "")
            page = collector.IndexPage(
                Link(str(response.url)), response.content, response.encoding, kind
            )
            parse = collector.parse_json_response if "json" in kind else collector.parse_html_page
            try:
                return [_checked(link) for link in parse(page)]
            except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
                raise FetchError(f"{location.redacted} is not an index page") from None

        return _retrying(f"read {location.redacted}", request)

    def _download(self, file: IndexFile, destination: Path) -> str:
        digest = hashlib.sha256()
        headers = {"Accept-Encoding": "identity"}
        with self._client.get_stream(file.url, headers=headers) as response:
            response.raise_for_status()
            with destination.open("wb") as output:
                # Raw, because some servers label a .tar.gz as gzip-encoded.
                for chunk in response.iter_raw(1 << 20):
                    digest.update(chunk)
                    output.write(chunk)
        return digest.hexdigest()


def fetch(project: str, filename: str, sha256: str | None = None) -> Path:
    """`Index.fetch`, with the user's settings."""
    with Index() as index:
        return index.fetch(project, filename, sha256)


def _checked(link: "Link") -> "Link":
    """unearth passes on whatever a JSON page holds, and fails only where it is used."""
    hashes = (value for values in (link.hash_option or {}).values() for value in values)
    texts = (link.filename, link.requires_python or "", *hashes)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError("a field is not a string")
    return link


def _as_url(location: str) -> str:
    try:
        urlsplit(location)
    except ValueError:
        # The address itself may hold a password.
        raise ConfigError("the address of an index is not a URL", _CHECK_SETTINGS) from None
    return location if "://" in location else storage.expanded(location).absolute().as_uri()


def _runs_on(file: IndexFile, python: str | None) -> bool:
    try:
        return python is None or python in SpecifierSet(file.requires_python or "")
    except InvalidSpecifier:
        return True  # pip ignores a malformed Requires-Python too.


def _retrying(action: str, request: Callable[[], _T]) -> _T:
    import httpx2

    for attempt in range(_ATTEMPTS):
        time.sleep(0.25 * attempt**2)
        try:
            return request()
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            cause = f"the server answered {status} {error.response.reason_phrase}"
            if status < 500 and status != 429:
                break
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = str(error) or type(error).__name__
    raise FetchError(f"cannot {action}: {cause}", _CHECK_SETTINGS)
