"""A finding, and what a policy or a baseline can make of one."""

from dataclasses import dataclass, field
from enum import StrEnum
from keyword import iskeyword
from typing import Literal

from tvmbuild.audit.fixes import Fix

Key = tuple[str, ...]
"""A word for the kind of cause, then the values that tell two causes of that kind apart."""


class Severity(StrEnum):
    NOTE = "note"
    WARNING = "warning"
    ERROR = "error"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


@dataclass(frozen=True)
class Scenario:
    """How a finding about a process comes about, which `--confirm` can run and watch."""

    modules: tuple[str, ...]
    """The modules to import, in order."""
    loads: tuple[str, ...] = ()
    """The installed paths of the libraries that the loader should then load, or try to."""
    binding: tuple[str, str] | None = None
    """Two such paths: a library, and the other one that some of the evidence should bind to."""
    calls: tuple[tuple[str, str], ...] = ()
    """Each is a module, and a function of it to call with no arguments after its import."""
    use: str = ""
    """Python to run afterwards. It comes from an advisory, and never from a wheel."""

    @property
    def statement(self) -> str | None:
        """None unless each module has a name that can be imported: names come from a wheel."""
        names = (*self.modules, *(function for _, function in self.calls))
        words = [word for name in names for word in name.split(".")]
        if not words or not all(word.isidentifier() and not iskeyword(word) for word in words):
            return None
        parts: list[str] = []
        for module in dict.fromkeys(self.modules):
            if parts and parts[-1].startswith("import "):
                parts[-1] += f", {module}"
            else:
                parts.append(f"import {module}")
            parts += (f"{module}.{function}()" for own, function in self.calls if own == module)
        return "; ".join([*parts, self.use] if self.use else parts)


@dataclass(frozen=True)
class Finding:
    """One cause, however many symbols show it. Its text may come from the wheel: escape it."""

    rule: str
    severity: Severity
    artifact: str
    member: str | None
    message: str
    """What and where, in one line."""
    detail: str
    """Why it hurts."""
    fix: Fix
    key: Key = ()
    """Tells it from the rule's other findings on this member. Baselines hang on it, so it must
    not change when the message does."""
    evidence: tuple[str, ...] = field(default=(), repr=False)
    """Every symbol (still mangled), library or member concerned, the most telling first."""
    repairable: bool = False
    """`tvmbuild repair` ends it, and `fix` begins with that command."""
    related: tuple[str, ...] = ()
    """In a set, the other artifacts that have a part in it."""
    waivable: bool = True
    """False for what could not be read, which no policy or baseline may pass."""
    culprit: str = field(default="", compare=False, repr=False)
    """The artifact at fault, which in a set can be another than the one that is harmed."""
    fingerprint: str = field(default="", compare=False, repr=False)
    """An id that one cause keeps from release to release. The audit fills it in; rules do not."""
    scenario: Scenario | None = None
    confirmed: bool | None = None
    """What `--confirm` found: that it happens, that it does not, or None for neither."""

    @property
    def reproduce(self) -> str | None:
        """The Python statement that brings it about, if it is about a process."""
        return self.scenario.statement if self.scenario else None

    @property
    def count(self) -> int:
        return len(self.evidence) or 1


@dataclass(frozen=True)
class Waiver:
    """A finding, or the part of one, that does not count."""

    finding: Finding
    by: Literal["ignore", "baseline"]
    reason: str | None = None
    partial: bool = False
    """Its evidence is only some of what its message counts."""


@dataclass(frozen=True)
class ExportChange:
    """How a binary's exports differ from the baseline's. The names are mangled."""

    member: str
    added: tuple[str, ...]
    removed: tuple[str, ...]
    counts: tuple[int, int] | None = None
    """How many there were and are, where a saved baseline's sketch cannot name every change."""


@dataclass(frozen=True)
class Comparison:
    against: str | None
    """The baseline's artifact. None if it has none for this package and platform."""
    exports: tuple[ExportChange, ...] = ()


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
