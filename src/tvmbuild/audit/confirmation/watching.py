"""Run one statement in a child process, with glibc's loader logging what it loads and binds."""

import os
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from itertools import dropwhile, product
from pathlib import Path

from tvmbuild.audit.confirmation.pythons import Python
from tvmbuild.running import children

TIME_LIMIT = 120.0

_FINISHED = "tvmbuild: the statement has finished"
_TRACEBACK = "Traceback (most recent call last):"
_PROLOGUE = "__import__('os').environ.pop('LD_DEBUG')"
"""Keeps the programs that the statement starts from writing logs of their own."""
_EVENT = re.compile(
    rb"\t(?:relocation processing: (?P<loaded>.+?)(?: \(lazy\))?$"
    rb"|file=(?P<unloaded>.+) \[\d+\];  destroying link map"
    rb"|binding file (?P<user>.+) \[\d+\] to (?P<winner>.+) \[\d+\]: \w+ symbol `(?P<name>.+)'"
    rb"|(?P<exit>calling fini: +\[0\]|calling fini: \S*python\S* \[0\]))"
)
_LOADER_ERROR = re.compile(r"cannot open shared object file|undefined symbol|version .* not found")


@dataclass(frozen=True)
class Watched:
    """What a statement did. Libraries are named by their paths below site-packages."""

    succeeded: bool
    has_timed_out: bool
    has_finished: bool
    """The statement itself came to its end, so that any failure was at the exit."""
    has_raised: bool
    """It ended with a Python exception, and not with a crash."""
    ending: str
    """The signal, or the last line of the output."""
    loader_error: str
    """The lines in which the loader refused a library, if the run failed."""
    loaded: set[str]
    bindings: dict[tuple[str, str], set[str]]
    """The names that one library got from another."""
    is_complete: bool
    """False where there is no log or it stops short, so that what it lacks may have happened."""


def watch(python: Python, statement: str, *, bind_now: bool) -> Watched:
    with tempfile.TemporaryDirectory() as scratch:
        variables = {"LD_DEBUG": "reloc,files,bindings", "LD_DEBUG_OUTPUT": f"{scratch}/log"}
        # The audit has judged the machine by its own search path.
        if search_path := os.environ.get("LD_LIBRARY_PATH"):
            variables["LD_LIBRARY_PATH"] = search_path
        if bind_now:
            variables["LD_BIND_NOW"] = "1"
        arguments = ["-B", *python.arguments(f"{_PROLOGUE}\n{statement}\nprint({_FINISHED!r})")]
        done = children.run_python(python.program, arguments, TIME_LIMIT, variables=variables)
        # Each process has a log, named for its id. Only a .pth file can start another.
        log = max(Path(scratch).iterdir(), key=lambda path: path.stat().st_size, default=None)
        loaded, bindings, is_complete = _read(log, python) if log else (set(), {}, False)
    lines = [line for line in done.tail if line.strip() and line != _FINISHED]
    # Packages also print the loader's errors for libraries that they can do without.
    traceback = [] if done.signal else [*dropwhile(_TRACEBACK.__ne__, lines)]
    last_words = traceback or ([] if done.signal else lines[-1:])
    return Watched(
        succeeded=done.status == 0 and not done.timed_out,
        has_timed_out=done.timed_out,
        has_finished=_FINISHED in done.tail,
        has_raised=bool(traceback) and done.status == 1,
        ending=done.signal or (lines[-1][:200] if lines else f"exit status {done.status}"),
        loader_error="\n".join(filter(_LOADER_ERROR.search, last_words)),
        loaded=loaded,
        bindings=bindings,
        is_complete=is_complete,
    )


def _read(log: Path, python: Python) -> tuple[set[str], dict[tuple[str, str], set[str]], bool]:
    """Return the libraries that stayed loaded, the bindings, and whether the log is whole."""
    files, by_files, is_complete = set(), defaultdict(set), False
    with log.open("rb") as lines:
        for event in filter(None, map(_EVENT.search, lines)):
            if event["name"]:
                name = event["name"].decode(errors="backslashreplace")
                by_files[event["user"], event["winner"]].add(name)
            elif event["loaded"]:
                files.add(event["loaded"])
            elif event["unloaded"]:
                files.discard(event["unloaded"])
            else:
                is_complete = True
    bindings: dict[tuple[str, str], set[str]] = defaultdict(set)
    for (user, winner), names in by_files.items():
        for pair in product(python.installed_paths(user), python.installed_paths(winner)):
            bindings[pair] |= names
    loaded = {path for file in files for path in python.installed_paths(file)}
    return loaded, bindings, is_complete
