"""What a repair did, as it is reported and as it is recorded in the wheel."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tvmbuild.audit import Result, Severity
from tvmbuild.documents import Table
from tvmbuild.errors import TvmbuildError


class RefusalError(TvmbuildError):
    """The wheel needs a repair that cannot be made soundly, so none is written."""


class Sealed(Table, frozen=True):
    member: str
    hidden: dict[str, int]
    """How many exports were hidden, by where they came from."""
    protected: dict[str, tuple[str, ...]] = {}
    """By reason, the leaked names that stay visible while the library binds to its own copy."""
    untouched: dict[str, tuple[str, ...]] = {}
    """By reason, the leaked names whose visibility was not changed."""
    no_delete: bool = False


class Pinned(Table, frozen=True):
    before: str | None
    """None where the wheel named no tvm-ffi."""
    after: str


class Grafted(Table, frozen=True):
    tool: str
    added: tuple[str, ...]
    changed: tuple[str, ...]
    platforms_before: tuple[str, ...]
    platforms_after: tuple[str, ...]


class Changes(Table, frozen=True):
    tool: str
    original: str
    original_sha256: str
    sealed: tuple[Sealed, ...] = ()
    pinned: tuple[Pinned, ...] = ()
    grafted: Grafted | None = None
    moved: dict[str, str] = {}
    """Old and new paths, in `.dist-info`, of files that describe only the original wheel."""


class Record(Table, frozen=True):
    schema: Literal[1]
    repairs: tuple[Changes, ...]
    """The oldest first."""


@dataclass(frozen=True)
class Checked:
    """What `--check` ran. The result did no worse than the original."""

    steps: int
    failing: tuple[str, ...]
    """The steps that fail with both, each with how."""


@dataclass(frozen=True)
class Repair:
    source: Path
    filename: str
    """The name that the repaired wheel has, or would have."""
    changes: Changes | None
    """None if repair found nothing to change."""
    notes: tuple[str, ...]
    """What repair left alone, and why. The text may come from the wheel, so escape it."""
    wheel: Path | None = None
    """None after a dry run, and for a failing wheel in which there was nothing to change."""
    audit: Result | None = None
    """The audit of the repaired wheel. None after a dry run."""
    checked: Checked | None = None
    """None if nothing was run."""

    def exit_status(self, fail_on: Severity = Severity.ERROR) -> int:
        return self.audit.exit_status(fail_on) if self.audit else 0
