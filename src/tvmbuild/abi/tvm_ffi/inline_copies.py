"""Whether one package can use another's copies of tvm-ffi's inline code.

That code differs in size from compiler to compiler. What counts is the layouts in the headers.
"""

from collections.abc import Collection, Sequence
from itertools import product
from typing import NamedTuple

from tvmbuild.abi.tvm_ffi import differences, records, symbols
from tvmbuild.abi.tvm_ffi.header_match import HeaderMatch
from tvmbuild.binary import Binary


class Mismatch(NamedTuple):
    is_fatal: bool
    why: str
    symbols: Collection[str]


def mismatch(
    names: Sequence[str],
    headers: tuple[HeaderMatch, HeaderMatch],
    owners: Sequence[str],
    user: Binary,
) -> Mismatch | None:
    """Return the worst harm when the first owner gets the second's copies of some symbols."""
    ours, theirs = headers
    platform = records.platform_of(user)
    sides = f"They were compiled with different tvm-ffi headers ({ours}; and {theirs})"
    clashes = {
        name: clash
        for name in names
        if (clash := differences.clash(name, ours.releases, theirs.releases, platform))
    }
    if clashes:
        why = (
            f"{sides}: {next(iter(clashes.values())).describe(*owners)}. The wrong deleter frees "
            "what is not there, so the process crashes when the first such object is dropped."
        )
        return Mismatch(True, why, clashes.keys())
    for our_release, their_release in product(ours.releases, theirs.releases):
        for change in differences.layouts(our_release, their_release, platform):
            if touching := {name for name in names if symbols.mentions(name, change.name)}:
                why = f"{sides}: {change.describe(*owners)}, and this inline code handles one."
                return Mismatch(False, why, touching)
    return None
