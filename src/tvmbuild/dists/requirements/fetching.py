"""Bring the files of an install to this machine, each once.

uv fetches and unpacks a wheel into its own cache, where a later install finds it. It is asked by
name and hash, and never given an address, so a lock cannot put a file there under a false name.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from tvmbuild import redaction, storage, threads
from tvmbuild.dists.index import downloads
from tvmbuild.dists.index.settings import LOCATIONS
from tvmbuild.dists.index.urls import local_file, without_credentials
from tvmbuild.dists.requirements import origins
from tvmbuild.dists.requirements.pylock import LockedPackage
from tvmbuild.dists.requirements.resolution import Resolver
from tvmbuild.errors import FetchError, InputError

OnDownload = Callable[[str, int, int], None]
"""Is told what is being fetched, the bytes so far, and their total."""

_BATCH_SIZE = 128 << 20
_AT_ONCE = 4


def fetch(
    packages: Sequence[LockedPackage], resolver: Resolver, progress: OnDownload = lambda *_: None
) -> dict[str, Path]:
    """Return each package's file by its name. A wheel may be a folder that has the file's name."""
    paths = {}
    for package in packages:
        with _at_its_line(package, resolver):
            if path := _at_hand(package, resolver):
                paths[package.name] = path
    if not (missing := [package for package in packages if package.name not in paths]):
        return paths
    with threads.pool(_AT_ONCE) as pool:
        asked = pool.map(lambda p: p.size or resolver.index.client.size(p.url), missing)
        sizes = {package.name: size for package, size in zip(missing, asked, strict=True)}
        what = missing[0].filename if len(missing) == 1 else f"{len(missing)} files"
        done, total = 0, sum(sizes.values())

        def advance(size: int) -> None:
            nonlocal done
            done += size
            progress(what, done, total)

        advance(0)
        resolver.installer.python_for_uv()
        batches = _batches([package for package in missing if _suits_uv(package, resolver)], sizes)
        for future in as_completed([pool.submit(_unpack, batch, resolver) for batch in batches]):
            paths |= future.result()
            if size := sum(sizes[name] for name in future.result()):
                advance(size)
    # What uv could not fetch is downloaded here, which also finds out what is wrong with it.
    for package in missing:
        if package.name not in paths:
            with _at_its_line(package, resolver):
                path = resolver.index.download(
                    package.url, package.filename, package.hashes, advance
                )
                paths[package.name] = _checked(path, package, resolver)
    return paths


@contextmanager
def _at_its_line(package: LockedPackage, resolver: Resolver) -> Iterator[None]:
    try:
        yield
    except (FetchError, InputError) as error:
        line = origins.stated(resolver.spec).get(package.name)
        raise type(error)(f"{line}: {error}" if line else str(error), error.remedy) from None


def _at_hand(package: LockedPackage, resolver: Resolver) -> Path | None:
    if path := local_file(package.url):
        if not path.is_file():
            raise InputError(f"there is no file {path}")
        if resolver.spec.is_lock:  # Otherwise the installer has just read the file.
            downloads.check(path, path.name, package.hashes)
        return _checked(path, package, resolver)
    if not package.sha256:
        return None
    link = downloads.place(package.filename, package.sha256)
    if link.is_dir() and _has_stated_hash(package, resolver):
        return link
    path = downloads.cached(package.filename, package.sha256)
    return path and _checked(path, package, resolver)


def _stated_hashes(package: LockedPackage, resolver: Resolver) -> set[str]:
    return {
        digest for line in resolver.lines if line.name == package.name for digest in line.hashes
    }


def _checked(path: Path, package: LockedPackage, resolver: Resolver) -> Path:
    stated = _stated_hashes(package, resolver)
    algorithms = {digest.partition(":")[0] for digest in stated}
    if stated and stated.isdisjoint(f"{a}:{downloads.digest(path, a)}" for a in algorithms):
        raise FetchError(
            f"hash mismatch for {path.name}: its sha256 is {downloads.digest(path, 'sha256')}, "
            "and no --hash given matches",
            "if the release was changed on purpose, generate the hashes again",
        )
    return path


def _has_stated_hash(package: LockedPackage, resolver: Resolver) -> bool:
    stated = _stated_hashes(package, resolver)
    return not stated or f"sha256:{package.sha256}" in stated


def _suits_uv(package: LockedPackage, resolver: Resolver) -> bool:
    is_known = package.sha256 and _has_stated_hash(package, resolver)
    is_listed = package.kind == "wheel" and not package.is_linked
    address = without_credentials(package.url)
    is_listed &= redaction.redacted(address) == address  # uv's cache would record a token in it.
    can_link = sys.platform != "win32" and resolver.installer.may_cache
    return bool(is_known and is_listed and can_link)


def _batches(packages: list[LockedPackage], sizes: dict[str, int]) -> Iterator[list[LockedPackage]]:
    """Yield groups that share an index, the largest files first."""
    for index in dict.fromkeys(package.index for package in packages):
        batch: list[LockedPackage] = []
        for package in sorted(packages, key=lambda package: -sizes[package.name]):
            batch += [package] if package.index == index else []
            if sum(sizes[member.name] for member in batch) >= _BATCH_SIZE:
                yield batch
                batch = []
        if batch:
            yield batch


def _unpack(batch: list[LockedPackage], resolver: Resolver) -> dict[str, Path]:
    """Return the folders of the wheels that uv could install, as links, into a throwaway folder."""
    installer, folders = resolver.installer, {}
    machine, variables = resolver.spec.interpreter.for_uv()
    lines = [f"{p.name}=={p.version} --hash=sha256:{p.sha256}" for p in batch]
    if batch[0].index:
        variables = variables | {"UV_INDEX": installer.settings.with_login(batch[0].index)}
        variables["UV_INDEX_STRATEGY"] = "first-index"
    elif installer.is_uv:
        lines += [
            line.text
            for line in resolver.lines
            if line.option and line.option[0] in (*LOCATIONS, "no-index")
        ]
    with suppress(FetchError, OSError), tempfile.TemporaryDirectory() as target:
        installer.uv_pip(
            "fetch the wheels",
            *("install", "-r", "-", "--no-deps", "--require-hashes", "--only-binary=:all:"),
            *(f"--target={target}", "--link-mode=symlink", "--no-compile-bytecode", *machine),
            variables=variables,
            text="\n".join(lines),
        )
        unpacked: dict[str, Path] = {
            canonicalize_name(path.parent.name.partition("-")[0]): path.readlink().parents[1]
            for path in Path(target).glob("*.dist-info/METADATA")
            # An override in uv's settings may have put another file in a wheel's place.
            if not path.with_name("direct_url.json").exists()
        }
        for package in (package for package in batch if package.name in unpacked):
            link = downloads.place(package.filename, package.sha256 or "")
            with storage.whole_file(link) as partial:
                partial.symlink_to(unpacked[package.name])
            folders[package.name] = link
    return folders
