"""Load tvm-ffi's testing library globally, as macOS in effect does, and then a consumer."""

import ctypes
import sys

folder, consumer = sys.argv[1:]
ctypes.CDLL(f"{folder}/libtvm_ffi.so", ctypes.RTLD_GLOBAL)
ctypes.CDLL(f"{folder}/libtvm_ffi_testing.so", ctypes.RTLD_GLOBAL)
print(ctypes.CDLL(consumer).raise_and_release())
