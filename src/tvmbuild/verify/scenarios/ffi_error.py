"""Send an error from Python through C++ and back, and raise one in C++."""

import tvm_ffi


def fail() -> None:
    raise ValueError("from Python")


for function, arguments, expected in (
    (tvm_ffi.convert(fail), (), ValueError),
    (tvm_ffi.get_global_func("ffi.ArrayGetItem"), (tvm_ffi.Array([1]), 5), IndexError),
):
    try:
        function(*arguments)
    except expected as error:
        print(f"caught {error!r}")
    else:
        raise SystemExit(f"no {expected.__name__} came back")
