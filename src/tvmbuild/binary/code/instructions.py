"""What the decoders of both architectures turn machine code into."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple, Protocol


class Reference(NamedTuple):
    """An operand that is relative to the program counter."""

    start: int
    end: int
    """The bytes of the code that encode it, which change wherever the code is linked."""
    target: int | None
    """None for an `adrp`, which holds only part of an address."""
    is_branch: bool = False
    width: int = 0
    """How many bytes are read or written there. Zero where only the address is taken."""


class Kind(Enum):
    """What an `Operation` does. `place` stands for the value of `base` plus `offset`."""

    SET = auto()  # register = place
    MASK = auto()  # register = base & offset
    SET_BITS = auto()  # register = base | offset
    INDEX = auto()  # register = base + the register numbered `offset`
    LOAD = auto()  # register = the `width` bytes at place
    STORE = auto()  # the `width` bytes at place = register
    CALL = auto()
    JUMP = auto()
    BRANCH = auto()  # jump to place, or go on
    RETURN = auto()
    TRAP = auto()


class Operation(NamedTuple):
    """A part of an instruction's effect. Only what moves pointers and constants is kept."""

    kind: Kind
    register: int = 0
    base: int = 0
    offset: int = 0
    width: int = 8


# Registers 0 to 31 are the machine's general ones. These follow them.
ZERO = 32
IMAGE = 33
"""Holds the address at which the library is loaded."""
UNKNOWN = 34
"""Never holds a value."""
ADDRESS, SCRATCH = 35, 36


def vector(number: int) -> int:
    """Return the register for the low 8 bytes of a vector register. The next has the high 8."""
    return 64 + 2 * number


def forget(register: int) -> Operation:
    """Return the operation that leaves a register with an unknown value."""
    return Operation(Kind.SET, register, UNKNOWN)


def transfer(kind: Kind, register: int, base: int, offset: int, width: int) -> list[Operation]:
    """Return a load or a store, as two of 8 bytes where it moves a whole vector register."""
    if width < 16:
        return [Operation(kind, register, base, offset, width)]
    return [
        Operation(kind, register, base, offset),
        Operation(kind, register + 1, base, offset + 8),
    ]


class Architecture(Protocol):
    """The modules `x86_64` and `aarch64`."""

    ARGUMENTS: tuple[int, ...]
    CALLEE_SAVED: tuple[int, ...]
    STACK_POINTER: int
    FRAME_POINTER: int
    RETURN_ADDRESS_SIZE: int
    """How many bytes a call pushes."""
    ALIGNMENT: int
    """Every instruction starts at a multiple of this."""
    SETS_SECOND_ARGUMENT: re.Pattern[bytes]
    """Matches the instruction that gives dlopen a constant mode."""
    RELATIVE_RELOCATION: int
    GOT_RELOCATION: int
    PLT_RELOCATION: int
    SYMBOL_RELOCATIONS: tuple[int, ...]

    def references(self, code: bytes, address: int) -> Iterator[Reference]: ...

    def references_to(self, code: bytes, address: int, target: int) -> Iterator[int]: ...

    def may_hold(self, code: bytes, constant: int) -> bool: ...

    def plt_slot(self, code: bytes, address: int) -> int | None: ...

    def decode(self, code: bytes, address: int) -> tuple[list[Operation], int]: ...
