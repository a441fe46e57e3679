"""The C++ types that an extension seems to register with pybind11.

Extensions that hold the same internals key share one table of types, and a second `class_<T>` for
one `T` fails the import, unless either is `py::module_local()`.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tvmbuild.binary import Binary, Image, search, strings
from tvmbuild.binary.code.call_graph import CallGraph, Reach
from tvmbuild.binary.code.instructions import IMAGE, ZERO, Kind, Operation
from tvmbuild.binary.code.layout import Layout

_KEY_PREFIX = b"__pybind11_internals_v"
_KEY = re.compile(_KEY_PREFIX + rb"\w+")
_TYPE_NAME = re.compile(rb"\0((?!8pybind11|N8pybind11)N?[1-9]\w++)(?=\0)")
_FIRST_OF_PYBIND11_3 = 7
_FLAGS_WIDTH = 2
"""The flags are one byte, which a compiler may write together with the next."""
_REFUSAL = "is already registered!"
"""The end of the message with which `generic_type::initialize` refuses a second registration."""


@dataclass(frozen=True)
class Internals:
    key: str

    @property
    def module_local_bit(self) -> int:
        """The flag's place in `type_record`. pybind11 3 has dropped the one before it."""
        version = re.search(r"_v(\d+)", self.key)
        return 0x08 if version and int(version[1]) >= _FIRST_OF_PYBIND11_3 else 0x10


def probe(binary: Binary, image: Image) -> Internals | None:
    """Return the key under which an ELF extension shares pybind11's tables."""
    if binary.format != "elf" or not binary.exports.containing("PyInit_"):
        return None
    places = search.find_all(image, _KEY_PREFIX, strings.literal_ranges(binary, image))
    matches = (_KEY.match(image, place) for place in places)
    return next((Internals(match[0].decode()) for match in matches if match), None)


def type_names(binary: Binary, image: Image) -> set[str]:
    """Return the mangled names of the types whose `typeid` the binary holds, but for `std`'s."""
    parts = strings.literal_ranges(binary, image)
    return {name.decode() for start, end in parts for name in _TYPE_NAME.findall(image, start, end)}


def registered(
    library: CallGraph, internals: Internals, among: Collection[str]
) -> dict[str, bool | None] | None:
    """Return those of these types that the module gives to `class_`, by their mangled names.

    With each goes whether it is module-local, or None if that could not be read. An extension also
    holds the `typeid` of each type that it merely takes or returns. Those that it registers are the
    ones that the callers of `generic_type::initialize` refer to. Returns None if the initialiser
    reaches too much code to read.
    """
    layout = library.layout
    reach = library.reach([*library.initialisers, *_module_slots(library)])
    if not reach.is_complete:
        return None
    refusals = {address for address, text in reach.strings.items() if _REFUSAL in text}
    functions = {at for at, uses in reach.functions.items() if refusals & uses.constants}
    if len(callers := reach.callers_of(functions)) == 1:
        # The compiler may have moved the refusal to the function's cold part.
        functions |= callers
    found: dict[str, bool | None] = {}
    for function in sorted(functions | reach.callers_of(functions)):
        names = {at: _type_name(layout, at) for at in reach.functions[function].constants}
        if types := {at: name for at, name in names.items() if name and name in among}:
            found = dict.fromkeys(types.values()) | found
            for place, is_local in _flags(reach, function, types, functions, internals):
                found[types[place]] = is_local
    return found


def _flags(
    reach: Reach,
    function: int,
    types: Collection[int],
    registrars: Collection[int],
    internals: Internals,
) -> Iterator[tuple[int, bool]]:
    """Yield the address of each `type_info` whose registration can be read, and if it is local.

    `class_` stores the type in a `type_record`, sets flags in one byte of that, and passes it on.
    """
    layout = reach.layout
    # Code that has used the type before may have asked whether it is registered already.
    used = set[int]().union(*(reach.functions[f].constants for f in reach.callers_of([function])))
    for callee, code in _up_to_each_call(layout, function):
        named = [at for at in _addresses_taken(layout, code) if at in types]
        is_local = _is_local(code, internals.module_local_bit) if named else None
        if is_local or (is_local is False and callee in registrars and named[0] not in used):
            yield named[0], is_local
        used.update(named)


def _up_to_each_call(layout: Layout, function: int) -> Iterator[tuple[int | None, list[Operation]]]:
    """Yield the address that each call in a function goes to, and the code since the last call."""
    code: list[Operation] = []
    for _, operations in layout.instructions(layout.function_at(function)):
        code += operations
        if operations and (last := operations[-1]).kind is Kind.CALL:
            slot = layout.plt_target(last.offset) if last.base == IMAGE else None
            yield layout.own_address(slot) if slot else last.offset, code
            code = []


def _addresses_taken(layout: Layout, code: Sequence[Operation]) -> Iterator[int]:
    for operation in code:
        if operation.base == IMAGE and operation.kind is Kind.SET:
            yield operation.offset
        elif operation.base == IMAGE and (pointer := layout.pointer(operation.offset)):
            yield layout.own_address(pointer) or 0


def _is_local(code: Sequence[Operation], flag: int) -> bool | None:
    """Return whether some straight code sets a flag in a byte of memory, or None if unknown."""
    bits_set: dict[int, int | None] = {ZERO: 0}  # by register
    stored, bytes_loaded = [], 0
    for kind, register, base, constant, width in code:
        bits = bits_set.get(base)
        if kind is Kind.STORE:
            stored += [bits_set.get(register)] if width <= _FLAGS_WIDTH else []
        elif kind is Kind.LOAD:
            bits_set[register] = 0
            bytes_loaded += width <= _FLAGS_WIDTH
        elif bits is None or kind not in (Kind.SET, Kind.SET_BITS, Kind.MASK):
            bits_set[register] = None
        else:
            bits_set[register] = bits & constant if kind is Kind.MASK else bits | constant
    if None in stored:
        # py::module_local is the only option whose value is an argument, which is loaded too.
        return True if bytes_loaded > 1 else None
    return any(bits and bits & flag for bits in stored)


def _module_slots(library: CallGraph) -> list[int]:
    """Return the module's body, which pybind11 3 gives Python as a slot and pybind11 2 called."""
    entries = library.module_initialisers
    return [at for entry in entries if (uses := library.uses(entry)) for at in uses.callbacks]


def _type_name(layout: Layout, address: int) -> str | None:
    """Return the name in the `std::type_info` at an address, if that is what lies there."""
    # It is a pointer into the vtable of its kind, then one to its name.
    kind, name = layout.pointer(address), layout.pointer(address + 8)
    if not (kind and name and "type_info" in (kind.symbol or "type_info")):
        return None
    place = layout.own_address(name)
    return None if place is None else layout.string(place)
