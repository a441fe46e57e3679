"""Whether the initialisers of two libraries both set up state that a binding makes them share.

The `user` is loaded second, and the loader gives it the `winner`'s definition of some symbols.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable
from enum import Enum, auto
from typing import NamedTuple

from tvmbuild.binary.code import comparison, early_returns
from tvmbuild.binary.code.call_graph import CallGraph, Reach, Uses
from tvmbuild.binary.code.layout import Layout
from tvmbuild.binary.code.state_tracing import StateTracer, Write
from tvmbuild.binary.code.values import Value
from tvmbuild.binary.symbols import Symbol

_ENOUGH_VARIABLES = 64
_OBJECT_SIZE = 256
"""Code takes the address of a local object, and reaches its fields from there: about this far."""


class Sharing(Enum):
    SET_UP_TWICE = auto()
    """The user's initialisers write the winner's variables, as the winner's own did."""
    USED_BY_BOTH = auto()
    """Each sets up its own variables, but the user's calls then change the winner's."""
    SET_UP_DIFFERENTLY = auto()
    """Each sets up its own variables to other values, and the user's calls read the winner's."""
    SET_UP_BY_OTHER_CODE = auto()
    """The same, where the values are unknown and the code that computes them differs."""
    UNKNOWN = auto()
    """The code behind the symbols is too large or too deep to follow to the end."""
    NOT_DECODED = auto()
    """The code is not ELF for x86-64 or aarch64, and the symbols are of a kind that holds state."""


class SharedState(NamedTuple):
    how: Sharing
    symbols: set[str]
    """The symbols through which the state is shared."""


def find(user: CallGraph, winner: CallGraph, names: Collection[str]) -> SharedState | None:
    """Return how the two libraries come to share state if these symbols bind to the winner's."""
    shared = _SharedSymbols(winner.layout, names)
    if not shared.functions and not shared.variables:
        return None
    found = _initialised_twice(user, winner, shared)
    if found and found.how is not Sharing.UNKNOWN:
        return found
    return _initialised_separately(user, winner, shared) or found


def find_set_up_twice(
    user: CallGraph, winner: CallGraph, names: Collection[str]
) -> SharedState | None:
    """Return only the state of the winner that the initialisers of both libraries write."""
    return _initialised_twice(user, winner, _SharedSymbols(winner.layout, names))


class _SharedSymbols:
    """The winner's functions, writable variables and guard variables that the user gets."""

    def __init__(self, layout: Layout, names: Iterable[str]) -> None:
        symbols = [symbol for name in sorted(names) if (symbol := layout.definition(name))]
        self.addresses = {symbol.name: symbol.address for symbol in symbols}
        self.functions = {s.address: s.name for s in symbols if s.type == "function"}
        self.guards = {s.address for s in symbols if s.name.startswith("_ZGV")}
        writable = (s for s in symbols if s.type != "function" and layout.is_writable(s.address))
        self.variables = sorted(
            (s for s in writable if s.address not in self.guards), key=lambda s: s.address
        )
        self.names = {*self.functions.values(), *(symbol.name for symbol in self.variables)}

    def variable_at(self, address: int) -> Symbol | None:
        index = bisect_right(self.variables, address, key=lambda symbol: symbol.address)
        symbol = self.variables[index - 1] if index else None
        return symbol if symbol and address < symbol.address + max(symbol.size, 1) else None

    def start_of(self, address: int) -> int:
        return symbol.address if (symbol := self.variable_at(address)) else address


def _near(addresses: Iterable[int]) -> Callable[[int], bool]:
    """Return a test of whether an address may lie in one object with any of these."""
    ordered = sorted(addresses)

    def is_near(address: int) -> bool:
        index = bisect_left(ordered, address - _OBJECT_SIZE)
        return index < len(ordered) and ordered[index] <= address + _OBJECT_SIZE

    return is_near


def _leading(reach: Reach, is_goal: Callable[[Uses], object]) -> set[Value]:
    return {Value(reach.layout, function) for function in reach.leading_to(is_goal)}


