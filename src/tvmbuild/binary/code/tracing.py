"""Constant and pointer propagation through machine code, and into the functions that it calls.

Conditions are not evaluated. Both sides of each branch are followed, and an instruction is read
once for each call of its function, with the values of the first path that came to it. So a trace
tells what the code may do, in a time that is linear in the code that it enters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from tvmbuild.binary.code.instructions import IMAGE, ZERO, Kind, Operation, vector
from tvmbuild.binary.code.layout import Layout
from tvmbuild.binary.code.relocations import Pointer
from tvmbuild.binary.code.values import STACK, Argument, Value

MAX_INSTRUCTIONS = 400_000
"""How many instructions one tracer reads. What lies past that is unknown."""
MAX_DEPTH = 150
"""How many calls deep a trace goes. Each takes three of Python's frames."""
_MAX_STACK_WORDS = 2048
"""Each branch copies the stack, so only this many words of it are kept: the newest."""
_ACCESSOR_SIZE = 160
"""Without optimisation every `begin()` and `data()` is a call, to a function under this size."""
_NEVER_RETURN = (
    *("abort", "exit", "_Unwind_Resume", "__assert_fail", "__stack_chk_fail", "_ZSt9terminatev"),
    *("__cxa_throw", "__cxa_rethrow", "__cxa_bad_cast", "__cxa_throw_bad_array_new_length"),
)
RUN_ONCE = "pthread_once"

Arguments = Sequence[Value | None]


class PathEnds(Exception):
    """Raised by a hook of `Tracer`: what follows on this path is of no interest."""


@dataclass(slots=True)
class _State:
    registers: dict[int, Value | None]
    stack: dict[int, Value | None]

    def copy(self) -> "_State":
        return _State(self.registers.copy(), self.stack.copy())


