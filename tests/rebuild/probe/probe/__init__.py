import ctypes
from pathlib import Path

import tvm_ffi

_PATH = str(Path(__file__).with_name("libprobe.so"))
ctypes.CDLL(_PATH, ctypes.RTLD_GLOBAL)
_MODULE = tvm_ffi.load_module(_PATH)

# Importing is all that `verify` does with a wheel that it does not know, so the import does work.
assert _MODULE.count({"main": ["declare void @a()\ndeclare void @b()"]}) == 2
