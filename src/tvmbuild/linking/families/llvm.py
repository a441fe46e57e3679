"""Which symbols and which files are LLVM's."""

import posixpath
import re

from tvmbuild.binary import Binary, Symbol
from tvmbuild.binary.mangling import owned_by

FEW = 50
"""Weak copies that `--exclude-libs` leaves behind number about ten; a leaked LLVM has thousands."""

# LLVM's C names have no underscore, which tells them from llvmlite's LLVMPY_*. The three prefixes
# are libFuzzer's hooks and the wrappers that Rust and Crystal add. An MLIR plugin's entry point
# is the plugin's own.
_C_API = re.compile(
    r"LLVM(?!Fuzzer|Rust|Ext[A-Z])[A-Z][A-Za-z0-9]*|mlir(?!Get\w+PluginInfo)[A-Z]\w*"
    r"|llvm_(?:blake3_\w+|orc_\w+|reg(?:comp|error|exec|free)|strlcpy)"
)
_SHARED = re.compile(r"(?:lib)?(?:LLVM|MLIR)(?:[-.]|[A-Z0-9])|LLVM$|libclang-cpp[-.]")
_in_llvm_namespace = owned_by("llvm", "mlir")


def is_llvm(name: str) -> bool:
    # In most symbol tables, the substrings alone rule out nearly every name.
    if "llvm" not in name and "mlir" not in name and "LLVM" not in name:
        return False
    return _in_llvm_namespace(name) or _C_API.fullmatch(name) is not None


def exported_by(binary: Binary) -> list[Symbol]:
    """Return a binary's exports that are LLVM's."""
    return [s for s in binary.exports.containing("llvm", "mlir", "LLVM") if is_llvm(s.name)]


def is_shared_llvm(path: str) -> bool:
    return _SHARED.match(posixpath.basename(path)) is not None
