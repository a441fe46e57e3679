"""The audit's cache entries, keyed by the identity of what was read and of the code that read it.

An entry is a checksum and then what `codec` gives. One that fails its checksum or its types counts
as absent. A failure to write an entry is ignored.
"""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from tvmbuild import deflate, storage
from tvmbuild.cache import codec

MAX_SIZE = 1 << 30

_T = TypeVar("_T")
_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("elftools", "macholib", "packaging", "pefile")
_IMPORTED_AT = time.time()
_CHECKSUM_SIZE = 4
_UNUSABLE = (OSError, *codec.UNDECODABLE)


def named(*key: object) -> Path:
    return _folder() / hashlib.sha256(ascii(key).encode()).hexdigest()


def load(entry: Path, decode: Callable[[bytes], _T]) -> _T | None:
    try:
        with entry.open("rb") as file:
            checksum, data = file.read(_CHECKSUM_SIZE), file.read()
        if checksum != _checksum(data):
            return None
        value = decode(data)
    except _UNUSABLE:
        return None
    with suppress(OSError):
        os.utime(entry)
    return value


def save(entry: Path, encode: Callable[[], bytes]) -> None:
    storage.cache_dir(hold=False)
    # A crafted binary can hold a number that MessagePack cannot, and a name need not be Unicode.
    unfit = (OverflowError, UnicodeError, KeyError, TypeError)
    with suppress(OSError, *unfit), storage.whole_file(entry) as partial:
        data = encode()
        with partial.open("wb") as file:
            file.writelines((_checksum(data), data))


def _checksum(data: bytes) -> bytes:
    return deflate.crc32(data).to_bytes(_CHECKSUM_SIZE)


def trim() -> None:
    """Delete the least recently used entries until the rest fit in `MAX_SIZE`."""
    with suppress(OSError):
        statuses = {file: file.stat() for file in _folder().glob("[0-9a-f]" * 64 + "*")}
        room = MAX_SIZE
        for file in sorted(statuses, key=lambda file: -statuses[file].st_mtime):
            room -= statuses[file].st_size
            if room < 0:
                file.unlink()


def tool_version() -> str | None:
    """Return a hash of tvmbuild's code and data, which changes even when its version does not.

    None if a file has changed under this process, which may then be running other code.
    """
    return _hash_of_code() if is_code_unchanged() else None


def is_code_unchanged() -> bool:
    """Return whether tvmbuild's own files are as they were when this process began."""
    try:
        return all(os.stat(path).st_mtime <= _IMPORTED_AT for path in _tool_files())  # noqa: PTH116
    except OSError:
        return False


@cache
def _hash_of_code() -> str:
    digest = hashlib.sha256(f"{sys.version} {sys.platform} {sys.byteorder}".encode())
    for path in _tool_files():
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            digest.update(hashlib.sha256(file.read()).digest())
    return digest.hexdigest()


def _tool_files() -> Iterator[str | Path]:
    for folder, children, files in os.walk(_PACKAGE):
        children[:] = sorted(set(children) - {"__pycache__", "recipes"})
        yield from (f"{folder}/{file}" for file in sorted(files))
    # Each library's top module holds its version, and is quicker to read than its metadata.
    yield from (spec.origin for spec in map(find_spec, _LIBRARIES) if spec and spec.origin)
    if (spec := find_spec("auditwheel")) and spec.origin:
        yield from sorted(Path(spec.origin).with_name("policy").glob("*-policy.json"))


def _folder() -> Path:
    return storage.cache_location() / "facts"
