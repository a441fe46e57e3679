"""Import modules and load libraries, going on past any that raises an exception.

It takes a file of steps and the index of the first to run, and prints how each one ends.
"""

import ctypes
import importlib
import json
import os
import signal
import sys
import sysconfig
from pathlib import Path

MARK = "tvmbuild-check:"
_SECONDS_FOR_A_STEP = 300


def main() -> None:
    steps = json.loads(Path(sys.argv[1]).read_bytes())
    first, sys.argv = int(sys.argv[2]), sys.argv[:1]
    report = os.dup(1)  # A module may close or replace its standard output.
    for index, (verb, name) in enumerate(steps[first:], first):
        signal.alarm(_SECONDS_FOR_A_STEP)
        problem = ""
        try:
            if verb == "import":
                importlib.import_module(name)
            else:
                ctypes.CDLL(str(Path(sysconfig.get_path("platlib"), name)))
        except BaseException as error:
            problem = f"{type(error).__name__}: {error}"[:500]
        os.write(report, f"\n{MARK}{json.dumps([index, problem])}\n".encode())


if __name__ == "__main__":
    main()
