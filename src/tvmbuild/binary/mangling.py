"""Find the namespace of a mangled C++ name without demangling it, and demangle for display."""

import re
from collections.abc import Callable, Iterator

NAMESPACE = re.compile(r"[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*", re.ASCII)

_OFFSET = r"(?:hn?\d+_|vn?\d+_n?\d+_)"
_BEFORE_SCOPE = rf"""_Z
    (?: T[VTC] | T[IS][PKVRO]*      # vtables, and typeinfo, which may be of a pointer
      | T[HW] | G[VR] | GT[tn]      # TLS wrappers, guards, temporaries, transaction clones
      | T{_OFFSET} | Tc{_OFFSET}{_OFFSET}  # thunks
    )?
    Z*                              # what is local to a function is that function's
"""
_NESTED = "N[rVK]*[RO]?"
_ITANIUM = re.compile(
    rf"""{_BEFORE_SCOPE}
    (?: (?:{_NESTED})? (?P<std>S[tabsiod]) | {_NESTED} (?P<length>[1-9]\d{{0,3}}) )""",
    re.VERBOSE | re.ASCII,
)
_PREFIX = re.compile(rf"{_BEFORE_SCOPE} (?P<nested>{_NESTED})?", re.VERBOSE | re.ASCII)
_SOURCE_NAME = re.compile(r"(?P<abi_tag>B)?(?P<length>[1-9]\d{0,3})", re.ASCII)
_UNSCOPED_NAME = re.compile(r"(?:St)?(?:(?P<length>[1-9]\d{0,3})|[a-z][a-zA-Z])", re.ASCII)
"""The start of a function or an operator that is in no namespace, or directly in `std`."""
_MSVC_SPECIAL = re.compile(r"\?(?:\?(?!\$)(?:_R0\?A[VU]|_R[1-4]|_{0,2}[0-9A-Z]))?")
_MSVC_TEMPLATE = re.compile(r"@(\w+)@@(?:[A-Z]E?[AB][AE]|[YS]A|[23][A-Z_]|[67]B|@?8$)", re.ASCII)

_MSVC_FUNCTION = re.compile(r" __(?:cdecl|\w+call) ((?:operator\(\)|[^(])+)\(")

_BACK_REFERENCE = re.compile(r"[ST][0-9A-Z]{0,2}_|Dp")
_MSVC_BACK_REFERENCE = re.compile(r"\d")
_MAX_BACK_REFERENCES = 24
_MAX_LENGTH = 1024
_CLONES = {"_ZGTt": "transaction clone", "_ZGTn": "non-transaction clone"}
"""GCC makes these for transactional memory, and LLVM's demangler does not know them."""
_ADJACENT_BRACKET = re.compile(r"(?<!\boperator)>(?=>)|\boperator<<(?=<)")
_LAMBDA = re.compile(r"'lambda(\d*)'(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))")


def owner(name: str) -> str | None:
    """Return the outermost namespace or class of a name; None for C names and free functions.

    That is `std` for `std::vector<llvm::Value*>`, and `tvm` for `tvm::codegen::llvm::Init`.
    """
    if match := _ITANIUM.match(name):
        if not (length := match["length"]):
            return "std"
        start = match.end()
        return name[start : start + int(length)] or None
    if match := _MSVC_SPECIAL.match(name):
        # MSVC lists scopes from the inside out, and ends the list with an empty one.
        qualified = name[match.end() :].partition("@@")[0]
        if "?$" not in qualified:
            scopes = qualified.split("@")
            return scopes[-1] if len(scopes) > 1 else None
        # Template arguments hold such lists too; the name's own is followed by its kind.
        return match[1] if (match := _MSVC_TEMPLATE.search(name)) else None
    return None


