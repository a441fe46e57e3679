"""Find tvm-ffi's throw sites in machine code.

Every `TVM_FFI_THROW` in a header compiles to `TVMFFIBacktrace(__FILE__, __LINE__, ...)`. The path
is a string and the line an immediate, so both survive stripping. Nothing is disassembled: a
regular expression finds the loads of the first argument, and the few instructions around each
are read for the second.
"""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tvmbuild.binary import Binary, Image, Segment, search, sections, strings

Site = tuple[str, int]
"""A header below `include/tvm/ffi/`, and a line in it."""
_Paths = Mapping[int, str]
_Decoder = Callable[[bytes, int, _Paths], Iterator[Site]]

_OVERLAP = 512
_FOLDER = b"tvm/ffi/"
_HEADER = re.compile(rb"((?:[\w.]+[/\\])*\w+\.h)\0")
_PRINTABLE = bytes(range(0x20, 0x7F))
_LONGEST_PATH = 400


def scan(binary: Binary, image: Image, markers: Sequence[bytes]) -> tuple[set[Site], set[bytes]]:
    """Return a binary's throw sites, and which of `markers` are among its constants."""
    constants = _constants(binary, image)
    paths: dict[int, str] = {}
    for address, block in _blocks(binary, image, constants):
        paths.update(_header_paths(block, address))

    sites: set[Site] = set()
    code = _in_file(segment for segment in binary.segments if segment.executable)
    if table := sections.read(binary, image):
        code = [(s.contents.start, s.contents.start + s.contents.size) for s in table if s.is_code]
    for decode in _DECODERS.get((binary.arch, binary.format == "pe"), ()):
        if paths and not sites:
            for address, block in _blocks(binary, image, code):
                sites.update(decode(block, address, paths))
    return sites, search.present(image, markers, constants)


def _constants(binary: Binary, image: Image) -> list[search.Range]:
    """Return the parts of the file that hold the binary's constants."""
    fixed = [segment for segment in binary.segments if not segment.writable]
    if binary.format == "macho":
        return _in_file(segment for segment in fixed if segment.executable)
    if sections.read(binary, image):
        return strings.literal_ranges(binary, image)
    # Where the linker keeps code apart, a read-only segment follows it, or (lld) comes before it.
    # Elsewhere, as is usual on aarch64, the constants share the code's segment.
    return _in_file([segment for segment in fixed if not segment.executable] or fixed)


def _in_file(segments: Iterable[Segment]) -> list[search.Range]:
    return [(segment.offset, segment.offset + segment.size) for segment in segments]


def _blocks(
    binary: Binary, image: Image, ranges: Sequence[search.Range]
) -> Iterator[tuple[int, bytes]]:
    """Yield the address and the bytes of each block in these parts of the file."""
    for offset, block in search.blocks(image, ranges, _OVERLAP):
        for segment in binary.segments:
            if 0 <= offset - segment.offset < segment.size:
                yield segment.address + offset - segment.offset, block
                break


def _header_paths(block: bytes, address: int) -> Iterator[tuple[int, str]]:
    """Yield each address at which the path of one of tvm-ffi's headers may start, with its name."""
    for found in search.find_all(block, _FOLDER, [(0, len(block))]):
        header = _HEADER.match(block, found + len(_FOLDER), found + _LONGEST_PATH)
        if header is None:
            continue
        name = header[1].decode().replace("\\", "/")
        earliest = max(found - _LONGEST_PATH, 0)
        start = max(block.rfind(b"\0", earliest, found) + 1, earliest)
        # A string that follows code or a table of numbers has no terminator before it.
        text = start + len(block[start:found].rstrip(_PRINTABLE))
        for first in {start, text, max(block.find(b"/", text, min(text + 4, found)), text)}:
            yield address + first, name


# x86-64. Instructions that may stand between the two loads: moves, `lea` and `xor`, which the
# scheduler interleaves. A call or a jump is not among them, so both loads belong to one call.
_OPERAND = rb"""(?: [\xc0-\xff]
    | [\x05\x0d\x15\x1d\x25\x2d\x35\x3d] .{4} | [\x04\x0c\x14\x1c\x24\x2c\x34\x3c] .
    | [\x44\x4c\x54\x5c\x64\x6c\x74\x7c] .{2} | [\x84\x8c\x94\x9c\xa4\xac\xb4\xbc] .{5}
    | [\x00-\x3f] | [\x40-\x7f] . | [\x80-\xbf] .{4} )"""
_BETWEEN = rb"(?>[\x40-\x4f]? [\x31\x33\x88\x89\x8b\x8d] %s){0,6}" % _OPERAND
_INT32 = struct.Struct("<i").unpack_from


