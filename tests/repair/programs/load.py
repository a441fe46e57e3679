"""Do each step: `global:LIBRARY`, `local:LIBRARY`, `call:FUNCTION` of the last, or `reload:`."""

import _ctypes
import ctypes
import os
import sys

for step in sys.argv[1:]:
    action, _, name = step.partition(":")
    if action in ("global", "local"):
        path = name
        library = ctypes.CDLL(path, os.RTLD_GLOBAL if action == "global" else os.RTLD_LOCAL)
    elif action == "reload":
        _ctypes.dlclose(library._handle)
        library = ctypes.CDLL(path, os.RTLD_NOLOAD)
    else:
        print(library[name](), flush=True)
