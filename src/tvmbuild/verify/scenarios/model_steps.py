"""Steps that compile a model for another machine, and run one there."""

import ctypes
import gc
import importlib.metadata
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

_SKIP = 77
# With 128 rows the hidden layer is 16 KiB, too much for the stack: the kernel must ask the runtime.
_SHAPES = ((128, 64), (64, 32), (32,), (32, 10), (10,))


def _arrays() -> tuple[list[Any], Any]:
    import numpy as np

    random = np.random.default_rng(0)
    x, w1, b1, w2, b2 = arrays = [random.uniform(-1, 1, s).astype("float32") for s in _SHAPES]
    return arrays, np.maximum(x @ w1 + b1, 0) @ w2 + b2


def object_file(target: dict[str, str], folder: str) -> None:
    """Write the network as one kernel, and the arrays that model/main.c reads."""
    import tvm
    from tvm import te, topi

    x, w1, b1, w2, b2 = inputs = [te.placeholder(shape) for shape in _SHAPES]
    output = topi.matmul(topi.nn.relu(topi.matmul(x, w1) + b1), w2) + b2
    kernel = te.create_prim_func([*inputs, output]).with_attr("global_symbol", "network")
    tvm.compile(kernel, tvm.target.Target(target)).mod.write_to_file(f"{folder}/network.o")
    arrays, expected = _arrays()
    Path(folder, "arrays.bin").write_bytes(b"".join(a.tobytes() for a in (*arrays, expected)))


def rpc_network(
    target: dict[str, str], cxx: str, server: list[str], login: dict[str, str], port: int
) -> None:
    import tvm
    from tvm import relax

    builder = relax.BlockBuilder()
    tensor = getattr(relax, "TensorStructInfo", None) or relax.TensorType  # the later name
    x, w1, b1, w2, b2 = inputs = [
        relax.Var(f"input{index}", tensor(shape, "float32")) for index, shape in enumerate(_SHAPES)
    ]
    with builder.function("main", inputs):
        hidden = relax.op.nn.relu(relax.op.add(relax.op.matmul(x, w1), b1))
        builder.emit_func_output(builder.emit(relax.op.add(relax.op.matmul(hidden, w2), b2)))
    tvm.compile(builder.get(), tvm.target.Target(target)).export_library("network.so", cc=cxx)

    pipe = subprocess.PIPE
    with subprocess.Popen(
        server, env=login, stdin=subprocess.DEVNULL, stdout=pipe, stderr=subprocess.STDOUT
    ) as child:
        assert child.stdout
        try:
            _await(child.stdout, "bind to|listening on")
            sessions = [_connect(port)]
            try:
                # The session ends when it and all that came from it are freed, so keep none here.
                _call_network(sessions.pop())
            except Exception as error:  # the server's own account comes next
                print(f"the client failed: {error}")
                failed = True
            else:
                failed = False
            gc.collect()
            # The server forks for each session, and logs how that process ended.
            status = int(_await(child.stdout, r"(?:Process status =|wait status )(\d+)")[1])
        finally:
            child.terminate()
    if status & 0x7F:
        raise SystemExit(f"the server's session was killed by signal {status & 0x7F}")
    if status or failed:
        raise SystemExit("the session did not end cleanly")


def _connect(port: int) -> Any:
    from tvm import rpc

    # The server reports its port just before it starts to listen.
    for _ in range(50):
        with suppress(RuntimeError):
            return rpc.connect("127.0.0.1", port)
        time.sleep(0.1)
    return rpc.connect("127.0.0.1", port)


def _call_network(remote: Any) -> None:
    import numpy as np
    import tvm
    from tvm import relax

    remote.upload("network.so")
    machine = relax.VirtualMachine(remote.load_module("network.so"), remote.cpu())
    arrays, expected = _arrays()
    for _ in range(3):
        machine.set_input("main", *(tvm.runtime.tensor(a, remote.cpu()) for a in arrays))
        machine.invoke_stateful("main")
        output = machine.get_outputs("main")
        values = output.numpy()
        np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-4)
        del output
        gc.collect()
        # Released by its data pointer, a tensor has its first bytes counted down. That kills the
        # server only if they reach zero; otherwise it changes the last bit of a number or two.
        if machine.get_outputs("main").numpy().tobytes() != values.tobytes():
            raise RuntimeError("releasing a tensor changed its data on the server")


def _await(log: IO[bytes], pattern: str) -> re.Match[str]:
    for line in log:
        text = line.decode(errors="replace").rstrip()
        print(f"server: {text}")
        if found := re.search(pattern, text):
            return found
    raise SystemExit("the server exited")


def _cuda_kernel() -> Any:
    import tvm
    from tvm import te

    source = te.placeholder((1024,), name="source")
    result = te.compute((1024,), lambda i: source[i] * 2.0, name="result")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([source, result]))
    (loop,) = schedule.get_loops(schedule.get_sblock("result"))
    block, thread = schedule.split(loop, [None, 128])
    schedule.bind(block, "blockIdx.x")
    schedule.bind(thread, "threadIdx.x")
    return schedule.mod


def cubin(gpu: str, cubin: str) -> None:
    """Compile with NVRTC, which unlike nvcc needs nothing of this machine."""
    import tvm
    import tvm_ffi

    files = importlib.metadata.files("nvidia-cuda-nvrtc") or []
    paths = {file.name: str(file.locate()) for file in files}
    # NVRTC opens this by its bare name, and has no run path.
    ctypes.CDLL(paths["libnvrtc-builtins.so.13.0"])
    nvrtc = ctypes.CDLL(paths["libnvrtc.so.13"])
    headers = bytes(Path(paths["libnvrtc.so.13"]).parents[1] / "include" / "cccl")

    def compile_source(source: str) -> bytes:
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        source = source.replace("#include <cuda.h>", "")  # the driver's API, which no kernel calls
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
        options = (ctypes.c_char_p * 2)(f"--gpu-architecture={gpu}".encode(), b"-I" + headers)
        failed = nvrtc.nvrtcCompileProgram(program, 2, options)
        part = "ProgramLog" if failed else "CUBIN"
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, content)
        if failed:
            raise RuntimeError(content.value.decode())
        Path(cubin).write_bytes(content.raw)
        return content.raw

    tvm_ffi.register_global_func("tvm_callback_cuda_compile", compile_source, override=True)
    target = tvm.target.Target({"kind": "cuda", "arch": gpu}, host="llvm")
    compiled = tvm.compile(_cuda_kernel(), target)
    if not Path(cubin).exists():  # With no driver, a later TVM keeps the source for the board.
        compile_source(compiled.mod.imports[0].inspect_source())


def cuda_run() -> None:
    import numpy as np
    import tvm

    if not tvm.runtime.enabled("cuda"):
        raise SystemExit("this TVM has no CUDA runtime")
    if not (device := tvm.cuda()).exist:
        print("there is no GPU")
        raise SystemExit(_SKIP)
    compiled = tvm.compile(_cuda_kernel(), tvm.target.Target.from_device(device))
    values = np.linspace(-1, 1, 1024, dtype="float32")
    output = tvm.runtime.tensor(np.zeros_like(values), device)
    compiled(tvm.runtime.tensor(values, device), output)
    np.testing.assert_allclose(output.numpy(), values * 2)
