"""A step that goes through the parts of tvm-ffi that change most between releases."""


def saved_ir() -> None:
    """tvm-ffi writes the JSON, and hashes TVM's objects through their own callbacks as it goes."""
    import pickle

    import tvm

    seven = tvm.runtime.const(7, "int32")
    for copy in (tvm.ir.load_json(tvm.ir.save_json(seven)), pickle.loads(pickle.dumps(seven))):
        if copy.value != 7:
            raise SystemExit(f"7 was saved, and {copy} was loaded")
