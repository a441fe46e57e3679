"""Which of a library's variables some functions read and write."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from tvmbuild.binary.code.layout import Layout
from tvmbuild.binary.code.tracing import Arguments, PathEnds, Tracer
from tvmbuild.binary.code.values import Value

_ACQUIRE_GUARD = "__cxa_guard_acquire"
# The argument that each of these functions writes through. The object that is given to
# __cxa_atexit is destroyed later, once for each call.
_WRITES_THROUGH = {
    "__cxa_atexit": 1,
    "_ZSt29_Rb_tree_insert_and_rebalancebPSt18_Rb_tree_node_baseS0_RS_": 3,
    "_ZNSt8__detail15_List_node_base7_M_hookEPS0_": 1,
    **dict.fromkeys(("memcpy", "memmove", "memset", "strcpy", "strncpy", "strcat"), 0),
    **dict.fromkeys(("sprintf", "snprintf", "free", "realloc", "posix_memalign"), 0),
    **dict.fromkeys(("pthread_key_create", "pthread_mutex_init", "pthread_cond_init"), 0),
}
_STANDARD_MUTATORS = ("_ZNSt", "_ZNSs")  # A const member function begins with _ZNK.
_MAX_VISITS = 3
"""Conditions are not evaluated, so more calls with the same variables show the same writes."""


class Write(NamedTuple):
    address: int
    """The variable that is written, or that holds the pointer which is written through."""
    value: Value | None
    callers: tuple[Value, ...]


class StateTracer(Tracer):
    """Records the accesses to the watched variables of one library, the `owner`.

    What runs only while a guard variable is unset is left out, where `is_guard` says so: that code
    runs once in a process, however many libraries hold a copy of it.
    """

    def __init__(
        self,
        owner: Layout,
        is_watched: Callable[[int], bool],
        is_guard: Callable[[int, bool], bool],
        leading: Collection[Value],
        bound: Mapping[str, int] | None = None,
    ) -> None:
        """`leading` are the functions that may come to a watched variable. `bound` has the owner's
        address for each symbol that other libraries take from it. `is_guard` is given an address,
        and whether the code is seen to acquire it as a guard.
        """
        super().__init__()
        self.reads: set[int] = set()
        self.writes: list[Write] = []
        self.first_reads: dict[Value, int] = {}
        """By function, the first watched variable that it reads."""
        self._owner, self._is_watched, self._is_guard = owner, is_watched, is_guard
        self._leading, self._bound = leading, bound or {}
        self._visits = Counter[tuple[Value, tuple[int, ...]]]()
        self._writes_before_guard = 0

    def trace_all(
        self, layout: Layout, functions: Iterable[int], enough: int | None = None
    ) -> None:
        """Trace those of the functions that are `leading`, until there are `enough` writes."""
        for function in functions:
            if enough and len({write.address for write in self.writes}) >= enough:
                self.instructions_left = 0
            if Value(layout, function) in self._leading and self.instructions_left:
                self.on_path()
                self.trace(layout, function)

    def resolve(self, layout: Layout, symbol: str) -> Value:
        if symbol.startswith("__cxa_"):
            return Value(symbol)  # known by name, also where libstdc++ is linked statically
        if symbol in self._bound:
            return Value(self._owner, self._bound[symbol])
        return super().resolve(layout, symbol)

    def enters(self, function: Value, arguments: Arguments) -> bool:
        self._stop_at_guard(arguments[0], is_acquired=False)
        if super().enters(function, arguments):
            return True
        given = tuple(at for value in arguments if (at := self._watched(value)) is not None)
        if not given and function not in self._leading:
            return False
        self._visits[function, given] += 1
        return self._visits[function, given] <= _MAX_VISITS

    def has_run(self, flag: Value | None) -> bool:
        return flag is not None and flag.base is self._owner and self._is_guard(flag.offset, True)

    def on_import_call(self, symbol: str, arguments: Arguments) -> Value | None:
        if symbol == _ACQUIRE_GUARD:
            self._stop_at_guard(arguments[0], is_acquired=True)
        position = 0 if symbol.startswith(_STANDARD_MUTATORS) else None
        position = _WRITES_THROUGH.get(symbol, position)
        if position is not None and (place := arguments[position]):
            self.on_store(place, None)
        # These step from one node of a std::map to another.
        return arguments[0] and arguments[0].contents() if "_Rb_tree_" in symbol else None

    def on_load(self, place: Value) -> None:
        if place.base is self._owner and self._is_guard(place.offset, False):
            self.on_path()
        elif (address := self._watched(place)) is not None:
            self.reads.add(address)
            self.first_reads.setdefault(self.callers[-1], address)

    def on_store(self, place: Value, value: Value | None) -> None:
        self._stop_at_guard(place, is_acquired=False)
        if (address := self._watched(place)) is not None:
            self.writes.append(Write(address, value, tuple(self.callers)))

    def on_path(self) -> None:
        self._writes_before_guard = len(self.writes)

    def _stop_at_guard(self, place: Value | None, is_acquired: bool) -> None:
        if place and place.base is self._owner and self._is_guard(place.offset, is_acquired):
            if not is_acquired:
                # The compiler may have put the variable's stores before the guard's.
                del self.writes[self._writes_before_guard :]
            raise PathEnds

    def _watched(self, place: Value | None) -> int | None:
        variable = place and place.variable()
        if not variable or variable.base is not self._owner:
            return None
        address = variable.offset
        return address if self._is_watched(address) and self._owner.is_writable(address) else None
