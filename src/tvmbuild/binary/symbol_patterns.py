"""The patterns by which users name symbols, in a policy and in `repair --keep`.

In a policy `*` is the only wildcard, because `?` and `[` are ordinary characters in symbols.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from tvmbuild.binary.mangling import NAMESPACE, demangle, owner, qualified_name, scopes

# Projects that are known by another name than their namespace.
_ALIASES = {"protobuf": "google::protobuf", "abseil": "absl"}
# A mangled name does not say that a namespace is inline, so the usual ones are known by name.
_INLINE = r"""
    __\d+ | __ndk1 | __Cr | __fs | __cxx11 | _V2    # libc++ and libstdc++
  | lts_\d[\d_]*                                    # Abseil
  | (?:json_abi|CUB_|THRUST_)\w*                    # nlohmann/json, CUB and Thrust
  | _{0,2}(?:abi_?)?[vV]_?\d[\d_]*                  # fmt's v11, and others like it
"""
_is_inline = re.compile(_INLINE, re.VERBOSE | re.ASCII).fullmatch
_UNWRITTEN = re.compile(rf"::(?:{_INLINE})(?=::) | \[abi:\w+\]", re.VERBOSE | re.ASCII)


class _Spellings(NamedTuple):
    names: tuple[str, ...]
    """The readable names that begin where the symbol is declared, or with `vtable for` or such."""
    return_type: str = ""
    """What comes first in the demangled name of a function template."""


def matches(pattern: str, name: str) -> bool:
    """Return whether a pattern matches a symbol, mangled or in any of its readable spellings.

    The pattern must match from where the symbol is declared, unless it spells a return type too.
    """
    if pattern.endswith("::*") and NAMESPACE.fullmatch(pattern[:-3]):
        return in_namespace(pattern[:-3], name)
    if glob(pattern)(name):
        return True
    names, return_type = _spelled(name)
    if any(map(glob(pattern), names)):
        return True
    return bool(return_type) and (
        pattern in spellings(name)
        or any(
            glob(pattern[: space.start()])(return_type)
            and any(map(glob(pattern[space.end() :]), names))
            for space in re.finditer(" ", pattern)
        )
    )


def matches_shell(pattern: str, name: str) -> bool:
    """Return whether a pattern matches, with `?` and `[...]` as they stand or as wildcards."""
    if matches(pattern, name):
        return True
    return not set(pattern).isdisjoint("?[") and any(
        fnmatch.fnmatchcase(spelling, pattern) for spelling in (name, *_spelled(name).names)
    )


def spellings(name: str) -> set[str]:
    """Return each pattern with no wildcard that matches a symbol."""
    names, return_type = _spelled(name)
    whole = _variants([demangle(name)]) if return_type else ()
    return {name, *names, *whole}


def in_namespace(namespace: str, name: str) -> bool:
    """Return whether a symbol is declared in a namespace or class, named from the outermost.

    Inline namespaces may be left out: `std::pmr` holds what is in `std::__1::pmr`.
    """
    if namespace in _ALIASES and in_namespace(_ALIASES[namespace], name):
        return True
    outer, *inner = namespace.split("::")
    if outer not in name and outer != "std":
        return False
    if name.startswith("?"):
        # MSVC lists scopes from the inside out.
        between = f"@(?:(?:{_INLINE})@)*"
        listed = f"@{between.join(reversed([outer, *inner]))}@@"
        return owner(name) == outer and (not inner or bool(re.search(listed, name, re.VERBOSE)))
    found = scopes(name)
    return next(found, None) == outer and all(
        next((part for part in found if part == scope or not _is_inline(part)), None) == scope
        for scope in inner
    )


@cache
def glob(pattern: str) -> Callable[[str], bool]:
    """Return a test of whole strings, in which `*` stands for any characters."""
    # fnmatch's expressions do not backtrack, however a name is made.
    match = re.compile(fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", pattern))).match
    return lambda text: match(text) is not None


@lru_cache(maxsize=1)  # A caller tries all its patterns on one symbol before the next.
def _spelled(name: str) -> _Spellings:
    readable, qualified = demangle(name), qualified_name(name)
    if readable == name:
        # A name can be too long to demangle for its parameters alone.
        return _Spellings(_variants([qualified] if qualified else []))
    if qualified is None or qualified not in readable:
        return _Spellings(_variants([readable]))
    start = readable.index(f"{qualified}(" if f"{qualified}(" in readable else qualified)
    if name.startswith(("_ZT", "_ZG")):
        return _Spellings(_variants([qualified, readable[start:], readable]))
    return _Spellings(_variants([qualified, readable[start:]]), readable[:start].rstrip())


def _variants(texts: Iterable[str]) -> tuple[str, ...]:
    """Return each text with and without its parameters, its inline namespaces and its ABI tags.

    Nested templates end in `> >` for GNU's tools and in `>>` for LLVM's, so both are given.
    """
    cut = {form for text in texts for form in (text, text.partition("(")[0])}
    cut |= {text.replace("> >", ">>").replace("> >", ">>") for text in cut}
    return tuple(cut | {_UNWRITTEN.sub("", text) for text in cut})
