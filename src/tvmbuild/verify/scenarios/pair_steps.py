"""Steps that go through the parts of tvm-ffi that change most between releases."""


def saved_ir() -> None:
    """tvm-ffi writes the JSON, and hashes TVM's objects through their own callbacks as it goes."""
    import pickle

    import tvm

    seven = tvm.runtime.const(7, "int32")
    for copy in (tvm.ir.load_json(tvm.ir.save_json(seven)), pickle.loads(pickle.dumps(seven))):
        if copy.value != 7:
            raise SystemExit(f"7 was saved, and {copy} was loaded")


def error() -> None:
    """Errors from TVM's C++, without asking for a GPU: tilelang 0.1.8 aborts if it is asked."""
    import tvm

    for function, argument in (
        (tvm.ir.Op.get, "no_such_name"),
        (tvm.target.Target, {"kind": "cuda", "arch": "sm_80", "no_such_name": 1}),
    ):
        try:
            function(argument)
        except Exception as caught:
            if "no_such_name" not in str(caught):
                raise
        else:
            raise SystemExit(f"{argument} was accepted")
