"""Whether a function begins as C code does that must run only once: `if (ready) return;`."""

from collections.abc import Iterator

from tvmbuild.binary.code.instructions import IMAGE, Kind, Operation
from tvmbuild.binary.code.layout import Layout

_LONGEST_RUN = 32
"""How many instructions may come before the test, and between the test and the return."""


def returns_on_first_test(layout: Layout, function: int) -> bool:
    """Return whether one side of a function's first branch returns, and does nothing else.

    The branch must follow a load from outside the stack, with no call before it.
    """
    stack = {layout.architecture.STACK_POINTER, layout.architecture.FRAME_POINTER}
    has_loaded = False
    for operation, following in _straight_run(layout, function):
        has_loaded |= operation.kind is Kind.LOAD and operation.base not in stack
        if operation.kind is Kind.BRANCH:
            sides = operation.offset, following
            return has_loaded and any(_only_returns(layout, side, stack) for side in sides)
    return False


def _only_returns(layout: Layout, address: int, stack: set[int]) -> bool:
    for operation, _ in _straight_run(layout, address):
        if operation.kind is Kind.STORE and operation.base not in stack:
            return False
        if operation.kind is Kind.RETURN:
            return True
    return False


def _straight_run(layout: Layout, address: int) -> Iterator[tuple[Operation, int]]:
    """Yield each operation up to the first call, branch or return, with the address after it."""
    for _ in range(_LONGEST_RUN):
        operations, size = layout.instruction(address)
        address += size
        for operation in operations:
            yield operation, address
            if operation.kind is Kind.JUMP and operation.base == IMAGE:
                address = operation.offset
            elif operation.kind in (Kind.CALL, Kind.JUMP, Kind.BRANCH, Kind.RETURN, Kind.TRAP):
                return
