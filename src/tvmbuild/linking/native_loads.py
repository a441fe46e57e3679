"""The libraries of a package that its own native code may open globally."""

import posixpath
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tvmbuild.binary import strings
from tvmbuild.binary.code import dlopen_arguments
from tvmbuild.linking.machine_code import MachineCode, is_readable
from tvmbuild.linking.packages import Node, Package

_MAX_TRACED = 1 << 20
"""The calls of a larger library are not read. It may open whatever its strings name."""
_MAX_SEARCHED = 32 << 20


class NativeLoad(NamedTuple):
    opener: Node
    library: Node
    is_sure: bool


def find(package: Package, unexplained: Collection[Node]) -> Iterator[NativeLoad]:
    """Yield the loads. `unexplained` are the libraries that nothing else is seen to load."""
    for opener in package.libraries:
        # A library that lies in an archive is no member.
        member = package.distribution.members.get(opener.member)
        if member and any(_imports(opener, name) for name in dlopen_arguments.OPENERS):
            others = [n for n in package.libraries if n.machine == opener.machine]
            others.remove(opener)
            loose = [node for node in others if node in unexplained]
            with MachineCode() as code:
                if member.size <= _MAX_TRACED and is_readable(opener):
                    yield from _traced(code, opener, others, loose)
                elif member.size <= _MAX_SEARCHED:
                    yield from (NativeLoad(opener, n, False) for n in _named(code, opener, loose))


def _traced(
    code: MachineCode, opener: Node, others: list[Node], unexplained: list[Node]
) -> Iterator[NativeLoad]:
    calls = sorted(dlopen_arguments.find(code.call_graph(opener).layout), key=repr)
    read = {posixpath.basename(call.path) for call in calls if call.path}
    named = _named(code, opener, others)
    for path, is_global, is_wrapper in (call for call in calls if call.is_global is not False):
        if path is not None:
            own = (n for n in (opener, *others) if posixpath.basename(path) in (n.file, n.name))
            yield from (NativeLoad(opener, node, bool(is_global)) for node in own)
            # In a loop over a table of names, a trace sees only the first.
            unread = (node for node in named if node.file not in read)
            yield from (NativeLoad(opener, node, False) for node in unread if path)
        elif named:
            yield from (NativeLoad(opener, n, bool(is_global) and len(calls) == 1) for n in named)
        # A general wrapper, deep among the libraries, opens only what their users name.
        elif is_global or not any(opener.name in node.binary.needed for node in others):
            # With dladdr a library finds its own path, and so can make itself global.
            itself = [opener] if is_global and _imports(opener, "dladdr") else []
            # A global load also promotes a library that is loaded already.
            suspects = others if is_global and is_wrapper else unexplained
            yield from (NativeLoad(opener, node, False) for node in (*suspects, *itself))


def _imports(node: Node, name: str) -> bool:
    return any(symbol.name == name for symbol in node.binary.imports)


def _named(code: MachineCode, opener: Node, libraries: list[Node]) -> list[Node]:
    """Return the libraries whose file a library's strings name, though it does not link them."""
    unlinked = (node for node in libraries if node.name not in opener.binary.needed)
    return [
        n for n in unlinked if strings.holds(opener.binary, code.image(opener), n.file.encode())
    ]
