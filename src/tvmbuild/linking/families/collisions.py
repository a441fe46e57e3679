"""What is known of particular symbols when they collide, as collisions.toml lists it."""

import re
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache
from pathlib import Path

import msgspec

from tvmbuild import documents
from tvmbuild.binary import Symbol
from tvmbuild.binary.mangling import owned_by, owner
from tvmbuild.linking.families import runtimes


class Exclusive(msgspec.Struct, rename="kebab", dict=True):
    """A library of which two copies must not share symbols."""

    namespaces: tuple[str, ...]
    c_names: tuple[str, ...]
    few: int
    fatal: str
    unlikely: str

    @cached_property
    def owns(self) -> Callable[[str], bool]:
        """The test of whether a symbol is this library's."""
        is_inside, c_name = owned_by(*self.namespaces), _any_of(self.c_names)
        return lambda name: is_inside(name) or c_name.match(name) is not None


class _ProcessWide(msgspec.Struct, rename="kebab"):
    symbols: str
    max_size: int | None = None


class _Known(msgspec.Struct, rename="kebab", dict=True):
    harmless: tuple[str, ...]
    standard_namespaces: frozenset[str]
    linear_algebra: tuple[str, ...]
    process_wide: tuple[_ProcessWide, ...]
    exclusive: dict[str, Exclusive]

    @cached_property
    def harmless_names(self) -> re.Pattern[str]:
        return _any_of(self.harmless)


def matters(name: str) -> bool:
    """Return whether a reference that binds to another library's copy of a name can do harm."""
    known = _known()
    return not known.harmless_names.match(name) and (
        owner(name) not in known.standard_namespaces or name in runtimes.cxx_signs()
    )


def is_linear_algebra(name: str) -> bool:
    """Return whether a name is that of a routine of BLAS or LAPACK."""
    return _any_of(_known().linear_algebra).match(name) is not None


def is_process_wide(symbol: Symbol) -> bool:
    """Return whether a variable is meant to have one value in the process, whoever sets it."""
    return any(
        re.match(entry.symbols, symbol.name)
        and (entry.max_size is None or 0 < symbol.size <= entry.max_size)
        for entry in _known().process_wide
    )


def exclusive_libraries() -> dict[str, Exclusive]:
    """Return the libraries of which two copies must not share symbols, by name."""
    return _known().exclusive


@lru_cache(maxsize=1 << 16)
def exclusive_owner(name: str) -> str | None:
    """Return the name of the exclusive library that a symbol belongs to, if there is one."""
    return next((key for key, library in _known().exclusive.items() if library.owns(name)), None)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


@cache
def _known() -> _Known:
    return msgspec.convert(documents.read_toml(Path(__file__).with_suffix(".toml")), _Known)
