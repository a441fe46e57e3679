"""Reads the code objects of a .pyc file of CPython 3.8 to 3.13, in the format of `marshal`."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple

import msgspec

_HEADER_SIZE = 16
_REMEMBER = 0x80
_SINGLETONS = {"N": None, "T": True, "F": False, ".": ...}


class Version(msgspec.Struct, frozen=True):
    """An entry of opcodes.toml."""

    minor: int
    magic: int
    opcodes: dict[str, int]


_VERSIONS = msgspec.toml.decode(
    files(__package__).joinpath("opcodes.toml").read_bytes(), type=dict[str, list[Version]]
)["version"]


class Instruction(NamedTuple):
    offset: int
    name: str
    """Empty for an opcode that opcodes.toml does not list."""
    argument: int
    end: int
    """The offset of the next instruction."""


@dataclass(eq=False)
class Code:
    version: Version
    name: str
    positional: int
    keyword_only: int
    flags: int
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    variables: tuple[str, ...]

    def instructions(self) -> Iterator[Instruction]:
        names = {number: name for name, number in self.version.opcodes.items()}
        # From 3.11 an instruction is followed by room for its caches, which is filled with zeros.
        starts = [at for at in range(0, len(self.bytecode) - 1, 2) if self.bytecode[at]]
        first, argument = 0, 0
        for start, end in zip(starts, [*starts[1:], len(self.bytecode)], strict=False):
            name = names.get(self.bytecode[start], "")
            argument = (argument << 8 | self.bytecode[start + 1]) & 0xFFFF_FFFF
            if name != "EXTENDED_ARG":
                yield Instruction(first, name, argument, end)
                first, argument = end, 0


def read(data: bytes) -> Code:
    """Return the code of the module. Raises ValueError for another version or a damaged file."""
    magic = int.from_bytes(data[:2], "little")
    version = next((version for version in _VERSIONS if version.magic == magic), None)
    if version is None or not isinstance(code := _Reader(data, version).value(), Code):
        raise ValueError("it is not bytecode of a known version")
    return code


class _Reader:
    def __init__(self, data: bytes, version: Version) -> None:
        self._data, self._version = data, version
        self._position = _HEADER_SIZE
        self._remembered: list[Any] = []

    def value(self) -> Any:
        tag, index = self._number(1), len(self._remembered)
        if tag & _REMEMBER:
            self._remembered.append(None)
        value = self._of_type(chr(tag & ~_REMEMBER))
        if tag & _REMEMBER:
            self._remembered[index] = value
        return value

    def _of_type(self, kind: str) -> Any:
        if kind in _SINGLETONS:
            return _SINGLETONS[kind]
        if kind == "i":
            return self._number(4, signed=True)
        if kind in "lgy":
            # No path or mode is a float, or needs over 31 bits.
            self._take({"g": 8, "y": 16}.get(kind) or 2 * abs(self._number(4, signed=True)))
            return ...
        if kind == "s":
            return self._take(self._number(4))
        if kind in "utaAzZ":
            return self._take(self._number(1 if kind in "zZ" else 4)).decode(errors="replace")
        if kind in "()>":
            return tuple(self.value() for _ in range(self._number(1 if kind == ")" else 4)))
        if kind == "r" and (index := self._number(4)) < len(self._remembered):
            return self._remembered[index]
        if kind == "c":
            return self._code()
        raise ValueError("it has a value of an unknown type")

    def _code(self) -> Code:
        is_old = self._version.minor < 11
        positional, _, keyword_only, *_, flags = (self._number(4) for _ in range(5 + is_old))
        bytecode, constants, names, variables, *rest = (self.value() for _ in range(8))
        name = rest[3] if is_old else rest[2]
        self._number(4)  # The first line, which the tables of lines and of handlers follow.
        for _ in range(1 if is_old else 2):
            self.value()
        types = [type(part) for part in (name, bytecode, constants, names, variables)]
        if types != [str, bytes, tuple, tuple, tuple]:
            raise ValueError("it has a damaged code object")
        parts = positional, keyword_only, flags, bytecode, constants, names, variables
        return Code(self._version, name, *parts)

    def _number(self, size: int, *, signed: bool = False) -> int:
        return int.from_bytes(self._take(size), "little", signed=signed)

    def _take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise ValueError("it is cut short")
        return self._data[start : self._position]
