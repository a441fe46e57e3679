"""The calls of dlopen in a library's machine code, with the path and the mode where they show.

A bulk search finds the instructions that refer to dlopen's slot in the GOT or its entry in the PLT.
Only the functions that hold them are decoded, so a library of any size can be read.

Most large libraries hold a general loader of plugins, such as LLVM's or SQLite's, which opens only
what its user names. Such a call is *dormant* unless something shows that the library makes it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tvmbuild.binary import search, sections, strings
from tvmbuild.binary.code.call_graph import CallGraph
from tvmbuild.binary.code.instructions import ZERO, Kind
from tvmbuild.binary.code.layout import Layout, is_supported
from tvmbuild.binary.code.tracing import Arguments, Tracer
from tvmbuild.binary.code.values import Argument, Value
from tvmbuild.binary.facts import Binary, Image
from tvmbuild.binary.span import MalformedError

_PATH_POSITIONS = {"dlopen": 0, "dlmopen": 1}
"""The position of the path among each function's arguments. The mode follows it."""
_RTLD_GLOBAL = 0x100
_GLOBAL_MODES = frozenset({0x101, 0x102, 0x105, 0x106, 0x109, 0x10A, 0x1101, 0x1102})
_MOST_SPECIAL_CODE = 768 << 10
"""A library with no more code than this has one purpose, so none of its calls is dormant."""
_NEARBY = 64 << 10
"""The callers of a function are looked for this far from it, which covers its source file."""
_OWN_PATH = Value("the library's own path")
_LEAVES = (Kind.CALL, Kind.JUMP, Kind.RETURN)
_LONGEST_SETUP = 48
_LONGEST_PLT_ENTRY = 16
_LONGEST_FILE_NAME = 255
_NAME_START, _NAME_END = re.compile(rb"[\w.+-]*\Z"), re.compile(rb"[\w.]*")


class DlopenArguments(NamedTuple):
    path: str | None
    """None where it is computed, and for most local calls. Empty for the program itself."""
    is_global: bool | None
    """None where the mode is computed."""
    is_wrapper: bool = False
    """An exported function opens whatever path its caller gives. In a large library, a C one."""
    is_dormant: bool = False


@dataclass(frozen=True)
class Dlopens:
    file_names: tuple[str, ...]
    """The words in its strings that may name a library."""
    calls: tuple[DlopenArguments, ...] | None = None
    """None if the code was not searched. A call that cannot be read has no path and no mode."""
    nearby_names: tuple[str, ...] = ()
    """The words that the code around the calls refers to."""


def imports_dlopen(binary: Binary) -> bool:
    """Return whether a binary is a library that can open another."""
    return binary.kind == "library" and any(s.name in _PATH_POSITIONS for s in binary.imports)


def probe(binary: Binary, image: Image) -> Dlopens | None:
    """Return what is quick to learn of a library's calls of dlopen, or None if it makes none."""
    if not imports_dlopen(binary):
        return None
    if _is_large(binary, image):
        return Dlopens(tuple(sorted(set(_library_names(binary, image)))))
    return find(binary, image)


def find(binary: Binary, image: Image) -> Dlopens:
    """Return the calls of a library that `imports_dlopen`. All of its code is searched."""
    is_large = _is_large(binary, image)
    calls, nearby = {DlopenArguments(None, None, is_dormant=is_large)}, set[str]()
    if is_supported(binary):
        # The loader may never touch a damaged table, so the library is not refused for one.
        with suppress(MalformedError):
            calls, nearby = _read_calls(Layout(binary, image), is_large)
    if all(call.is_global is False for call in calls):
        return Dlopens((), tuple(sorted(calls, key=repr)))
    names = sorted(nearby.union(_library_names(binary, image)))
    return Dlopens(tuple(names), tuple(sorted(calls, key=repr)), tuple(sorted(nearby)))


def _is_large(binary: Binary, image: Image) -> bool:
    sizes = [section.contents.size for section in sections.read(binary, image) if section.is_code]
    return sum(sizes or (s.size for s in binary.segments if s.executable)) > _MOST_SPECIAL_CODE


def _library_names(binary: Binary, image: Image) -> Iterator[str]:
    """Yield the words in a binary's strings that hold the suffix of a shared library."""
    ranges = strings.data_ranges(binary, image)
    for suffix in (b".so", b".dylib") if binary.format == "macho" else (b".so",):
        for at in search.find_all(image, suffix, ranges):
            before = image[max(at - _LONGEST_FILE_NAME, 0) : at].rpartition(b"\0")[2]
            start, end = _NAME_START.search(before), _NAME_END.match(image, at)
            if start and end and start[0]:
                yield (start[0] + end[0]).decode()


