"""Run a step's commands with a log and progress. A failure shows the first error."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from tvmbuild import processes
from tvmbuild.errors import BuildError
from tvmbuild.rebuild.progress import Progress
from tvmbuild.redaction import redacted

_NINJA_STATUS = re.compile(r"\[(\d+)/(\d+)\] (?!Re-checking|Re-running)")
# Compiler, linker, CMake and Cython errors. make and ninja only repeat that one happened.
_ERROR = re.compile(r": (fatal )?error: |^CMake Error|^Error compiling Cython")
_CONTEXT_LINES = 5


class Step:
    def __init__(self, recipe: str, name: str, logs: Path, progress: Progress) -> None:
        self._title = f"{recipe}: {name}"
        self._progress = progress
        self.log = logs / f"{name}.log"
        logs.mkdir(parents=True, exist_ok=True)
        self.log.write_text("")
        progress.step(self._title)

    def note(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as log:
            log.write(f"{redacted(text)}\n")

    def run(self, command: Sequence[str | Path], env: Mapping[str, str], cwd: Path) -> None:
        self.note(f"$ {shlex.join(map(str, command))}")
        first_error: list[str] = []
        with self.log.open("a", encoding="utf-8", buffering=1) as log:

            def on_line(line: str) -> None:
                log.write(f"{line}\n")
                if status := _NINJA_STATUS.match(line):
                    self._progress.advance(int(status[1]), int(status[2]))
                elif len(first_error) < _CONTEXT_LINES and (first_error or _ERROR.search(line)):
                    first_error.append(line)

            done = processes.run(command, env=env, cwd=cwd, on_line=on_line)
        if done.status:
            shown = "".join(f"  {line[:400]}\n" for line in first_error or done.tail[-10:])
            raise BuildError(f"{self._title} failed\n{shown}  log: {self.log}")
