"""Parse ELF, Mach-O and PE bytes into frozen, format-neutral facts, without running anything."""

from dataclasses import replace

from tvmbuild.binary.facts import Binary, Image, Segment
from tvmbuild.binary.span import MalformedError, Span
from tvmbuild.binary.symbols import Exports, Symbol

__all__ = [
    "HEAD_SIZE",
    "Binary",
    "Exports",
    "Image",
    "MalformedError",
    "Segment",
    "Symbol",
    "is_binary",
    "is_never_loaded",
    "read",
]

HEAD_SIZE = 4096
"""How much of a file `is_binary` needs to see."""

_MAGICS = {
    b"\x7fELF": "elf",
    b"\xfe\xed\xfa\xce": "macho",
    b"\xfe\xed\xfa\xcf": "macho",
    b"\xce\xfa\xed\xfe": "macho",
    b"\xcf\xfa\xed\xfe": "macho",
}


def _container(head: bytes) -> str | None:
    if head[:4] in (b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf"):
        # A Java class file has the same magic, followed by its version, which is at least 45.
        return "universal" if 0 < int.from_bytes(head[4:8], "big") < 45 else None
    if head[:8] in (b"!<arch>\n", b"!<thin>\n"):
        return "archive"
    if head[:2] == b"MZ":
        # Any text may begin with these two letters.
        signature = int.from_bytes(head[60:64], "little")
        return "pe" if head[signature : signature + 4] == b"PE\0\0" else None
    return _MAGICS.get(head[:4])


def is_binary(head: bytes) -> bool:
    """Return whether a file that starts with these bytes is a binary that `read` can parse."""
    return _container(head) is not None


def is_never_loaded(head: bytes) -> bool:
    """Return whether a file is ELF of another type than ET_REL, ET_EXEC and ET_DYN."""
    if _container(head) != "elf" or len(head) < 18:
        return False
    return int.from_bytes(head[16:18], "big" if head[5] == 2 else "little") not in (1, 2, 3)


def read(image: Image) -> tuple[Binary, ...]:
    """Return one `Binary`, or one per architecture of a universal file or object of an archive.

    Raises MalformedError, and nothing else, for bytes that it cannot read.
    """
    return _read(Span(image, 0, len(image)), ("universal", "archive", "elf", "macho", "pe"))


def _read(span: Span, allowed: tuple[str, ...]) -> tuple[Binary, ...]:
    # A wheel holds one format, so only that format's parser is imported.
    container = _container(span.head(HEAD_SIZE))
    if container not in allowed:
        raise MalformedError("it is not an ELF, Mach-O or PE file, nor a static archive")
    if container == "elf":
        from tvmbuild.binary import elf

        return (elf.read(span),)
    if container == "pe":
        from tvmbuild.binary import pe

        return (pe.read(span),)
    if container == "archive":
        from tvmbuild.binary import static_archive

        # Bitcode, COFF objects and import stubs are passed over: no loader ever sees them.
        return tuple(
            replace(binary, part=name, start=member.start)
            for name, member in static_archive.members(span)
            if member.head(4) in _MAGICS
            for binary in _read(member, ("elf", "macho"))
        )
    from tvmbuild.binary import macho

    if container == "macho":
        return (macho.read(span),)
    return tuple(
        replace(binary, part=binary.part or binary.arch)
        for part in macho.slices(span)
        for binary in _read(part, ("macho", "archive"))
    )
