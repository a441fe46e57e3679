"""The `tvmbuild` program. Only here may settings of the whole process be changed."""

import gc
import sys
from typing import NoReturn

from tvmbuild.cli import main


def run() -> NoReturn:
    # Modules and syntax trees are many small objects that live on: collecting would free nothing.
    gc.set_threshold(100_000)
    # A thread that inflates needs the GIL between chunks, and would wait 5 ms for it each time.
    sys.setswitchinterval(0.0005)
    status = main()
    gc.freeze()  # Spares the exit its last collections.
    sys.exit(status)


if __name__ == "__main__":
    run()
