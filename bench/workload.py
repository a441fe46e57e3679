"""Compile a small transformer with the installed TVM, and print the wall and CPU time.

python bench/workload.py cpu|gpu

For a CPU, much of the time is LLVM's, which both builds link from the same archives. For a GPU it
ends at CUDA source, so all of the native time is in code that the build compiled.
"""

import json
import sys
import time

import tvm
import tvm_ffi
from tvm import relax

LAYERS, TOKENS, HEADS, WIDTH = 2, 64, 4, 128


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


def main() -> None:
    cuda = {"kind": "cuda", "arch": "sm_80"}
    target = tvm.target.Target({"cpu": {"kind": "llvm"}, "gpu": cuda}[sys.argv[1]], host="llvm")
    tvm_ffi.register_global_func("tvm_callback_cuda_compile", str.encode, override=True)
    pipeline = relax.get_default_pipeline(target)
    wall, cpu = time.perf_counter(), time.process_time()
    tvm.compile(transformer(), target, relax_pipeline=pipeline)
    print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]))


if __name__ == "__main__":
    main()
