"""Steps for TVM. After `import:tilelang` they use the TVM that tilelang carries."""

import gc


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


def error(**target: str) -> None:
    """Errors that TVM's C++ makes and Python frees: one thrown straight, and one rethrown."""
    import tvm

    for function, argument in (
        (tvm.ir.Op.get, "no_such_name"),
        (tvm.target.Target, {"kind": "cuda", **target, "no_such_name": 1}),
    ):
        try:
            function(argument)
        except Exception as caught:
            if "no_such_name" not in str(caught):
                raise
        else:
            raise SystemExit(f"{argument} was accepted")
        gc.collect()


def rpc_release() -> None:
    """Check that a client does not free a returned tensor by its data pointer, corrupting it."""
    import numpy as np
    import tvm
    import tvm_ffi
    from tvm import rpc

    session = rpc.LocalSession()
    for dtype in ("float32", "int32"):
        kept = tvm.runtime.tensor(np.zeros(64, dtype))
        tvm_ffi.register_global_func(f"tvmbuild.{dtype}", lambda kept=kept: kept)
        fetched = session.get_function(f"tvmbuild.{dtype}")()
        np.testing.assert_array_equal(fetched.numpy(), 0)
        del fetched
        gc.collect()
        np.testing.assert_array_equal(kept.numpy(), 0)
        tvm_ffi.remove_global_func(f"tvmbuild.{dtype}")
