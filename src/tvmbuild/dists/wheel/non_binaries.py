"""Tell whether a file that is no ELF, Mach-O or PE binary stands in the place of one."""

import re
from collections.abc import Set
from dataclasses import dataclass, field

from tvmbuild import binary
from tvmbuild.dists.distribution import Native, Unjudged

# Each part of a version begins with a digit: libLLVM.so.19.0git is one, libx.so.1.sha256 is not.
LIBRARY_NAME = re.compile(r"\.(?:so(?:\.\d[\w+~-]*)*|dylib|dll|pyd)$", re.IGNORECASE)
NOT_A_BINARY = "it is named as a library but is not an ELF, Mach-O or PE file"
LFS_POINTER = "it is a Git LFS pointer, and not the file itself"
HUGE_SOURCE = "it is Python source over the limit of 64 MiB"
PURE = frozenset({"any"})

_LINKER_SCRIPT = re.compile(rb"^[ \t]*(?:INPUT|GROUP)\s*\(", re.MULTILINE)
_POINTER_START = re.compile(rb"(?:\xef\xbb\xbf)?version https?://\S+\r?\n(?:ext-.*\n)*oid \w+:")
# A pointer is never a placeholder, so any name that machine code can have is enough.
_MAY_BE_CODE = re.compile(
    r"\.(?:so|dylib|dll|pyd)\b|\.(?:a|o|lib|obj|exe|bundle|node|cubin|fatbin)$"
    r"|\.(?:whl|egg|jar|zip|tar|tgz|txz|tar\.\w+)$|(?:^|/)(?:bin|scripts)/[^/.]+$"
    r"|\.framework/(?:.*/)?[^/.]+$",
    re.IGNORECASE,
)
# What is left of a magic number after the file has been cut short or overwritten with zeros.
_REMAINS = (b"\x7f", b"\0", b"MZ", b"\xca", b"\xce", b"\xcf", b"\xfe")
_WEBASSEMBLY = b"\0asm\1\0\0\0"


@dataclass
class NonBinaries:
    """What was found in the files that are not binaries themselves. See `Distribution`."""

    unreadable: dict[str, str] = field(default_factory=dict)
    unjudged: list[Unjudged] = field(default_factory=list)
    archived: dict[str, tuple[Native, ...]] = field(default_factory=dict)

    def add(self, other: "NonBinaries") -> None:
        self.unreadable |= other.unreadable
        self.unjudged += other.unjudged
        self.archived |= other.archived


def is_machine_code(member: str, head: bytes) -> bool:
    """Return whether a member is to be read as a binary.

    An ELF file of a type that nothing loads, such as a core dump or a GPU compiler's sample, is
    data. Under the name of a library or a program it is a damaged one, which the reader refuses.
    """
    if binary.is_never_loaded(head):
        return bool(_MAY_BE_CODE.search(member))
    return binary.is_binary(head)


def classify(member: str, head: bytes, platforms: Set[str]) -> NonBinaries | None:
    """Return what is wrong with a file that begins with `head`, or None if it is ordinary data.

    `platforms` are the distribution's platform tags.
    """
    if _POINTER_START.match(head):
        if _MAY_BE_CODE.search(member):
            return NonBinaries({member: LFS_POINTER})
        return NonBinaries(unjudged=[Unjudged(member, "lfs-pointer")])
    if not LIBRARY_NAME.search(member) or _LINKER_SCRIPT.search(head[: binary.HEAD_SIZE]):
        return None
    if head.startswith(_WEBASSEMBLY) and any(tag.endswith(("any", "wasm32")) for tag in platforms):
        return NonBinaries(unjudged=[Unjudged(member, "webassembly")])
    # A pure wheel may hold placeholders, test data, or libraries in the formats of other systems.
    if platforms == PURE and not head.startswith(_REMAINS):
        return NonBinaries(unjudged=[Unjudged(member, "placeholder")])
    return NonBinaries({member: NOT_A_BINARY})
