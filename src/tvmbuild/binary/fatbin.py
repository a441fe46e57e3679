"""The CUDA code in an ELF file. Entry headers are never compressed, so nothing is inflated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tvmbuild.binary import search, sections
from tvmbuild.binary.facts import Binary, Image
from tvmbuild.binary.span import MalformedError, Span

_MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
"""A fatbin's magic number, with its version and header size, which have never changed."""
_HEADER_SIZE = 16
_Kind = Literal["cubin", "ptx", "lto"]
_KINDS: dict[int, _Kind] = {1: "ptx", 2: "cubin", 8: "lto"}
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 1 << 20, 1 << 21
_STUB_SIZE = 8192
_THOR, _THOR_IN_CUDA_12 = 110, 101
_TEGRA = frozenset({53, 62, 72, 87, _THOR_IN_CUDA_12, _THOR})
_SIZED_ATTRIBUTE, _IS_ARCH_SPECIFIC = 4, 9
"""A format and a key of the attributes in a cubin's `.nv.compat` section."""


class Code(NamedTuple):
    kind: _Kind
    arch: int
    """110 for sm_110."""
    variant: Literal["", "a", "f"] = ""

    def __str__(self) -> str:
        prefix = {"cubin": "sm", "ptx": "compute", "lto": "lto"}[self.kind]
        return f"{prefix}_{self.arch}{self.variant}"

    def runs_on(self, gpu: int) -> bool:
        """Return whether `gpu` can run this code, by the rules of the CUDA programming guide."""
        arch = self.arch
        # PTX ISA 9.0 renamed Thor's targets, and ptxas still accepts the old names for it.
        if self.kind == "ptx" and arch == _THOR_IN_CUDA_12 and gpu == _THOR:
            arch = _THOR
        if self.kind == "lto" or arch > gpu:
            return False
        if arch == gpu or (self.kind == "ptx" and not self.variant):
            return True
        return gpu not in _TEGRA and self._is_of_the_family_of(gpu)

    def may_run_on(self, gpu: int) -> bool:
        """Return whether this code runs on `gpu`, or has been reported to without NVIDIA's promise.

        NVIDIA's programming guide says that a cubin is not portable to a Tegra GPU of its family.
        An sm_80 cubin has run on Orin (bitsandbytes pull requests 1939 and 1941), and has also been
        refused there (jax pull request 40492).
        """
        return self.runs_on(gpu) or (self.kind == "cubin" and self._is_of_the_family_of(gpu))

    def _is_of_the_family_of(self, gpu: int) -> bool:
        is_portable = self.variant != "a" and self.arch != _THOR_IN_CUDA_12
        return is_portable and self.arch <= gpu and self.arch // 10 == gpu // 10


@dataclass(frozen=True)
class GpuCode:
    fatbins: tuple[frozenset[Code], ...]
    """Each holds the builds of one source file, of which the driver picks one."""


def probe(binary: Binary, image: Image) -> GpuCode | None:
    if binary.format != "elf":
        return None
    table = sections.read(binary, image)
    if binary.arch == "cuda":
        whole = Span(image, binary.start, len(image) - binary.start)
        return GpuCode((frozenset([_cubin(whole, table)]),))
    # Relocatable device code stays in a linked file too, but only the device linker reads it.
    wanted = (".nv_fatbin", "__nv_relfatbin") if binary.kind == "object" else (".nv_fatbin",)
    places = [section.contents for section in table if section.name in wanted]
    if not table:
        places = [Span(image, segment.offset, segment.size) for segment in binary.segments]
    Span(image, 0, len(image)).holds((place.size for place in places), "sections of GPU code")
    fatbins = tuple(codes for place in places for codes in _fatbins(place) if codes)
    return GpuCode(fatbins) if fatbins else None


def _cubin(span: Span, table: Sequence[sections.Section]) -> Code:
    abi, flags = span.unpack("<8xB39xI", 0, "the cubin's header")
    if abi < 8:
        return Code("cubin", flags & 0xFF, "a" if flags & 0x800 else "")
    if not table:
        raise MalformedError("the cubin's section table is missing or damaged")
    # ELF ABI 8 has a flag for the `a`, but ptxas 13 leaves it clear and writes an attribute.
    is_specific = flags & 0x8 or any(
        key == _IS_ARCH_SPECIFIC and value
        for section in table
        if section.name == ".nv.compat"
        for key, value in _attributes(section.contents)
    )
    return Code("cubin", flags >> 8 & 0xFF, "a" if is_specific else "")


def _attributes(section: Span) -> Iterator[tuple[int, int]]:
    """Yield the key and the value of each attribute whose value is a number."""
    offset = 0
    while offset < section.size:
        layout, key, value = section.unpack("<BBH", offset, "a cubin's attribute")
        offset += 4
        if layout == _SIZED_ATTRIBUTE:
            offset += value
        else:
            yield key, value


def _fatbins(place: Span) -> Iterator[frozenset[Code]]:
    position, stop = place.start, place.start + place.size
    while (position := place.image.find(_MAGIC, position, stop)) >= 0:
        offset = position - place.start
        (size,) = place.unpack("<8xQ", offset, "a fatbin")
        yield frozenset(_entries(place.within(offset + _HEADER_SIZE, size, "a fatbin")))
        search.release(place.image)
        position += _HEADER_SIZE + size


def _entries(fatbin: Span) -> Iterator[Code]:
    offset = 0
    while offset < fatbin.size:
        kind, header, size, arch, flags = fatbin.unpack("<H2xIQ12xI8xQ", offset, "a fatbin entry")
        if header < 48:
            raise MalformedError("a fatbin entry is corrupt")
        contents = fatbin.within(offset + header, size, "a fatbin entry")
        offset += header + size
        # When nvcc links, it adds a cubin with no code for its default architecture.
        small = contents.head(size) if size < _STUB_SIZE else b""
        is_stub = small.startswith(b"\x7fELF") and b".text." not in small
        if kind in _KINDS and not is_stub:
            if flags & _ARCH_SPECIFIC:
                yield Code(_KINDS[kind], arch, "a")
            else:
                yield Code(_KINDS[kind], arch, "f" if flags & _FAMILY_SPECIFIC else "")
