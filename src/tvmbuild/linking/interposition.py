"""Whether it matters that one package's definition takes the place of another's."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

from tvmbuild.binary import Symbol
from tvmbuild.binary.code import comparison, shared_state
from tvmbuild.binary.code.comparison import Comparison, Verdict
from tvmbuild.binary.code.shared_state import SharedState, Sharing
from tvmbuild.linking.families import collisions
from tvmbuild.linking.loader import Binding
from tvmbuild.linking.machine_code import MachineCode, is_readable, kept
from tvmbuild.linking.packages import Node

_DESTRUCTOR = re.compile(r"D[012]Ev$")
_SMALLEST_API = 50
"""Two libraries that have fewer versioned symbols are not taken for releases of one."""


@dataclass
class Evidence:
    """What the machine code says of the definitions that trade places."""

    differing: set[Binding] = field(default_factory=set)
    """The two definitions differ in size or in contents."""
    other_results: set[Binding] = field(default_factory=set)
    """They return or hold different things, so it is not just the compilers that differ."""
    undecided: set[Binding] = field(default_factory=set)
    """The comparison of the two could not be taken to its end."""
    states: dict[tuple[Node, Node], SharedState] = field(default_factory=dict)
    """By user and winner, the state that the initialisers of both set up."""

    def is_in_source(self, binding: Binding) -> bool:
        """Return whether the two were compiled from different source."""
        is_plain = binding in self.differing and is_out_of_line(binding)
        return is_plain or binding in self.other_results


def compare(groups: Iterable[tuple[Sequence[Binding], bool]]) -> Evidence:
    """Read the definitions that trade places, and return what the rules need to know of them.

    Each group has the bindings from one library to one other, and whether the one links the other.
    Reading code is slow, so each step leaves out the groups that an earlier one has settled.
    """
    found, unsettled = Evidence(), []
    for bindings, linked in groups:
        found.differing.update(filter(sizes_differ, bindings))
        rest = [] if linked else _to_be_read(bindings)
        if rest and not any(map(found.is_in_source, rest)):
            unsettled.append(rest)
    by_libraries = defaultdict(set)
    for binding in (binding for bindings in unsettled for binding in bindings):
        by_libraries[binding.meant.library, binding.bound.library].add(binding)
    with MachineCode() as code:
        for (meant, bound), traded in by_libraries.items():
            pairs = sorted({(b.meant.symbol, b.bound.symbol) for b in traded}, key=repr)
            work_out = partial(_verdicts, code, meant, bound, pairs)
            verdicts = kept("verdicts", (meant, bound), pairs, list[Verdict], work_out)
            _record(found, traded, dict(zip(pairs, verdicts, strict=True)))
        for bindings in unsettled:
            pair = bindings[0].user, bindings[0].bound.library
            if pair in found.states or any(map(found.is_in_source, bindings)):
                continue
            if state := _shared_state(code, bindings):
                found.states[pair] = state
    return found


def _to_be_read(bindings: Sequence[Binding]) -> list[Binding]:
    """Return the bindings of a group that only their code can settle."""
    owners = [collisions.exclusive_owner(binding.meant.symbol.name) for binding in bindings]
    counts = Counter(owners)
    if any(counts[key] > library.few for key, library in collisions.exclusive_libraries().items()):
        return []
    return [b for b, owner in zip(bindings, owners, strict=True) if not (owner or is_replaced(b))]


def _verdicts(
    code: MachineCode, meant: Node, bound: Node, pairs: Sequence[tuple[Symbol, Symbol]]
) -> list[Verdict]:
    """Return how each pair of definitions compares. Those with no size cannot be compared."""
    if not any(symbol.size and twin.size for symbol, twin in pairs):
        return ["alike"] * len(pairs)
    verdict: Callable[[Symbol, Symbol], Verdict]
    if is_readable(meant) and is_readable(bound):
        verdict = Comparison(code.layout(meant), code.layout(bound)).verdict
    else:
        files = (meant.binary, code.image(meant)), (bound.binary, code.image(bound))
        verdict = partial(comparison.verdict_by_bytes, *files)
    found = [
        verdict(symbol, twin) if symbol.size and twin.size else "alike" for symbol, twin in pairs
    ]
    code.release()
    return found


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


def _shared_state(code: MachineCode, bindings: Sequence[Binding]) -> SharedState | None:
    """Return the state that two libraries come to share through the bindings between them."""
    user, winner = bindings[0].user, bindings[0].bound.library
    symbols = [b.meant.symbol for b in bindings if not collisions.is_process_wide(b.meant.symbol)]
    if not (is_readable(user) and is_readable(winner)):
        # Inline code is the same in most copies, and its static variables have guards.
        strong = {symbol.name for symbol in symbols if symbol.binding == "global"}
        return SharedState(Sharing.NOT_DECODED, strong) if strong else None
    names = sorted({symbol.name for symbol in symbols})

    def trace() -> list[SharedState]:
        state = shared_state.find(code.call_graph(user), code.call_graph(winner), names)
        code.release()
        return [state] if state else []

    return next(iter(kept("state", (user, winner), names, list[SharedState], trace)), None)


def sizes_differ(binding: Binding) -> bool:
    """Return whether both definitions have a size, and the two differ."""
    meant, bound = binding.meant.symbol, binding.bound.symbol
    return bool(meant.size and bound.size and meant.size != bound.size)


def is_replaced(binding: Binding) -> bool:
    """Return whether another release of a library with a versioned ABI takes its place whole.

    That is what symbol versions are for, as with the libgomp that many wheels bundle. The copy that
    loses is never called, so its state does not matter either.
    """
    return binding.meant.symbol.version is not None and _are_releases_of_one_library(
        binding.meant.library, binding.bound.library
    )


@lru_cache(maxsize=256)
def _are_releases_of_one_library(one: Node, other: Node) -> bool:
    if len({re.split(r"[-.]", node.file)[0] for node in (one, other)}) > 1:
        return False
    apis = [{(s.name, s.version) for s in n.binary.exports if s.version} for n in (one, other)]
    return len(apis[0] & apis[1]) >= 0.9 * min(map(len, apis)) > _SMALLEST_API


def is_out_of_line(binding: Binding) -> bool:
    """Return whether a difference is in the source. Inline code also differs between compilers."""
    library, symbol = binding.meant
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
