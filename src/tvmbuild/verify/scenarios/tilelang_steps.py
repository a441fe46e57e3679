"""Steps for tilelang. None needs a GPU."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

_ARCH = "sm_80"
_SKIP = 77


def _gemm_source() -> str:
    import tilelang
    import tilelang.language as lang
    from tilelang import tvm

    size, tile, depth = 256, 64, 32
    matrix: Any = lang.Tensor((size, size), "float16")

    @lang.prim_func  # type: ignore[untyped-decorator]
    def gemm(a: matrix, b: matrix, c: matrix) -> None:
        with lang.Kernel(size // tile, size // tile, threads=128) as (column, row):
            a_tile = lang.alloc_shared((tile, depth), "float16")
            b_tile = lang.alloc_shared((depth, tile), "float16")
            total = lang.alloc_fragment((tile, tile), "float32")
            lang.clear(total)
            for k in lang.Pipelined(size // depth, num_stages=2):
                lang.copy(a[row * tile, k * depth], a_tile)
                lang.copy(b[k * depth, column * tile], b_tile)
                lang.gemm(a_tile, b_tile, total)
            lang.copy(total, c[row * tile, column * tile])

    target = tvm.target.Target({"kind": "cuda", "arch": _ARCH})
    with target:
        return str(tilelang.lower(gemm, target=target).kernel_source)


def gemm() -> None:
    source = _gemm_source()
    if "__global__" not in source or not ("mma" in source or "tl::gemm" in source):
        raise SystemExit(f"this is not a CUDA kernel that multiplies matrices:\n{source}")


def nvcc() -> None:
    if not (compiler := shutil.which("nvcc")):
        print("there is no nvcc on PATH")
        raise SystemExit(_SKIP)
    Path("gemm.cu").write_text(_gemm_source())
    from tilelang import env

    includes = [f"-I{env.TILELANG_TEMPLATE_PATH}", f"-I{env.CUTLASS_INCLUDE_DIR}"]
    options = ["-cubin", f"-arch={_ARCH}", "-std=c++17", "-w", *includes]
    subprocess.run([compiler, *options, "gemm.cu", "-o", "gemm.cubin"], check=True)
    if not Path("gemm.cubin").read_bytes().startswith(b"\x7fELF"):
        raise SystemExit("nvcc wrote no cubin")
