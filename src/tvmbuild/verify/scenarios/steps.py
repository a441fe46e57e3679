"""Do the steps named, in order.

    import:MODULE          import it
    load:DISTRIBUTION      load each of its libraries, with every symbol bound
    PROJECT.NAME[=JSON]    call a function of PROJECT_steps.py, with those keyword arguments

Every step imports what it needs itself, so the order of the steps is the order of the imports.
"""

import importlib
import json
import runpy
import sys
from pathlib import Path

for argument in sys.argv[1:]:
    step, _, settings = argument.partition("=")
    print(step)
    if step.startswith("import:"):
        try:
            importlib.import_module(step.removeprefix("import:"))
        except SystemExit as ending:
            if ending.code == 77:  # That status would mean that the scenario is skipped.
                raise RuntimeError("the import exits with status 77") from ending
            raise
        continue
    if step.startswith("load:"):
        step, settings = "ffi.load", json.dumps({"distribution": step.removeprefix("load:")})
    project, name = step.split(".")
    functions = runpy.run_path(str(Path(__file__).with_name(f"{project}_steps.py")))
    functions[name](**json.loads(settings or "{}"))

# A module that exits as it is imported must not pass for one that works.
print("all steps are done")
