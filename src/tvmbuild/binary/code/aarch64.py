"""aarch64 machine code: what it refers to, and what each instruction does to pointers."""

import re
import struct
from collections.abc import Iterator

from tvmbuild.binary import search
from tvmbuild.binary.code.instructions import (
    ADDRESS,
    IMAGE,
    SCRATCH,
    UNKNOWN,
    ZERO,
    Kind,
    Operation,
    Reference,
    forget,
    transfer,
    vector,
)

ARGUMENTS: tuple[int, ...] = (0, 1, 2, 3, 4, 5, 6, 7, 8)  # x8 points to a returned object
CALLEE_SAVED: tuple[int, ...] = (*range(19, 30), 31)
STACK_POINTER = 31
FRAME_POINTER = 29
RETURN_ADDRESS_SIZE = 0
ALIGNMENT = 4
SETS_SECOND_ARGUMENT = re.compile(rb"[\x21\x41].\x80\x52", re.DOTALL)  # movz w1, for 8n+1 or 8n+2
RELATIVE_RELOCATION, GOT_RELOCATION, PLT_RELOCATION = 1027, 1025, 1026
SYMBOL_RELOCATIONS: tuple[int, ...] = (257, GOT_RELOCATION, PLT_RELOCATION)  # R_AARCH64_ABS64

_FROM_ADRP = 252
"""How many bytes before a load the `adrp` for its address is looked for."""
_NOP, _BTI_C, _BR_X17, _AUTIA1716 = 0xD503_201F, 0xD503_245F, 0xD61F_0220, 0xD503_219F


def _signed(word: int, shift: int, bits: int) -> int:
    value = word >> shift & (1 << bits) - 1
    return value - (value >> bits - 1 << bits)