def _call_sites(layout: Layout) -> Iterator[int | None]:
    """Yield each instruction that calls dlopen or takes its address; None for a pointer in data."""
    machine, code = layout.architecture, layout.code_sections()
    for slot in (slot for name in _PATH_POSITIONS for slot in layout.relocations.slots(name)):
        for entry in _plt_entries(layout, slot.address):
            yield from layout.references_to(entry, code)
        if slot.kind == machine.GOT_RELOCATION:
            places = layout.references_to(slot.address, code)
            yield from (place for place in places if not layout.is_in_plt(place))
        elif slot.kind != machine.PLT_RELOCATION:
            yield None


def _plt_entries(layout: Layout, slot: int) -> Iterator[int]:
    """Yield the entries of the PLT that jump through a slot of the GOT."""
    machine = layout.architecture
    for place in set(layout.references_to(slot, layout.code_sections(".plt"))):
        starts = range(place - _LONGEST_PLT_ENTRY, place + 1, machine.ALIGNMENT)
        yield from islice(
            (at for at in starts if machine.plt_slot(layout.read(at, 20), at) == slot), 1
        )


def _read_calls(layout: Layout, is_large: bool) -> tuple[set[DlopenArguments], set[str]]:
    """Return the arguments of every call of dlopen, and the words of the code around them."""
    callers: dict[range | None, list[int]] = defaultdict(list)
    for site in _call_sites(layout):
        callers[None if site is None else layout.known_function(site)].append(site or 0)
    calls, nearby = set[DlopenArguments](), set[str]()
    if None in callers or not callers:
        calls.add(DlopenArguments(None, None, is_dormant=is_large))
    local = {f for f, sites in callers.items() if f and _are_plainly_local(layout, f, sites)}
    # In a small library, the path of a local call explains a name that would be a suspect.
    if local and (is_large or len(local) == len(callers)):
        calls.add(DlopenArguments(None, False))
        callers = {function: sites for function, sites in callers.items() if function not in local}
    for function in filter(None, callers):
        tracer = _DlopenTracer(layout, function, is_large)
        own = tracer.read()
        if any(call.is_global is not False and call.path != "" for call in own):
            leading = _nearby_callers(layout, function) if is_large else {function}
            nearby.update(word for caller in leading for word in _words(layout, caller))
            if is_large and not tracer.opens_itself and not _runs_on_load(layout, leading):
                own = {call._replace(is_dormant=True) for call in own}
        calls |= own
    return calls, nearby


def _are_plainly_local(layout: Layout, function: range, sites: list[int]) -> bool:
    """Return whether each call follows right on the setting of a local mode, so needs no trace."""
    machine = layout.architecture

    def is_local(site: int) -> bool:
        window = max(site - _LONGEST_SETUP, function.start)
        settings = list(machine.SETS_SECOND_ARGUMENT.finditer(layout.read(window, site - window)))
        if not settings:
            return False
        steps = dict(layout.instructions(range(window + settings[-1].start(), site + 1)))
        if site not in steps or not any(step.kind in _LEAVES for step in steps.pop(site)):
            return False
        before = [operation for operations in steps.values() for operation in operations]
        modes = [operation for operation in before if operation.register == machine.ARGUMENTS[1]]
        is_straight = not any(operation.kind in _LEAVES for operation in before)
        return is_straight and len(modes) == 1 and not modes[0].offset & _RTLD_GLOBAL

    return all(map(is_local, sites)) and not _holds_a_global_mode(layout, function)


def _holds_a_global_mode(layout: Layout, function: range) -> bool:
    """Return whether any instruction of a function has a constant that is a global mode."""
    code = layout.read(function.start, len(function))
    return any(layout.architecture.may_hold(code, mode) for mode in _GLOBAL_MODES) and any(
        operation.offset in _GLOBAL_MODES and (operation.kind, operation.base) == (Kind.SET, ZERO)
        for _, operations in layout.instructions(function)
        for operation in operations
    )


def _nearby_callers(layout: Layout, function: range) -> set[range]:
    """Return a function with those around it that call it, however indirectly."""
    nearby = [range(function.start - _NEARBY, function.stop + _NEARBY)]
    found = [function]
    for callee in found:
        places = (
            place
            for target in _entries(layout, callee)
            for place in layout.references_to(target, nearby)
        )
        found += set(filter(None, map(layout.known_function, places))).difference(found)
    return set(found)


