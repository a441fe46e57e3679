"""Read the files of installs/: each is a requirements file whose header says what really happens.

A header has a line `# KEY: VALUE` for each of these:

    python    The version of CPython
    works     A statement that imports the packages, uses them, and ends well
    last      A pin that is installed after the others, where it overwrites their files
    note      Anything else that a reader should know
    misread   How the model is known to be wrong about what the imports load
    fails     A statement that fails. The keys below it describe that failure.
    symptom   Text in the output of the run, or the signal that ends it
    cause     Why it fails
    foretold  `yes` if the installed files show the cause without being run, or else `no`
    names     The words, between spaces, that one finding must hold to have named the cause
    lacks     The library without which a machine has this failure
    thread    The public report
    missed    Why the audit is known to give no error for it
"""

import ctypes
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).with_name("installs")
_OF_THE_INSTALL = ("python", "works", "last", "note", "misread")


@dataclass(frozen=True)
class Failure:
    fails: str
    symptom: str
    cause: str
    foretold: str
    names: str
    lacks: str | None = None
    thread: str | None = None
    missed: str | None = None

    @property
    def applies_here(self):
        """Whether this machine should have the failure, which one with the library does not."""
        if self.lacks is None:
            return True
        try:
            ctypes.CDLL(self.lacks)
        except OSError:
            return True
        return False


@dataclass(frozen=True)
class Case:
    name: str
    pins: tuple[str, ...]
    failures: tuple[Failure, ...]
    python: str
    works: str | None = None
    last: str | None = None
    note: str | None = None
    misread: str | None = None


def read(path):
    lines = path.read_text().splitlines()
    install, failures = {}, []
    for line in lines:
        if line.startswith("#"):
            key, _, value = line.removeprefix("# ").partition(": ")
            if key == "fails":
                failures.append({})
            (install if key in _OF_THE_INSTALL else failures[-1])[key] = value
    pins = tuple(line for line in lines if line and not line.startswith("#"))
    return Case(path.stem, pins, tuple(Failure(**keys) for keys in failures), **install)


CASES = {path.stem: read(path) for path in sorted(FOLDER.glob("*.txt"))}
