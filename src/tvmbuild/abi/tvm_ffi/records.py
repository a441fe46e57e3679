"""The release records that ship with the package: one generated JSON file per tvm-ffi release."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from tvmbuild import storage
from tvmbuild.binary import Binary
from tvmbuild.errors import ConfigError

SCHEMA = 1
_DATA = Path(__file__).parent / "data"
FOLDER = _DATA / "releases"
BASE_PLATFORM = "linux-x86_64"
OTHER_PLATFORMS = ("linux-aarch64", "macos-aarch64")
"""The platforms besides `BASE_PLATFORM` for which a record has layouts."""

_SYSTEMS = {"elf": "linux", "macho": "macos", "pe": "windows"}
_version = cache(Version)


class Header(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str
    throws: tuple[int, ...] = ()
    """The line numbers that this header's throw sites can leave in a binary."""


class TypeLayout(msgspec.Struct, frozen=True, omit_defaults=True):
    size: int
    offsets: tuple[int, ...]
    """The offsets of its fields, at any depth. Names are omitted: renaming breaks nothing."""
    crosses: bool = False
    """True if tvm-ffi and its consumers both read its fields: a C struct or an object."""
    header: str | None = None
    """The header of an object outside tvm-ffi's core, which most consumers never use."""


class Callback(msgspec.Struct, frozen=True, omit_defaults=True):
    header: str
    signature: str
    attributes: tuple[str, ...] = ()
    """The type attributes, such as `__any_hash__`, under which such a callback is registered. A
    binary that calls the callback holds one of these names as a string.
    """


class Allocator(msgspec.Struct, frozen=True, omit_defaults=True):
    """How one handler class of the inline allocator gets an object's memory and frees it."""

    frees: tuple[str, ...]
    """The functions outside the headers that its deleter gives the memory to."""
    offsets: tuple[str, ...] = ()
    """What its deleter subtracts from an address, as it does to find a header before the object."""
    imports: tuple[str, ...] = ()
    """The functions of libtvm_ffi that it calls in order to allocate."""


class Symbols(msgspec.Struct, frozen=True):
    """Names grouped by the platforms that have them, so that each is stored once."""

    platforms: tuple[str, ...]
    names: tuple[str, ...]


class Release(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    name: str
    yanked: bool = False
    wheels: dict[str, str]
    """The files that the record was made from, with their sha256."""
    exports: tuple[Symbols, ...]
    shared: tuple[Symbols, ...]
    """Weak deleters that, after `import tvm_ffi`, interpose on a consumer's own copies."""
    headers: dict[str, Header]
    callbacks: dict[str, Callback]
    layouts: dict[str, TypeLayout] | None
    """None if the layouts were never computed, which takes a compiler."""
    python: dict[str, dict[str, str | None]]
    """By module, each name; for a function, the keywords it takes. The name `*` stands for any."""
    allocators: dict[str, Allocator]
    """By the name of the handler class."""
    leaked: tuple[Symbols, ...]
    """The exports that are not tvm-ffi's own, in the build for the newest systems."""
    libstdcxx: dict[str, str | None]
    """What any Linux build leaks and an old system lacks, with the libstdc++ that first has it."""
    needs: dict[str, tuple[str, ...]]
    """By header: the keys of the object types that it declares, and the functions that it calls
    by name."""
    struct_users: dict[str, tuple[str, ...]]
    """By C struct: the only functions through which it crosses the boundary."""
    c_api: dict[str, str]
    """The signature of each C function, and the value of each constant."""
    dlpack: str
    """The digest of dlpack.h, whose structs cross the boundary too."""
    other_layouts: dict[str, dict[str, TypeLayout]] | None = None
    """By platform: the layouts that differ from those of x86-64 Linux, which are in `layouts`.
    None if there was no compiler for the other platforms."""

    @property
    def version(self) -> Version:
        return _version(self.name)

    def has_headers_of(self, other: "Release") -> bool:
        return self.headers == other.headers and self.dlpack == other.dlpack

    def layouts_on(self, platform: str) -> dict[str, TypeLayout]:
        """Return the layouts on a platform, or those of x86-64 Linux if it has none of its own."""
        return (self.layouts or {}) | (self.other_layouts or {}).get(platform, {})

    def exports_on(self, platform: str) -> frozenset[str] | None:
        """Return the exports on a platform, or None if the release has no wheel for it."""
        return _on(self.exports, platform) or None

    def shared_on(self, platform: str) -> frozenset[str]:
        return _on(self.shared, platform)

    def leaked_on(self, platform: str) -> frozenset[str]:
        return _on(self.leaked, platform)


def platform_of(binary: Binary) -> str:
    return f"{_SYSTEMS[binary.format]}-{binary.arch}"


@cache
def releases() -> tuple[Release, ...]:
    """Return every recorded release, oldest first."""
    return tuple(sorted(map(read, FOLDER.glob("*.json")), key=lambda release: release.version))


@cache
def types_with_optional_fields() -> frozenset[str]:
    """Return the types whose added fields a consumer does not need from an older release."""
    data = (_DATA / "optional_fields.toml").read_bytes()
    return frozenset(msgspec.toml.decode(data)["types"])


@cache
def callback_attributes() -> frozenset[str]:
    callbacks = (callback for release in releases() for callback in release.callbacks.values())
    return frozenset(name for callback in callbacks for name in callback.attributes)


def find(version: Version | str) -> Release | None:
    """Return a version's record, ignoring a local label, which marks a rebuild."""
    try:
        public = Version(Version(str(version)).public)
    except InvalidVersion:
        return None
    return next((release for release in releases() if release.version == public), None)


def read(path: Path) -> Release:
    remedy = "make it again with `tvmbuild records`"
    try:
        release = msgspec.json.decode(path.read_bytes(), type=Release)
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path} is not a release record: {error}", remedy) from None
    if release.schema != SCHEMA:
        raise ConfigError(f"{path} has schema {release.schema}, not {SCHEMA}", remedy)
    return release


def write(release: Release, folder: Path) -> Path:
    """Write a record with one line for each header, type and module, so that diff is useful."""

    def compact(value: object) -> bytes:
        return msgspec.json.encode(value, order="deterministic")

    def spread(value: object) -> bytes:
        if isinstance(value, dict) and value:
            return _block(b"{}", (compact(k) + b":" + compact(v) for k, v in sorted(value.items())))
        if isinstance(value, tuple) and value:
            return _block(b"[]", map(compact, value))
        return compact(value)

    fields = msgspec.structs.asdict(release)
    path = folder / f"{release.name}.json"
    if path.exists() and not re.search(rb'"schema": ?\d+,\s+"name"', path.read_bytes()[:100]):
        raise ConfigError(f"will not replace {path}: it is not a release record", "move it away")
    with storage.whole_file(path) as partial:
        lines = (compact(key) + b":" + spread(value) for key, value in fields.items())
        partial.write_bytes(_block(b"{}", lines) + b"\n")
    return path


def _block(brackets: bytes, lines: Iterable[bytes]) -> bytes:
    return brackets[:1] + b"\n" + b",\n".join(lines) + b"\n" + brackets[1:]


def _on(groups: tuple[Symbols, ...], platform: str) -> frozenset[str]:
    return frozenset(name for g in groups if platform in g.platforms for name in g.names)
