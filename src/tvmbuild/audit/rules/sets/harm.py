"""How badly it hurts when one library's references bind to the definitions of another."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tvmbuild.abi.tvm_ffi import inline_copies
from tvmbuild.abi.tvm_ffi.header_match import HeaderMatch
from tvmbuild.audit.findings import Severity
from tvmbuild.audit.subjects import Run
from tvmbuild.binary.code.shared_state import Sharing
from tvmbuild.linking.families import collisions
from tvmbuild.linking.families.tvm_ffi import is_ffi, is_ffi_distribution
from tvmbuild.linking.interposition import Evidence, sizes_differ
from tvmbuild.linking.loader import Binding
from tvmbuild.linking.lookalikes import may_forward
from tvmbuild.linking.packages import Node
from tvmbuild.linking.replacements import are_other_builds, is_replaced, lacking
from tvmbuild.linking.split_runtime import is_split

_SPLIT_RUNTIME = (
    "It exports a part of an old libstdc++, which then sets up each std::random_device that the "
    "machine's libstdc++ draws from. The two keep different things in it, so a draw crashes."
)
_SHARED_BY_CLIENTS = (
    "The users of both copies of that library now change the state of one. A library is made to "
    "have several users, and it is unknown whether these clash."
)
_SHARING = {
    Sharing.SET_UP_TWICE: (
        Severity.ERROR,
        "The initialisers of both write the one copy of their state, so whatever they register or "
        "construct there is set up twice, and torn down twice.",
    ),
    Sharing.USED_BY_BOTH: (
        Severity.ERROR,
        "Each library's initialisers set up state of its own, but the calls of both now change "
        "the first one's.",
    ),
    Sharing.SET_UP_DIFFERENTLY: (
        Severity.ERROR,
        "Each library's initialisers set up state of its own with other values, and the calls of "
        "both now read the first one's.",
    ),
    Sharing.SET_UP_BY_OTHER_CODE: (
        Severity.WARNING,
        "Each library sets up state of its own, by different code, and the calls of both now read "
        "the first one's.",
    ),
    Sharing.UNKNOWN: (
        Severity.WARNING,
        "The code that sets up the state behind these symbols is too large or too deep to follow, "
        "so it is unknown whether the two libraries come to share that state.",
    ),
    Sharing.NOT_DECODED: (
        Severity.WARNING,
        "Machine code is read only in ELF for x86-64 and aarch64, so it is unknown whether the two "
        "copies differ, and whether they hold state that both libraries set up.",
    ),
}


class Harm(NamedTuple):
    severity: Severity
    """An error if the harm is established, and a warning if it could not be worked out."""
    family: str
    """Either "tvm-ffi", the name of an exclusive library in collisions.toml, or else "other"."""
    why: str
    bindings: Sequence[Binding]


def gravest(run: Run, bindings: Sequence[Binding], *, linked: bool) -> Harm | None:
    """Return the worst harm among bindings that all go from one library to one other.

    With `linked`, the first needs the second, so sharing its definitions is what it was built for.
    """
    if is_split(bindings[0]):
        return Harm(Severity.ERROR, "other", _SPLIT_RUNTIME, bindings)
    families = defaultdict(list)
    # What libtvm_ffi's own copies do to its users is for ffi-mismatch to say.
    from_ffi = is_ffi_distribution(bindings[0].bound.library.package.distribution)
    for binding in bindings:
        name = binding.meant.symbol.name
        # Without both sides' headers, tvm-ffi's code is judged as anyone's is.
        if is_ffi(name) and all(_headers(run, copy.library).bounded for copy in binding[1:]):
            families["tvm-ffi"].append(binding)
        elif library := collisions.exclusive_owner(name):
            families[library].append(binding)
        elif not (from_ffi and is_ffi(name)):
            families["replaced" if is_replaced(binding) else "other"].append(binding)
    harms = [_ffi(run, families["tvm-ffi"])]
    if not linked:
        harms += [_exclusive(name, families[name]) for name in collisions.exclusive_libraries()]
    if not linked and not any(harm and harm.severity == Severity.ERROR for harm in harms):
        assert run.interpositions
        evidence = run.interpositions.evidence
        harms += [
            _shared_state(evidence, families["other"] + families["replaced"]),
            _differing_copies(evidence, families["other"]),
            _half_replaced(families["replaced"]),
            _bypassed_stub(evidence, families["other"]),
        ]
    return max(filter(None, harms), key=lambda harm: harm.severity.rank, default=None)


def _exclusive(name: str, bindings: Sequence[Binding]) -> Harm | None:
    """Return the harm in sharing symbols of a library that a process can hold only once."""
    library = collisions.exclusive_libraries()[name]
    strong = any(binding.meant.symbol.binding == "global" for binding in bindings)
    if strong or len({binding.meant.symbol.name for binding in bindings}) > library.few:
        return Harm(Severity.ERROR, name, library.fatal, bindings)
    if differing := [binding for binding in bindings if sizes_differ(binding)]:
        return Harm(Severity.WARNING, name, library.unlikely, differing)
    return None


def _headers(run: Run, library: Node) -> HeaderMatch:
    row = run.subjects[library.package].compatibility
    return row.consumer.headers if row else HeaderMatch()


def _ffi(run: Run, bindings: Sequence[Binding]) -> Harm | None:
    """Return the harm in sharing tvm-ffi's inline code, as the two sides' headers show it."""
    if not bindings:
        return None
    meant, bound = bindings[0].meant.library, bindings[0].bound.library
    found = inline_copies.mismatch(
        [binding.meant.symbol.name for binding in bindings],
        (_headers(run, meant), _headers(run, bound)),
        (str(meant.package), str(bound.package)),
        meant.binary,
    )
    if not found:
        return None
    touching = [binding for binding in bindings if binding.meant.symbol.name in found.symbols]
    severity = Severity.ERROR if found.is_fatal else Severity.WARNING
    return Harm(severity, "tvm-ffi", found.why, touching)


def _half_replaced(bindings: Sequence[Binding]) -> Harm | None:
    """Return the harm in getting an older release of a library for only some of the calls."""
    if not bindings:
        return None
    user, (meant, _), (winner, _) = bindings[0]
    if not (left := lacking(meant, winner, [user])):
        return None
    why = (
        f"That one is an older release of {meant.member}, and lacks {left[0]}. So the "
        "calls are split between two copies, each with state of its own."
    )
    return Harm(Severity.WARNING, "other", why, bindings)


def _bypassed_stub(evidence: Evidence, bindings: Sequence[Binding]) -> Harm | None:
    """Return a note where the calls go straight to the library that a stub passes them on to."""
    forwarded = [binding for binding in bindings if binding in evidence.forwarded]
    why = "That does no harm: the displaced functions only look up these very ones, with dlsym."
    return Harm(Severity.NOTE, "other", why, forwarded) if forwarded else None


def _shared_state(evidence: Evidence, bindings: Sequence[Binding]) -> Harm | None:
    """Return the harm in the state that the two libraries come to share."""
    state = evidence.states.get((bindings[0].user, bindings[0].bound.library)) if bindings else None
    if state and (through := [b for b in bindings if b.meant.symbol.name in state.symbols]):
        severity, why = _SHARING[state.how]
        user, (meant, _), (winner, _) = through[0]
        is_client = all(binding.meant.library is not user for binding in through)
        is_set_up_twice = state.how is Sharing.SET_UP_TWICE
        is_used_by_both = state.how is Sharing.USED_BY_BOTH
        if (is_set_up_twice and is_client) or (is_used_by_both and are_other_builds(meant, winner)):
            severity, why = Severity.WARNING, _SHARED_BY_CLIENTS
        return Harm(severity, "other", why, through)
    return None


def _differing_copies(evidence: Evidence, bindings: Sequence[Binding]) -> Harm | None:
    """Return the harm in getting a copy that differs."""
    differing = [binding for binding in bindings if binding in evidence.differing]
    if uncaught := [binding for binding in differing if binding in evidence.uncaught]:
        why = (
            "That copy of the inline code throws an exception where its own does not. It was built "
            "with no handler for that type, so the process aborts."
        )
        return Harm(Severity.ERROR, "other", why, uncaught)
    if grave := list(filter(evidence.is_in_source, differing)):
        pair = grave[0].meant.library, grave[0].bound.library
        are_calls = all(binding.meant.symbol.type == "function" for binding in grave)
        if are_calls and (may_forward(*pair) or may_forward(*reversed(pair))):
            why = (
                "One of the two looks like a stub that finds the other with dlsym. That is "
                "harmless if it passes every call on, which was not worked out."
            )
            return Harm(Severity.WARNING, "other", why, grave)
        if all(collisions.is_linear_algebra(binding.meant.symbol.name) for binding in grave):
            why = (
                "These are routines of BLAS or LAPACK. Another implementation is harmless if its "
                "integers have the same width and it returns results alike, which is unknown."
            )
            return Harm(Severity.WARNING, "other", why, grave)
        why = (
            "The two copies differ in size or contents, so it runs other code, or reads other "
            "data, than it was built with."
        )
        return Harm(Severity.ERROR, "other", why, grave)
    if differing and all(binding.bound.symbol.binding == "unique" for binding in differing):
        why = (
            "That does no harm: these inline variables have one size and the same numbers, and "
            "differ only in how the code that they point to was compiled."
        )
        return Harm(Severity.NOTE, "other", why, differing)
    if differing:
        why = (
            "These are inline functions whose copies differ. That is harmless if only the "
            "compilers differed, and corrupts memory if the headers did."
        )
        return Harm(Severity.WARNING, "other", why, differing)
    if undecided := [binding for binding in bindings if binding in evidence.undecided]:
        why = (
            "The two copies are of one size, but they and what they refer to could not be compared "
            "to the end, so it is unknown whether they are the same."
        )
        return Harm(Severity.WARNING, "other", why, undecided)
    return None
