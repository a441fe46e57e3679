"""Whether it matters that one package's definition takes the place of another's."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from tvmbuild.binary import Symbol
from tvmbuild.binary.code import comparison, exceptions, forwarding, shared_state
from tvmbuild.binary.code.call_graph import CallGraph
from tvmbuild.binary.code.comparison import Comparison, Verdict
from tvmbuild.binary.code.shared_state import SharedState, Sharing
from tvmbuild.linking.families import collisions
from tvmbuild.linking.loader import Binding
from tvmbuild.linking.lookalikes import stem_of
from tvmbuild.linking.machine_code import MachineCode, code_size, is_readable, kept
from tvmbuild.linking.packages import Node
from tvmbuild.linking.replacements import is_replaced

_DESTRUCTOR = re.compile(r"D[012]Ev$")
_LARGEST_STUB = 1 << 20
"""A library with more bytes of code than this has a job of its own."""


@dataclass
class Evidence:
    """What the machine code says of the definitions that trade places."""

    differing: set[Binding] = field(default_factory=set)
    """The two definitions differ in size or in contents."""
    other_results: set[Binding] = field(default_factory=set)
    """They return or hold different things, so it is not just the compilers that differ."""
    uncaught: set[Binding] = field(default_factory=set)
    """Only the winner's copy throws, and the other library has no handler for what it throws."""
    forwarded: set[Binding] = field(default_factory=set)
    """The function that is meant is a stub, which would only pass the call on to the winner."""
    undecided: set[Binding] = field(default_factory=set)
    """The comparison of the two could not be taken to its end."""
    states: dict[tuple[Node, Node], SharedState] = field(default_factory=dict)
    """By user and winner, the state that the initialisers of both set up."""

    def is_in_source(self, binding: Binding) -> bool:
        """Return whether the two were compiled from different source."""
        is_plain = binding in self.differing and is_out_of_line(binding)
        return is_plain or binding in self.other_results or binding in self.uncaught


def compare(groups: Iterable[tuple[Sequence[Binding], bool]]) -> Evidence:
    """Read the definitions that trade places, and return what the rules need to know of them.

    Each group has the bindings from one library to one other, and whether the one links the other.
    Reading code is slow, so each step leaves out the groups that an earlier one has settled.
    """
    found, unsettled = Evidence(), []
    with MachineCode() as code:
        for bindings, linked in groups:
            rest = [] if linked else _to_be_read(bindings)
            found.forwarded.update(_forwarded(code, rest))
            found.differing.update(b for b in bindings if sizes_differ(b) and not is_replaced(b))
            found.differing -= found.forwarded
            rest = [binding for binding in rest if binding not in found.forwarded]
            if rest and not any(map(found.is_in_source, rest)):
                unsettled.append(rest)
        traded = {b for bindings in unsettled for b in bindings if not is_replaced(b)}
        for (meant, bound), own in _by_libraries(traded).items():
            pairs = sorted({(b.meant.symbol, b.bound.symbol) for b in own}, key=repr)
            work_out = partial(_verdicts, code, meant, bound, pairs)
            verdicts = kept("verdicts", (meant, bound), pairs, list[Verdict], work_out)
            _record(found, own, dict(zip(pairs, verdicts, strict=True)))
        for bindings in unsettled:
            pair = bindings[0].user, bindings[0].bound.library
            if pair in found.states or any(map(found.is_in_source, bindings)):
                continue
            if state := _shared_state(code, bindings) or _replaced_state(code, bindings):
                found.states[pair] = state
    return found


def _by_libraries(bindings: Iterable[Binding]) -> dict[tuple[Node, Node], list[Binding]]:
    """Return the bindings by the library that is meant and the library that wins."""
    groups = defaultdict(list)
    for binding in bindings:
        groups[binding.meant.library, binding.bound.library].append(binding)
    return groups


def _to_be_read(bindings: Sequence[Binding]) -> list[Binding]:
    """Return the bindings of a group that only their code can settle."""
    owners = [collisions.exclusive_owner(binding.meant.symbol.name) for binding in bindings]
    counts = Counter(owners)
    if any(counts[key] > library.few for key, library in collisions.exclusive_libraries().items()):
        return []
    return [binding for binding, owner in zip(bindings, owners, strict=True) if not owner]


def _forwarded(code: MachineCode, bindings: Iterable[Binding]) -> Iterator[Binding]:
    """Yield the bindings that only take a stub's place, and go straight to what it stands for."""

    def read(stub: Node, names: list[str], target: str) -> set[str]:
        return forwarding.forwarded(code.call_graph(stub), names, target)

    for (stub, winner), own in _by_libraries(bindings).items():
        if "dlsym" in stub.imports and is_readable(stub) and code_size(stub) <= _LARGEST_STUB:
            asked = sorted({binding.meant.symbol.name for binding in own}), stem_of(winner)
            names = kept("forwarded", [stub], asked, set[str], partial(read, stub, *asked))
            yield from (binding for binding in own if binding.meant.symbol.name in names)


