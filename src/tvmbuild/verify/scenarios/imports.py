"""Import the modules named, in order."""

import importlib
import sys

for name in sys.argv[1:]:
    print(f"import {name}")
    importlib.import_module(name)
