import pickle

import tvm
from tvm import te

source = te.placeholder((8,), name="source")
function = te.create_prim_func([source, te.compute((8,), lambda i: source[i] + 1)])
assert pickle.loads(pickle.dumps(function)).script() == function.script()
assert tvm.ir.load_json(tvm.ir.save_json(tvm.tirx.IntImm("int32", 1))).value == 1
