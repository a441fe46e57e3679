"""Whether two libraries' definitions of a symbol are the same, though linked at other addresses."""

import posixpath
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal, NamedTuple

from tvmbuild.binary import search, strings
from tvmbuild.binary.code.instructions import Reference
from tvmbuild.binary.code.layout import Layout
from tvmbuild.binary.code.relocations import Pointer
from tvmbuild.binary.code.tracing import Tracer
from tvmbuild.binary.code.values import Argument, Value
from tvmbuild.binary.facts import Binary, Image
from tvmbuild.binary.symbols import Symbol

MAX_PLACES = 20_000
"""How many local functions and constants behind one symbol are compared. The rest is unknown."""
_SOURCE_FILE = re.compile(r".+\.(?:[ch]|[ch](?:pp|xx)|cc|cuh?|hh|inc|inl|ipp|tcc|rs)")
_CALLED = -1
"""Stands for the size of what a branch leads to, which is code even if no table says so."""

Verdict = Literal["alike", "unknown", "other bytes", "other results", "uncaught"]
"""With "other results" the two return or hold different things, whichever compilers built them.
With "uncaught" the second throws what the first one's library cannot catch: see `exceptions`."""


class _Place(NamedTuple):
    """A function or a constant, by its address in each library."""

    here: int
    there: int
    size: int
    """Zero if it is not known."""


_Referred = list[tuple[Pointer, Pointer, int]]
"""What two copies refer to, in pairs, each with the number of bytes that are used there."""


class Comparison:
    """Compares the definitions of two libraries. What several of them share is compared once."""

    def __init__(self, one: Layout, other: Layout) -> None:
        self._one, self._other = one, other
        self._settled: dict[_Place, bool | None] = {}

    def verdict(self, symbol: Symbol, twin: Symbol) -> Verdict:
        """Return how the first library's symbol compares with the second's."""
        is_alike = symbol.size == twin.size and self.are_alike(symbol, twin)
        if is_alike is not False:
            return "alike" if is_alike else "unknown"
        differ = values_differ if symbol.type == "data" else results_differ
        # Compilers lay out vtables and typeinfo in their own ways.
        is_telling = symbol.type == twin.type and not (
            symbol.type == "data" and symbol.name.startswith("_ZT")
        )
        is_other = is_telling and differ(self._one, symbol, self._other, twin)
        return "other results" if is_other else "other bytes"

    def are_alike(self, symbol: Symbol, twin: Symbol) -> bool | None:
        """Return whether two definitions of one size are the same, or None if that is unknown.

        What they refer to is compared too: symbols by name, and local functions, strings and
        constants by their contents. Two functions can differ in nothing but the string they return.
        """
        if symbol.type == "tls":
            return self._one.thread_local(symbol) == self._other.thread_local(twin)
        pending = [_Place(symbol.address, twin.address, symbol.size)]
        # By place, the one through which the search came to it.
        users: dict[_Place, _Place | None] = {pending[0]: None}
        is_alike: bool | None = True
        for place in pending:
            same, behind = self._step(place, users[place])
            if same is False:
                self._blame(place, users)
                return False
            is_alike = is_alike and same
            for used in behind:
                if used not in users:
                    users[used] = place
                    pending.append(used)
            if len(pending) > MAX_PLACES:
                is_alike = is_alike if have_equal_code(self._one, self._other) else None
                break
        self._settled |= {place: is_alike for place in pending if place not in self._settled}
        return is_alike

    def _blame(self, place: _Place | None, users: dict[_Place, _Place | None]) -> None:
        """Record that a place differs, and so does all that led to it."""
        while place:
            self._settled[place] = False
            place = users[place]

    def _step(self, place: _Place, user: _Place | None) -> tuple[bool | None, list[_Place]]:
        """Return whether a place itself is alike in both, and the local places that it uses."""
        if place in self._settled:
            return self._settled[place], []
        one, other = self._one, self._other
        if place.size == _CALLED or one.starts_function(place.here):
            referred = _compare_code(one, other, place._replace(size=max(place.size, 0)))
        elif place.size or one.pointer(place.here):
            referred = _compare_data(one, other, place)
        else:
            return _compare_unsized(one, other, place, user or place)
        return _local_places(one, other, referred)


