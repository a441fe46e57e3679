"""Do the steps named: `import:MODULE`, or `PROJECT.NAME` for a function of PROJECT_steps.py.

Every step imports what it needs itself, so the order of the steps is the order of the imports.
"""

import importlib
import runpy
import sys
from pathlib import Path

for step in sys.argv[1:]:
    print(step)
    if step.startswith("import:"):
        importlib.import_module(step.removeprefix("import:"))
    else:
        project, name = step.split(".")
        runpy.run_path(str(Path(__file__).with_name(f"{project}_steps.py")))[name]()
