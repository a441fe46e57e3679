"""Raise an error in TVM's C++, save and load IR, and compile and run a kernel."""

import pickle

import numpy as np
import tvm
import tvm_ffi
from tvm import te

try:
    tvm.target.Target("no-such-target")
except (ValueError, TypeError, RuntimeError) as error:
    print(f"caught {type(error).__name__}")
else:
    raise SystemExit("no error came back from C++")

source = te.placeholder((64,), name="source")
result = te.compute((64,), lambda i: source[i] + 1.0, name="result")
function = te.create_prim_func([source, result])

# tvm-ffi does the saving, and hashes TVM's objects through their own callbacks as it goes.
for copy in (tvm.ir.load_json(tvm.ir.save_json(function)), pickle.loads(pickle.dumps(function))):
    if not tvm_ffi.get_global_func("ffi.StructuralEqual")(function, copy, False, False):
        raise SystemExit("the IR changed when it was saved and loaded")

values = np.arange(64, dtype="float32")
output = tvm.runtime.tensor(np.zeros_like(values))
tvm.compile(function, target="llvm")(tvm.runtime.tensor(values), output)
np.testing.assert_allclose(output.numpy(), values + 1)