def _may_touch(library: CallGraph, names: set[str], shared: _SharedSymbols | None) -> bool:
    """Return whether a library's initialisers come to these symbols, or to its shared variables."""
    reach = library.at_import
    if not reach.is_complete or not names.isdisjoint(reach.symbols):
        return True
    return shared is not None and any(map(shared.variable_at, reach.data))


def _initialised_twice(
    user: CallGraph, winner: CallGraph, shared: _SharedSymbols
) -> SharedState | None:
    """Return the state of the winner that the initialisers of both libraries write, if any."""
    # The smaller library often settles it, which spares the reading of the larger.
    is_winner_smaller = len(winner.layout.image) < len(user.layout.image)
    if not shared.functions and is_winner_smaller and not _may_touch(winner, shared.names, shared):
        return None
    if not _may_touch(user, shared.names, None):
        return None
    reached = shared.names & user.at_import.symbols
    behind = winner.reach(at for at, name in shared.functions.items() if name in reached)
    second = StateTracer(
        winner.layout,
        is_watched=lambda _: True,
        is_guard=lambda address, is_acquired: is_acquired or address in shared.guards,
        leading=_leading(user.at_import, lambda uses: not reached.isdisjoint(uses.symbols))
        | _leading(behind, lambda uses: uses.data),
        bound=shared.addresses,
    )
    second.trace_all(user.layout, user.initialisers, _ENOUGH_VARIABLES)
    is_complete = second.is_complete and user.at_import.is_complete and behind.is_complete
    if written := {shared.start_of(write.address) for write in second.writes}:
        is_near = _near(written | {write.address for write in second.writes})
        # A guard that the two do not share stops nothing: each library runs what it guards.
        first = _trace_initialisers(winner, is_near, shared.guards, _ENOUGH_VARIABLES)
        twice = written & {shared.start_of(write.address) for write in first.writes}
        writes = [write for write in second.writes if shared.start_of(write.address) in twice]
        # What is set up only once is still torn down by both, if both have code for that.
        if writes and shared.names.isdisjoint(user.reach(user.layout.finalisers).symbols):
            skipped = _run_once(second, first)
            writes = [write for write in writes if skipped.isdisjoint(write.callers)]
        if names := {
            name for write in writes if (name := _entry_point(write, winner.layout, shared))
        }:
            return SharedState(Sharing.SET_UP_TWICE, names)
        is_complete &= first.is_complete and winner.at_import.is_complete
    return None if is_complete else SharedState(Sharing.UNKNOWN, reached or shared.names)


def _run_once(second: StateTracer, first: StateTracer) -> set[Value]:
    """Return the functions that return at once on a flag which the first trace has set."""
    set_before = {write.address for write in first.writes}
    found = set()
    for function, flag in second.first_reads.items():
        assert isinstance(function.base, Layout)
        values = [w.value for w in second.writes if w.address == flag and function in w.callers]
        # A count that is held against a limit is no flag: its new value comes from its old one.
        is_flag = bool(values) and not any(v and isinstance(v.base, Value) for v in values)
        is_set = is_flag and flag in set_before
        if is_set and early_returns.returns_on_first_test(function.base, function.offset):
            found.add(function)
    return found


def _entry_point(write: Write, winner: Layout, shared: _SharedSymbols) -> str | None:
    """Return the symbol through which the user's initialiser came to the winner's variable."""
    entered = (function.offset for function in write.callers if function.base is winner)
    function = next((shared.functions[at] for at in entered if at in shared.functions), None)
    variable = shared.variable_at(write.address)
    # What remains was returned by an accessor, such as a singleton's `instance()`.
    return function or (variable.name if variable else min(shared.names))


def _trace_initialisers(
    library: CallGraph,
    is_watched: Callable[[int], bool],
    guards: Collection[int] = (),
    enough: int | None = None,
) -> StateTracer:
    leading = _leading(library.at_import, lambda uses: any(map(is_watched, uses.data)))
    tracer = StateTracer(library.layout, is_watched, lambda at, _: at in guards, leading)
    tracer.trace_all(library.layout, library.initialisers, enough)
    return tracer


