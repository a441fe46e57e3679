"""What one x86-64 instruction does to registers and memory."""

from tvmbuild.binary.code.instructions import (
    ADDRESS,
    IMAGE,
    SCRATCH,
    UNKNOWN,
    ZERO,
    Kind,
    Operation,
    forget,
    transfer,
    vector,
)

_RAX, _RDX, _RSP, _RBP, _RDI = 0, 2, 4, 5, 7
_ADD, _OR, _AND, _SUB, _XOR, _CMP = 0, 1, 4, 5, 6, 7
_LEGACY_PREFIXES = b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"

_MOVES_IN = {0x8A, 0x8B, 0x63, 0x0FB6, 0x0FB7, 0x0FBE, 0x0FBF}
_EXCHANGES = {0x86, 0x87, 0x0FB0, 0x0FB1, 0x0FC0, 0x0FC1}
_CHANGE_OPERAND = {0xC0, 0xC1, 0xD0, 0xD1, 0xD2, 0xD3, 0xFE, 0x0FAB, 0x0FB3, *range(0x0F90, 0x0FA0)}
_CHANGE_REGISTER = {0x69, 0x6B, 0x0F2C, 0x0F2D, 0x0F50, 0x0FAF, 0x0FB8, 0x0FBC, 0x0FBD, 0x0FD7}
_ON_BYTES = {*range(0, 0x40, 2), 0x80, 0x84, 0x86, 0x88, 0x8A, 0xC0, 0xC6, 0xF6, 0xFE}
_ON_BYTES |= {0x0FB0, 0x0FB6, 0x0FBE, 0x0FC0, *range(0x0F90, 0x0FA0)}
_HINTS = {0x0F0D, 0x0F18, 0x0F1E, 0x0F1F, 0x0FA3, 0x0FAE, 0x0FBA}
_VECTOR_LOADS, _VECTOR_STORES = {0x0F10, 0x0F28, 0x0F6F}, {0x0F11, 0x0F29, 0x0F2B, 0x0F7F, 0x0FE7}


