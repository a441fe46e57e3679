"""How badly it hurts when one library's references bind to the definitions of another."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tvmbuild.abi.tvm_ffi import differences, records, symbols
from tvmbuild.abi.tvm_ffi.header_match import HeaderMatch
from tvmbuild.audit.findings import Severity
from tvmbuild.audit.subjects import Run
from tvmbuild.binary.code.shared_state import Sharing
from tvmbuild.linking.families import llvm
from tvmbuild.linking.families.tvm_ffi import is_ffi, is_ffi_distribution
from tvmbuild.linking.interposition import Evidence, is_replaced, sizes_differ
from tvmbuild.linking.loader import Binding
from tvmbuild.linking.lookalikes import may_forward
from tvmbuild.linking.packages import Node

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
        "Its initialisers use these symbols, and are too large to follow, so it is unknown whether "
        "they set up the first library's state again.",
    ),
}


class Harm(NamedTuple):
    severity: Severity
    family: Literal["llvm", "tvm-ffi", "other"]
    why: str
    bindings: Sequence[Binding]


def gravest(run: Run, bindings: Sequence[Binding], *, linked: bool) -> Harm | None:
    """Return the worst harm among bindings that all go from one library to one other.

    With `linked`, the first needs the second, so sharing its definitions is what it was built for.
    """
    families = defaultdict(list)
    # What libtvm_ffi's own copies do to its users is for ffi-mismatch to say.
    from_ffi = is_ffi_distribution(bindings[0].bound.library.package.distribution)
    for binding in bindings:
        name = binding.meant.symbol.name
        # Without both sides' headers, tvm-ffi's code is judged as anyone's is.
        if is_ffi(name) and all(_headers(run, one.library).bounded for one in binding[1:]):
            families["ffi"].append(binding)
        elif llvm.is_llvm(name):
            families["llvm"].append(binding)
        elif not (from_ffi and is_ffi(name)):
            families["replaced" if is_replaced(binding) else "other"].append(binding)
    harms = [_ffi(run, families["ffi"]), None if linked else _llvm(families["llvm"])]
    if not linked and not any(harm and harm.severity == Severity.ERROR for harm in harms):
        assert run.interpositions
        evidence = run.interpositions.evidence
        harms += [_state(evidence, families["other"]), _other(evidence, families["other"])]
        harms.append(_half_replaced(families["replaced"]))
    return max(filter(None, harms), key=lambda harm: harm.severity.rank, default=None)


def _llvm(bindings: Sequence[Binding]) -> Harm | None:
    strong = any(binding.meant.symbol.binding == "global" for binding in bindings)
    if strong or len({binding.meant.symbol.name for binding in bindings}) > llvm.FEW:
        why = (
            "Each has its own LLVM. The second one's static constructors run on the first one's "
            "code and registries, which crashes even if both are the same release."
        )
        return Harm(Severity.ERROR, "llvm", why, bindings)
    if differing := [binding for binding in bindings if sizes_differ(binding)]:
        why = "These are a few inline copies from two LLVMs: a crash is possible, but unlikely."
        return Harm(Severity.WARNING, "llvm", why, differing)
    return None


def _headers(run: Run, library: Node) -> HeaderMatch:
    row = run.subjects[library.package].compatibility
    return row.consumer.headers if row else HeaderMatch()


def _ffi(run: Run, bindings: Sequence[Binding]) -> Harm | None:
    """tvm-ffi's inline code differs in size from compiler to compiler. What counts is layout."""
    if not bindings:
        return None
    ours, theirs = (_headers(run, copy.library) for copy in bindings[0][1:])
    platform = records.platform_of(bindings[0].meant.library.binary)
    changes = [
        change
        for one in ours.releases
        for other in theirs.releases
        for change in differences.layouts(one, other, platform)
    ]
    sides = f"They were compiled with different tvm-ffi headers ({ours}; and {theirs})"
    names = (str(copy.library.package) for copy in bindings[0][1:])
    clashes = {
        binding: clash
        for binding in bindings
        if (
            clash := differences.clash(
                binding.meant.symbol.name, ours.releases, theirs.releases, platform
            )
        )
    }
    if clashes:
        clash = next(iter(clashes.values()))
        why = (
            f"{sides}: {clash.describe(*names)}. The wrong deleter frees what is not there, so "
            "the process crashes when the first such object is dropped."
        )
        return Harm(Severity.ERROR, "tvm-ffi", why, list(clashes))
    for change in changes:
        if touching := [b for b in bindings if symbols.mentions(b.meant.symbol.name, change.name)]:
            why = f"{sides}: {change.describe(*names)}, and this inline code handles one."
            return Harm(Severity.WARNING, "tvm-ffi", why, touching)
    return None


def _half_replaced(bindings: Sequence[Binding]) -> Harm | None:
    for user, (meant, _), (winner, _) in bindings[:1]:
        asked = user.references({s.name for s in meant.exports}) if user is not meant else ()
        if left := sorted(name for name in asked if name not in winner.exports):
            why = (
                f"That one is an older release of {meant.member}, and lacks {left[0]}. So the "
                "calls are split between two copies, each with state of its own."
            )
            return Harm(Severity.WARNING, "other", why, bindings)
    return None


def _state(evidence: Evidence, bindings: Sequence[Binding]) -> Harm | None:
    state = evidence.states.get((bindings[0].user, bindings[0].bound.library)) if bindings else None
    if state and (through := [b for b in bindings if b.meant.symbol.name in state.symbols]):
        severity, why = _SHARING[state.how]
        return Harm(severity, "other", why, through)
    return None


def _other(evidence: Evidence, bindings: Sequence[Binding]) -> Harm | None:
    differing = [binding for binding in bindings if binding in evidence.differing]
    if grave := list(filter(evidence.is_in_source, differing)):
        pair = grave[0].meant.library, grave[0].bound.library
        are_calls = all(binding.meant.symbol.type == "function" for binding in grave)
        if are_calls and (may_forward(*pair) or may_forward(*reversed(pair))):
            why = (
                "One of the two looks like a stub that finds the other with dlsym. That is "
                "harmless if it passes every call on, which was not worked out."
            )
            return Harm(Severity.WARNING, "other", why, grave)
        why = (
            "The two copies differ in size or contents, so it runs other code, or reads other "
            "data, than it was built with."
        )
        return Harm(Severity.ERROR, "other", why, grave)
    if differing:
        why = (
            "These are inline functions whose copies differ. That is harmless if only the "
            "compilers differed, and corrupts memory if the headers did."
        )
        return Harm(Severity.WARNING, "other", why, differing)
    return None
