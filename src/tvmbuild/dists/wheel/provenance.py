"""The record that `tvmbuild build` leaves in a wheel: what it claims, and how it was built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
from packaging.requirements import Requirement

from tvmbuild import documents
from tvmbuild.binary import search
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.wheel import dist_info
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


@dataclass(frozen=True)
class Claims:
    """A wheel's provenance record, with what else must be read in order to check it."""

    member: str
    record: Provenance | ConfigError
    sbom: bytes | None = None
    linked_in: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """As `linked_in` returns it."""


def claims_of(wheel: Distribution) -> Claims | None:
    """Return what a wheel's provenance claims, or None if it has none or is installed already."""
    folders = () if wheel.installed else dist_info.folders(wheel.members)
    folder = next((name for name in folders if f"{name}/{RECORD_NAME}" in wheel.members), None)
    if folder is None:
        return None
    member, sbom = f"{folder}/{RECORD_NAME}", f"{folder}/{SBOM_NAME}"
    texts = wheel.contents.texts({member, sbom} & wheel.members.keys())
    try:
        record = decode(texts[member], "the provenance record")
    except ConfigError as error:
        return Claims(member, error)
    held = wheel.details.get("linked in", dict[str, tuple[str, ...]], lambda: linked_in(wheel))
    return Claims(member, record, texts.get(sbom), held)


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
    found = []
    for member in dict.fromkeys(native.member for native in wheel.loadable()):
        with wheel.contents.image(member) as image:
            if search.present(image, [mark], [(0, len(image))]):
                found.append(member)
    return found
