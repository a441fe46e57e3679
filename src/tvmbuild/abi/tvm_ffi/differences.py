"""Compare the type layouts, callback signatures and allocators of two tvm-ffi releases."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from tvmbuild.abi.tvm_ffi import symbols
from tvmbuild.abi.tvm_ffi.records import BASE_PLATFORM, Allocator, Release, TypeLayout


class LayoutChange(NamedTuple):
    name: str
    ours: TypeLayout
    theirs: TypeLayout

    @property
    def only_adds_fields(self) -> bool:
        """Return whether the layout `ours` is `theirs` with more fields at the end."""
        common = tuple(offset for offset in self.ours.offsets if offset < self.theirs.size)
        return self.ours.size > self.theirs.size and common == self.theirs.offsets

    def describe(self, ours: str, theirs: str) -> str:
        if self.ours.size == self.theirs.size:
            return f"{self.name} has its fields at other offsets in {ours} than in {theirs}"
        return f"{self.name} is {self.ours.size} bytes in {ours} and {self.theirs.size} in {theirs}"


class AllocatorChange(NamedTuple):
    ours: Allocator
    theirs: Allocator

    @property
    def is_fatal(self) -> bool:
        """Return whether no object of one side survives the other's deleter. A deleter that has
        the other's way to free and one more may choose between them.
        """
        ours, theirs = set(self.ours.frees), set(self.theirs.frees)
        return ours == theirs or ours.isdisjoint(theirs)

    def describe(self, ours: str, theirs: str) -> str:
        here, there = _how_freed(self.ours), _how_freed(self.theirs)
        return f"an object is freed {here} in {ours} and {there} in {theirs}"


Clash = LayoutChange | AllocatorChange


def _how_freed(allocator: Allocator) -> str:
    # Names such as _aligned_free are the Windows spelling of a call that is listed anyway.
    calls = [name for name in allocator.frees if not name.startswith("_")] or allocator.frees
    place = f" (offset -{' or -'.join(allocator.offsets)})" if allocator.offsets else ""
    return f"by {' or '.join(f'{name}()' for name in calls) or 'no call'}{place}"


def layouts(ours: Release, theirs: Release, platform: str = BASE_PLATFORM) -> list[LayoutChange]:
    """Return the types that the two releases lay out differently, C structs first."""
    mine, other = ours.layouts_on(platform), theirs.layouts_on(platform)
    changes = [
        LayoutChange(name, layout, other[name])
        for name, layout in mine.items()
        if name in other
        and (layout.size, layout.offsets) != (other[name].size, other[name].offsets)
    ]
    return sorted(changes, key=lambda change: (not change.name.startswith("TVMFFI"), change.name))


def callbacks(ours: Release, theirs: Release) -> list[str]:
    """Return the function pointer types whose signatures differ between the two releases."""
    return sorted(
        name
        for name in ours.callbacks.keys() & theirs.callbacks.keys()
        if ours.callbacks[name].signature != theirs.callbacks[name].signature
    )


def c_api(ours: Release, theirs: Release) -> dict[str, tuple[str, str]]:
    """Return the C functions and constants that differ, each with our definition and theirs."""
    mine, other = ours.c_api, theirs.c_api
    return {name: (own, other[name]) for name, own in mine.items() if other.get(name, own) != own}


def allocators(ours: Release, theirs: Release) -> dict[str, AllocatorChange]:
    """Return the handler classes whose deleters free memory differently in the two releases."""
    mine, other = ours.allocators, theirs.allocators
    return {
        handler: AllocatorChange(own, other[handler])
        for handler, own in mine.items()
        if handler in other
        and (own.frees, own.offsets) != (other[handler].frees, other[handler].offsets)
    }


def clash(
    symbol: str, ours: Sequence[Release], theirs: Sequence[Release], platform: str = BASE_PLATFORM
) -> Clash | None:
    """Return why two copies of a deleter cannot replace each other, whichever of `ours` and of
    `theirs` they were compiled with. Return None if they can, and for any other function.
    """
    handler = symbols.deleter_handler(symbol)
    if handler is None:
        return None
    deleted = symbols.deleted_type(symbol)

    def between(our_release: Release, their_release: Release) -> Clash | None:
        change = allocators(our_release, their_release).get(handler)
        if change and change.is_fatal:
            return change
        changes = layouts(our_release, their_release, platform) if deleted else ()
        return next((c for c in changes if symbols.last_name(c.name) == deleted), None)

    first = None
    for our_release, their_release in product(ours, theirs):
        if (found := between(our_release, their_release)) is None:
            return None
        first = first or found
    return first
