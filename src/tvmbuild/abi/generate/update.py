"""Bring a folder of release records up to date with the package index."""

from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from tvmbuild.abi.generate import published
from tvmbuild.abi.generate.from_wheels import Compilers
from tvmbuild.abi.tvm_ffi import records
from tvmbuild.dists.index.files import Index
from tvmbuild.errors import UsageError
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION


def write_records(
    versions: Sequence[str],
    folder: Path,
    compilers: Compilers,
    announce: Callable[[str], None],
) -> Iterator[Path]:
    """Record these releases, or else each final one that lacks a full record. Yield each file."""
    made: list[records.Release] = []
    with Index() as index:
        available = published.wheels_by_release(index)
        chosen = [_published(text, available) for text in versions]
        for version, files in available.items():
            path = folder / f"{version}.json"
            known = records.read(path) if path.exists() and not chosen else None
            yanked = all(file.yanked for file in files)
            is_due = not known.other_layouts if known else not (chosen or version.is_prerelease)
            if is_due or version in chosen:
                announce(f"recording tvm-ffi {version} from {len(files)} wheels")
                earlier = [*filter(None, [known]), *made]
                made.append(published.record(index, files, compilers, earlier))
                yield records.write(made[-1], folder)
            elif known and known.yanked != yanked:
                # Yanking is the one thing about a release that changes after it is published.
                yield records.write(msgspec.structs.replace(known, yanked=yanked), folder)


def _published(text: str, available: Container[Version]) -> Version:
    try:
        version = Version(text)
    except InvalidVersion:
        raise UsageError(f"{text!r} is not a version") from None
    if version not in available:
        raise UsageError(f"the index has no wheels of {FFI_DISTRIBUTION} {version}")
    return version
