"""The `tvmbuild` program. Only here may settings of the whole process be changed."""

import gc
import os
import sys
from typing import NoReturn

from tvmbuild import termination
from tvmbuild.cli import INTERRUPTED, main


def run() -> NoReturn:
    # Modules and syntax trees are many small objects that live on: collecting would free nothing.
    gc.set_threshold(100_000)
    # A thread that inflates needs the GIL between chunks, and would wait 5 ms for it each time.
    sys.setswitchinterval(0.0005)
    _fill_closed_descriptors()
    termination.handle_signals()
    try:
        status = main()
    except KeyboardInterrupt:
        status = INTERRUPTED
    if status == INTERRUPTED or termination.was_requested():
        termination.exit_now()
    gc.freeze()  # Spares the exit its last collections.
    sys.exit(status)


def _fill_closed_descriptors() -> None:
    """After `>&-`, the next file to be opened would become stdout, for any child process too."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


if __name__ == "__main__":
    run()
