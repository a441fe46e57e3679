"""x86-64 machine code: where instructions end, and what they refer to.

Instructions are split by a regular expression, so that the nine in ten that refer to nothing are
passed over at the speed of C.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from tvmbuild.binary import search
from tvmbuild.binary.code.instructions import Operation, Reference
from tvmbuild.binary.code.x86_64_operations import Instruction

ARGUMENTS: tuple[int, ...] = (7, 6, 2, 1, 8, 9)  # rdi, rsi, rdx, rcx, r8, r9
CALLEE_SAVED: tuple[int, ...] = (3, 4, 5, 12, 13, 14, 15)
STACK_POINTER = 4
FRAME_POINTER = 5
RETURN_ADDRESS_SIZE = 8
ALIGNMENT = 1
SETS_SECOND_ARGUMENT = re.compile(rb"\xbe..\0\0", re.DOTALL)  # mov esi
RELATIVE_RELOCATION, GOT_RELOCATION, PLT_RELOCATION = 8, 6, 7
SYMBOL_RELOCATIONS: tuple[int, ...] = (1, GOT_RELOCATION, PLT_RELOCATION)  # 1 is R_X86_64_64


def _one_of(values: Iterator[int]) -> str:
    return "[" + "".join(f"\\x{value:02x}" for value in values) + "]"


def _modrm(mod: int, *rms: int) -> str:
    return _one_of(mod << 6 | reg << 3 | rm for reg in range(8) for rm in rms)


def _arithmetic(*forms: int) -> str:
    """Return these forms of the opcodes add, or, adc, sbb, and, sub, xor and cmp."""
    return _one_of(operation << 3 | form for operation in range(8) for form in forms)


_NO_SIB = (0, 1, 2, 3, 5, 6, 7)
_RIP_OPERAND = _modrm(0, 5) + ".{4}"
_OTHER_OPERAND = (
    rf"(?:[\xc0-\xff]|{_modrm(1, *_NO_SIB)}.|{_modrm(1, 4)}..|{_modrm(0, 0, 1, 2, 3, 6, 7)}"
    rf"|{_modrm(2, *_NO_SIB)}.{{4}}|{_modrm(2, 4)}.{{5}}"
    rf"|{_modrm(0, 4)}(?:{_one_of(index << 3 | 5 for index in range(32))}.{{4}}|.))"
)
_TEST = r"(?=[\x00-\x0f\x40-\x4f\x80-\x8f\xc0-\xcf])"  # of its group, only `test` has an immediate
_MAP_0F = r"(?:\x0f|\xc5.|\xc4[\x01\x21\x41\x61\x81\xa1\xc1\xe1].|\x62[\x01\x11\x21\x31\x41\x51"
_MAP_0F += r"\x61\x71\x81\x91\xa1\xb1\xc1\xd1\xe1\xf1]..)"
_MAP_0F3A = rf"(?:\x0f\x3a|\xc4{_one_of(n << 5 | 3 for n in range(8))}."
_MAP_0F3A += rf"|\x62{_one_of(n << 4 | 3 for n in range(16))}..)"
_SHORT = r"\x66[\x40-\x47]?"  # the prefix that shortens an immediate to 2 bytes
_PREFIXES = r"[\x26\x2e\x36\x3e\x64-\x67\xf0\xf2\xf3]*+[\x40-\x4f]?+"
_BRANCHES = (r"[\xe8\xe9]|\x0f[\x80-\x8f]", False, 4), (r"\xeb", False, 1)

# Each form is its opcodes, whether a ModRM operand follows, and the size of its immediate. The
# first that fits is taken.
_Form = tuple[str, bool, int]
_SIZED_BY_PREFIX: tuple[_Form, ...] = (
    (rf"{_SHORT}(?:[\x69\x81\xc7]|\xf7{_TEST})", True, 2),
    (rf"{_SHORT}(?:{_arithmetic(5)}|[\x68\xa9\xb8-\xbf])", False, 2),
    (r"[\x48-\x4f][\xb8-\xbf]", False, 8),
)
_FORMS: tuple[_Form, ...] = (
    (rf"[\x6b\x80\x83\xc0\xc1\xc6]|\xf6{_TEST}", True, 1),
    (rf"[\x69\x81\xc7]|\xf7{_TEST}", True, 4),
    (rf"[\x63\x84-\x8f\xd0-\xd3\xd8-\xdf\xf6\xf7\xfe\xff]|{_arithmetic(0, 1, 2, 3)}", True, 0),
    (rf"[\x6a\x70-\x7f\xa8\xb0-\xb7\xcd\xe0-\xe7]|{_arithmetic(4)}", False, 1),
    (rf"[\x68\xa9\xb8-\xbf]|{_arithmetic(5)}", False, 4),
    (r"[\x50-\x5f\x90-\x9f\xa4-\xa7\xaa-\xaf\xc3\xc9\xcc\xf4\xf5\xf8-\xfd]", False, 0),
    (rf"{_MAP_0F}[\x05\x0b\x31\x77\xa2\xc8-\xcf]", False, 0),
    (rf"{_MAP_0F}[\x70-\x73\xa4\xac\xba\xc2\xc4-\xc6]|{_MAP_0F3A}.", True, 1),
    (r"\x0f\x38.|\x0f[^\x38\x3a\x80-\x8f]|\xc5..|\xc4...|\x62....", True, 0),
    (r"[\xa0-\xa3]", False, 8),
)


def _alternatives(forms: tuple[_Form, ...], operand: str, group: str) -> str:
    return "|".join(
        f"({group}{opcodes})({group}{operand if has_operand else ''})({group}.{{{immediate}}})"
        for opcodes, has_operand, immediate in forms
    )


def _instruction(forms: tuple[_Form, ...], operand: str, group: str = "") -> str:
    sized = _alternatives(_SIZED_BY_PREFIX, operand, group)
    return f"{sized}|{_PREFIXES}(?>{_alternatives(forms, operand, group)})"


@cache  # Compiling each of these two takes longer than most uses of it.
def _one_instruction() -> re.Pattern[bytes]:
    return re.compile(_ANY.encode(), re.DOTALL)


@cache
def _next_reference() -> re.Pattern[bytes]:
    plain = _instruction(_FORMS, _OTHER_OPERAND, "?:")
    return re.compile(rf"(?:{plain})*+()(?:{_ANY}|.|\Z)".encode(), re.DOTALL)


_ANY = _instruction(_BRANCHES + _FORMS, f"{_RIP_OPERAND}|{_OTHER_OPERAND}")
# endbr64 under IBT, mold's move of the index, and MPX's bnd prefix are all optional.
_PLT_ENTRY = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb.{4})?\xf2?\xff\x25(.{4})", re.DOTALL)


# What precedes a displacement: call, jmp or jcc; or mov, lea, push, call or jmp relative to RIP.
_BEFORE_DISPLACEMENT = re.compile(
    rf"(?:[\xe8\xe9]|\x0f[\x80-\x8f]|[\x8b\x8d\xff]{_modrm(0, 5)})\Z".encode()
)


def _signed(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def references(code: bytes, address: int) -> Iterator[Reference]:
    """Yield the calls, jumps and RIP-relative operands of a function that lies at `address`."""
    for match in _next_reference().finditer(code):
        last = match.lastindex or 1
        if last == 1:
            continue  # a byte that starts no instruction
        operand, end = match[last - 1], match.end()
        if not operand:
            yield Reference(match.start(last), end, address + end + _signed(match[last]), True)
        elif operand[0] & 0xC7 == 5:
            start = match.start(last - 1) + 1
            head = code[match.start(1) : start - 1]
            width = Instruction(head, operand, 0, 0).width if head[-1] != 0x8D else 0
            yield Reference(start, start + 4, address + end + _signed(operand[1:]), False, width)


def references_to(code: bytes, address: int, target: int) -> Iterator[int]:
    """Yield the address of the opcode of each instruction that branches to or takes from `target`.

    The displacement that leads there falls by one from each byte to the next. So its upper three
    bytes stay the same for 256 bytes, and can be searched for without decoding the code.
    """
    at_start = target - address - 4
    upper = range(at_start >> 8, (at_start - len(code) >> 8) - 1, -1)
    needles = search.little_endian(upper, 3)
    for position in search.find_by_window(code, needles, (at_start & 0xFF) - 254, 256):
        start = position - 1
        if start > 0 and code[start] == at_start - start & 0xFF:
            opcode = _BEFORE_DISPLACEMENT.search(code, max(start - 2, 0), start)
            if opcode:
                yield address + opcode.start()


def may_hold(code: bytes, constant: int) -> bool:
    """Return False if no instruction of the code can have this 16-bit immediate."""
    return constant.to_bytes(4, "little") in code


def plt_slot(code: bytes, address: int) -> int | None:
    """Return the GOT slot that the code jumps through, if that is all that it does."""
    match = _PLT_ENTRY.match(code)
    return address + match.end() + _signed(match[1]) if match else None


def decode(code: bytes, address: int) -> tuple[list[Operation], int]:
    """Return the operations and the size of the first instruction. The size is 0 if it is none."""
    match = _one_instruction().match(code)
    if not match or not (last := match.lastindex):
        return [], 0
    head, operand, size = code[: match.start(last - 1)], match[last - 1], match.end()
    is_relative = operand[0] & 0xC7 == 5 if operand else bool(match[last])
    return _effect(head, operand, match[last], address + size if is_relative else 0), size


@lru_cache(maxsize=1 << 13)  # Compilers use a few thousand instructions over and over.
def _effect(head: bytes, operand: bytes, immediate: bytes, end: int) -> list[Operation]:
    return Instruction(head, operand, _signed(immediate), end).effect()