def _verdicts(
    code: MachineCode, meant: Node, bound: Node, pairs: Sequence[tuple[Symbol, Symbol]]
) -> list[Verdict]:
    """Return how each pair of definitions compares. Those with no size cannot be compared."""
    if not any(symbol.size and twin.size for symbol, twin in pairs):
        return ["alike"] * len(pairs)
    verdict: Callable[[Symbol, Symbol], Verdict]
    if is_readable(meant) and is_readable(bound):
        alike = Comparison(code.layout(meant), code.layout(bound))
        verdict = partial(_verdict, alike, code.call_graph(meant), code.call_graph(bound))
    else:
        files = (meant.binary, code.image(meant)), (bound.binary, code.image(bound))
        verdict = partial(comparison.verdict_by_bytes, *files)
    found = [
        verdict(symbol, twin) if symbol.size and twin.size else "alike" for symbol, twin in pairs
    ]
    code.release()
    return found


def _verdict(
    alike: Comparison, meant: CallGraph, bound: CallGraph, symbol: Symbol, twin: Symbol
) -> Verdict:
    verdict = alike.verdict(symbol, twin)
    is_other_code = verdict == "other bytes" and symbol.type == twin.type == "function"
    if is_other_code and exceptions.throws_unknown_type(meant, symbol, bound, twin):
        return "uncaught"
    return verdict


def _record(
    evidence: Evidence, bindings: Iterable[Binding], verdicts: dict[tuple[Symbol, Symbol], Verdict]
) -> None:
    for binding in bindings:
        verdict = verdicts[binding.meant.symbol, binding.bound.symbol]
        if verdict == "unknown":
            evidence.undecided.add(binding)
        elif verdict != "alike":
            evidence.differing.add(binding)
        if verdict == "other results":
            evidence.other_results.add(binding)
        elif verdict == "uncaught":
            evidence.uncaught.add(binding)


def _shared_state(code: MachineCode, bindings: Sequence[Binding]) -> SharedState | None:
    """Return the state that two libraries come to share through the bindings between them."""
    user, winner = bindings[0].user, bindings[0].bound.library
    symbols = [b.meant.symbol for b in bindings if not is_replaced(b)]
    symbols = [symbol for symbol in symbols if not collisions.is_process_wide(symbol)]
    if not (is_readable(user) and is_readable(winner)):
        # Inline code is the same in most copies, and its static variables have guards.
        strong = {symbol.name for symbol in symbols if symbol.binding == "global"}
        return SharedState(Sharing.NOT_DECODED, strong) if strong else None
    return _traced(code, shared_state.find, user, winner, symbols)


def _replaced_state(code: MachineCode, bindings: Sequence[Binding]) -> SharedState | None:
    """Return the state that a replaced C library sets up again, in the copy that replaces it.

    Nothing calls the copy that loses, so its own state does not matter. Its initialisers still run.
    """
    user, winner = bindings[0].user, bindings[0].bound.library
    own = [b.meant.symbol for b in bindings if b.meant.library is user and is_replaced(b)]
    symbols = [s for s in own if not (s.name.startswith("_Z") or collisions.is_process_wide(s))]
    if not (is_readable(user) and is_readable(winner)):
        return None
    return _traced(code, shared_state.find_set_up_twice, user, winner, symbols)


def _traced(
    code: MachineCode,
    find: Callable[[CallGraph, CallGraph, Sequence[str]], SharedState | None],
    user: Node,
    winner: Node,
    symbols: Iterable[Symbol],
) -> SharedState | None:
    if not (names := sorted({symbol.name for symbol in symbols})):
        return None

    def trace() -> list[SharedState]:
        state = find(code.call_graph(user), code.call_graph(winner), names)
        code.release()
        return [state] if state else []

    states = kept("state", (user, winner), (find.__name__, names), list[SharedState], trace)
    return next(iter(states), None)


def sizes_differ(binding: Binding) -> bool:
    """Return whether both definitions have a size, and the two differ."""
    meant, bound = binding.meant.symbol, binding.bound.symbol
    return bool(meant.size and bound.size and meant.size != bound.size)


def is_out_of_line(binding: Binding) -> bool:
    """Return whether a difference is in the source. Inline code also differs between compilers."""
    library, symbol = binding.meant
    if symbol.name.startswith("_ZTI"):
        # A class's bases matter only to a cast or a handler that goes by them, which is unknown.
        return False
    if symbol.type != "function":
        return sizes_differ(binding) or symbol.binding == "global"
    is_cxx = symbol.name.startswith("_Z")
    if is_cxx and symbol.binding == "global" and not symbol.name.startswith("_ZNSt"):
        return not library.promotes_inline_code
    return symbol.binding == "global" or not is_cxx


def is_interchangeable(code: MachineCode, binding: Binding) -> bool:
    """Return whether two functions are the same code, with no private variable and no identity."""
    _, (ours, meant), (theirs, bound) = binding
    are_readable = is_readable(ours) and is_readable(theirs)
    if meant.type != "function" or sizes_differ(binding) or not are_readable:
        return False

    def work_out() -> bool:
        layout = code.layout(ours)
        # Code may compare the address, as of a tag that stands for a type, but not a destructor's.
        if not _DESTRUCTOR.search(meant.name) and layout.is_address_taken(meant.name):
            return False
        if (uses := code.call_graph(ours).uses(meant.address)) is None:
            return False
        if not layout.exported_variables.issuperset(
            at for at in uses.data if not layout.pointer(at)
        ):
            return False
        return Comparison(layout, code.layout(theirs)).are_alike(meant, bound) is True

    return kept("interchangeable", (ours, theirs), (meant, bound), bool, work_out)
