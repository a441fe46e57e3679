"""What glibc's loader has done in a process, read from its memory as a debugger would.

The list of link maps gives the binaries in the order of their loading, and the value in each
relocated word gives the definition that a symbol was bound to. `LD_DEBUG` tells the same, but keeps
its log on a descriptor that the program can reuse for a file of its own.
"""

import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

from tvmbuild.diagnose.watch.memory import AT_EXECFN, AT_PHDR, AT_PHNUM, ProcessMemory

_PT_DYNAMIC, _PT_PHDR = 2, 6
_DT_PLTRELSZ, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_STRSZ = 2, 5, 6, 7, 8, 10
_DT_DEBUG, _DT_JMPREL, _DT_RELACOUNT = 21, 23, 0x6FFFFFF9
_ADDRESS_RELOCATIONS = {1, 6, 7, 257, 1025, 1026}
"""R_X86_64_64, GLOB_DAT and JUMP_SLOT, and the same three of aarch64."""
_ENTRY = 24
"""The size of a relocation, and of a symbol."""
_DYNAMIC_BYTES = 1 << 14
_LINK_MAP_WORDS = 128
"""Enough of glibc's `struct link_map` to hold its `l_searchlist`."""
_MAX_TABLE = 1 << 30
"""A larger size comes from memory that the crash has overwritten."""


@dataclass(frozen=True)
class LoaderState:
    """Every path is a real one, as in a process's memory map, except among the `spellings`."""

    loads: Sequence[str]
    """The binaries in the order of their loading."""
    spellings: Sequence[str]
    """The paths by which they were opened, beginning with the program's."""
    global_scope: frozenset[str]
    bindings: Mapping[tuple[str, str], set[str]]
    """For each binary and each other one, the names that the first got from the second."""


class LoadedObject(NamedTuple):
    """The public part of a `struct link_map`, in <link.h>."""

    address: int
    base: int
    name: int
    dynamic: int


def loaded_objects(memory: ProcessMemory) -> list[LoadedObject]:
    """Return the loader's list, which is empty in a static program."""
    start, count = (memory.auxiliary_vector.get(key, 0) for key in (AT_PHDR, AT_PHNUM))
    headers = dict(struct.iter_unpack("<I12xQ32x", memory.read(start, 56 * count)))
    if _PT_DYNAMIC not in headers or _PT_PHDR not in headers:
        return []
    debug = _dynamic_tags(memory, start - headers[_PT_PHDR] + headers[_PT_DYNAMIC]).get(_DT_DEBUG)
    objects: dict[int, LoadedObject] = {}
    address = memory.words(debug, 2)[1] if debug else 0
    while address and address not in objects:
        base, name, dynamic, following = memory.words(address, 4)
        objects[address] = LoadedObject(address, base, name, dynamic)
        address = following
    return [*objects.values()]


def state(memory: ProcessMemory, objects: Sequence[LoadedObject]) -> LoaderState | None:
    """Return what the loader has done, or None if it is not glibc's."""
    scope = _global_scope(memory, objects) if objects else None
    if scope is None:
        return None
    starts = [file.start for file in memory.files]
    paths = {}
    for loaded in objects:
        file = memory.files[bisect_right(starts, loaded.dynamic) - 1]
        if file.start <= loaded.dynamic < file.end:  # The vDSO is in no file.
            paths[loaded] = file.path
    by_base = sorted(paths, key=lambda loaded: loaded.base)
    bases = [loaded.base for loaded in by_base]
    bindings = defaultdict(set)
    for user in paths:
        for name, address in _bound_symbols(memory, user):
            definer = by_base[bisect_right(bases, address) - 1]
            if address and definer is not user:
                bindings[paths[user], paths[definer]].add(name)
    names = (memory.auxiliary_vector[AT_EXECFN], *(loaded.name for loaded in [*paths][1:]))
    folder = (memory.folder / "cwd").readlink()
    return LoaderState(
        [*paths.values()],
        [str(folder / memory.path_at(name)) for name in names],
        frozenset(path for loaded, path in paths.items() if loaded.address in scope),
        bindings,
    )


def _global_scope(memory: ProcessMemory, objects: Sequence[LoadedObject]) -> set[int] | None:
    """Return the link maps in the program's search list, which `dlopen` extends for RTLD_GLOBAL.

    That list's offset differs between releases of glibc. It is the first pointer and count in the
    program's link map that lead to an array of link maps, beginning with the program's own.
    """
    program, known = objects[0].address, {loaded.address for loaded in objects}
    for pointer, word in pairwise(memory.words(program, _LINK_MAP_WORDS)):
        count = word & 0xFFFFFFFF
        if 1 < count <= len(objects):
            try:
                members = memory.words(pointer, count)
            except (OSError, struct.error):
                continue
            if members[0] == program and known.issuperset(members):
                return set(members)
    return None


def _bound_symbols(memory: ProcessMemory, user: LoadedObject) -> Iterator[tuple[str, int]]:
    """Yield each symbol that a binary's relocations name, with the address that it has got.

    A function that is bound lazily, and has not been called, has an address in the binary itself.
    """
    tags = _dynamic_tags(memory, user.dynamic)

    def table(tag: int, size: int, skipped: int = 0) -> bytes:
        # glibc adds the base to these addresses, unless the dynamic section is read-only.
        address = tags.get(tag, 0)
        address += user.base if address < user.base else 0
        size = min(size - skipped, _MAX_TABLE)
        return memory.read(address + skipped, size) if size > 0 else b""

    # The relative relocations come first, name no symbol, and are most of the table.
    rows = table(_DT_RELA, tags.get(_DT_RELASZ, 0), _ENTRY * tags.get(_DT_RELACOUNT, 0))
    rows += table(_DT_JMPREL, tags.get(_DT_PLTRELSZ, 0))
    slots = {
        symbol: (user.base + offset, addend)
        for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", rows)
        if symbol and kind in _ADDRESS_RELOCATIONS
    }
    symbols = table(_DT_SYMTAB, _ENTRY * (max(slots, default=-1) + 1))
    strings = table(_DT_STRTAB, tags.get(_DT_STRSZ, 0))
    for symbol, (slot, addend) in slots.items():
        (start,) = struct.unpack_from("<I", symbols, _ENTRY * symbol)
        name = strings[start : strings.find(b"\0", start)].decode(errors="surrogateescape")
        (value,) = memory.words(slot, 1)
        yield name, value and value - addend


def _dynamic_tags(memory: ProcessMemory, address: int) -> dict[int, int]:
    data = memory.read(address, _DYNAMIC_BYTES)
    entries = struct.iter_unpack("<QQ", data[: len(data) // 16 * 16])
    return dict(takewhile(lambda entry: entry[0], entries))
