"""The machine code of a run's libraries, each opened when it is first asked for."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from tvmbuild.binary import Image, search
from tvmbuild.binary.code.call_graph import CallGraph
from tvmbuild.binary.code.layout import Layout, is_supported
from tvmbuild.linking.packages import Node

_T = TypeVar("_T")


class MachineCode(ExitStack):
    """Use it in a `with` block. A library of a wheel is inflated once, and kept until the end."""

    def __init__(self) -> None:
        super().__init__()
        self._images: dict[Node, Image] = {}
        self._call_graphs: dict[Node, CallGraph] = {}

    def image(self, node: Node) -> Image:
        """Return the bytes of a library's file."""
        if node not in self._images:
            opened = node.package.distribution.contents.image(node.member)
            self._images[node] = self.enter_context(opened)
        return self._images[node]

    def call_graph(self, node: Node) -> CallGraph:
        """Return the call graph of a library that `is_readable`."""
        if node not in self._call_graphs:
            self._call_graphs[node] = CallGraph(Layout(node.binary, self.image(node)))
        return self._call_graphs[node]

    def layout(self, node: Node) -> Layout:
        """Return the layout of a library that `is_readable`."""
        return self.call_graph(node).layout

    def release(self) -> None:
        """Hand back the mapped pages that have been read, so that they cost no memory."""
        for image in self._images.values():
            search.release(image)


def is_readable(node: Node) -> bool:
    """Return whether a library's code is at hand, and is ELF for x86-64 or aarch64."""
    return is_supported(node.binary) and bool(node.binary.segments)


def code_size(node: Node) -> int:
    """Return how many bytes a library's executable segments hold."""
    return sum(segment.size for segment in node.binary.segments if segment.executable)


def kept(
    question: str, libraries: Sequence[Node], about: object, shape: type[_T], read: Callable[[], _T]
) -> _T:
    """Return the answer to a question about some libraries, calling `read` unless it is known.

    The first library's package keeps the answer. `about` is all else that the answer depends on.
    """
    files = [(n.package.distribution.details.identity, n.member, n.binary.arch) for n in libraries]
    digest = hashlib.sha256(ascii((files, about)).encode()).hexdigest()
    # An answer about a distribution that the cache does not keep could never be asked for again.
    keepers = (library.package.distribution.details for library in libraries)
    return min(keepers, key=lambda own: own.is_lasting).get((question, digest), shape, read)
