"""Which distribution, which library and which symbols are tvm-ffi's."""

import re

from tvmbuild.binary import Binary
from tvmbuild.dists.distribution import Distribution

FFI_DISTRIBUTION = "apache-tvm-ffi"
TVM_RUNTIME = frozenset({"TVMBackendAllocWorkspace", "TVMBackendParallelLaunch"})
"""Entry points that every build of TVM's runtime defines."""

_OWN = re.compile(r"TVMFFI|_Z(?:T[VIS])?NK?3tvm3ffi|\?.*?@ffi@tvm@@(?:[YSQU]|[26])")


def is_ffi(name: str) -> bool:
    """Return whether a symbol is in tvm-ffi's C API or its C++ namespace."""
    return _OWN.match(name) is not None


def is_ffi_library(binary: Binary) -> bool:
    """Return whether a binary holds the tvm-ffi runtime, as libtvm_ffi or as a private copy."""
    return "TVMFFIFunctionGetGlobal" in binary.exports


def is_ffi_distribution(distribution: Distribution) -> bool:
    """Return whether it is what `import tvm_ffi` gets: the published project, or a fork of it."""
    metadata = distribution.metadata
    return metadata is not None and (
        metadata.name == FFI_DISTRIBUTION or "tvm_ffi/__init__.py" in distribution.members
    )
