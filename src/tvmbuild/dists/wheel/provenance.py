"""The record that `tvmbuild build` leaves in a wheel: what it claims, and how it was built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from packaging.requirements import Requirement

from tvmbuild import documents
from tvmbuild.dists import unpacking
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.wheel import dist_info
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.dists.wheel.reader import read_member
from tvmbuild.documents import Table
from tvmbuild.errors import ConfigError

RECORD_NAME = "tvmbuild-provenance.json"
SBOM_NAME = "sboms/tvmbuild.cdx.json"
# LLVM's fatal error handler, which every part of LLVM links and no export list or strip removes.
_LLVM_MARK = b"LLVM ERROR: "
_TVM_MARK = "TVMBackendAllocWorkspace"


class TestCommand(Table, frozen=True):
    """A shell command that the gate and `verify` run on the installed wheel."""

    command: Annotated[str, msgspec.Meta(min_length=1)]
    requires: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for line in self.requires:
            Requirement(line)


class Provenance(Table, frozen=True):
    schema: Literal[1]
    tool: str
    stack: Annotated[str, msgspec.Meta(pattern=r"^\w[^/\\]*$")]
    tvm_ffi: str
    together: tuple[tuple[str, ...], ...]
    """The sets of distributions that can share an environment. Empty when all can."""
    binaries: dict[str, str]
    """Each binary member with its hash, spelt as in RECORD."""
    contains: dict[str, str]
    """What is linked statically or compiled in, each with its version."""
    build: dict[str, Any]
    """The resolved recipe, patches, lock and toolchain; only `rebuild` looks inside."""
    ffi_specifiers: tuple[str, ...] | None = None
    """The wheel's Requires-Dist specifiers on tvm-ffi, where it does not pin exactly `tvm_ffi`."""
    test: TestCommand | None = None


def decode(content: bytes, origin: str) -> Provenance:
    return documents.decode_record(content, Provenance, origin)


def read(wheel: Path) -> Provenance | None:
    """Return a wheel's provenance record, or None if tvmbuild did not build the wheel."""
    with Archive(wheel) as archive:
        names = {entry.filename for entry in archive.entries}
    for folder in dist_info.folders(names):
        if (member := f"{folder}/{RECORD_NAME}") in names:
            return decode(read_member(wheel, member), f"the provenance record of {wheel.name}")
    return None


def of_deploy_archive(archive: Path) -> Provenance | None:
    """Return the record at the top of a deploy archive, or None if it has none."""
    content = unpacking.top_level_file(archive, RECORD_NAME)
    return None if content is None else decode(content, f"the provenance record of {archive.name}")


@dataclass(frozen=True)
class Claims:
    """A wheel's provenance record, with what else must be read in order to check it."""

    member: str
    record: Provenance | ConfigError
    sbom: bytes | None = None
    linked_in: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """As `linked_in` returns it."""


def claims_of(wheel: Distribution) -> Claims | None:
    """Return None unless it is a wheel with a record. An installed one was checked as a wheel."""
    folders = () if wheel.installed else dist_info.folders(wheel.members)
    folder = next((one for one in folders if f"{one}/{RECORD_NAME}" in wheel.members), None)
    if folder is None:
        return None
    member, sbom = f"{folder}/{RECORD_NAME}", f"{folder}/{SBOM_NAME}"
    try:
        record = decode(read_member(wheel.path, member), "the provenance record")
    except ConfigError as error:
        return Claims(member, error)
    content = read_member(wheel.path, sbom) if sbom in wheel.members else None
    return Claims(member, record, content, linked_in(wheel))


def linked_in(wheel: Distribution) -> dict[str, tuple[str, ...]]:
    """Return the components that a record must name, each with the binaries that hold it."""
    holders = {"LLVM": _holding(wheel, _LLVM_MARK)}
    if "tvm/__init__.py" not in wheel.members:  # TVM's own wheel does not vendor TVM
        holders["TVM"] = [
            native.member for native in wheel.loadable() if _TVM_MARK in native.binary.exports
        ]
    return {name: tuple(members) for name, members in holders.items() if members}


def _holding(wheel: Distribution, mark: bytes) -> list[str]:
    """Return the binaries that hold these bytes. Only a wheel with a record pays for this pass."""
    binaries, found = {native.member for native in wheel.loadable()}, []
    with Archive(wheel.path) as archive:
        for entry in (entry for entry in archive.entries if entry.filename in binaries):
            window = b""
            for chunk in archive.chunks(entry):
                window = window[-len(mark) :] + chunk
                if mark in window:
                    found.append(entry.filename)
                    break
    return found