def _local_places(
    one: Layout, other: Layout, referred: _Referred | None
) -> tuple[bool, list[_Place]]:
    """Return whether two copies refer to the same symbols, and their references to local places."""
    if referred is None:
        return False, []
    places = []
    for ours, theirs, width in referred:
        if ours.symbol and theirs.symbol:
            if ours != theirs:
                return False, []
            continue
        first, second = one.own_address(ours), other.own_address(theirs)
        if first is None or second is None:
            return False, []
        places.append(_Place(first, second, width))
    return True, places


def have_equal_code(one: Layout, other: Layout) -> bool:
    """Return whether two libraries have the very same code and constants."""

    def contents(layout: Layout) -> Iterator[bytes]:
        ranges = [*layout.code_ranges(), *strings.literal_ranges(layout.binary, layout.image)]
        return (block for _, block in search.blocks(layout.image, ranges))

    return all(ours == theirs for ours, theirs in zip_longest(contents(one), contents(other)))


def _compare_code(one: Layout, other: Layout, place: _Place) -> _Referred | None:
    """Return what two functions refer to, in pairs, or None if their instructions differ."""
    ours, our_targets = _instructions(one, place.here, place.size)
    theirs, their_targets = _instructions(other, place.there, place.size)
    if ours != theirs or len(our_targets) != len(their_targets):
        return None
    pairs = zip(our_targets, their_targets, strict=True)
    return [
        (_destination(one, a), _destination(other, b), _CALLED if a.is_branch else a.width)
        for a, b in pairs
    ]


def _instructions(layout: Layout, start: int, size: int) -> tuple[bytearray, list[Reference]]:
    """Return a function's code with its references to other places blanked, and those."""
    size = size or layout.function_at(start).stop - start
    code = layout.read(start, size)
    blanked, outward = bytearray(code), []
    for reference in layout.architecture.references(code, start):
        if not (reference.is_branch and reference.target in range(start, start + size)):
            blanked[reference.start : reference.end] = bytes(reference.end - reference.start)
            outward += [reference] if reference.target is not None else []
    return blanked, outward


def _destination(layout: Layout, reference: Reference) -> Pointer:
    """Return the symbol or the local address that an instruction refers to."""
    target = reference.target or 0
    return (reference.is_branch and layout.plt_target(target)) or Pointer(None, target)


def _compare_unsized(
    one: Layout, other: Layout, place: _Place, user: _Place
) -> tuple[bool | None, list[_Place]]:
    """Compare a local string or table, of which no symbol or instruction says where it ends."""
    here, there, _ = place
    texts = one.string(here), other.string(there)
    if texts[0] and texts[1]:
        return _without_folder(texts[0]) == _without_folder(texts[1]), []
    # A switch's table holds distances to code, and a variable's neighbours may be anything.
    distance = int.from_bytes(one.read(here, 4), "little", signed=True)
    if one.is_writable(here) or one.is_code(here + distance):
        return True, []
    size = one.extent(here, user.here)
    is_bounded = size and size == other.extent(there, user.there)
    if is_bounded and one.is_small and other.is_small:
        return _local_places(one, other, _compare_data(one, other, _Place(here, there, size)))
    if "" not in texts and _compare_data(one, other, _Place(here, there, 4)) is None:
        return False, []
    # In a large library the table may end earlier than it seems to, so a difference proves nothing.
    if is_bounded and _compare_data(one, other, _Place(here, there, size)) is None:
        return None, []
    return True, []


