"""The C++ types that an extension seems to register with pybind11.

Extensions that hold the same internals key share one table of types, and a second `class_<T>` for
one `T` fails the import, unless either is `py::module_local()`. That flag is not read here.
"""

import re
from dataclasses import dataclass

from tvmbuild.binary import Binary, Image, search, strings
from tvmbuild.binary.code.call_graph import CallGraph
from tvmbuild.binary.code.layout import Layout

_KEY_PREFIX = b"__pybind11_internals_v"
_KEY = re.compile(_KEY_PREFIX + rb"\w+")
_TYPE_NAME = re.compile(rb"\0((?!8pybind11|N8pybind11)N?[1-9]\w++)(?=\0)")
_REFUSAL = "is already registered!"
"""The end of the message with which `generic_type::initialize` refuses a second registration."""


@dataclass(frozen=True)
class Internals:
    key: str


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


def registered(library: CallGraph) -> set[str] | None:
    """Return the mangled names of the types that the module's initialiser gives to `class_`.

    An extension also holds the `typeid` of each type that it merely takes or returns. Those that
    it registers are the ones that the callers of `generic_type::initialize` refer to. Returns
    None if the initialiser reaches too much code to read.
    """
    layout = library.layout
    reach = library.reach([*library.initialisers, *_module_slots(library)])
    if not reach.is_complete:
        return None
    refusals = {address for address, text in reach.strings.items() if _REFUSAL in text}
    functions = {at for at, uses in reach.functions.items() if refusals & uses.constants}
    callers = reach.callers_of(functions)
    if len(callers) == 1:  # The compiler has moved the refusal to the function's cold part.
        callers |= reach.callers_of(callers)
    places = {at for function in functions | callers for at in reach.functions[function].constants}
    return {name for place in places if (name := _type_name(layout, place))}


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
