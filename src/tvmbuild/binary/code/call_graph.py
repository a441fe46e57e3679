"""What a library's functions reach: other functions, symbols, writable data and strings."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tvmbuild.binary.code.layout import Layout
from tvmbuild.binary.code.relocations import Pointer
from tvmbuild.binary.code.tracing import RUN_ONCE

MAX_CODE = 32 << 20
"""How many bytes of one library's code are read. What lies past that is unknown."""


class Uses(NamedTuple):
    """What the code of one function refers to."""

    callees: frozenset[int]
    """The library's own functions that it calls, directly or through the PLT or GOT."""
    symbols: frozenset[str]
    """What it reaches through the PLT or GOT, so that the loader chooses the definition."""
    callbacks: frozenset[int]
    """The library's own functions whose address it takes."""
    data: frozenset[int]
    """The writable addresses that it reads, writes or takes."""
    constants: frozenset[int]
    """The read-only addresses that it reads or takes."""


@dataclass(frozen=True)
class Reach:
    """What some functions refer to, with all that they call within their library."""

    layout: Layout
    functions: dict[int, Uses]
    is_complete: bool
    """False where `MAX_CODE` cut the walk short, so that more may be reached."""

    @cached_property
    def symbols(self) -> set[str]:
        return set().union(*(uses.symbols for uses in self.functions.values()))

    @cached_property
    def data(self) -> set[int]:
        return set().union(*(uses.data for uses in self.functions.values()))

    @cached_property
    def strings(self) -> dict[int, str]:
        """The string literals, by address."""
        addresses = set[int]().union(*(uses.constants for uses in self.functions.values()))
        return {address: text for address in addresses if (text := self.layout.string(address))}

    @cached_property
    def _callers(self) -> dict[int, list[int]]:
        callers = defaultdict(list)
        for function, uses in self.functions.items():
            for callee in uses.callees:
                callers[callee].append(function)
        return callers

    def callers_of(self, functions: Iterable[int]) -> set[int]:
        """Return the functions that call any of these directly."""
        return {caller for callee in functions for caller in self._callers.get(callee, ())}

    def leading_to(self, is_goal: Callable[[Uses], object]) -> set[int]:
        """Return the functions that are a goal, or that call one, however indirectly."""
        queue = [function for function, uses in self.functions.items() if is_goal(uses)]
        found = set(queue)
        for function in queue:
            callers = self.callers_of([function]) - found
            found |= callers
            queue += callers
        return found


class CallGraph:
    """Each function is read once, when a walk first comes to it.

    A call through a pointer, such as a virtual call, is not followed. Neither is a local function
    whose address is only taken: it is a callback or a destructor, which runs later if at all.
    Only pthread_once is known to call it at once.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._uses: dict[int, Uses] = {}
        self._branch_targets: dict[int, tuple[str | None, int | None]] = {}
        self._bytes_left = MAX_CODE

    @cached_property
    def initialisers(self) -> list[int]:
        """The functions that run on import: the loader's initialisers, then any `PyInit_*`."""
        return list(dict.fromkeys((*self.layout.initialisers, *self.module_initialisers)))

    @property
    def module_initialisers(self) -> list[int]:
        """The `PyInit_*` functions."""
        symbols = self.layout.binary.exports.containing("PyInit_")
        return [symbol.address for symbol in symbols if symbol.name.startswith("PyInit_")]

    @cached_property
    def at_import(self) -> Reach:
        """What the initialisers reach."""
        return self.reach(self.initialisers)

    def reach(self, roots: Iterable[int]) -> Reach:
        """Return what the functions at these addresses reach."""
        functions: dict[int, Uses] = {}
        pending, is_complete = list(roots), True
        while pending:
            function = pending.pop()
            if function in functions:
                continue
            if (uses := self.uses(function)) is None:
                is_complete = False
                continue
            functions[function] = uses
            pending += uses.callees
        return Reach(self.layout, functions, is_complete)

    def uses(self, function: int) -> Uses | None:
        """Return what one function refers to, or None once `MAX_CODE` has been read."""
        if function not in self._uses:
            bounds = self.layout.function_at(function, self._bytes_left)
            if len(bounds) >= self._bytes_left:
                self._bytes_left = 0
                return None
            self._bytes_left -= len(bounds)
            self._uses[function] = self._scan(bounds)
        return self._uses[function]

    def _scan(self, bounds: range) -> Uses:
        layout = self.layout
        code = layout.read(bounds.start, len(bounds))
        targets = {
            (reference.target, reference.is_branch)
            for reference in layout.architecture.references(code, bounds.start)
            if reference.target is not None and reference.target not in bounds
        }
        calls = [self._branch_target(target) for target, is_branch in targets if is_branch]
        callbacks, data, constants = set(), set(), set()
        for target in (target for target, is_branch in targets if not is_branch):
            address: int | None = target
            if pointer := layout.pointer(target):
                address = layout.own_address(pointer)
                # Under -fno-plt a call and the taking of an address both load from the GOT.
                calls.append(self._through(pointer) if pointer.symbol else (None, None))
            for place in {target, address or target}:
                if layout.is_writable(place):
                    data.add(place)
                elif layout.starts_function(place):
                    callbacks.add(place)
                else:
                    constants.add(place)
        if any(symbol == RUN_ONCE for symbol, _ in calls):
            calls += [(None, callback) for callback in callbacks]
        return Uses(
            frozenset(callee for _, callee in calls if callee is not None),
            frozenset(symbol for symbol, _ in calls if symbol),
            frozenset(callbacks),
            frozenset(data),
            frozenset(constants),
        )

    def _branch_target(self, target: int) -> tuple[str | None, int | None]:
        """Return the symbol that a branch goes through, and the function that it arrives in."""
        if target not in self._branch_targets:
            if pointer := self.layout.plt_target(target):
                self._branch_targets[target] = self._through(pointer)
            elif bounds := self.layout.known_function(target):
                self._branch_targets[target] = None, bounds.start
            else:
                self._branch_targets[target] = None, target if self.layout.is_code(target) else None
        return self._branch_targets[target]

    def _through(self, pointer: Pointer) -> tuple[str | None, int | None]:
        address = self.layout.own_address(pointer)
        is_function = address is not None and self.layout.starts_function(address)
        return pointer.symbol, address if is_function else None
