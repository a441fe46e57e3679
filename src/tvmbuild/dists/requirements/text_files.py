"""Requirements files in pip's format."""

import argparse
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import urljoin

from packaging.utils import canonicalize_name

from tvmbuild import documents, redaction
from tvmbuild.dists.index.urls import local_file, redacted
from tvmbuild.dists.requirements import entries
from tvmbuild.dists.requirements.projects import Collector
from tvmbuild.dists.requirements.request import Location, Wanted
from tvmbuild.errors import ConfigError

MAX_DEPTH = 50
MAX_SIZE = 32 << 20

_COMMENT = re.compile(r"(^|\s)#.*")
_OPTIONS = re.compile(r"(?:^|\s)(?=-)")
_HASH = re.compile(r"(sha256|sha384|sha512):([0-9a-f]+)")


class _Options(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False)
        for flags in (
            *("-r --requirement", "-c --constraint", "-e --editable", "-i --index-url"),
            *("--extra-index-url", "-f --find-links", "--trusted-host", "--hash", "--no-binary"),
            *("--only-binary", "--all-releases", "--only-final", "--use-feature"),
            *("-C --config-settings", "--global-option", "--install-option"),
        ):
            self.add_argument(*flags.split(), action="append", default=[])
        for flag in ("--no-index", "--pre", "--prefer-binary", "--require-hashes"):
            self.add_argument(flag, action="store_true")

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


class TextReader:
    def __init__(self, collector: Collector) -> None:
        self._collector, self._request, self._options = collector, collector.request, _Options()
        self._open: list[str] = []
        self._done: set[tuple[str, bool]] = set()

    def read(self, place: str, *, constraints: bool = False, origin: object = None) -> None:
        """Add a file, given as a path or a URL, to the request. `origin` is what names it."""
        place = str(local_file(place) or place)
        identity = place if "://" in place else os.path.realpath(place)
        prefix = f"{origin}: " if origin else ""
        if identity in self._open:
            raise ConfigError(f"{prefix}{redacted(place)} includes itself")
        if len(self._open) >= MAX_DEPTH:
            raise ConfigError(f"{prefix}files include each other more than {MAX_DEPTH} deep")
        if (identity, constraints) in self._done:
            return
        self._done.add((identity, constraints))
        try:
            text = self._downloaded(place) if "://" in place else read_limited(Path(place))
        except ConfigError as error:
            raise ConfigError(f"{prefix}{error}", error.remedy) from None
        path = Path(redaction.redacted(redacted(place)))
        self._request.files.append(path)
        self._open.append(identity)
        for number, line in _logical_lines(text):
            self._line(line, Location(path, number), place, constraints)
        self._open.pop()

    def _line(self, line: str, location: Location, place: str, constraints: bool) -> None:
        text, *rest = _OPTIONS.split(line, maxsplit=1)
        try:
            # Backslashes are kept, for the paths in a file that was written on Windows.
            options = self._options.parse_args(shlex.split("".join(rest).replace("\\", "\\\\")))
        except ValueError as error:
            raise ConfigError(f"{location}: {redacted(str(error))}") from None
        for name in options.requirement:
            self.read(_beside(place, name), constraints=constraints, origin=location)
        for name in options.constraint:
            self.read(_beside(place, name), constraints=True, origin=location)
        self._apply(options, location.path.parent)
        editable = [
            one if ":" in one or one.startswith(".") else f"{one}/" for one in options.editable
        ]
        for spelled in filter(None, (text.strip(), *editable)):
            requirement = entries.parse(spelled, location, location.path.parent)
            wanted = Wanted(requirement, location, _hashes(options.hash, location))
            if not constraints or (requirement.url and not entries.is_wheel_url(requirement.url)):
                self._collector.add(wanted)
            elif self._request.holds(requirement.marker, location):
                requirement.marker = None
                self._request.constraints.append(wanted)

    def _apply(self, options: argparse.Namespace, folder: Path) -> None:
        old = self._request.settings
        links = (folder / link if (folder / link).exists() else link for link in options.find_links)
        self._request.settings = replace(
            old,
            index_url=_as_url(options.index_url[-1]) if options.index_url else old.index_url,
            extra_index_urls=(*old.extra_index_urls, *map(_as_url, options.extra_index_url)),
            find_links=(*old.find_links, *map(_as_url, links)),
            trusted_hosts=(*old.trusted_hosts, *options.trusted_host),
            no_index=old.no_index or options.no_index,
            pre=old.pre or options.pre or ":all:" in options.all_releases,
            prefer_binary=old.prefer_binary
            or options.prefer_binary
            or ":all:" in options.only_binary,
        )
        names = (name for names in options.no_binary for name in names.split(","))
        self._request.no_binary.update(map(canonicalize_name, names))

    def _downloaded(self, url: str) -> str:
        from tvmbuild.dists.index.files import Index
        from tvmbuild.dists.index.installer import Installer

        with (
            Index(Installer(self._request.settings)) as index,
            tempfile.TemporaryDirectory() as folder,
        ):
            index.save(url, redacted(url), Path(folder, "file"))
            return read_limited(Path(folder, "file"))


def read_limited(path: Path) -> str:
    """Return the text of a file or a pipe, after refusing a device or a file that is too large."""
    if path.is_char_device() or (path.is_file() and path.stat().st_size > MAX_SIZE):
        raise ConfigError(f"{path} is not a file of at most {MAX_SIZE >> 20} MiB")
    return documents.read_text(path)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its continuations joined, its comment cut and its variables filled."""
    parts: list[str] = []
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        line = _COMMENT.sub("", line).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, redaction.expand_variables(whole)
            parts = []


def _hashes(spelled: list[str], location: Location) -> tuple[tuple[str, str], ...]:
    matches = [_HASH.fullmatch(one.lower()) for one in spelled]
    if not all(matches):
        raise ConfigError(f"{location}: a --hash must look like sha256:HEX")
    return tuple((found[1], found[2]) for found in matches if found)


def _beside(place: str, name: str) -> str:
    if "://" in place or "://" in name:
        return urljoin(place, name) if "://" in place else name
    return os.path.normpath(Path(place).parent / name.replace("\\", "/"))


def _as_url(place: str | Path) -> str:
    return str(place) if "://" in str(place) else Path(place).absolute().as_uri()
