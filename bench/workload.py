"""Compile a small transformer with the installed TVM, and print the CPU time.

python bench/workload.py cpu|gpu|passes

`cpu` and `gpu` are whole compiles, the second as far as CUDA source. Much of their time is LLVM's
and Python's, which is alike for every build. `passes` times only the lowering of the scheduled GPU
kernels, which is TVM's own C++.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.target import Target

LAYERS, TOKENS, HEADS, WIDTH = 24, 64, 4, 128


def transformer() -> tvm.IRModule:
    op, builder, weights = relax.op, relax.BlockBuilder(), []

    def weight(*shape: int) -> relax.Var:
        weights.append(relax.Var(f"w{len(weights)}", relax.TensorStructInfo(shape, "float32")))
        return weights[-1]

    def heads(x: relax.Expr) -> relax.Expr:
        split = op.reshape(op.matmul(x, weight(WIDTH, WIDTH)), (TOKENS, HEADS, WIDTH // HEADS))
        return op.permute_dims(split, (1, 0, 2))

    def normal(x: relax.Expr) -> relax.Expr:
        return builder.emit(op.nn.layer_norm(x, weight(WIDTH), weight(WIDTH), -1))

    with builder.function("main"):
        x = weight(TOKENS, WIDTH)
        with builder.dataflow():
            for layer in range(LAYERS):
                # Layers of one shape would share their kernels.
                hidden = (2 + layer) * WIDTH
                scores = op.matmul(heads(x), op.permute_dims(heads(x), (0, 2, 1)))
                mixed = op.permute_dims(op.matmul(op.nn.softmax(scores), heads(x)), (1, 0, 2))
                x = normal(op.add(x, op.reshape(mixed, (TOKENS, WIDTH))))
                inner = op.nn.gelu(op.matmul(x, weight(WIDTH, hidden)))
                x = normal(op.add(x, op.matmul(inner, weight(hidden, WIDTH))))
            output = builder.emit_output(x)
        builder.emit_func_output(output, weights)
    return builder.get()


def whole(target: Target) -> Callable[[], object]:
    tvm_ffi.register_global_func("tvm_callback_cuda_compile", str.encode, override=True)
    pipeline = relax.get_default_pipeline(target)
    return partial(tvm.compile, transformer(), target, relax_pipeline=pipeline)


def passes(target: Target) -> Callable[[], object]:
    with target:
        scheduled = relax.get_default_pipeline(target)(transformer())
    kernels = {n: f for n, f in scheduled.functions.items() if isinstance(f, tirx.PrimFunc)}
    bound = tirx.transform.BindTarget(target)(tvm.IRModule(kernels))
    return partial(tirx.get_default_tir_pipeline(target), bound)


def main() -> None:
    cpu = Target("llvm", host="llvm")
    gpu = Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
    prepare, target = {"cpu": (whole, cpu), "gpu": (whole, gpu), "passes": (passes, gpu)}[
        sys.argv[1]
    ]
    work = prepare(target)
    used = time.process_time()
    work()
    print(time.process_time() - used)


if __name__ == "__main__":
    main()
