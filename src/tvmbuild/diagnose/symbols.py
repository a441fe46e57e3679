"""What a symbol's name tells: the project that defines it, and the C++ ABI that it has."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tvmbuild import documents
from tvmbuild.abi.tvm_ffi import records
from tvmbuild.audit import fixes
from tvmbuild.binary.mangling import demangle, owner, qualified_name, scopes
from tvmbuild.documents import Table
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION

_SHADOWED = (
    "if LD_LIBRARY_PATH or LD_PRELOAD leads to another {project}, unset it; "
    "otherwise upgrade the package that supplies {project}"
)


class Supplier(Table, frozen=True):
    names: str
    """A regular expression for the start of its symbols' qualified names."""
    is_on_machines: bool = False
    """Machines and conda have copies of it, and an old one can hide the one that a wheel needs."""
    fix: str = ""


class SymbolOrigin(NamedTuple):
    explanation: str
    """Sentences on its project and its ABI, or nothing if its name tells neither."""
    fix: fixes.Fix
    is_on_machines: bool = False


def origin(symbol: str) -> SymbolOrigin:
    name = "::".join(scopes(symbol)) or qualified_name(symbol) or symbol
    abi = _abi(symbol)
    for project, supplier in _suppliers().items():
        if re.match(supplier.names, name):
            advice = supplier.fix or (_SHADOWED if supplier.is_on_machines else "")
            fix = fixes.advice(advice.format(project=project)) if advice else fixes.Fix()
            if project == FFI_DISTRIBUTION:
                fix = _ffi_pin(symbol)
            explanation = f"The symbol belongs to {project}. {abi}".strip()
            return SymbolOrigin(explanation, fix, supplier.is_on_machines)
    namespace = owner(symbol)
    belongs = f"The symbol is in the C++ namespace or class {namespace}. " if namespace else ""
    return SymbolOrigin(f"{belongs}{abi}".strip(), fixes.Fix())


def _abi(symbol: str) -> str:
    """Return a sentence on the C++ ABI, where the standard library's types in a name tell it."""
    readable = demangle(symbol)
    if symbol.startswith("?"):
        return "It has MSVC's C++ ABI."
    if "St3__1" in symbol or "std::__1::" in readable:
        return "It was compiled for libc++, whose types are not those of libstdc++."
    if "cxx11" in symbol:
        return "It was compiled for libstdc++'s C++11 ABI (_GLIBCXX_USE_CXX11_ABI=1)."
    if readable != symbol and re.search(r"std::(?:string\b|basic_string<|list<)", readable):
        return "It was compiled for libstdc++'s old ABI (_GLIBCXX_USE_CXX11_ABI=0)."
    return ""


def _ffi_pin(symbol: str) -> fixes.Fix:
    """Return the install of the newest tvm-ffi that has a symbol, if some release lacks it."""
    releases = [release for release in records.releases() if not release.yanked]
    having = [
        release for release in releases if any(symbol in group.names for group in release.exports)
    ]
    if not 0 < len(having) < len(releases):
        return fixes.Fix()
    newest = max(release.version for release in having)
    return fixes.run(("pip", "install", f"{FFI_DISTRIBUTION}=={newest}"))


@cache
def _suppliers() -> dict[str, Supplier]:
    path = Path(__file__).with_name("suppliers.toml")
    return documents.convert(documents.read_toml(path), dict[str, Supplier], str(path))
