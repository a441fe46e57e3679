"""Raise an error in tilelang's TVM, save and load IR, and lower a kernel to CUDA source."""

import tilelang
import tilelang.language as T
from tilelang import tvm

try:
    tvm.target.Target("no-such-target")
except (ValueError, TypeError, RuntimeError) as error:
    print(f"caught {type(error).__name__}")
else:
    raise SystemExit("no error came back from C++")


@T.prim_func  # type: ignore[untyped-decorator]
def add_one(
    source: T.Tensor((128, 128), "float32"),  # type: ignore[valid-type]
    result: T.Tensor((128, 128), "float32"),  # type: ignore[valid-type]
) -> None:
    with T.Kernel(4, threads=128) as block:
        tile = T.alloc_shared((32, 128), "float32")
        T.copy(source[block * 32, 0], tile)
        for i, j in T.Parallel(32, 128):
            result[block * 32 + i, j] = tile[i, j] + 1.0


if tvm.ir.load_json(tvm.ir.save_json(tvm.runtime.const(7, "int32"))).value != 7:
    raise SystemExit("the IR changed when it was saved and loaded")

# Lowering stops at source code, so it needs neither a GPU nor nvcc.
target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
with target:
    code = tilelang.lower(add_one, target=target).kernel_source
if "__global__" not in code:
    raise SystemExit(f"this is not a CUDA kernel:\n{code}")