class _PrivateState(NamedTuple):
    """Local variables that a library's initialisers write and some of its functions use."""

    set_up: list[Write]
    users: set[str]
    changers: set[str]
    """The `users` that also write the variables."""
    is_complete: bool


def _private_state(library: CallGraph, names: Collection[str]) -> _PrivateState | None:
    """Return the local variables behind these functions, or None if there are surely none."""
    layout = library.layout
    own = _SharedSymbols(layout, names)
    reach = library.reach(own.functions)
    private = {at for at in reach.data if not own.variable_at(at) and not layout.pointer(at)}
    private |= {at for at in reach.data if (p := layout.pointer(at)) and p.symbol is None}
    if not (private := private - own.guards):
        return None if reach.is_complete else _PrivateState([], set(), set(), False)
    is_near = _near(private)
    initialisers = _trace_initialisers(library, is_near, own.guards)
    set_up = [write for write in initialisers.writes if not own.variable_at(write.address)]
    is_complete = reach.is_complete and library.at_import.is_complete and initialisers.is_complete
    if not (written := {write.address for write in set_up}):
        return None if is_complete else _PrivateState([], set(), set(), False)
    is_near = _near(written)
    leading = _leading(reach, lambda uses: any(map(is_near, uses.data)))
    calls = StateTracer(layout, is_near, lambda at, acquired: acquired or at in own.guards, leading)
    used, users, changers = set(), set(), set()
    for address, name in own.functions.items():
        calls.reads, calls.writes = set(), []
        calls.trace_all(layout, [address])
        skipped = _run_once(calls, initialisers)
        changed = written & {w.address for w in calls.writes if skipped.isdisjoint(w.callers)}
        if touched := changed | written & calls.reads:
            used |= touched
            users.add(name)
            changers |= {name} if changed else set()
    is_complete &= calls.is_complete
    if is_complete and not used:
        return None
    set_up = [write for write in set_up if write.address in used]
    return _PrivateState(set_up, users, changers, is_complete)


def _initialised_separately(
    user: CallGraph, winner: CallGraph, shared: _SharedSymbols
) -> SharedState | None:
    """Return the harm in the local variables behind the shared functions, if there is any.

    Each library sets up its own copy of those, and the user's calls then go to the winner's.
    """
    if not shared.functions:
        return None
    states: dict[CallGraph, _PrivateState] = {}
    for library in sorted((user, winner), key=lambda library: len(library.layout.image)):
        if not (state := _private_state(library, shared.addresses)):
            return None
        states[library] = state
    ours, theirs = states[user], states[winner]
    if not (names := ours.users & theirs.users):
        if ours.is_complete and theirs.is_complete:
            return None
        return SharedState(Sharing.UNKNOWN, ours.users or theirs.users or shared.names)
    if changers := names & theirs.changers:
        return SharedState(Sharing.USED_BY_BOTH, changers)
    values = _constants(ours.set_up), _constants(theirs.set_up)
    if len(values[0]) == len(values[1]) and values[0] != values[1]:
        return SharedState(Sharing.SET_UP_DIFFERENTLY, names)
    first, second = (
        Symbol("", type="function", address=state.set_up[0].callers[0].offset)
        for state in (ours, theirs)
    )
    if comparison.Comparison(user.layout, winner.layout).are_alike(first, second):
        is_complete = ours.is_complete and theirs.is_complete
        return None if is_complete else SharedState(Sharing.UNKNOWN, names)
    return SharedState(Sharing.SET_UP_BY_OTHER_CODE, names)


def _constants(writes: Iterable[Write]) -> list[str]:
    """Return the numbers and strings among the values that are written."""
    found = []
    for value in (write.value for write in writes if write.value):
        if value.base is None:
            found.append(str(value.offset))
        elif isinstance(value.base, Layout) and (text := value.base.string(value.offset)):
            found.append(text)
    return sorted(found)
