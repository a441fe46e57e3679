"""Run a user's test command on an installed wheel, in a copy of the folder that holds the tests."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tvmbuild import processes
from tvmbuild.dists import checkouts
from tvmbuild.errors import UsageError
from tvmbuild.running import children
from tvmbuild.running.children import Outcome
from tvmbuild.running.programs import wheel_guard
from tvmbuild.running.wheels import Importables

MAX_FILES, MAX_SIZE = 200_000, 4 << 30
_UNUSED = "it exits 0 without using the installed wheel"
_GUARD = "_tvmbuild_wheel_guard"


@dataclass(frozen=True)
class Command:
    name: str
    line: str
    """For the shell. `{project}` stands for the copy of `folder`."""
    folder: Path
    wheel: Importables

    def run(
        self, python: Path, label: str, timeout: float | None, variables: Mapping[str, str] = {}
    ) -> Outcome:
        """Run the command in the environment of `python`. It fails if it never used the wheel."""
        files = self._files()
        with (
            tempfile.TemporaryDirectory(dir=python.parents[2]) as scratch,
            _guarded(python, self.wheel) as mark,
        ):
            (home := Path(scratch, "home")).mkdir()
            checkouts.copy(self.folder, files, copy := Path(scratch, "project"))
            shell = _shell(self.line.replace("{project}", shlex.quote(str(copy))))
            env = children.environment_of(python, home) | dict(variables)
            child = partial(processes.run, shell, env=env, cwd=copy, timeout=timeout)
            outcome = children.timed(self.name, label, child)
            if outcome.status == "skipped":  # Only tvmbuild's own scenarios may excuse themselves.
                return replace(outcome, status="failed", reason=f"exit status {children.SKIP}")
            # The guard sees only what goes through Python.
            names_a_script = not set(self.wheel.scripts).isdisjoint(
                re.findall(r"[\w.+-]+", self.line)
            )
            if outcome.status == "passed" and not (mark.exists() or names_a_script):
                return replace(outcome, status="failed", reason=_UNUSED)
        return outcome

    def _files(self) -> list[Path]:
        """Return the files to copy: those that can be read, but for the wheel's own packages."""
        files, size = [], 0
        for name in checkouts.files(self.folder):
            if name.parts[0] in self.wheel.packages or not os.access(self.folder / name, os.R_OK):
                continue
            files.append(name)
            size += (self.folder / name).lstat().st_size
            if len(files) > MAX_FILES or size > MAX_SIZE:
                raise UsageError(
                    f"a test command runs in a copy of {self.folder.absolute()}, which holds over "
                    f"{MAX_FILES:,} files or {MAX_SIZE >> 30} GiB",
                    "use a folder that holds only the project or its tests",
                )
        return files


def _shell(line: str) -> list[str]:
    """Return the command that runs a line, and fails with any part of a pipe, as before `| tee`."""
    bash = shutil.which("bash") if "|" in line else None
    return [bash, "-o", "pipefail", "-c", line] if bash else ["/bin/sh", "-c", line]


@contextmanager
def _guarded(python: Path, wheel: Importables) -> Iterator[Path]:
    """Within the block the environment has the guard. Yield the file that it leaves as its mark."""
    site = next(python.parents[1].glob("lib/*/site-packages"))
    module, starter, mark = site / f"{_GUARD}.py", site / f"{_GUARD}.pth", site / wheel_guard.MARK
    shutil.copyfile(wheel_guard.__file__, module)
    # Python imports the wheel's own `.pth` files in every process, which is no use of the wheel.
    folders = [name for name in wheel.top_level if not name.endswith(".pth")]
    starter.write_text(
        f"import {_GUARD}; {_GUARD}.Guard({wheel.packages!a}, {folders!a}).start()\n"
    )
    try:
        yield mark
    finally:
        for file in (module, starter, mark):
            file.unlink(missing_ok=True)