def _words(code: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(code) // 4}I", code)


def _relative_address(word: int, address: int) -> int:
    """Return what an `adr` or an `adrp` computes."""
    offset = _signed(word, 5, 19) << 2 | word >> 29 & 3
    return (address & ~0xFFF) + (offset << 12) if word >> 31 else address + offset


def _width(word: int) -> int:
    """Return how many bytes a load or store of one register moves."""
    return 16 if word & 0x0480_0000 == 0x0480_0000 else 1 << (word >> 30)


def references(code: bytes, address: int) -> Iterator[Reference]:
    """Yield the calls, jumps and addresses of a function that lies at `address`.

    An address is an `adrp` and a later `add`, load or store. GCC also reaches several variables
    from one such address, its section anchor.
    """
    known: dict[int, int] = {}
    for index, word in enumerate(_words(code)):
        at, into = 4 * index, word & 31
        if word & 0x7C00_0000 == 0x1400_0000:  # b and bl
            yield Reference(at, at + 4, address + at + 4 * _signed(word, 0, 26), True)
            if word >> 31:
                known = {number: known[number] for number in known if number in CALLEE_SAVED}
        elif word == _NOP:  # what the linker leaves of an adrp when an adr reaches far enough
            yield Reference(at, at + 4, None)
        elif word & 0x1F00_0000 == 0x1000_0000:
            known[into] = _relative_address(word, address + at)
            yield Reference(at, at + 4, None if word >> 31 else known[into])
        elif word & 0xFFC0_0000 == 0x9100_0000 and word >> 5 & 31 in known:  # add
            known[into] = known[word >> 5 & 31] + (word >> 10 & 0xFFF)
            yield Reference(at, at + 4, known[into])
        elif word & 0x3B00_0000 == 0x3900_0000:  # a load or store with an unsigned offset
            if (base := known.get(word >> 5 & 31)) is not None:
                width = _width(word)
                yield Reference(at, at + 4, base + (word >> 10 & 0xFFF) * width, False, width)
            if word & 0x04C0_0000 == 0x0040_0000:
                known.pop(into, None)
        elif word & 0x7FE0_FFE0 == 0x2A00_03E0 and word >> 16 & 31 in known:  # mov
            known[into] = known[word >> 16 & 31]
        elif word & 0x1C00_0000 == 0x1000_0000 or word & 0x0E00_0000 == 0x0A00_0000:  # arithmetic
            known.pop(into, None)


def references_to(code: bytes, address: int, target: int) -> Iterator[int]:
    """Yield the address of each branch to `target`, load from it, and veneer that leads to it.

    The offset of a branch falls by one from each instruction to the next. So its middle bytes stay
    the same for 256 instructions, and can be searched for without decoding the code.
    """
    at_start = target - address >> 2
    upper = range(at_start >> 8, (at_start - len(code) // 4 >> 8) - 1, -1)
    first = 4 * ((at_start & 0xFF) - 255)
    branches = search.find_by_window(code, search.little_endian(upper, 2), first, 1024)
    starts = {
        at - 1 for at in branches if at % 4 == 1 and code[at - 1] == at_start - at // 4 & 0xFF
    }
    whole = [(0, len(code))]
    # `ldr` holds the low bits of its address, and then a base register that may be any.
    load = 0xF940_0000 | (target & 0xFFF) // 8 << 10
    for upper_register_bits in range(4):
        needle = (load >> 8 | upper_register_bits).to_bytes(3, "little")
        starts.update(at - 1 for at in search.find_all(code, needle, whole))
    veneer = 0x9100_0210 | (target & 0xFFF) << 10  # add x16, x16, #offset
    starts.update(search.find_all(code, veneer.to_bytes(4, "little"), whole))
    for start in sorted(start for start in starts if start >= 0 and start % 4 == 0):
        earlier = max(start - _FROM_ADRP, 0)
        found = references(code[earlier : start + 4], address + earlier)
        if any(earlier + use.start == start and use.target == target for use in found):
            yield address + start


def may_hold(code: bytes, constant: int) -> bool:
    """Return False if no instruction of the code can have this 16-bit immediate."""
    return (0x80_0000 | constant << 5).to_bytes(3, "little")[1:] in code  # the middle of `movz`


def plt_slot(code: bytes, address: int) -> int | None:
    """Return the GOT slot that the code jumps through, if it is an entry of the PLT."""
    words = _words(code)
    if words[:1] == (_BTI_C,):
        words, address = words[1:], address + 4
    is_entry = (
        len(words) >= 4
        and words[0] & 0x9F00_001F == 0x9000_0010  # adrp x16
        and words[1] & 0xFFC0_03FF == 0xF940_0211  # ldr x17, [x16, #offset]
        and words[3] in (_BR_X17, _AUTIA1716)
    )
    return _relative_address(words[0], address) + (words[1] >> 10 & 0xFFF) * 8 if is_entry else None


def decode(code: bytes, address: int) -> tuple[list[Operation], int]:
    """Return the operations and the size of the first instruction. The size is 0 if it is none."""
    word = int.from_bytes(code[:4], "little")
    if len(code) < 4 or word >> 16 == 0:
        return [], 0
    if word & 0x1C00_0000 == 0x1400_0000:
        return _control(word, address), 4
    if word & 0x0A00_0000 == 0x0800_0000:
        return _memory(word), 4
    if word & 0x0E00_0000 == 0x0E00_0000:
        return _on_vectors(word), 4
    return _arithmetic(word, address), 4


def _source(number: int) -> int:
    """Register 31 is the stack pointer in some fields of an instruction, and zero in the rest."""
    return ZERO if number == 31 else number


def _result(number: int) -> int:
    return SCRATCH if number == 31 else number


def _control(word: int, address: int) -> list[Operation]:
    if word & 0x7C00_0000 == 0x1400_0000:
        kind = Kind.CALL if word >> 31 else Kind.JUMP
        return [Operation(kind, 0, IMAGE, address + 4 * _signed(word, 0, 26))]
    if word >> 24 == 0x54 or word & 0x7C00_0000 == 0x3400_0000:  # b.cond, cbz and tbz
        bits = 14 if word & 0x7E00_0000 == 0x3600_0000 else 19
        return [Operation(Kind.BRANCH, 0, IMAGE, address + 4 * _signed(word, 5, bits))]
    if word >> 25 == 0xD6 >> 1:
        kind = (Kind.JUMP, Kind.CALL, Kind.RETURN, Kind.RETURN)[word >> 21 & 3]
        return [Operation(kind, 0, word >> 5 & 31)]
    if word >> 21 == 0xD42 >> 1:  # brk
        return [Operation(Kind.TRAP)]
    return [forget(_result(word & 31))] if word >> 20 == 0xD53 else []  # mrs


def _arithmetic(word: int, address: int) -> list[Operation]:
    into, first, second = word & 31, word >> 5 & 31, word >> 16 & 31
    if word & 0x1F00_0000 == 0x1000_0000:
        return [Operation(Kind.SET, into, IMAGE, _relative_address(word, address))]
    if word & 0x3F80_0000 == 0x1100_0000:  # add and sub of a constant
        constant = (word >> 10 & 0xFFF) << (12 if word >> 22 & 1 else 0)
        return [Operation(Kind.SET, into, first, -constant if word >> 30 & 1 else constant)]
    if word & 0x3F80_0000 == 0x1280_0000:  # movn and movz
        constant = (word >> 5 & 0xFFFF) << 16 * (word >> 21 & 3)
        return [Operation(Kind.SET, _result(into), ZERO, constant if word >> 30 & 1 else ~constant)]
    if word & 0x7FE0_FFE0 == 0x2A00_03E0:  # mov
        return [Operation(Kind.SET, _result(into), _source(second))]
    if word & 0x7FBF_0000 == 0x1200_0000:  # and, with a mask of the low bits
        return [Operation(Kind.MASK, into, _source(first), (2 << (word >> 10 & 63)) - 1)]
    if word & 0x7F80_0000 == 0x1200_0000 and into == STACK_POINTER:  # aligning the stack
        return [Operation(Kind.SET, into, first)]
    if word & 0xFF00_0000 == 0x8B00_0000 or word & 0xFFE0_0C00 == 0x9A80_0000:  # add and csel
        return [Operation(Kind.INDEX, _result(into), first, _source(second))]
    return [] if word & 0x1FE0_0000 == 0x1A40_0000 else [forget(_result(into))]  # ccmp has none


def _memory(word: int) -> list[Operation]:
    base, is_vector = word >> 5 & 31, word >> 26 & 1
    is_pair = word & 0x3800_0000 == 0x2800_0000
    loads = word >> 22 & (1 if is_vector or is_pair or not word >> 29 & 1 else 3)
    kind = Kind.LOAD if loads else Kind.STORE

    def access(number: int, base: int, offset: int, width: int) -> list[Operation]:
        register = vector(number) if is_vector else _result(number) if loads else _source(number)
        return transfer(kind, register, base, offset, width)

    if word & 0x3F00_0000 == 0x0800_0000:  # exclusive, ordered, and compare-and-swap
        swaps = word & 0x00A0_0000 == 0x00A0_0000
        return [Operation(Kind.STORE, UNKNOWN, base)] if swaps else access(word & 31, base, 0, 8)
    if word & 0x3F20_0C00 == 0x3820_0000:  # an atomic read-modify-write
        return [Operation(Kind.STORE, UNKNOWN, base), forget(_result(word & 31))]
    if is_pair:
        width = 4 << (word >> 30 if is_vector else word >> 31)
        step, mode = _signed(word, 15, 7) * width, word >> 23 & 3
        offset = 0 if mode == 1 else step
        operations = access(word & 31, ADDRESS, offset, width)
        operations += access(word >> 10 & 31, ADDRESS, offset + width, width)
    elif word & 0x3800_0000 != 0x3800_0000:  # a literal, or a structure of vectors
        return [forget(vector(word & 31) if is_vector else _result(word & 31))]
    elif word & 0xC4C0_0000 == 0xC080_0000:  # prefetch
        return []
    elif word >> 24 & 1:
        return access(word & 31, base, (word >> 10 & 0xFFF) * _width(word), _width(word))
    elif word >> 21 & 1:
        index = Operation(Kind.INDEX, ADDRESS, base, _source(word >> 16 & 31))
        return [index, *access(word & 31, ADDRESS, 0, _width(word))]
    else:
        step, mode = _signed(word, 12, 9), word >> 10 & 3
        operations = access(word & 31, ADDRESS, 0 if mode == 1 else step, _width(word))
    written_back = [Operation(Kind.SET, base, ADDRESS, step)] if mode & 1 else []
    return [Operation(Kind.SET, ADDRESS, base), *operations, *written_back]


def _on_vectors(word: int) -> list[Operation]:
    into, first = word & 31, word >> 5 & 31
    match word & 0xFFFF_FC00:
        case 0x9E67_0000 | 0x4E08_1C00:  # fmov d, x and mov v.d[0], x
            return [Operation(Kind.SET, vector(into), _source(first))]
        case 0x9EAF_0000 | 0x4E18_1C00:  # the same into v.d[1]
            return [Operation(Kind.SET, vector(into) + 1, _source(first))]
        case 0x9E66_0000:  # fmov x, d
            return [Operation(Kind.SET, _result(into), vector(first))]
    if word & 0x5F26_FC00 == 0x1E20_0000 or word & 0x5F27_FC00 == 0x1E26_0000:  # to an integer
        return [forget(_result(into))]
    return [forget(vector(into)), forget(vector(into) + 1)]
