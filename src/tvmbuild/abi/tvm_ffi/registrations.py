"""The global functions and type keys that a library's initialisers register with tvm-ffi.

A name is traced from its string literal to the call of tvm-ffi's C API that takes it, so a library
that only looks a name up, or mentions it in a message, does not register it.
"""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Literal, NamedTuple

from tvmbuild.binary import Binary, Image, strings
from tvmbuild.binary.code.call_graph import CallGraph, Reach
from tvmbuild.binary.code.layout import Layout
from tvmbuild.binary.code.tracing import Arguments, Tracer
from tvmbuild.binary.code.values import Value

# The first argument of each points to the name. The number says which argument is `can_override`.
_SET_GLOBAL = {"TVMFFIFunctionSetGlobal": 2, "TVMFFIFunctionSetGlobalFromMethodInfo": 1}
# Two libraries may both ask for the index of a type key: every user of a type does. It is the
# second `ObjectDef<T>`, which registers the type's metadata, that aborts.
_TYPE_INDEX, _TYPE_METADATA = "TVMFFITypeGetOrAllocIndex", "TVMFFITypeRegisterMetadata"
_GET_GLOBAL = "TVMFFIFunctionGetGlobal"
_MAX_ENTRY = 512
"""A table of names is taken to have ended after this many bytes that point to none."""
_DOTTED_NAME = re.compile(r"(?!ffi\.)\w+(?:\.\w+)+")
_DOTTED_LITERAL = re.compile(rb"(?<![ -~])((?!ffi\.)[A-Za-z_]\w*+(?:\.[A-Za-z_]\w++)++)(?=\0)")
_FILE_SUFFIXES = (".cc", ".cpp", ".cu", ".hpp", ".inc", ".so", ".dylib", ".dll", ".json")


class Registration(NamedTuple):
    kind: Literal["global function", "type key"]
    name: str


class Registrations(NamedTuple):
    may_override: dict[Registration, bool | None]
    """For each name, whether it may replace an earlier one. None where that could not be read, or
    where it is not sure that an import comes to the registration."""
    is_complete: bool


def may_register(binary: Binary) -> bool:
    """Return whether a binary imports a function that registers a name."""
    return any(s.name in _SET_GLOBAL or s.name == _TYPE_METADATA for s in binary.imports)


def possible_names(binary: Binary, image: Image) -> set[str]:
    """Return the strings that look like registered names, for code that cannot be decoded."""
    parts = strings.literal_ranges(binary, image)
    found = (name.decode() for part in parts for name in _DOTTED_LITERAL.findall(image, *part))
    return {name for name in found if not name.endswith(_FILE_SUFFIXES)}


def find(library: CallGraph, is_wanted: Callable[[str], bool]) -> Registrations:
    """Return what a library registers on import, among the names that are wanted.

    Only the initialisers that refer to a wanted string are traced.
    """
    reach, layout = library.at_import, library.layout
    wanted = {address for address, text in reach.strings.items() if is_wanted(text)}
    naming = reach.leading_to(lambda uses: not wanted.isdisjoint(uses.constants))
    tracer = _RegistrationTracer(layout)

    def trace(functions: Collection[int], api: Collection[str]) -> None:
        calling = reach.leading_to(lambda uses: not uses.symbols.isdisjoint(api))
        tracer.calling = calling
        for initialiser in library.initialisers:
            if initialiser in functions and initialiser in calling:
                tracer.trace(layout, initialiser)

    trace(naming, _SET_GLOBAL)
    if _TYPE_METADATA in reach.symbols:
        trace(naming, [_TYPE_INDEX])
        indexes = {
            at for at in tracer.stored if is_wanted(tracer.type_key(Value(Value(layout, at))))
        }
        reading = reach.leading_to(lambda uses: not indexes.isdisjoint(uses.data))
        trace(reading, [_TYPE_METADATA, _TYPE_INDEX])
    keys = {Registration("type key", tracer.type_key(index)) for index in tracer.defined_types}
    found = tracer.functions | dict.fromkeys(keys, False)
    suspected = _suspected(library, is_wanted)
    found = suspected.may_override | found
    return Registrations(
        {
            entry: overrides
            for entry, overrides in found.items()
            if entry.name and is_wanted(entry.name)
        },
        tracer.is_complete and reach.is_complete and suspected.is_complete,
    )


