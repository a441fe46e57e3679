"""Run one statement in a child process, with glibc's loader logging what it loads and binds."""

import os
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tvmbuild.audit.confirmation.pythons import Python
from tvmbuild.running import children

TIME_LIMIT = 120.0

_FINISHED = "tvmbuild: the statement has finished"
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
        arguments = ["-B", *python.arguments(f"{statement}\nprint({_FINISHED!r})")]
        done = children.run_python(python.program, arguments, TIME_LIMIT, variables=variables)
        # Each process has a log, named for its id. Those of its children are the smaller ones.
        log = max(Path(scratch).iterdir(), key=lambda path: path.stat().st_size, default=None)
        loaded, bindings, is_complete = _read(log, python) if log else (set(), {}, False)
    lines = [line for line in done.tail if line.strip() and line != _FINISHED]
    return Watched(
        succeeded=done.status == 0 and not done.timed_out,
        has_timed_out=done.timed_out,
        has_finished=_FINISHED in done.tail,
        ending=done.signal or (lines[-1][:200] if lines else f"exit status {done.status}"),
        loader_error="\n".join(filter(_LOADER_ERROR.search, () if done.signal else lines)),
        loaded=loaded,
        bindings=bindings,
        is_complete=is_complete,
    )


def _read(log: Path, python: Python) -> tuple[set[str], dict[tuple[str, str], set[str]], bool]:
    """Return the libraries that stayed loaded, the bindings, and whether the log is whole."""
    member = cache(lambda path: python.installed_path(os.fsdecode(path)))
    loaded, bindings, is_complete = set(), defaultdict(set), False
    with log.open("rb") as lines:
        for event in filter(None, map(_EVENT.search, lines)):
            if event["name"]:
                pair = member(event["user"]), member(event["winner"])
                bindings[pair].add(event["name"].decode(errors="backslashreplace"))
            elif event["loaded"]:
                loaded.add(member(event["loaded"]))
            elif event["unloaded"]:
                loaded.discard(member(event["unloaded"]))
            else:
                is_complete = True
    return loaded, bindings, is_complete
