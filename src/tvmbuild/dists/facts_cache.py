"""What was read from a wheel, kept by the hash of the wheel and of the code that read it.

An entry is gzipped MessagePack, decoded against fixed types, so it can hold nothing that runs. One
that fails its checksum or its types counts as absent, and a cache that cannot be written as none.
"""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec
from isal import igzip_lib, isal_zlib
from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.version import Version

from tvmbuild import storage
from tvmbuild.binary import Binary
from tvmbuild.dists.distribution import Defect, Distribution, Member, Metadata, Native, Probe
from tvmbuild.dists.wheel import read_wheel

MIN_WHEEL_SIZE = 1 << 20
"""A smaller wheel is read about as fast as it is looked up."""
MAX_SIZE = 1 << 30

_T = TypeVar("_T")
_PACKAGE = Path(__file__).parent.parent
_READERS = ("binary", "dists", "abi", "audit")
_LIBRARIES = ("elftools", "macholib", "packaging", "pefile")
_IMPORTED_AT = time.time()
_GZIP = 31
_UNUSABLE = (OSError, ValueError, TypeError, LookupError, msgspec.MsgspecError, igzip_lib.IsalError)


class _Native(msgspec.Struct):
    member: str
    binary: Binary
    evidence: list[tuple[int, msgspec.Raw]]
    """Each with the index of the probe that found it."""


class _Entry(msgspec.Struct):
    metadata: Metadata | None
    natives: list[_Native]
    members: Mapping[str, Member]
    sources: Mapping[str, bytes]
    kept: Mapping[str, bytes]
    defects: tuple[Defect, ...]
    unreadable: Mapping[str, str]


class _Sources(dict[str, bytes]):
    """The Python sources of a wheel that has an entry."""

    def __init__(self, sources: Mapping[str, bytes], entry: Path) -> None:
        super().__init__(sources)
        self.entry = entry


class FactsCache:
    """For one run. It may be used from several threads, and beside other runs."""

    def __init__(self, probes: Sequence[Probe], keep: Sequence[str] = ()) -> None:
        self._probes, self._keep = probes, keep
        self._folder = storage.cache_location() / "facts"
        # What a closure or a partial looks for is in no file, so it could not be part of the key.
        is_plain = all(isinstance(p, FunctionType) and not p.__closure__ for p in probes)
        self._version = _tool_version() if is_plain else None
        self._has_grown = False
        # A probe's annotation, such as `Traces | None`, tells how to decode what it found.
        self._shapes = [get_type_hints(probe).get("return") for probe in probes if is_plain]

    def read_wheel(self, path: Path) -> Distribution:
        before = _identity(path)
        if self._version is None or path.stat().st_size < MIN_WHEEL_SIZE:
            return read_wheel(path, self._probes, self._keep)
        probes = [(probe.__module__, probe.__qualname__) for probe in self._probes]
        # The name counts, because a wheel can contradict it.
        key = (storage.sha256_of(path), path.name, self._version, probes, sorted(self._keep))
        entry = self._folder / hashlib.sha256(ascii(key).encode()).hexdigest()
        try:
            wheel = self._decoded(_load(entry, _Entry), path)
        except _UNUSABLE:  # type: ignore[misc]  # isal's stubs give an instance
            wheel = read_wheel(path, self._probes, self._keep)
            if _identity(path) != before:
                return wheel  # It is being written, so these may not be the facts of that hash.
            storage.cache_dir(hold=False)
            _save(entry, lambda: self._encoded(wheel))
            self._has_grown = True
        return replace(wheel, sources=_Sources(wheel.sources, entry))

    def trim(self) -> None:
        """Past `MAX_SIZE`, delete what has gone unused for longest."""
        with suppress(OSError):
            files = self._folder.glob("[0-9a-f]" * 64 + "*") if self._has_grown else ()
            statuses, room = {file: file.stat() for file in files}, MAX_SIZE
            for file in sorted(statuses, key=lambda file: -statuses[file].st_mtime):
                room -= statuses[file].st_size
                if room < 0:
                    file.unlink()

    def _encoded(self, wheel: Distribution) -> _Entry:
        index = {
            kind: i for i, shape in enumerate(self._shapes) for kind in get_args(shape) or [shape]
        }
        natives = [
            _Native(
                native.member,
                native.binary,
                [(index[type(item)], msgspec.Raw(_encode(item))) for item in native.evidence],
            )
            for native in wheel.natives
        ]
        rest = (wheel.members, wheel.sources, wheel.kept, wheel.defects, wheel.unreadable)
        return _Entry(wheel.metadata, natives, *rest)

    def _decoded(self, entry: _Entry, path: Path) -> Distribution:
        natives = tuple(
            Native(
                native.member,
                native.binary,
                tuple(_decode(item, self._shapes[index]) for index, item in native.evidence),
            )
            for native in entry.natives
        )
        fields: dict[str, Any] = {**msgspec.structs.asdict(entry), "natives": natives}
        return Distribution(path, **fields)


def derived(
    sources: Mapping[str, bytes], name: str, shape: type[_T], work_out: Callable[[], _T]
) -> _T:
    """What follows from a distribution's Python sources and nothing else, kept beside its entry."""
    if not isinstance(sources, _Sources):
        return work_out()
    file = sources.entry.with_suffix(f".{name}")
    with suppress(*_UNUSABLE):  # type: ignore[arg-type]
        return _load(file, shape)
    value = work_out()
    _save(file, lambda: value)
    return value


def _load(file: Path, shape: type[_T]) -> _T:
    value: _T = _decode(isal_zlib.decompress(file.read_bytes(), _GZIP), shape)
    with suppress(OSError):
        os.utime(file)
    return value


def _save(file: Path, value: Callable[[], object]) -> None:
    # A crafted binary can hold a number that MessagePack cannot.
    with suppress(OSError, OverflowError, KeyError, TypeError), storage.whole_file(file) as partial:
        partial.write_bytes(isal_zlib.compress(_encode(value()), 1, _GZIP))


def _encode(value: object) -> bytes:
    def spell(item: object) -> str:
        if not isinstance(item, Requirement | Tag | Version):
            raise TypeError(type(item))
        return str(item)

    return msgspec.msgpack.encode(value, enc_hook=spell)


def _decode(data: bytes | msgspec.Raw, shape: Any) -> Any:
    def parse(kind: type, text: object) -> object:
        return Tag(*str(text).split("-")) if kind is Tag else kind(text)

    return msgspec.msgpack.decode(data, type=shape, dec_hook=parse)


def _identity(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _tool_version() -> str | None:
    """A hash of the code and data that facts come from; a version number misses an edit.

    None if a file has changed under this process, which may then be running other code.
    """
    digest = hashlib.sha256(sys.version.encode())
    try:
        for path in _tool_files():
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                digest.update(hashlib.sha256(file.read()).digest())
                if os.fstat(file.fileno()).st_mtime > _IMPORTED_AT:
                    return None
    except OSError:
        return None
    return digest.hexdigest()


def _tool_files() -> Iterator[str]:
    for name in _READERS:
        for folder, children, files in os.walk(_PACKAGE / name):
            children[:] = sorted(child for child in children if child != "__pycache__")
            yield from (f"{folder}/{file}" for file in sorted(files))
    # Each gives its version in its top module. importlib.metadata would take longer than all this.
    yield from (spec.origin for spec in map(find_spec, _LIBRARIES) if spec and spec.origin)
