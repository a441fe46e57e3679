"""Resolve and install conda-forge packages, with no conda and no root."""

import asyncio
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tvmbuild import redaction, storage
from tvmbuild.errors import FetchError
from tvmbuild.rebuild.recipes.locks import CondaPackages

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_MAC_SUBDIRS = {"x86_64": "osx-64", "aarch64": "osx-arm64"}
_CHECK = "check the network; TVMBUILD_CONDA_CHANNEL names a mirror of conda-forge"

# rattler is imported where it is used: it is large, and a filled cache does not need it.


def _channel() -> str:
    channel = os.environ.get("TVMBUILD_CONDA_CHANNEL") or "conda-forge"
    redaction.remember_addresses(channel)
    return channel


@contextmanager
def _repodata_folder() -> Iterator[Path]:
    """Yield a folder for rattler's copy of the channel's index, which includes its address."""
    if redaction.redacted(channel := _channel()) == channel:
        yield storage.cache_dir() / "conda" / "repodata"
    else:
        with tempfile.TemporaryDirectory(prefix="tvmbuild-repodata-") as folder:
            yield Path(folder)


def resolve(specs: Sequence[str], arch: str, glibc: str) -> CondaPackages:
    """Return packages that suit any machine with this glibc, and not only this machine."""
    return _solve(specs, SUBDIRS[arch], {"__glibc": glibc, "__linux": "4.18", "__unix": "0"})


def resolve_for_macos(specs: Sequence[str], arch: str, version: int) -> CondaPackages:
    return _solve(specs, _MAC_SUBDIRS[arch], {"__osx": f"{version}.0", "__unix": "0"})


def _solve(specs: Sequence[str], subdir: str, facts: dict[str, str]) -> CondaPackages:
    import rattler

    try:
        with _repodata_folder() as repodata:
            records = asyncio.run(
                rattler.solve(
                    [_channel()],
                    specs,
                    gateway=rattler.Gateway(repodata),
                    platforms=[rattler.Subdir(subdir), rattler.Subdir("noarch")],
                    virtual_packages=[
                        rattler.GenericVirtualPackage(
                            rattler.PackageName(name),
                            rattler.Version(version),
                            rattler.BuildString("0"),
                        )
                        for name, version in facts.items()
                    ],
                )
            )
    except Exception as error:  # rattler's exceptions share no base
        raise FetchError(f"cannot resolve {', '.join(specs)}: {error}", _CHECK) from None
    packages = {}
    for record in sorted(records, key=lambda record: record.file_name):
        if record.sha256 is None:
            raise FetchError(f"the channel gives no sha256 for {record.file_name}")
        packages[f"{record.subdir}/{record.file_name}"] = record.sha256.hex()
    return packages


def split(path: str) -> tuple[str, str, str]:
    """Return the name, version and build in a package's file name."""
    stem = re.sub(r"\.(conda|tar\.bz2)$", "", path.partition("/")[2])
    name, version, build = stem.rsplit("-", 2)
    return name, version, build


def install(packages: CondaPackages, prefix: Path, arch: str) -> None:
    """Install exactly these files. rattler checks each against its hash; no package script runs."""
    import rattler

    base = rattler.Channel(_channel()).base_url.rstrip("/")
    records = []
    for path, sha256 in packages.items():
        subdir, filename = path.split("/")
        name, version, build = split(path)
        record = rattler.PackageRecord(
            name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
        )
        records.append(rattler.RepoDataRecord(record, filename, f"{base}/{path}", base))
    try:
        asyncio.run(
            rattler.install(
                records,
                prefix,
                cache_dir=storage.cache_dir() / "conda" / "packages",
                platform=rattler.Subdir(SUBDIRS[arch]),
                execute_link_scripts=False,
                show_progress=False,
            )
        )
    except Exception as error:
        raise FetchError(f"cannot install the toolchain: {error}", _CHECK) from None
    finally:
        # rattler notes where each package came from, credentials included.
        for note in prefix.glob("conda-meta/*.json"):
            text = note.read_text("utf-8")
            note.write_text(text.replace(base, redaction.redacted(base)), "utf-8")
