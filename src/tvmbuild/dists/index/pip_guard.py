"""A program that runs pip, and lets it start no program but git and keyring.

pip calls a build back end by starting Python on a script of its own (PEP 517). Here that starts
`static_backend` instead, under which the script can import nothing of the project.
"""

import runpy
import shutil
import subprocess
import sys
from typing import Any


class GuardedPopen(subprocess.Popen[Any]):
    def __init__(self, args: list[str], *more: Any, **options: Any) -> None:
        if args[0] == sys.executable:
            args = [args[0], "-P", "-E", "-m", "tvmbuild.dists.source.static_backend", *args[1:]]
        elif args[0] not in ("git", shutil.which("keyring")):
            raise PermissionError(f"an audit does not let pip start {args[0]}")
        super().__init__(args, *more, **options)


if __name__ == "__main__":
    subprocess.Popen = GuardedPopen  # type: ignore[misc, assignment]
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