def owned_by(*namespaces: str) -> Callable[[str], bool]:
    """Return a fast test for `owner(name) in namespaces`. It does not work for `std`."""
    scopes = "|".join(f"{len(namespace)}{re.escape(namespace)}" for namespace in namespaces)
    itanium = re.compile(f"{_BEFORE_SCOPE} {_NESTED} (?:{scopes})", re.VERBOSE | re.ASCII).match
    return lambda name: bool(itanium(name)) or (name[:1] == "?" and owner(name) in namespaces)


def scopes(name: str) -> Iterator[str]:
    """Yield the parts of an Itanium name from the outermost, as far as the first template's name.

    A vtable, a thunk or a function's static variable gives those of its class or function.
    """
    if not (prefix := _PREFIX.match(name)):
        return
    position, is_nested = prefix.end(), bool(prefix["nested"])
    if owner(name) == "std" and name.startswith("S", position):
        yield "std"
        if not name.startswith("St", position):
            return
        position += 2
    elif not is_nested and not name.startswith(("_ZTV", "_ZTT", "_ZTI", "_ZTS")):
        return
    while part := _SOURCE_NAME.match(name, position):
        position = part.end() + int(part["length"])
        if not part["abi_tag"]:
            yield name[part.end() : position]
            if not is_nested:
                return


def qualified_name(name: str) -> str | None:
    """Return a readable name with no return type and no parameters, or None if there is none.

    For `int ns::f<int>(int)` it is `ns::f<int>`, and for `vtable for ns::A` it is `ns::A`.
    """
    if name.startswith("?"):
        function = _MSVC_FUNCTION.search(demangle(name))
        return function[1] if function else None
    if not (prefix := _PREFIX.match(name)):
        return None
    # The start of a function's mangled name is the mangled name of a variable. So the demangler
    # finds where the name ends: it accepts no shorter piece that ends in the closing `E`.
    rest = name[prefix.end() :][:_MAX_LENGTH]
    if prefix["nested"]:
        start, position = "_ZN", 0
    elif plain := _UNSCOPED_NAME.match(rest):
        start, position = "_Z", plain.end() + int(plain["length"] or 0)
        if not rest.startswith("I", position):
            return _demangled(start + rest[:position])
    else:
        return None
    pieces = (start + rest[: end.end()] for end in re.compile("E").finditer(rest, position))
    return next(filter(None, map(_demangled, pieces)), None)


def _demangled(name: str) -> str | None:
    return readable if (readable := demangle(name)) != name else None


def demangle(name: str) -> str:
    """Return the readable form of an Itanium or MSVC name, and any other name as it is."""
    if not name.startswith(("_Z", "?")) or len(name) > _MAX_LENGTH or not name.isascii():
        return name
    # Each back reference can double the output, so a short crafted name could fill all memory.
    is_msvc = name.startswith("?")
    back_references = (_MSVC_BACK_REFERENCE if is_msvc else _BACK_REFERENCE).findall(name)
    if len(back_references) > _MAX_BACK_REFERENCES:
        return name
    if kind := _CLONES.get(name[:5]):
        original = _demangled(f"_Z{name[5:]}")
        return f"{kind} for {original}" if original else name
    import pycxxfilt

    try:
        if is_msvc:
            return pycxxfilt.msvc_demangle(name) or name
        return _as_gnu_spells(pycxxfilt.itanium_demangle(name) or name)
    except ValueError:
        return name


def _as_gnu_spells(readable: str) -> str:
    """Return LLVM's text as `nm -C` and gdb spell it, since users copy patterns from those."""
    if ">>" in readable or "<<<" in readable:  # The search is slow, and few names need it.
        readable = _ADJACENT_BRACKET.sub(r"\g<0> ", readable)
    readable = readable.replace("std::nullptr_t", "decltype(nullptr)")
    # LLVM counts a scope's lambdas as 'lambda', 'lambda0', 'lambda1', and GNU from #1.
    return _LAMBDA.sub(lambda found: f"{{lambda{found[2]}#{int(found[1] or -1) + 2}}}", readable)
