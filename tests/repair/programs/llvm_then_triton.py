"""Load the LLVM named globally, import triton, and compile a kernel with no GPU."""

import ctypes
import sys

ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402


@triton.jit
def double(values):
    places = values + tl.arange(0, 128)
    tl.store(places, tl.load(places) * 2)


source = triton.compiler.ASTSource(double, signature={"values": "*fp32"})
compiled = triton.compile(source, target=GPUTarget("cuda", 80, 32))
assert ".entry double" in compiled.asm["ptx"]
assert compiled.asm["cubin"].startswith(b"\x7fELF")
