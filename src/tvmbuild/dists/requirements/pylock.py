"""Read a pylock (PEP 751), the one form in which every input reaches the audit."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

from packaging import pylock
from packaging.markers import Environment
from packaging.utils import canonicalize_name
from packaging.version import Version

from tvmbuild import redaction
from tvmbuild.dists.index.urls import filename_of, local_file
from tvmbuild.dists.source.metadata import MALFORMED
from tvmbuild.errors import ConfigError
from tvmbuild.platforms.interpreters import Interpreter


@dataclass(frozen=True)
class LockedPackage:
    """One package of an install, and the file or the folder that it comes from."""

    name: str
    version: Version | None
    kind: Literal["wheel", "sdist", "directory", "vcs"]
    url: str = field(default="", repr=False)
    filename: str = ""
    hashes: Mapping[str, str] = field(default_factory=dict)
    size: int | None = None
    index: str | None = field(default=None, repr=False)
    is_linked: bool = False
    """Whether a requirement gives its address, so that it comes from no index."""

    @property
    def sha256(self) -> str | None:
        return self.hashes.get("sha256")


def of_pip_report(report: str) -> dict[str, Any]:
    """Return the pylock that says what `pip install --report` says."""
    packages = []
    for item in json.JSONDecoder().raw_decode(report, report.index("{\n"))[0]["install"]:
        name, version, source = (
            *map(item["metadata"].get, ("name", "version")),
            item["download_info"],
        )
        file = {"url": source["url"], "hashes": source.get("archive_info", {}).get("hashes", {})}
        package = {"name": canonicalize_name(name), "version": version}
        if "vcs_info" in source:
            package["vcs"] = {"type": "git", "url": source["url"], "commit-id": ""}
        elif "dir_info" in source:
            package["directory"] = {"path": str(local_file(source["url"]))}
        elif item["is_direct"]:
            package["archive"] = file
        else:
            is_wheel = filename_of(source["url"]).endswith(".whl")
            package |= {"wheels": [file]} if is_wheel else {"sdist": file}
        packages.append(package)
    return {"lock-version": "1.0", "created-by": "pip", "packages": packages}


def select(
    data: dict[str, Any],
    locate: Callable[[str], Path],
    interpreter: Interpreter,
    *,
    extras: Collection[str] = (),
    groups: Collection[str] = (),
) -> list[LockedPackage]:
    """Return what the lock installs on an interpreter. `locate` finds a path that it gives."""
    try:
        for entry in data.get("packages", ()):
            # An installer may know no hash for a file, and the standard asks for one.
            for file in (entry.get("sdist"), entry.get("archive"), *entry.get("wheels", ())):
                if file is not None and not file.get("hashes"):
                    file["hashes"] = {"": ""}
            # packaging 26.1 does not unquote a name that it takes from a URL, as with `%2Bcpu`.
            for wheel in entry.get("wheels", ()):
                wheel.setdefault("name", filename_of(wheel.get("url") or wheel["path"]))
            # Only a wheel's name matters, and old sdists have names that are no longer valid.
            if "sdist" in entry:
                entry["sdist"]["name"] = f"{entry['name']}-{entry.get('version', 0)}.tar.gz"
        lock = pylock.Pylock.from_dict(data)
        selected = lock.select(
            environment=cast("Environment", interpreter.markers),
            tags=interpreter.tags,
            extras=extras,
            dependency_groups=[*(lock.default_groups or ()), *groups],
        )
        return [_package(package, source, locate) for package, source in selected]
    except (pylock.PylockValidationError, pylock.PylockSelectError, *MALFORMED) as error:
        remedy = "give --python or --platform" if "environment" in str(error) else None
        raise ConfigError(
            f"the lock cannot be installed for {interpreter}: {error}", remedy
        ) from None


def _package(package: pylock.Package, source: Any, locate: Callable[[str], Path]) -> LockedPackage:
    if isinstance(source, pylock.PackageVcs):
        return LockedPackage(package.name, package.version, "vcs")
    path = source.path or local_file(source.url)
    url = locate(str(path)).as_uri() if path else source.url
    redaction.remember_addresses(f"{url} {package.index or ''}")
    if isinstance(source, pylock.PackageDirectory):
        return LockedPackage(package.name, package.version, "directory", url)
    filename = source.filename if isinstance(source, pylock.PackageWheel) else filename_of(url)
    return LockedPackage(
        package.name,
        package.version,
        "wheel" if filename.lower().endswith(".whl") else "sdist",
        url,
        filename,
        {algorithm: digest for algorithm, digest in source.hashes.items() if algorithm},
        source.size,
        package.index,
        is_linked=isinstance(source, pylock.PackageArchive),
    )
