"""What the user's files ask an installer for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tvmbuild.platforms.interpreters import Interpreter


class Location(NamedTuple):
    """A line of one of the user's files."""

    path: Path
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True, repr=False)
class Line:
    """One requirement or one option, as an installer is given it. It may hold a password."""

    text: str
    location: Location | None = None
    option: tuple[str, str] | None = None
    """The long name and the value."""
    requirement: Requirement | None = None
    """None for a path or a link that has no name."""
    place: str = ""
    """The path or the link, as the text spells it."""
    hashes: tuple[str, ...] = ()
    """Each as `ALGORITHM:DIGEST`. The file must match one of them."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name) if self.requirement else ""

    @property
    def is_pin(self) -> bool:
        """Whether it names one release or one wheel."""
        specifiers = self.requirement.specifier if self.requirement else ()
        is_exact = any(s.operator in ("==", "===") and "*" not in s.version for s in specifiers)
        return is_exact or self.place.partition("#")[0].endswith(".whl")


@dataclass
class InstallSpec:
    interpreter: Interpreter
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    document: Path | None = None
    """The project, script or lock, if it is all that was named. Otherwise the lines say it all."""
    is_lock: bool = False
    lines: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    """The lines of the constraints files. The installer reads those files itself."""
    projects: list[Path] = field(default_factory=list)
    """The pyproject.toml files that were named, to which the extras and groups apply."""
    files: list[Path] = field(default_factory=list)
    """Every file that was read."""
    included: set[tuple[str, bool]] = field(default_factory=set)
    """The real path of each text file, and whether it was read for requirements or constraints."""