def _x86_64(load_path: bytes, load_line: bytes, after: bytes = b"") -> _Decoder:
    flags = re.VERBOSE | re.DOTALL
    # Searching from the rarest byte is several times faster than from the REX prefix.
    lea = re.compile(b"%s(?<=%s)" % (re.escape(load_path[-1:]), re.escape(load_path)))
    line = re.escape(load_line) + rb"(..)\0\0"
    forward = re.compile(_BETWEEN + line, flags)
    backward = re.compile(rb"(?<![\x41\x48\x49])" + line + _BETWEEN + rb"\Z", flags)
    adjacent = re.compile(line, flags)

    def decode(block: bytes, address: int, paths: _Paths) -> Iterator[Site]:
        base = address + 4
        for at in map(re.Match.end, lea.finditer(block, 0, len(block) - 4)):
            header = paths.get(base + at + _INT32(block, at)[0])
            if header and block.startswith(after, at + 4):
                start = at - len(load_path)
                found = (
                    adjacent.match(block, max(start - 5, 0), start)
                    or forward.match(block, at + 4)
                    or backward.search(block, max(start - 48, 0), start)
                )
                if found:
                    yield header, int.from_bytes(found[1], "little")

    return decode


# aarch64. The path is `adrp xN; add x0, xN, #offset`, or `adr x0` where the linker relaxed that.
_RD_IS_X0 = rb"[\x00\x20\x40\x60\x80\xa0\xc0\xe0]"
_ADR_X0 = re.compile(rb"[\x10\x30\x50\x70](?<=%s...)" % _RD_IS_X0, re.DOTALL)
_ADR_REACH = 1 << 20
_WINDOW = 24


def _aarch64(block: bytes, address: int, paths: _Paths) -> Iterator[Site]:
    words = memoryview(block)[: len(block) // 4 * 4].cast("I")
    offsets = b"|".join(
        b"[%s]%s"
        % (
            re.escape(bytes((low << 2 & 0xFF) | register for register in range(4))),
            re.escape(bytes([low >> 6])),
        )
        for low in sorted({path & 0xFFF for path in paths})
    )
    add_x0 = re.compile(rb"\x91(?<=%s...)(?<=(?:%s).)" % (_RD_IS_X0, offsets), re.DOTALL)
    loads = [(index, _added(words, index, address)) for index in _aligned(add_x0, block)]
    if any(-_ADR_REACH < path - address < len(block) + _ADR_REACH for path in paths):
        loads += [(i, address + 4 * i + _pc_relative(words[i])) for i in _aligned(_ADR_X0, block)]
    for index, target in loads:
        if target in paths and (line := _line_in_w1(words, index)):
            yield paths[target], line


def _aligned(pattern: re.Pattern[bytes], block: bytes) -> Iterator[int]:
    return (end // 4 - 1 for end in map(re.Match.end, pattern.finditer(block)) if not end % 4)


def _pc_relative(word: int) -> int:
    value = (word >> 3 & 0x1FFFFC) | (word >> 29 & 3)
    return value - (value & 1 << 20) * 2


def _added(words: Sequence[int], index: int, address: int) -> int:
    register = words[index] >> 5 & 31
    for earlier in range(index - 1, max(index - _WINDOW, -1), -1):
        if words[earlier] & 0x9F00001F == 0x90000000 | register:
            page = (address + 4 * earlier >> 12) + _pc_relative(words[earlier])
            return page << 12 | words[index] >> 10 & 0xFFF
    return -1


def _line_in_w1(words: Sequence[int], index: int) -> int | None:
    """Return the line number that this run of straight-line code leaves in w1, if any."""
    later = range(index + 1, min(index + _WINDOW, len(words)))
    end = next((i for i in later if _branches(words[i])), None)
    if end is None:
        return None
    for i in range(end - 1, max(index - _WINDOW, -1), -1):
        word = words[i]
        if word & 0xFFE0001F == 0x52800001:
            return word >> 5 & 0xFFFF
        is_store = word & 0x0A400000 == 0x08000000
        if _branches(word) or (word & 31 == 1 and not is_store):
            break
    return None


def _branches(word: int) -> bool:
    return word & 0x1C000000 == 0x14000000 and word >> 24 != 0xD5  # 0xD5: `nop` and other hints


_DECODERS: Mapping[tuple[str, bool], Sequence[_Decoder]] = {
    # `lea rdi` and `mov esi`; or, as GCC does it at -O0, `lea rax; mov rdi, rax`.
    ("x86_64", False): (
        _x86_64(b"\x48\x8d\x3d", b"\xbe"),
        _x86_64(b"\x48\x8d\x05", b"\xbe", after=b"\x48\x89\xc7"),
    ),
    # Windows passes the first two arguments in rcx and edx.
    ("x86_64", True): (_x86_64(b"\x48\x8d\x0d", b"\xba"),),
    ("aarch64", False): (_aarch64,),
    ("aarch64", True): (_aarch64,),
}
