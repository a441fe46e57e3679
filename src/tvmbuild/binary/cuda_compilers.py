"""NVIDIA's compilers, which a wheel may carry in order to compile its kernels at run time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tvmbuild.binary import search, strings
from tvmbuild.binary.facts import Binary, Image

_LIBRARIES = {"nvrtcCompileProgram": "NVRTC", "nvJitLinkVersion": "nvJitLink"}
_ASSEMBLER = b"Ptx optimizing assembler"
_RELEASE = b"Cuda compilation tools, release ", re.compile(rb"(\d{1,3})\.(\d{1,3})")
_ARCHITECTURE = re.compile(rb"(\d{2,3})[af]?\0")


@dataclass(frozen=True)
class CudaCompiler:
    name: str
    """ptxas, NVRTC or nvJitLink."""
    release: tuple[int, int]
    architectures: frozenset[int]
    """The GPU architectures that it names. It compiles for no others, but may have dropped some."""


def probe(binary: Binary, image: Image) -> CudaCompiler | None:
    if binary.format != "elf" or binary.kind == "object":
        return None
    name = next((name for entry, name in _LIBRARIES.items() if entry in binary.exports), None)
    if not name and (binary.soname or not strings.holds(binary, image, _ASSEMBLER)):
        return None

    def after(prefix: bytes, pattern: re.Pattern[bytes]) -> Iterator[re.Match[bytes]]:
        places = search.find_all(image, prefix, strings.text_ranges(binary, image))
        return filter(None, (pattern.match(image, place + len(prefix)) for place in places))

    if not (release := next(after(*_RELEASE), None)):  # a stub that forwards to the system's
        return None
    # The linker may have merged a name into the end of a longer string.
    names = (*after(b"sm_", _ARCHITECTURE), *after(b"compute_", _ARCHITECTURE))
    known = frozenset(int(match[1]) for match in names)
    return CudaCompiler(name or "ptxas", (int(release[1]), int(release[2])), known)