class Instruction:
    def __init__(self, head: bytes, modrm: bytes, immediate: int, end: int) -> None:
        """`head` is the prefixes and the opcode; `end` is the address of the next instruction."""
        rest = head.lstrip(_LEGACY_PREFIXES)
        self.prefixes, self.rex = head[: len(head) - len(rest)], 0
        self.vex_source: int | None = None
        if rest[0] >> 4 == 4:
            self.rex, rest = rest[0], rest[1:]
        if rest[0] == 0xC5:  # the short VEX prefix stands for a long one
            rest = bytes((0xC4, rest[1] & 0x80 | 0x61, rest[1] & 0x7F, rest[2]))
        if rest[0] == 0xC4:
            self.rex = ~rest[1] >> 5 & 7 | rest[2] >> 4 & 8
            self.prefixes = (b"", b"\x66", b"\xf3", b"\xf2")[rest[2] & 3]
            self.vex_source = ~rest[2] >> 3 & 15
            rest = {1: b"\x0f", 3: b"\x0f\x3a"}.get(rest[1] & 31, b"\x0f\x38") + rest[3:]
        self.opcode = int.from_bytes(rest, "big")
        self.modrm, self.immediate, self.end = modrm, immediate, end

    @property
    def width(self) -> int:
        """The size in bytes of the memory operand, or a lower bound for a rare instruction."""
        if self.opcode in _ON_BYTES:
            return 1
        if self.opcode in _VECTOR_LOADS | _VECTOR_STORES or 0x0F51 <= self.opcode <= 0x0F5F:
            is_scalar = self.opcode not in (0x0F6F, 0x0F7F) and self.prefixes in (b"\xf2", b"\xf3")
            return 16 if not is_scalar else 8 if self.prefixes == b"\xf2" else 4
        if self.opcode in (0x0F2E, 0x0F2F):  # comparisons of floats
            return 8 if self.prefixes else 4
        if self.opcode in (0x0FB7, 0x0FBF) or (self.opcode < 0x100 and b"\x66" in self.prefixes):
            return 2
        return 8 if self.rex & 8 and self.opcode != 0x63 else 4

    def effect(self) -> list[Operation]:
        """Return the operations that stand for the instruction."""
        if not self.modrm:
            return self._without_operand()
        if self.opcode in _HINTS:
            return []
        self.extension = self.modrm[0] >> 3 & 7
        self.register = self.extension | self.rex << 1 & 8
        self.operand = self.modrm[0] & 7 | self.rex << 3 & 8
        self.in_memory = self.modrm[0] < 0xC0
        before = self._locate() if self.in_memory else []
        return before + self._with_operand()

    def _without_operand(self) -> list[Operation]:
        opcode, register = self.opcode, self.opcode & 7 | self.rex << 3 & 8
        target = IMAGE, self.end + self.immediate
        if opcode in (0xE8, 0xE9, 0xEB):
            return [Operation(Kind.CALL if opcode == 0xE8 else Kind.JUMP, 0, *target)]
        if opcode >> 4 in (0x7, 0x0F8):
            return [Operation(Kind.BRANCH, 0, *target)]
        if opcode >> 3 == 0x50 >> 3:
            return _push(register)
        if opcode >> 3 == 0x58 >> 3:
            return _pop(register)
        if opcode >> 4 == 0xB:
            return [Operation(Kind.SET, register, ZERO, self.immediate)]
        if opcode in (0x68, 0x6A):
            return [Operation(Kind.SET, SCRATCH, ZERO, self.immediate), *_push(SCRATCH)]
        if opcode < 0x40:
            return _with_constant(opcode >> 3, _RAX, self.immediate)
        if opcode in (0xA4, 0xA5, 0xAA, 0xAB):  # movs and stos
            return [Operation(Kind.STORE, UNKNOWN, _RDI), forget(_RDI)]
        if opcode == 0xC9:  # leave
            return [Operation(Kind.SET, _RSP, _RBP), *_pop(_RBP)]
        if opcode in (0xC3, 0xCC, 0xF4, 0x0F0B):
            return [Operation(Kind.RETURN if opcode == 0xC3 else Kind.TRAP)]
        return [forget(_RDX)] if opcode == 0x99 else []

    def _locate(self) -> list[Operation]:
        """Set `base` and `offset` for a memory operand. Return the operation that indexes it."""
        has_sib = self.modrm[0] & 7 == 4
        self.base = self.modrm[has_sib] & 7 | self.rex << 3 & 8
        self.offset = int.from_bytes(self.modrm[1 + has_sib :], "little", signed=True)
        if self.modrm[0] < 0x40 and self.base & 7 == 5:
            self.base = UNKNOWN if has_sib else IMAGE
            self.offset += self.end
        if b"\x64" in self.prefixes:  # thread-local
            self.base = UNKNOWN
        if has_sib and (index := self.modrm[1] >> 3 & 7 | self.rex << 2 & 8) != _RSP:
            base, self.base = self.base, ADDRESS
            return [Operation(Kind.INDEX, ADDRESS, base, UNKNOWN if self.modrm[1] >> 6 else index)]
        return []

    def _read(self, register: int, width: int = 0, is_vector: bool = False) -> list[Operation]:
        width = width or self.width
        if self.in_memory:
            return transfer(Kind.LOAD, register, self.base, self.offset, width)
        return _move(register, vector(self.operand) if is_vector else self.operand, width)

    def _write(self, register: int, width: int = 0, is_vector: bool = False) -> list[Operation]:
        width = width or self.width
        if self.in_memory:
            return transfer(Kind.STORE, register, self.base, self.offset, width)
        return _move(vector(self.operand) if is_vector else self.operand, register, width)

    def _change(self, *operations: Operation) -> list[Operation]:
        """Return operations that pass the operand through SCRATCH, and write it back."""
        return [*self._read(SCRATCH), *operations, *self._write(SCRATCH)]

    def _with_operand(self) -> list[Operation]:
        opcode, register, extension = self.opcode, self.register, self.extension
        if opcode in _MOVES_IN:
            return self._read(register)
        if opcode in (0x88, 0x89):
            return self._write(register)
        if opcode == 0x8D and self.in_memory:
            return [Operation(Kind.SET, register, self.base, self.offset)]
        if opcode in (0xC6, 0xC7):
            return [Operation(Kind.SET, SCRATCH, ZERO, self.immediate), *self._write(SCRATCH)]
        if opcode in (0x80, 0x81, 0x83) and extension != _CMP:
            return self._change(*_with_constant(extension, SCRATCH, self.immediate))
        if opcode < _CMP << 3:
            return self._arithmetic()
        if opcode == 0xFF and extension >= 2:
            then = [Operation(Kind.CALL if extension < 4 else Kind.JUMP, 0, SCRATCH)]
            return self._read(SCRATCH, 8) + (_push(SCRATCH) if extension == 6 else then)
        if opcode in (0xF6, 0xF7) and extension >= 4:  # multiplication and division
            return [*self._read(SCRATCH), forget(_RAX), forget(_RDX)]
        if opcode in _CHANGE_OPERAND or opcode == 0xFF or (opcode in (0xF6, 0xF7) and extension):
            return self._change(forget(SCRATCH))
        if opcode in _EXCHANGES:
            return [*self._change(forget(SCRATCH)), forget(register)]
        if opcode in _CHANGE_REGISTER:
            return [*self._read(SCRATCH), forget(register)]
        if opcode >> 4 == 0x0F4:  # cmov leaves one of two values
            return [*self._read(SCRATCH), Operation(Kind.INDEX, register, register, SCRATCH)]
        return self._read(SCRATCH) if opcode < 0x100 else self._on_vectors()

    def _arithmetic(self) -> list[Operation]:
        operation, register = self.opcode >> 3, self.register
        is_whole = self.opcode & 1  # The other form changes only the register's lowest byte.
        if operation == _XOR and is_whole and not self.in_memory and register == self.operand:
            return [Operation(Kind.SET, register, ZERO)]
        into, other = (register, SCRATCH) if self.opcode & 2 else (SCRATCH, register)
        result = Operation(Kind.INDEX, into, into, other) if operation == _ADD else forget(into)
        return [*self._read(SCRATCH), result] if self.opcode & 2 else self._change(result)

    def _on_vectors(self) -> list[Operation]:
        """Compilers build and copy a pair of pointers, such as a string view, in these."""
        opcode, low = self.opcode, vector(self.register)
        if opcode in _VECTOR_LOADS:
            return self._read(low, is_vector=True)
        if opcode in _VECTOR_STORES:
            return self._write(low, is_vector=True)
        if opcode in (0x0F6E, 0x0F12) or (opcode == 0x0F7E and self.prefixes == b"\xf3"):
            return [*self._read(low, 8, opcode != 0x0F6E), forget(low + 1)]
        if opcode in (0x0F7E, 0x0FD6, 0x0F13, 0x0F17):
            return self._write(low + (opcode == 0x0F17), 8, opcode != 0x0F7E)
        if opcode in (0x0F16, 0x0F6C) or (opcode == 0x0F3A22 and self.immediate == 1):
            kept = low if self.vex_source is None else vector(self.vex_source)
            return [*self._read(low + 1, 8, opcode != 0x0F3A22), Operation(Kind.SET, low, kept)]
        return [*self._read(SCRATCH, 4), forget(low), forget(low + 1)]


def _with_constant(operation: int, register: int, constant: int) -> list[Operation]:
    if operation in (_ADD, _SUB):
        return [Operation(Kind.SET, register, register, -constant if operation else constant)]
    if operation in (_AND, _OR):
        kind = Kind.MASK if operation == _AND else Kind.SET_BITS
        return [Operation(kind, register, register, constant)]
    return [] if operation == _CMP else [forget(register)]


def _move(into: int, source: int, width: int) -> list[Operation]:
    return [Operation(Kind.SET, into + half, source + half) for half in range(1 + (width == 16))]


def _push(register: int) -> list[Operation]:
    return [Operation(Kind.STORE, register, _RSP, -8), Operation(Kind.SET, _RSP, _RSP, -8)]


def _pop(register: int) -> list[Operation]:
    return [Operation(Kind.LOAD, register, _RSP), Operation(Kind.SET, _RSP, _RSP, 8)]