def _compare_data(one: Layout, other: Layout, place: _Place) -> _Referred | None:
    """Return the pointers in two variables, in pairs, or None if their other bytes differ."""
    here, there, size = place
    if one.pointer(here):
        size = max(size, 8)
    ours = bytearray(one.read(here, size).rstrip(b"\0"))
    theirs = bytearray(other.read(there, size).rstrip(b"\0"))
    referred: _Referred = []
    # Only what is writable until it has been relocated can hold a pointer.
    for at in range(0, min(size - 7, one.relocatable_size(here)), 8):
        pointer, counterpart = one.pointer(here + at), other.pointer(there + at)
        if pointer and counterpart:
            referred.append((pointer, counterpart, 0))
            for contents in (ours, theirs):
                contents[at : at + 8] = bytes(len(contents[at : at + 8]))
        elif pointer or counterpart:
            return None
    return referred if ours.rstrip(b"\0") == theirs.rstrip(b"\0") else None


def _without_folder(text: str) -> str:
    """Return a source file's path without its folder, and any other text as it is.

    An assertion holds the path of its source file, which depends on where it was built.
    """
    return posixpath.basename(text) if _SOURCE_FILE.fullmatch(text) else text


class _PureFunction(Tracer):
    def on_store(self, place: Value, value: Value | None) -> None:
        self.is_straight = False


def result_of(layout: Layout, symbol: Symbol) -> Value | str | None:
    """Return what a function returns, where no choice of compiler could change that.

    That is a function with no branch or side effect that returns a constant, a string, an
    argument plus a constant, or a field of an argument.
    """
    tracer = _PureFunction()
    result = tracer.trace(layout, symbol.address)
    if not (result and result.is_exact and tracer.is_straight):
        return None
    if result.base is layout:
        text = layout.string(result.offset)
        return _without_folder(text) if text else None
    origin = result.variable()
    if result.base is None or (isinstance(origin.base, Argument) and origin.is_exact):
        return result
    return None


def values_differ(one: Layout, symbol: Symbol, other: Layout, twin: Symbol) -> bool:
    """Return whether two variables start with different numbers in them.

    One of all zeros is left out: another compiler may give it its value at run time.
    """
    if not all(any(side.read(s.address, s.size)) for side, s in ((one, symbol), (other, twin))):
        return False
    return _compare_data(one, other, _Place(symbol.address, twin.address, symbol.size)) is None


def results_differ(one: Layout, symbol: Symbol, other: Layout, twin: Symbol) -> bool:
    """Return whether two functions are known to return different things."""
    ours, theirs = result_of(one, symbol), result_of(other, twin)
    if isinstance(ours, Value) and isinstance(theirs, Value) and ours.base == theirs.base:
        # Compilers extend a result that is narrower than its register in different ways.
        return abs(ours.offset - theirs.offset) not in (0, 1 << 8, 1 << 16, 1 << 32)
    return ours is not None and theirs is not None and ours != theirs


def verdict_by_bytes(
    one: tuple[Binary, Image], other: tuple[Binary, Image], symbol: Symbol, twin: Symbol
) -> Verdict:
    """Return how two definitions compare where the machine's instructions cannot be decoded.

    Code whose bytes differ may differ only in addresses. A variable that may hold an address, or
    that the file does not hold, is judged by its size.
    """
    if symbol.size != twin.size:
        return "other bytes"
    ours, theirs = _fixed_bytes(*one, symbol), _fixed_bytes(*other, twin)
    if ours is None or theirs is None or ours == theirs:
        return "alike"
    return "unknown" if symbol.type == "function" else "other bytes"


def _fixed_bytes(binary: Binary, image: Image, symbol: Symbol) -> bytes | None:
    """Return a symbol's bytes, or None if the file lacks them or they may hold an address."""
    for segment in binary.segments:
        start = symbol.address - segment.address
        may_be_relocated = segment.writable and symbol.size >= binary.bits // 8
        if 0 <= start <= segment.size - symbol.size and not may_be_relocated:
            body = image[segment.offset + start : segment.offset + start + symbol.size]
            return None if symbol.type == "tls" else body
    return None
