"""Which symbols and which files are LLVM's."""

import posixpath
import re

from tvmbuild.binary import Binary, Symbol
from tvmbuild.linking.families import collisions

_LLVM = collisions.exclusive_libraries()["llvm"]
FEW = _LLVM.few
"""How many weak copies of LLVM's code a build that hides LLVM can leave behind."""

_SHARED = re.compile(r"(?:lib)?(?:LLVM|MLIR)(?:[-.]|[A-Z0-9])|LLVM$|libclang-cpp[-.]")


def is_llvm(name: str) -> bool:
    # In most symbol tables, the substrings alone rule out nearly every name.
    if "llvm" not in name and "mlir" not in name and "LLVM" not in name:
        return False
    return _LLVM.owns(name)


def exported_by(binary: Binary) -> list[Symbol]:
    """Return a binary's exports that are LLVM's."""
    return binary.exports.containing("llvm", "mlir", "LLVM", test=is_llvm)


def is_shared_llvm(path: str) -> bool:
    return _SHARED.match(posixpath.basename(path)) is not None
