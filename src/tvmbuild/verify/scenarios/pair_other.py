"""For a wheel with no scenario of its own: import its modules, then send errors through tvm-ffi."""

import runpy
from pathlib import Path

for program in ("imports.py", "ffi_error.py"):
    runpy.run_path(str(Path(__file__).with_name(program)))
