"""Mach-O, thin and universal.

macholib supplies the record layouts. Its own parser wants a path, copies every section into memory
and does not decode the export trie, which is all that dyld consults.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from macholib import mach_o, ptypes

from tvmbuild.binary.facts import Binary, Kind, Segment
from tvmbuild.binary.span import MAX_RECORDS, MAX_SYMBOLS, MalformedError, Span, at_most
from tvmbuild.binary.symbols import Binding, Exports, Symbol

_ARCHES = {7: "i686", 0x100_0007: "x86_64", 12: "armv7l", 0x100_000C: "aarch64", 18: "ppc"}
_KINDS: dict[int, Kind] = {
    mach_o.MH_EXECUTE: "executable",
    mach_o.MH_DYLIB: "library",
    mach_o.MH_BUNDLE: "library",
    mach_o.MH_OBJECT: "object",
    mach_o.MH_DSYM: "object",
}
_REQUIRED = (mach_o.LC_LOAD_DYLIB, mach_o.LC_REEXPORT_DYLIB, mach_o.LC_LOAD_UPWARD_DYLIB)
_OPTIONAL = (mach_o.LC_LOAD_WEAK_DYLIB, mach_o.LC_LAZY_LOAD_DYLIB)
_EXPORT_THREAD_LOCAL, _EXPORT_WEAK, _EXPORT_REEXPORT = 1, 4, 8
_PROT_WRITE, _PROT_EXECUTE = 2, 4


def slices(span: Span) -> Iterator[Span]:
    """Yield each architecture of a universal file."""
    magic, count = span.unpack(">II", 0, "the universal header")
    layout = ">8xQQ8x" if magic == mach_o.FAT_MAGIC_64 else ">8xII4x"
    places = list(span.table(layout, 8, count, "the universal header"))
    span.holds((size for _, size in places if size <= span.size), "architectures")
    for offset, size in places:
        yield span.within(offset, size, "an architecture")


def read(span: Span) -> Binary:
    order = ">" if span.head(1) == b"\xfe" else "<"
    wide = span.unpack(order + "I", 0, "the Mach-O header")[0] == mach_o.MH_MAGIC_64

    def record(layout: Any, source: Span, offset: int) -> Any:
        data = source.read(offset, ptypes.sizeof(layout), f"a {layout.__name__}")
        return layout.from_str(data, _endian_=order)

    header = record(mach_o.mach_header, span, 0)
    if header.filetype not in _KINDS:
        raise MalformedError(f"its Mach-O type is {header.filetype}, which cannot be loaded")
    binary = Binary(
        format="macho",
        kind=_KINDS[header.filetype],
        arch=_ARCHES.get(header.cputype, f"cpu{header.cputype:#x}"),
        bits=64 if wide else 32,
        byte_order="little" if order == "<" else "big",
    )
    libraries: list[tuple[str, bool]] = []
    rpath: list[str] = []
    segments: list[Segment] = []
    trie = symtab = None
    offset = 32 if wide else 28
    for _ in range(at_most(MAX_RECORDS, int(header.ncmds), "load commands")):
        kind, size = span.unpack(order + "II", offset, "a load command")
        if size < 8:
            raise MalformedError("a load command has no length")
        command = span.within(offset, size, "a load command")
        offset += size
        if kind in (mach_o.LC_SEGMENT, mach_o.LC_SEGMENT_64):
            segment = record(mach_o.LC_REGISTRY[kind], command, 8)
            if segment.filesize:
                contents = span.within(int(segment.fileoff), int(segment.filesize), "a segment")
                segments.append(
                    Segment(
                        address=int(segment.vmaddr),
                        offset=contents.start,
                        size=contents.size,
                        executable=bool(segment.initprot & _PROT_EXECUTE),
                        writable=bool(segment.initprot & _PROT_WRITE),
                    )
                )
        elif kind in (*_REQUIRED, *_OPTIONAL, mach_o.LC_ID_DYLIB, mach_o.LC_RPATH):
            name = command.string(*command.unpack(order + "I", 8, "a load command"))
            if kind == mach_o.LC_ID_DYLIB:
                binary = replace(binary, soname=name)
            elif kind == mach_o.LC_RPATH:
                rpath.append(name)
            else:
                libraries.append((name, kind in _REQUIRED))
        elif kind in (mach_o.LC_DYLD_INFO, mach_o.LC_DYLD_INFO_ONLY):
            info = record(mach_o.dyld_info_command, command, 8)
            trie = span.within(int(info.export_off), int(info.export_size), "the export trie")
        elif kind == mach_o.LC_DYLD_EXPORTS_TRIE:
            data = record(mach_o.linkedit_data_command, command, 8)
            trie = span.within(int(data.dataoff), int(data.datasize), "the export trie")
        elif kind == mach_o.LC_SYMTAB:
            symtab = record(mach_o.symtab_command, command, 8)
        elif kind in (mach_o.LC_BUILD_VERSION, mach_o.LC_VERSION_MIN_MACOSX):
            position = 12 if kind == mach_o.LC_BUILD_VERSION else 8
            (version,) = command.unpack(order + "I", position, "a load command")
            binary = replace(binary, minimum_os=(version >> 16, version >> 8 & 0xFF))

    span.holds((segment.size for segment in segments), "segments")
    binary = replace(
        binary,
        needed=tuple(name for name, required in libraries if required),
        optional=tuple(name for name, required in libraries if not required),
        rpath=tuple(rpath),
        segments=tuple(segments),
    )
    flat = binary.kind != "object" and not header.flags & mach_o.MH_TWOLEVEL
    if symtab is not None:
        ordinals = {} if flat else {i: name for i, (name, _) in enumerate(libraries, start=1)}
        binary = _with_symbol_table(binary, span, symtab, ordinals, flat, definitions=trie is None)
    if trie and trie.size:
        try:
            base = segments[0].address if segments else 0
            binary = replace(binary, exports=Exports(tuple(_walk(trie, base, flat))))
        except (IndexError, ValueError):
            raise MalformedError("its export trie is corrupt") from None
    return binary


def _with_symbol_table(
    binary: Binary,
    span: Span,
    symtab: Any,
    ordinals: dict[int, str],
    flat: bool,
    *,
    definitions: bool,
) -> Binary:
    """Return `binary` with its imports, and with its definitions if it has no export trie."""
    order = "<" if binary.byte_order == "little" else ">"
    layout = order + ("IBxHQ" if binary.bits == 64 else "IBxHI")
    external = (
        row
        for row in span.table(layout, symtab.symoff, symtab.nsyms, "the symbol table")
        if row[1] & (mach_o.N_STAB | mach_o.N_EXT) == mach_o.N_EXT
        and (definitions or row[1] & mach_o.N_TYPE == mach_o.N_UNDF)
    )
    rows = list(islice(external, MAX_SYMBOLS + 1))
    if len(rows) > MAX_SYMBOLS:
        at_most(MAX_SYMBOLS, int(symtab.nsyms), "symbols")
    strings = span.within(int(symtab.stroff), int(symtab.strsize), "the string table")
    exports, hidden, imports = [], [], []
    for name, (_, kind, detail, address) in zip(
        strings.strings(row[0] for row in rows), rows, strict=True
    ):
        name = name.removeprefix("_")
        # An undefined symbol with a value is a common one, which is a definition.
        if kind & mach_o.N_TYPE == mach_o.N_UNDF and not address:
            binding: Binding = "weak" if detail & mach_o.N_WEAK_REF else "global"
            imports.append(Symbol(name, binding, relocated=True, library=ordinals.get(detail >> 8)))
            continue
        binding = "weak" if detail & mach_o.N_WEAK_DEF else "global"
        if kind & mach_o.N_PEXT:
            hidden.append(Symbol(name, binding, "hidden", address=address))
        else:
            relocated = flat or binding == "weak"
            exports.append(Symbol(name, binding, address=address, relocated=relocated))
    return replace(
        binary, exports=Exports(tuple(exports)), hidden=tuple(hidden), imports=tuple(imports)
    )


def _uleb(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("endless number")


def _walk(span: Span, base: int, flat: bool) -> Iterator[Symbol]:
    trie = span.read(0, span.size, "the export trie")
    pending = [(0, b"")]
    visited: set[int] = set()
    while pending:
        node, name = pending.pop()
        if node in visited:
            raise ValueError("cycle")
        visited.add(node)
        at_most(MAX_SYMBOLS, (len(visited) + len(pending)) // 2, "symbols")
        size, position = _uleb(trie, node)
        if size:
            flags, after = _uleb(trie, position)
            weak = bool(flags & _EXPORT_WEAK)
            yield Symbol(
                name.decode("utf-8", "backslashreplace").removeprefix("_"),
                "weak" if weak else "global",
                type="tls" if flags & 3 == _EXPORT_THREAD_LOCAL else "other",
                address=0 if flags & _EXPORT_REEXPORT else base + _uleb(trie, after)[0],
                relocated=weak or flat,
            )
        position += size + 1
        for _ in range(trie[position - 1]):
            end = trie.index(0, position)
            longer = name + trie[position:end]
            span.budget.spend(len(longer))
            child, position = _uleb(trie, end + 1)
            pending.append((child, longer))
