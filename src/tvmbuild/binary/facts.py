"""What a binary offers and needs, in the same words for every format."""

import mmap
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tvmbuild.binary.symbols import Exports, Symbol

Image = bytes | mmap.mmap
"""A whole file's bytes. A large file is mapped, so slice what you need and never copy it all."""

Format = Literal["elf", "macho", "pe"]
Kind = Literal["library", "executable", "object"]


class Segment(NamedTuple):
    """A range of the file that is loaded. `offset` counts from the start of the whole file."""

    address: int
    offset: int
    size: int
    executable: bool
    writable: bool
    alignment: int = 0


@dataclass(frozen=True)
class Binary:
    format: Format
    kind: Kind
    arch: str
    """As in Linux wheel tags, for every format: x86_64, aarch64, i686, armv7l, ppc64le..."""
    bits: int
    byte_order: Literal["little", "big"]
    part: str | None = None
    """The architecture within a universal file, or the member within an archive."""
    start: int = field(default=0, compare=False)
    """Where an archive's member begins in the file."""
    soname: str | None = None
    """DT_SONAME, the install name on Mach-O, or the name in a PE export table."""
    needed: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """Libraries it can load without: weak dylibs and delay-loaded DLLs. Not in `needed`."""
    rpath: tuple[str, ...] = ()
    """DT_RPATH or LC_RPATH, which is searched for indirect dependencies too.

    Empty where a DT_RUNPATH makes the loader ignore it.
    """
    runpath: tuple[str, ...] = ()
    """DT_RUNPATH, which is searched for its direct dependencies only."""
    symbolic: bool = False
    """DT_SYMBOLIC: the loader looks in the binary itself first."""
    bind_now: bool = False
    asks_global: bool = False
    """DF_1_GLOBAL: it asks for the global scope, whatever the mode that it is opened with."""
    versions_defined: tuple[str, ...] = ()
    """The versions that its symbols can have, the oldest first."""
    versions_needed: tuple[tuple[str, str], ...] = ()
    """Pairs such as ("libc.so.6", "GLIBC_2.28")."""
    minimum_os: tuple[int, int] | None = None
    exports: Exports = field(default_factory=Exports, repr=False)
    hidden: tuple[Symbol, ...] = field(default=(), repr=False)
    """Non-local definitions with hidden visibility, in an object or a sealed library."""
    imports: tuple[Symbol, ...] = field(default=(), repr=False)
    segments: tuple[Segment, ...] = field(default=(), repr=False)

    @property
    def is_device_code(self) -> bool:
        """Return whether this is code for a GPU, a DSP or the kernel, which is never dlopened."""
        return self.arch in ("cuda", "amdgpu", "bpf", "hexagon", "qdsp6")

    def offset_of(self, address: int) -> int | None:
        """Return the file offset of the byte that is loaded at `address`, if there is one."""
        for segment in self.segments:
            if 0 <= address - segment.address < segment.size:
                return segment.offset + address - segment.address
        return None