class Tracer:
    """Subclass it, and override the hooks for the events of interest."""

    def __init__(self) -> None:
        self.instructions_left = MAX_INSTRUCTIONS
        self.callers: list[Value] = []
        """The functions that have been entered, outermost first."""
        self.is_straight = True
        """Whether the trace has met no condition, passed over no call and used no vector."""
        self._stack: dict[int, Value | None] = {}
        self._forgotten: set[int] = set()
        """The places on the stack whose values were dropped to make room."""
        self._has_gaps = False

    def resolve(self, layout: Layout, symbol: str) -> Value:
        """Return the address that the loader gives a library for a symbol: by default its own."""
        address = layout.own_address(Pointer(symbol, 0))
        return Value(symbol) if address is None else Value(layout, address)

    def enters(self, function: Value, arguments: Arguments) -> bool:
        """Return whether to follow a call. By default only accessors are followed."""
        assert isinstance(function.base, Layout)
        return len(function.base.function_at(function.offset, _ACCESSOR_SIZE)) < _ACCESSOR_SIZE

    def has_run(self, flag: Value | None) -> bool:
        """Return whether pthread_once has been called with this flag before the trace began."""
        return False

    def on_import_call(self, symbol: str, arguments: Arguments) -> Value | None:
        """Take note of a call that leaves the traced libraries, and return its result."""
        return None

    def on_load(self, place: Value) -> None:
        """Take note of a read from anywhere but the stack."""

    def on_store(self, place: Value, value: Value | None) -> None:
        """Take note of a write to anywhere but the stack."""

    def on_path(self) -> None:
        """Take note that the trace goes back to a branch, to follow its other side."""

    @property
    def is_complete(self) -> bool:
        """Whether no limit, and no instruction that the decoder lacks, has cut a path short."""
        return self.instructions_left > 0 and not self._has_gaps

    def trace(self, layout: Layout, function: int) -> Value | None:
        """Follow a function, and return its result on the first path that returns."""
        machine = layout.architecture
        registers: dict[int, Value | None] = {
            register: Value(Argument(position))
            for position, register in enumerate(machine.ARGUMENTS)
        }
        registers[machine.STACK_POINTER] = Value(STACK)
        self._forgotten.clear()
        returns = self._function(Value(layout, function), _State(registers, {}))
        if not returns:
            return None
        self.is_straight &= max(returns[0].registers) < vector(0)
        return returns[0].registers.get(0)

    def load(self, place: Value | None, width: int = 8) -> Value | None:
        """Return what lies at an address. A hook sees the stack as it is at the call."""
        if place is None or place.base is None:
            return None
        if place.base is STACK:
            self._has_gaps |= place.offset in self._forgotten and place.offset not in self._stack
            return self._stack.get(place.offset) if place.is_exact else None
        self.on_load(place)
        layout = place.base
        if isinstance(layout, Layout) and place.is_exact:
            if width == 8 and (pointer := layout.pointer(place.offset)):
                return self._address(layout, pointer)
            if not layout.is_writable(place.offset):
                return Value(None, int.from_bytes(layout.read(place.offset, width), "little"))
        return place.contents()

    def store(self, place: Value | None, value: Value) -> None:
        """Let a hook write to the stack, as the function that is called would."""
        if place and place.base is STACK and place.is_exact:
            self._store_on_stack(self._stack, place.offset, value)

    def _address(self, layout: Layout, pointer: Pointer) -> Value:
        start = Value(layout) if pointer.symbol is None else self.resolve(layout, pointer.symbol)
        return start.plus(pointer.offset)

    def _function(self, function: Value, state: _State) -> list[_State]:
        layout = function.base
        assert isinstance(layout, Layout)
        state.registers |= {ZERO: Value(None), IMAGE: Value(layout)}
        self.callers.append(function)
        seen: set[int] = set()
        paths, returns = [(function.offset, state)], []
        while paths:
            address, state = paths.pop()
            try:
                if self._path(layout, address, state, seen, paths):
                    returns.append(state)
            except PathEnds:
                pass
            if paths:
                self.on_path()
        self.callers.pop()
        return returns

    def _path(
        self,
        layout: Layout,
        address: int,
        state: _State,
        seen: set[int],
        paths: list[tuple[int, _State]],
    ) -> bool:
        """Follow the code until it ends or meets an earlier path. Return whether it returned."""
        while address not in seen and self.instructions_left > 0:
            seen.add(address)
            self.instructions_left -= 1
            operations, size = layout.instruction(address)
            if not size:
                # Zeros are a trap, and what lies outside every function may be data.
                is_inside = layout.known_function(address) is not None
                self._has_gaps |= is_inside and any(layout.read(address + 2, 2))
                return False
            address += size
            for operation in operations:
                kind = operation.kind
                if kind in _ON_DATA:
                    self._apply(operation, state)
                    continue
                if kind in (Kind.RETURN, Kind.TRAP):
                    return kind is Kind.RETURN
                base = state.registers.get(operation.base)
                target = base.plus(operation.offset) if base else None
                if kind is Kind.BRANCH:
                    self.is_straight = False
                    if operation.offset not in seen:
                        paths.append((operation.offset, state.copy()))
                elif kind is Kind.CALL:
                    self._call(layout, target, state, layout.architecture.RETURN_ADDRESS_SIZE)
                elif operation.base == IMAGE and not self._is_tail_call(layout, operation.offset):
                    address = operation.offset
                elif cases := _cases(layout, address - size, target):
                    self.is_straight = False
                    paths += [(case, state.copy()) for case in cases if case not in seen]
                    return False
                else:
                    self._call(layout, target, state, 0)
                    return True
        return False

    def _is_tail_call(self, layout: Layout, target: int) -> bool:
        return layout.starts_function(target) or layout.plt_target(target) is not None

    def _apply(self, operation: Operation, state: _State) -> None:
        kind, register, base_register, offset, width = operation
        registers = state.registers
        base = registers.get(base_register)
        if kind is Kind.SET:
            registers[register] = base.plus(offset) if base else None
        elif kind is Kind.LOAD:
            self._stack = state.stack
            registers[register] = self.load(base.plus(offset), width) if base else None
        elif kind is Kind.INDEX:
            registers[register] = _indexed(base, registers.get(offset))
        elif kind is Kind.MASK:
            registers[register] = _masked(base, offset)
        elif kind is Kind.SET_BITS:
            registers[register] = None
        elif base and base.base is STACK:
            if base.is_exact:
                self._store_on_stack(state.stack, base.offset + offset, registers.get(register))
        elif base and base.base is not None:
            self.on_store(base.plus(offset), registers.get(register))

    def _store_on_stack(self, stack: dict[int, Value | None], at: int, value: Value | None) -> None:
        stack.pop(at, None)
        stack[at] = value
        if len(stack) > _MAX_STACK_WORDS:
            oldest = next(iter(stack))
            if stack.pop(oldest) is not None:
                self._forgotten.add(oldest)

    def _call(self, layout: Layout, target: Value | None, state: _State, pushed: int) -> None:
        machine, registers = layout.architecture, state.registers
        if target and target.base is layout and (pointer := layout.plt_target(target.offset)):
            target = self._address(layout, pointer)
        arguments = [registers.get(register) for register in machine.ARGUMENTS]
        if target and target.base == RUN_ONCE and not self.has_run(arguments[0]):
            target = arguments[1]
        kept = {
            register: registers.get(register) for register in (*machine.CALLEE_SAVED, ZERO, IMAGE)
        }
        top, result, self._stack = kept[machine.STACK_POINTER], None, state.stack
        if target and isinstance(name := target.base, str):
            if name in _NEVER_RETURN or (name.startswith("_ZSt") and "__throw_" in name):
                raise PathEnds
            result, self.is_straight = self.on_import_call(name, arguments), False
        elif target and top and self._follows(target, arguments):
            registers[machine.STACK_POINTER] = top.plus(-pushed)
            if not (returns := self._function(target, state)):
                raise PathEnds
            chosen = next((end for end in returns if end.registers.get(0)), returns[0])
            result = chosen.registers.get(0)
            self.is_straight &= max(chosen.registers) < vector(0)
            state.stack = {at: value for at, value in chosen.stack.items() if at >= top.offset}
        else:
            self.is_straight = False
            # The callee may construct an object there, over whatever an earlier one left.
            if arguments[0] and arguments[0].base is STACK:
                state.stack.pop(arguments[0].offset, None)
        state.registers = kept | {0: result}

    def _follows(self, target: Value, arguments: Arguments) -> bool:
        is_code = isinstance(target.base, Layout) and target.base.is_code(target.offset)
        if not (is_code and target.is_exact) or target in self.callers:
            return False
        if not self.enters(target, arguments):
            return False
        self._has_gaps |= len(self.callers) >= MAX_DEPTH
        return len(self.callers) < MAX_DEPTH