def _suspected(library: CallGraph, is_wanted: Callable[[str], bool]) -> Registrations:
    """Return the wanted names that an exported C function registers, or that lie in a table."""
    layout = library.layout
    exported = (s for s in layout.binary.exports if s.type == "function" and s.name[:2] != "_Z")
    roots = [*library.initialisers, *(symbol.address for symbol in exported)]
    reach = library.reach(roots)
    tracer = _RegistrationTracer(layout)
    tracer.calling = reach.leading_to(lambda uses: not uses.symbols.isdisjoint(_SET_GLOBAL))
    in_tables = list(filter(is_wanted, _in_tables(reach, tracer.calling)))
    wanted = {address for address, text in reach.strings.items() if is_wanted(text)}
    naming = reach.leading_to(lambda uses: not wanted.isdisjoint(uses.constants))
    # `find` has traced the initialisers that name a wanted string themselves.
    naming -= set(library.initialisers)
    for function in roots:
        if function in tracer.calling and (in_tables or function in naming):
            tracer.trace(layout, function)
    found: dict[Registration, bool | None]
    found = {entry: overrides or None for entry, overrides in tracer.functions.items()}
    if not all(tracer.functions.values()):
        names = filter(_DOTTED_NAME.fullmatch, in_tables)
        found |= {Registration("global function", name): None for name in names}
    return Registrations(found, reach.is_complete and tracer.is_complete)


def _in_tables(reach: Reach, functions: Collection[int]) -> Iterator[str]:
    """Yield the strings in the tables that these functions use. A trace sees only the first."""
    layout, uses = reach.layout, [reach.functions[function] for function in functions]
    address = 0
    for start in sorted({at for use in uses for at in use.constants | use.data if at % 8 == 0}):
        address, end = max(address, start), start + _MAX_ENTRY
        while address < end:
            pointer = layout.pointer(address)
            text = layout.string(pointer.offset) if pointer and not pointer.symbol else None
            if text:
                yield text
            if text and _DOTTED_NAME.fullmatch(text):
                end = address + _MAX_ENTRY
            address += 8


class _TypeIndex(NamedTuple):
    key: str


class _RegistrationTracer(Tracer):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.calling: Collection[int] = ()
        self.functions: dict[Registration, bool | None] = {}
        self.looked_up: set[str] = set()
        self.defined_types: set[Value] = set()
        self.stored: dict[int, Value] = {}
        """What was written to each variable that may hold a type index."""

    def enters(self, function: Value, arguments: Arguments) -> bool:
        return function.offset in self.calling or super().enters(function, arguments)

    def on_store(self, place: Value, value: Value | None) -> None:
        if place.base is self.layout and value and isinstance(value.base, _TypeIndex | Value):
            self.stored[place.offset] = value

    def on_import_call(self, symbol: str, arguments: Arguments) -> Value | None:
        if symbol in _SET_GLOBAL:
            flag = arguments[_SET_GLOBAL[symbol]]
            entry = Registration("global function", self._name(arguments[0]))
            overrides = bool(flag.offset) if flag and flag.base is None else None
            # Code that first asks for the name is likely to register it only if it is free.
            self.functions[entry] = overrides or (
                None if entry.name in self.looked_up else overrides
            )
        elif symbol == _GET_GLOBAL:
            self.looked_up.add(self._name(arguments[0]))
        elif symbol == _TYPE_INDEX:
            return Value(_TypeIndex(self._name(arguments[0])))
        elif symbol == _TYPE_METADATA and arguments[0]:
            self.defined_types.add(arguments[0])
        return None

    def type_key(self, index: Value | None) -> str:
        """Return the key of a type index, or an empty string if the value is not known as one."""
        seen = set()
        while index and index not in seen:
            seen.add(index)
            if isinstance(index.base, _TypeIndex):
                return index.base.key
            if isinstance(index.base, Value) and index.base.base is self.layout:
                index = self.stored.get(index.base.offset)
        return ""

    def _name(self, byte_array: Value | None) -> str:
        text = self.load(byte_array)
        if not text or text.base is not self.layout or not text.is_exact:
            return ""
        return self.layout.string(text.offset) or ""
