"""Find and download a project's files from the indexes that the user's pip or uv would use."""

import platform
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from packaging.requirements import Requirement
from packaging.tags import Tag, sys_tags
from packaging.utils import canonicalize_name
from packaging.version import Version

from tvmbuild.dists.index import candidates, downloads
from tvmbuild.dists.index.candidates import IndexFile
from tvmbuild.dists.index.installer import Installer, UnresolvableError
from tvmbuild.dists.index.urls import filename_of, local_file
from tvmbuild.errors import FetchError

if TYPE_CHECKING:
    from tvmbuild.dists.index.client import Client

__all__ = ["Index", "IndexFile", "fetch"]

_PYTHONS = [f"3.{minor}" for minor in range(15, 7, -1)]
_PLAIN = ("--format=requirements.txt", "--no-header", "--no-annotate", "--no-generate-hashes")


class Index:
    """All configured indexes and find-links locations as one. Use it in a `with` block."""

    def __init__(self, installer: Installer | None = None) -> None:
        self.installer = installer or Installer()
        self._listings: dict[tuple[str, str | None], list[IndexFile]] = {}
        self._fetched: dict[str, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if client := self.__dict__.pop("client", None):
            client.session.close()
        self.installer.__exit__()

    @cached_property
    def client(self) -> "Client":
        from tvmbuild.dists.index.client import Client

        return Client(self.installer.settings, self.installer.environment)

    def files(self, requirement: Requirement | str, python: str | None = None) -> list[IndexFile]:
        """Return a project's wheels and sdists, yanked ones included, newest first.

        uv may take different releases from different indexes, and may hold a project to an older
        release, as with exclude-newer. So where it is the installer, it is asked first.
        """
        parsed = Requirement(str(requirement))
        picks = self._ask_uv(parsed, python) if self.installer.is_uv else [(None, None)]
        files = [
            file
            for newest, location in picks
            for file in self._list(canonicalize_name(parsed.name), location)
            if newest is None or file.version <= newest
        ]
        return sorted(dict.fromkeys(files), key=lambda file: file.version, reverse=True)

    def best_wheel(
        self,
        requirement: Requirement | str,
        tags: Iterable[Tag] | None = None,
        python: str | None = None,
    ) -> IndexFile:
        """Return the wheel that an installer would pick.

        `tags` go from most to least preferred, and default to this interpreter's. `python`, such
        as "3.12", is checked against Requires-Python.
        """
        preferred = list(sys_tags() if tags is None else tags)
        what = f"wheel for {preferred[0]}" if preferred else "wheel"
        return self.ranked(requirement, preferred, python, what)[0]

    def sdist(self, requirement: Requirement | str) -> IndexFile:
        """Return the newest source distribution that the requirement admits."""
        return self.ranked(requirement, (), None, "sdist")[0]

    def ranked(
        self, requirement: Requirement | str, tags: Sequence[Tag], python: str | None, what: str
    ) -> list[IndexFile]:
        """Return the suitable wheels, or the sdists if `what` is "sdist", the best first."""
        parsed = Requirement(str(requirement))
        files = self.files(parsed, python)
        # Where uv is the installer, the newest file is of the release that it picked.
        uv_took_pre = self.installer.is_uv and any(f.version.is_prerelease for f in files[:1])
        pre = uv_took_pre or self.installer.settings.is_on("pre")
        offered = [file for file in files if file.is_wheel != (what == "sdist")]
        offered.sort(key=lambda file: not file.filename.endswith(".gz"))
        if found := candidates.ranked(parsed, offered, tags, python, pre=pre):
            return found
        versions = ", ".join([*dict.fromkeys(str(file.version) for file in files)][:6])
        raise FetchError(
            f"the index has no {what} that matches {parsed}; "
            f"the newest releases of {parsed.name} are {versions}"
        )

    def fetch(self, project: str, filename: str, sha256: str | None = None) -> Path:
        """Return the file in the download cache. One with this hash needs no network."""
        if sha256 and (path := downloads.cached(filename, sha256)):
            return path
        named = [f for files in self._listings.values() for f in files if f.filename == filename]
        if not named and (release := candidates.release_of(filename)):
            named = [f for f in self.files(f"{project}=={release[1]}") if f.filename == filename]
        if not named:
            raise FetchError(f"the index has no file {filename} for {project}")
        # Two indexes may have different files of one name.
        file = next((file for file in named if sha256 and file.sha256 == sha256), named[0])
        hashes = {**file.hashes, **({"sha256": sha256} if sha256 else {})}
        return self.download(file.url, filename, hashes)

    def download(
        self,
        url: str,
        filename: str,
        hashes: Mapping[str, str],
        advance: Callable[[int], None] = lambda _: None,
    ) -> Path:
        """Return a URL's file in the download cache. Without a sha256, it is fetched anew."""
        if "sha256" in hashes and (path := downloads.cached(filename, hashes["sha256"])):
            return path
        if (key := f"{url} {sorted(hashes.items())}") not in self._fetched:
            local = local_file(url)
            self._fetched[key] = downloads.store(
                filename,
                hashes,
                partial(shutil.copyfile, local)
                if local
                else partial(self.client.save, url, advance=advance),
            )
        return self._fetched[key]

    def _ask_uv(
        self, requirement: Requirement, python: str | None
    ) -> Sequence[tuple[Version | None, str | None]]:
        """Return each release that uv picks on some machine, with the address of its index."""
        settings, errors = self.installer.settings, []
        sources = settings[f"source:{canonicalize_name(requirement.name)}"]
        tied = [url for name in sources for url in settings[f"index:{name}"]]
        for version in [python] if python else [platform.python_version(), *_PYTHONS]:
            try:
                output = self.installer.uv_pip(
                    f"find {requirement.name}",
                    *("compile", "-", *_PLAIN, "--emit-index-annotation", "--no-deps"),
                    *("--universal", "--python-version", version),
                    text=f"{requirement.name}{requirement.specifier}",
                    variables={"UV_INDEX": tied[0]} if tied else {},
                )
            except UnresolvableError as error:
                errors.append(error)
            else:
                found = re.findall(r"(?m)^\S+==([^\s;]+).*(?:\n\s+# from (.*))?", output)
                return [(Version(release), location or None) for release, location in found]
        raise errors[0]

    def _list(self, name: str, location: str | None) -> list[IndexFile]:
        """Return a project's files at one location, or with None at all of them."""
        if (name, location) in self._listings:
            return self._listings[name, location]
        settings, files, errors = self.installer.settings, list[IndexFile](), []
        flat = [settings.with_login(location)] if location else settings["find-links"]
        indexes = flat if location else self._indexes
        pages = [(f"{url.rstrip('/')}/{name}/", False) for url in reversed(indexes)]
        for url, is_flat in (*pages, *((url, True) for url in flat)):
            if location and files:  # uv does not say which of the two kinds a location is.
                break
            try:
                links = self.client.links(url, is_flat=is_flat)
            except FetchError as error:  # pip goes on to the next index.
                errors.append(error)
                continue
            for link in links:
                filename = filename_of(link.url)
                if (release := candidates.release_of(filename)) and release[0] == name:
                    facts = (link.hashes, bool(link.yanked), link.requires_python, link.url)
                    files.append(IndexFile(name, filename, release[1], *facts))
        if not files:
            raise errors[0] if errors else FetchError(f"the index has no project named {name}")
        return self._listings.setdefault((name, location), files)

    @cached_property
    def _indexes(self) -> list[str]:
        """pip's indexes. Where no setting names the first, uv says which is the default."""
        settings = self.installer.settings
        if settings.is_on("no-index"):
            return []
        first = settings["index-url"][-1:] or re.findall(
            r"(?m)^--index-url (.*)",
            self.installer.uv_pip("find the index", "compile", "-", *_PLAIN, "--emit-index-url"),
        )
        return [*first, *settings["extra-index-url"]]


def fetch(project: str, filename: str, sha256: str | None = None) -> Path:
    """Return the file in the download cache, as `Index.fetch` does with the user's settings."""
    with Index() as index:
        return index.fetch(project, filename, sha256)
