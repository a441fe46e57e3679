"""Whether one build of a library can take the place of another, as its ABI version promises."""

import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache

from tvmbuild.binary.code import comparison
from tvmbuild.linking.loader import Binding
from tvmbuild.linking.lookalikes import stem_of
from tvmbuild.linking.machine_code import MachineCode, is_readable, kept
from tvmbuild.linking.packages import Node

_HASH = re.compile(r"-[0-9a-f]{8}(?=[.-])")
"""What auditwheel adds to the name of a library that it grafts."""
_ABI_VERSION = re.compile(r"(.+?)(?:\.so\.(\d+).*|\.(\d+)[\d.]*\.dylib)")
_SMALLEST_API = 50
"""Two libraries that have fewer versioned symbols are not taken for releases of one."""


def abi_name(name: str) -> str | None:
    """Return `libz.1` for `libz-1a2b3c4d.so.1.2.13`, and None for a name with no ABI version."""
    match = _ABI_VERSION.fullmatch(_HASH.sub("", posixpath.basename(name)))
    return match and f"{match[1]}.{match[2] or match[3]}"


def is_grafted(name: str) -> bool:
    """Return whether auditwheel has put the hash of a library's contents into its name."""
    return _HASH.search(name) is not None


def is_replaced(binding: Binding) -> bool:
    """Return whether another build of a library takes the place of the one that is meant.

    A system upgrade does the same, as with the libgomp or libbz2 that many wheels bundle. The ABI
    is promised either by symbol versions or, for a C library, by the version in its name.
    """
    (meant, symbol), (winner, _) = binding.meant, binding.bound
    if symbol.version is not None:
        return _have_same_versioned_api(meant, winner)
    return not symbol.name.startswith("_Z") and _is_whole_replacement(meant, winner)


def are_other_builds(meant: Node, winner: Node) -> bool:
    """Return whether the two are different builds of one library, which the first's package links.

    A library that is only opened by its path is called directly, so the code of both builds runs.
    """
    is_linked = stem_of(meant) == stem_of(winner) and bool(_linkers(meant))
    return is_linked and not meant.exports.has_same_sizes(winner.exports)


def have_same_code(first: Node, second: Node) -> bool:
    """Return whether two libraries differ only in the likes of run paths and debugging data."""
    if not (is_readable(first) and is_readable(second)):
        return False

    def compare() -> bool:
        with MachineCode() as code:
            return comparison.have_equal_code(code.layout(first), code.layout(second))

    has_same_api = first.exports.has_same_sizes(second.exports)
    return has_same_api and kept("same code", (first, second), (), bool, compare)


def lacking(meant: Node, winner: Node, users: Iterable[Node]) -> list[str]:
    """Return the names that these libraries import from the one meant, and the winner lacks."""
    asked = set[str]().union(*(meant.exports.among(user.imports) for user in users))
    return sorted(asked - winner.exports.among(asked))


@lru_cache(maxsize=256)
def _have_same_versioned_api(meant: Node, winner: Node) -> bool:
    if len({re.split(r"[-.]", node.file)[0] for node in (meant, winner)}) > 1:
        return False
    apis = [{(s.name, s.version) for s in n.exports if s.version} for n in (meant, winner)]
    return len(apis[0] & apis[1]) >= 0.9 * min(map(len, apis)) > _SMALLEST_API


@lru_cache(maxsize=256)
def _is_whole_replacement(meant: Node, winner: Node) -> bool:
    """Return whether the winner is another build at one ABI version, with all that is asked."""
    if (name := abi_name(meant.name)) is None or name != abi_name(winner.name):
        return False
    return are_other_builds(meant, winner) and not lacking(meant, winner, _linkers(meant))


def _linkers(library: Node) -> list[Node]:
    return [node for node in library.package.libraries if library.name in node.binary.needed]
