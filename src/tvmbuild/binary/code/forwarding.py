"""The functions of a stub library that only look up their namesakes in another, with dlsym."""

from collections.abc import Collection, Iterable

from tvmbuild.binary import search, strings
from tvmbuild.binary.code.call_graph import CallGraph, Reach
from tvmbuild.binary.code.layout import Layout
from tvmbuild.binary.code.tracing import Arguments, Tracer
from tvmbuild.binary.code.values import Value

_LOOKUPS = frozenset({"dlsym", "dlvsym"})


def forwarded(stub: CallGraph, names: Collection[str], target: str) -> set[str]:
    """Return those of a library's functions whose own names it gives to dlsym.

    `target` is the start of a file name, such as `libcudart`. A stub that opens a library itself
    must name that one. Otherwise it looks in the libraries that are loaded.
    """
    layout = stub.layout
    if any(symbol.name == "dlopen" for symbol in layout.binary.imports):
        literals = strings.literal_ranges(layout.binary, layout.image)
        if not search.present(layout.image, [target.encode()], literals):
            return set()
    functions = [symbol.address for name in names if (symbol := layout.definition(name))]
    reach = _with_callbacks(stub, [*functions, *stub.initialisers])
    direct = {at for at, uses in reach.functions.items() if uses.symbols & _LOOKUPS}
    tracer = _LookupTracer(direct)
    # The name is either given to dlsym itself, or to a helper that checks for an error.
    for function in sorted(direct | reach.callers_of(direct)):
        tracer.trace(layout, function)
    return tracer.names.intersection(names)


def _with_callbacks(stub: CallGraph, roots: Iterable[int]) -> Reach:
    """Return what functions reach, also through what they hand to the likes of std::call_once."""
    direct = stub.reach(roots).functions
    return stub.reach([*direct, *(at for uses in direct.values() for at in uses.callbacks)])


class _LookupTracer(Tracer):
    def __init__(self, helpers: Collection[int]) -> None:
        super().__init__()
        self._helpers = helpers
        self.names: set[str] = set()

    def enters(self, function: Value, arguments: Arguments) -> bool:
        return function.offset in self._helpers

    def on_import_call(self, symbol: str, arguments: Arguments) -> Value | None:
        name = arguments[1]
        if symbol in _LOOKUPS and name and name.is_exact and isinstance(name.base, Layout):
            self.names.add(name.base.string(name.offset) or "")
        return None
