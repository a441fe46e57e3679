"""Do the steps named, in order: `kernel`, `cuda-target` or `import:MODULE`."""

import importlib
import sys


def kernel() -> None:
    """Real work, since TVM imports without complaint when its compiler library fails to load."""
    import numpy as np
    import tvm
    from tvm import te

    source = te.placeholder((1024,), name="source")
    result = te.compute((1024,), lambda i: te.exp(source[i]) + 1.0, name="result")
    compiled = tvm.compile(te.create_prim_func([source, result]), target="llvm")
    values = np.linspace(-1, 1, 1024, dtype="float32")
    output = tvm.runtime.tensor(np.zeros_like(values))
    compiled(tvm.runtime.tensor(values), output)
    np.testing.assert_allclose(output.numpy(), np.exp(values) + 1, rtol=1e-5)


def cuda_target() -> None:
    import tvm

    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
    if target.kind.name != "cuda":
        raise SystemExit(f"expected a CUDA target, and got {target}")


for step in sys.argv[1:]:
    print(step)
    if step.startswith("import:"):
        importlib.import_module(step.removeprefix("import:"))
    else:
        {"kernel": kernel, "cuda-target": cuda_target}[step]()
