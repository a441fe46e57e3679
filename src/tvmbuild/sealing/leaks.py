"""The exports that a library has by accident, judged from that library alone."""

import re
from dataclasses import dataclass

from tvmbuild.binary import Symbol
from tvmbuild.binary.mangling import owner
from tvmbuild.dists.distribution import Native
from tvmbuild.linking.families import llvm, runtimes
from tvmbuild.linking.families.runtimes import Runtime
from tvmbuild.linking.families.tvm_ffi import is_ffi_library

LLVM = "LLVM"
FFI = "inline tvm-ffi"
LINKED_WITH_LLVM = "linked in with LLVM"

# What a host finds by name: Python's entry points, tvm-ffi's functions and metadata, the context
# slots that its module loader fills, and TVM's C API.
_ENTRY_POINT = re.compile(r"Py[A-Z]|_*(?:TVM|tvm_)")
# libstdc++'s old string knows the empty one by its address, and would free() another copy of it.
_EMPTY_STRING = "4_Rep20_S_empty_rep_storageE"
_IN_FFI = r"_Z(?:TV|Thn?\d+_)?Z*N[rVK]*[RO]?3tvm3ffi"
_FFI = re.compile(_IN_FFI)
# Link-time optimisation makes inline code strong, and then only its name tells.
_FFI_INTERNAL = re.compile(rf"{_IN_FFI}(?:7details|6detail|10reflection|\d+Error|11FunctionObj)")
_OF_LLVM_TYPE = re.compile(r"N[KRO]*4(?:llvm|mlir)\d")
_ALLOCATOR = re.compile(r"_Z(?:nw|na|dl|da)")
_CONSTANT_TABLES = ("_ZTV", "_ZTT", "_ZTC")


@dataclass(frozen=True)
class Leaks:
    sources: dict[str, str]
    """Each leaked name, with where it comes from: one of the constants above, or a runtime."""
    runtimes: tuple[Runtime, ...]
    has_llvm: bool
    """LLVM itself is linked in, and not just inline code from its headers."""


def has_identity(symbol: Symbol) -> bool:
    """Return whether two copies of a symbol differ in effect, as variables and typeinfo do."""
    if symbol.name.startswith("_ZNSt3any") and "9_S_manage" in symbol.name:
        return True  # std::any knows the type that it holds by this function's address.
    return symbol.type in ("data", "tls") and not symbol.name.startswith(_CONSTANT_TABLES)


def involves_llvm(name: str) -> bool:
    """Return whether a mangled name holds a type of LLVM, as `std::vector<llvm::Use>` does."""
    return _OF_LLVM_TYPE.search(name) is not None


def find(native: Native) -> Leaks:
    binary = native.binary
    linked_in = tuple(runtimes.embedded(native))
    sources = {s.name: runtime.name for runtime in linked_in for s in runtime.exports_of(binary)}
    of_llvm = {symbol.name: symbol for symbol in binary.exports if llvm.is_llvm(symbol.name)}
    imported = [symbol.name for symbol in binary.imports if symbol.binding != "weak"]
    # A plugin defines some names in LLVM's namespaces too, but takes more from its host.
    strong = sum(symbol.binding == "global" for symbol in of_llvm.values())
    has_llvm = strong > sum(map(llvm.is_llvm, imported))
    # Inline variables of a namespace that is implemented elsewhere must stay one with the copies
    # there, as a facet's id must with libstdc++'s.
    elsewhere = {owner(name) for name in imported} - {None}
    is_ffi = is_ffi_library(binary)

    for symbol in binary.exports:
        name = symbol.name
        if _ENTRY_POINT.match(name) or name.endswith(_EMPTY_STRING):
            sources.pop(name, None)
        elif name in of_llvm:
            whole = has_llvm and symbol.binding == "global"
            if whole or not (has_identity(symbol) and owner(name) in elsewhere):
                sources[name] = LLVM
        elif not is_ffi and _is_inline_ffi(symbol):
            sources[name] = FFI
        elif name in sources and not involves_llvm(name):
            continue
        elif has_llvm and _came_with_llvm(symbol, elsewhere):
            sources[name] = LINKED_WITH_LLVM
    return Leaks(sources, linked_in, has_llvm)


def _is_inline_ffi(symbol: Symbol) -> bool:
    """Return whether a symbol is code with the layouts of one release's headers compiled in.

    Typeinfo is left: it has no layout, and is how one library catches another's `Error`.
    """
    name = symbol.name
    if "3tvm3ffi" not in name or has_identity(symbol):
        return False
    if symbol.binding == "global":
        return bool(_FFI_INTERNAL.match(name))
    return bool(_FFI.match(name)) or owner(name) == "std"


def _came_with_llvm(symbol: Symbol, elsewhere: set[str | None]) -> bool:
    """Return whether a symbol may be LLVM's, hundreds of which are outside its namespaces."""
    name = symbol.name
    if not name.startswith("_Z"):
        # LLVM's C functions are known by name. Any other is somebody's API, which dlsym may ask
        # for under a name that no source spells out.
        return has_identity(symbol) or name.startswith("__jit_debug_")
    scope = owner(name)
    # A replaced operator new must stay paired with whichever operator delete the process uses.
    if scope == "tvm" or _ALLOCATOR.match(name):
        return False
    return not (has_identity(symbol) and scope in elsewhere) or involves_llvm(name)