def _cases(layout: Layout, jump: int, target: Value | None) -> list[int]:
    """Return where a jump may lead if it goes through the table of a `switch`, and else nothing.

    That is after each instruction of its function that does not go on to the next.
    """
    if not target or target.base is not layout or target.is_exact:
        return []
    instructions = layout.instructions(layout.known_function(jump) or range(0))
    return [
        address
        for (_, before), (address, _) in pairwise(instructions)
        if before and before[-1].kind in (Kind.JUMP, Kind.RETURN, Kind.TRAP)
    ]


_ON_DATA = (Kind.SET, Kind.LOAD, Kind.STORE, Kind.INDEX, Kind.MASK, Kind.SET_BITS)


def _indexed(first: Value | None, second: Value | None) -> Value | None:
    """Return the sum of two registers: an unknown place within whichever of them is a pointer."""
    pointers = [value for value in (first, second) if value and value.base is not None]
    addresses = [value for value in pointers if not isinstance(value.base, Value | Argument)]
    return (addresses or pointers)[0]._replace(is_exact=False) if pointers else None


def _masked(value: Value | None, mask: int) -> Value | None:
    if value and value.base is None:
        return Value(None, value.offset & mask)
    # A negative mask aligns a pointer, which stays within its object.
    return value if mask < 0 else None
