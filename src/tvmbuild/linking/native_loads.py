"""The libraries that a package's own native code may open globally."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tvmbuild.binary import Binary, Image
from tvmbuild.binary.code import dlopen_arguments
from tvmbuild.binary.code.dlopen_arguments import DlopenArguments, Dlopens
from tvmbuild.linking.machine_code import kept
from tvmbuild.linking.packages import Node, Package


class NativeLoad(NamedTuple):
    opener: Node
    library: Node
    is_sure: bool


def find(
    package: Package,
    unexplained: Collection[Node],
    foreign: Sequence[Node],
    can_collide: Callable[[Package], bool],
) -> Iterator[NativeLoad]:
    """Yield the global loads that a package's libraries make, or may make.

    `unexplained` are its libraries that nothing else is seen to load, and `foreign` are those of
    the packages that it requires. The code of a large library is searched only if that can change
    a verdict: if it names an unexplained library, or its package `can_collide` with another.
    """
    for opener in package.libraries:
        # A library that lies in an archive is no member.
        is_member = opener.member in package.distribution.members
        if not (is_member and dlopen_arguments.imports_dlopen(opener.binary)):
            continue
        others, around = _companions(opener, package.libraries), _companions(opener, foreign)
        dlopens = opener.native.found(Dlopens) or _read(opener, dlopen_arguments.probe)
        if dlopens.calls is None:
            named = _named(opener, dlopens.file_names, [*others, *around])
            involved = {package, *(node.package for node in named)}
            if any(node in unexplained for node in named) or any(map(can_collide, involved)):
                dlopens = _read(opener, dlopen_arguments.find)
        for call in dlopens.calls or ():
            if call.is_global is False:
                continue
            if call.path is None:
                yield from _by_computed_path(opener, call, dlopens, others, unexplained)
            elif call.path:
                yield from _by_literal_path(opener, call, dlopens, others, around)


def _companions(opener: Node, libraries: Sequence[Node]) -> list[Node]:
    """Return the other libraries that can be in one process with the opener."""
    return [node for node in libraries if node.machine == opener.machine and node is not opener]


def _read(opener: Node, reader: Callable[[Binary, Image], Dlopens | None]) -> Dlopens:
    """Return what a reader finds in a library. A wheel's copies of one file are read once."""
    copies = (node for node in opener.package.libraries if node.size == opener.size)
    original = next(node for node in copies if node is opener or _is_copy(node, opener))

    def read() -> Dlopens:
        with opener.package.distribution.contents.image(original.member) as image:
            return reader(opener.binary, image) or Dlopens(())

    return kept("dlopens", [original], reader.__name__, Dlopens, read)


def _is_copy(one: Node, other: Node) -> bool:
    is_member = one.member in one.package.distribution.members
    return is_member and one.machine == other.machine and one.digest == other.digest


def _named(opener: Node, words: Iterable[str], libraries: Sequence[Node]) -> list[Node]:
    """Return the libraries whose file these words name, though the opener does not link them."""
    text = "\n".join(words)
    return [n for n in libraries if n.file in text and n.name not in opener.binary.needed]


def _by_literal_path(
    opener: Node, call: DlopenArguments, dlopens: Dlopens, others: list[Node], foreign: list[Node]
) -> Iterator[NativeLoad]:
    """Yield what a call opens whose path is a string in the library."""
    file = posixpath.basename(call.path or "")
    own = [node for node in (opener, *others) if file in (node.file, node.name)]
    is_sure = bool(call.is_global) and not call.is_dormant
    yield from (NativeLoad(opener, node, is_sure) for node in own)
    if call.is_global and not own:
        # Whether the loader finds another package's file hangs on what was loaded before.
        yield from (NativeLoad(opener, node, False) for node in foreign if node.name == file)
    # In a loop over a table of names, a trace sees only the first.
    traced = {posixpath.basename(other.path) for other in dlopens.calls or () if other.path}
    named = _named(opener, dlopens.nearby_names if call.is_dormant else dlopens.file_names, others)
    yield from (NativeLoad(opener, node, False) for node in named if node.file not in traced)


def _by_computed_path(
    opener: Node,
    call: DlopenArguments,
    dlopens: Dlopens,
    others: list[Node],
    unexplained: Collection[Node],
) -> Iterator[NativeLoad]:
    """Yield what a call may open whose path is put together as the library runs."""
    named = _named(opener, dlopens.file_names, others)
    is_linked = any(opener.name in node.binary.needed for node in others)
    # Python can call a C wrapper in a library that it has opened itself.
    if call.is_dormant and (is_linked or not call.is_wrapper):
        nearby = _named(opener, dlopens.nearby_names, others)
        suspects = [node for node in named if node in nearby or node in unexplained]
        yield from (NativeLoad(opener, node, False) for node in suspects)
    elif named:
        is_sure = bool(call.is_global) and len(dlopens.calls or ()) == 1
        yield from (NativeLoad(opener, node, is_sure) for node in named)
    # A general wrapper, deep among the libraries, opens only what their users name.
    elif call.is_global or not is_linked:
        # A global load also promotes a library that is loaded already, if Python can name it.
        may_promote = call.is_global and call.is_wrapper and not is_linked
        suspects = [node for node in others if node in unexplained or may_promote]
        # With dladdr a library finds its own path, and so can make itself global.
        if call.is_global and any(symbol.name == "dladdr" for symbol in opener.binary.imports):
            suspects.append(opener)
        yield from (NativeLoad(opener, node, False) for node in suspects)
