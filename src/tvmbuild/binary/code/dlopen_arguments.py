"""The calls of dlopen in a library's machine code, with the path and the mode where they show."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tvmbuild.binary.code.instructions import ZERO, Kind
from tvmbuild.binary.code.layout import Layout
from tvmbuild.binary.code.tracing import Arguments, Tracer
from tvmbuild.binary.code.values import Argument, Value

OPENERS = {"dlopen": 0, "dlmopen": 1}
"""The position of the path among each function's arguments. The mode follows it."""
_RTLD_GLOBAL = 0x100
_GLOBAL_MODES = frozenset({0x101, 0x102, 0x105, 0x106, 0x109, 0x10A, 0x1101, 0x1102})


class DlopenArguments(NamedTuple):
    path: str | None
    """None where it is computed. Empty for the program itself."""
    is_global: bool | None
    """None where the mode is computed."""
    is_wrapper: bool = False
    """An exported function opens whatever path its caller gives."""


def find(layout: Layout) -> set[DlopenArguments]:
    """Return the calls of a library that imports dlopen. All of its code is read."""

    @cache
    def is_dlopen(target: int, is_branch: bool) -> bool:
        pointer = layout.plt_target(target) if is_branch else None
        pointer = pointer or layout.pointer(target)
        return pointer is not None and pointer.symbol in OPENERS

    places = (
        segment.address + reference.start
        for segment in layout.binary.segments
        if segment.executable
        for reference in layout.architecture.references(
            layout.read(segment.address, segment.size), segment.address
        )
        if reference.target is not None and is_dlopen(reference.target, reference.is_branch)
    )
    callers = {known.start for place in places if (known := layout.known_function(place))}
    tracer = _DlopenTracer(layout)
    for caller in sorted(callers):
        tracer.has_global_mode = not _GLOBAL_MODES.isdisjoint(_numbers(layout, caller))
        tracer.trace(layout, caller)
    return tracer.calls if tracer.calls and tracer.is_complete else {DlopenArguments(None, None)}


def _numbers(layout: Layout, function: int) -> Iterator[int]:
    """Yield the constants that a function's instructions hold."""
    address, size, end = function, 1, layout.function_at(function).stop
    while size and address < end:
        operations, size = layout.instruction(address)
        yield from (one.offset for one in operations if (one.kind, one.base) == (Kind.SET, ZERO))
        address += size


class _DlopenTracer(Tracer):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.exported = {symbol.address for symbol in layout.binary.exports}
        self.calls: set[DlopenArguments] = set()
        self.has_global_mode = False
        """A trace sees one path to a call, and another may bring the function's other constant."""

    def on_import_call(self, symbol: str, arguments: Arguments) -> Value | None:
        if symbol in OPENERS:
            path, mode = arguments[OPENERS[symbol] :][:2]
            if symbol == "dlmopen" and arguments[0] != Value(None):
                mode = Value(None)  # Only the base namespace is shared with other packages.
            is_literal = path and path.base is self.layout and path.is_exact
            text = self.layout.string(path.offset) if path and is_literal else None
            is_global = bool(mode.offset & _RTLD_GLOBAL) if mode and mode.base is None else None
            is_global = is_global or (None if self.has_global_mode else is_global)
            is_given = bool(path and isinstance(path.base, Argument))
            is_wrapper = is_given and self.callers[0].offset in self.exported
            self.calls.add(
                DlopenArguments("" if path == Value(None) else text, is_global, is_wrapper)
            )
        return None
