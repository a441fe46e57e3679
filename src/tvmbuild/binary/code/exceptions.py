"""Whether one library's copy of a function throws what another library is not built to catch."""

from tvmbuild.binary import search, strings
from tvmbuild.binary.code.call_graph import CallGraph, Uses
from tvmbuild.binary.code.layout import Layout
from tvmbuild.binary.symbols import Symbol

_TYPE_INFO = "_ZTI"
_SIZE_WITH_NO_BASE = 16
"""The `std::type_info` of a class with no base class is two pointers."""


def throws_unknown_type(user: CallGraph, own: Symbol, winner: CallGraph, twin: Symbol) -> bool:
    """Return whether the winner's copy throws a type that the user has no handler for.

    The user's own copy throws nothing, and the user holds no trace of the type, which has no base
    class to be caught by either. No compiler makes that difference, so the headers differed.
    """
    thrown = _thrown_types(winner, twin)
    if not thrown or any(_throws(part) for part in _parts(user, own)):
        return False
    return any(_has_no_base(winner.layout, n) and not _knows(user.layout, n) for n in thrown)


def _parts(library: CallGraph, function: Symbol) -> list[Uses]:
    """Return what a function refers to, and the cold parts that the compiler has split off it."""
    if (uses := library.uses(function.address)) is None:
        return []
    exported = {s.address for name in uses.symbols if (s := library.layout.definition(name))}
    return [uses, *filter(None, map(library.uses, uses.callees - exported))]


def _throws(part: Uses) -> bool:
    return "__cxa_throw" in part.symbols


def _thrown_types(library: CallGraph, function: Symbol) -> set[str]:
    throwing = filter(_throws, _parts(library, function))
    return {name for part in throwing for name in part.symbols if name.startswith(_TYPE_INFO)}


def _has_no_base(layout: Layout, type_info: str) -> bool:
    symbol = layout.definition(type_info)
    return symbol is not None and symbol.size == _SIZE_WITH_NO_BASE


def _knows(layout: Layout, type_info: str) -> bool:
    """Return whether a library imports a type's `std::type_info`, or holds its name."""
    if any(symbol.name == type_info for symbol in layout.binary.imports):
        return True
    name = type_info.removeprefix(_TYPE_INFO).encode() + b"\0"
    literals = strings.literal_ranges(layout.binary, layout.image)
    return bool(search.present(layout.image, [name], literals))