def _entries(layout: Layout, function: range) -> list[int]:
    """Return what a call of a function can refer to: itself, and its slots and PLT entries."""
    name = layout.exported_name(function.start)
    slots = list(layout.relocations.slots(name)) if name else []
    in_plt = (entry for slot in slots for entry in _plt_entries(layout, slot.address))
    return [function.start, *(slot.address for slot in slots), *in_plt]


def _runs_on_load(layout: Layout, functions: Collection[range]) -> bool:
    """Return whether one of the functions is an initialiser, or is referred to by one."""
    initialisers = set(CallGraph(layout).initialisers)
    if any(function.start in initialisers for function in functions):
        return True
    bodies = sorted(filter(None, map(layout.known_function, initialisers)), key=lambda r: r.start)
    # A search takes about as long for a few bytes as for some thousands, so neighbours are joined.
    runs = bodies[:1]
    for body in bodies[1:]:
        if body.start - runs[-1].stop < _NEARBY:
            runs[-1] = range(runs[-1].start, body.stop)
        else:
            runs.append(body)
    targets = (target for function in functions for target in _entries(layout, function))
    places = (place for target in targets for place in layout.references_to(target, runs))
    callers = filter(None, map(layout.known_function, places))
    return any(caller.start in initialisers for caller in callers)


def _words(layout: Layout, function: range) -> Iterator[str]:
    """Yield the strings that a function refers to and that could be the path of a file."""
    code = layout.read(function.start, len(function))
    for reference in layout.architecture.references(code, function.start):
        if reference.target and not reference.is_branch:
            pointer = layout.pointer(reference.target)
            address = layout.own_address(pointer) if pointer else reference.target
            text = layout.string(address) if address else None
            if text and len(text) <= _LONGEST_FILE_NAME and " " not in text:
                yield text


class _DlopenTracer(Tracer):
    """Reads the calls of dlopen in one function."""

    def __init__(self, layout: Layout, function: range, is_large: bool) -> None:
        super().__init__()
        self._layout, self._bounds, self._is_large = layout, function, is_large
        self._calls: set[DlopenArguments] = set()
        self._follows_accessors = False
        self.opens_itself = False
        """Whether it opens the path that dladdr has given it."""

    def read(self) -> set[DlopenArguments]:
        """Return the calls, with an unknown one if the trace may have missed any."""
        self.trace(self._layout, self._bounds.start)
        # Most calls are plainly local. Only the path of another is worth following accessors for.
        if any(call.is_global is not False for call in self._calls):
            self._calls, self._follows_accessors = set(), True
            self.trace(self._layout, self._bounds.start)
        if not (self._calls and self.is_complete):
            self._calls.add(DlopenArguments(None, None))
        return self._calls

    def enters(self, function: Value, arguments: Arguments) -> bool:
        return self._follows_accessors and super().enters(function, arguments)

    def on_import_call(self, symbol: str, arguments: Arguments) -> Value | None:
        if symbol == "dladdr":
            self.store(arguments[1], _OWN_PATH)  # `dli_fname` is the first field.
        elif symbol in _PATH_POSITIONS:
            path, mode = arguments[_PATH_POSITIONS[symbol] :][:2]
            if symbol == "dlmopen" and arguments[0] != Value(None):
                mode = Value(None)  # Only the base namespace is shared with other packages.
            self.opens_itself |= path == _OWN_PATH
            self._calls.add(self._described(path, mode))
        return None

    def _described(self, path: Value | None, mode: Value | None) -> DlopenArguments:
        is_global = bool(mode.offset & _RTLD_GLOBAL) if mode and mode.base is None else None
        # A trace sees one path to a call, and another may bring the function's other constant.
        if is_global is False and _holds_a_global_mode(self._layout, self._bounds):
            is_global = None
        if path == Value(None):
            return DlopenArguments("", is_global)
        if path and path.base is self._layout and path.is_exact:
            return DlopenArguments(self._layout.string(path.offset), is_global)
        if path is None or not isinstance(path.base, Argument):
            return DlopenArguments(None, is_global)
        name = self._layout.exported_name(self._bounds.start)
        is_wrapper = name is not None and not (self._is_large and name.startswith("_Z"))
        return DlopenArguments(None, is_global, is_wrapper)
