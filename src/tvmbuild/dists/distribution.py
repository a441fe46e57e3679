"""The facts about a wheel, an installed package or a loose file, which the rules read."""

import base64
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import Version

from tvmbuild import binary
from tvmbuild.binary import Binary, Image
from tvmbuild.cache.details import Details
from tvmbuild.errors import InputError

_T = TypeVar("_T")
_IMPORTABLE_DATA = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")

Probe = Callable[[Binary, Image], object | None]
"""Looks for evidence in a binary's bytes during the one pass in which they are at hand.

It may run on any thread, and what it returns must not refer to the image.
"""


@dataclass(frozen=True)
class Native:
    """One binary of a distribution. A universal file or an archive gives one per part."""

    member: str
    binary: Binary
    evidence: tuple[object, ...] = field(default=(), repr=False)

    @property
    def installed_path(self) -> str:
        return installed_path(self.member)

    def found(self, kind: type[_T]) -> _T | None:
        """Return the evidence of this type that a probe found in this binary, if any."""
        return next((item for item in self.evidence if isinstance(item, kind)), None)


class Member(msgspec.Struct, frozen=True, array_like=True, gc=False):
    name: str
    size: int
    digest: str
    """As RECORD spells it: `sha256=...`, or with the algorithm that RECORD chose.

    For an installed package it is only what RECORD claims, and may be empty.
    """


@dataclass(frozen=True)
class Metadata:
    name: NormalizedName
    version: Version
    requires: tuple[Requirement, ...] = ()
    tags: frozenset[Tag] = frozenset()
    """From the WHEEL file, which survives a renaming."""

    @property
    def platforms(self) -> frozenset[str]:
        return frozenset(tag.platform for tag in self.tags)

    def requires_on(self, project: str) -> list[Requirement]:
        """Return the requirements on `project`, a normalized name, under any marker."""
        return [line for line in self.requires if canonicalize_name(line.name) == project]


@dataclass(frozen=True)
class Defect:
    """One way in which a wheel breaks its format, and the members that show it."""

    key: tuple[str, ...]
    """A word for its kind, then the values in `problem`. It is the key of its finding."""
    problem: str
    members: tuple[str, ...] = ()
    fatal: bool = True
    """False if installers are known to tolerate the defect."""


@dataclass(frozen=True)
class Unjudged:
    """A member that may be, or may hold, machine code, which no rule could look at."""

    member: str
    kind: Literal["placeholder", "lfs-pointer", "webassembly", "unopened-archive"]
    reason: str = ""
    """Why an archive could not be opened."""


class Contents:
    """The way to a distribution's bytes after its scan, for working out its `details`.

    Each reader has its own kind. This one is that of a distribution with no members.
    """

    def path(self, member: str) -> Path:
        """Return where a member lies. In a wheel, that is below the wheel's own path."""
        raise KeyError(member)

    def texts(self, names: Collection[str]) -> Mapping[str, bytes]:
        """Return the contents of small members, such as headers, which are read on access."""
        return {}

    def image(self, member: str) -> AbstractContextManager[Image]:
        """Open a binary member that the scan has already read successfully."""
        raise KeyError(member)

    def digest(self, member: str) -> str:
        """Return the hash of a member's actual bytes. An installed RECORD may be out of date."""
        raise KeyError(member)


@dataclass(frozen=True)
class Distribution:
    path: Path
    metadata: Metadata | None
    """None for a loose file, and for a wheel whose metadata is among its `defects`."""
    natives: tuple[Native, ...]
    loose: bool = False
    members: Mapping[str, Member] = field(default_factory=dict, repr=False)
    sources: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The modules and .pth files, undecoded."""
    defects: tuple[Defect, ...] = ()
    unreadable: Mapping[str, str] = field(default_factory=dict)
    """The members that could not be read, each with the reason."""
    unjudged: tuple[Unjudged, ...] = ()
    archived: Mapping[str, tuple[Native, ...]] = field(default_factory=dict, repr=False)
    """The libraries in each member that is an archive. They are not among `natives`."""
    installed: bool = False
    links: frozenset[str] = frozenset()
    """The binaries that are installed as links to a file in another folder."""
    is_provisional: bool = False
    """The system refused a file that is there, so another attempt may find more in it."""
    contents: Contents = field(default_factory=Contents, repr=False, compare=False)
    details: Details = field(default_factory=Details, repr=False, compare=False)

    @property
    def artifact(self) -> str:
        if self.installed and self.metadata:
            return f"{self.metadata.name} {self.metadata.version}"
        return self.path.name

    def require_readable(self) -> None:
        """Raise InputError if any member could not be read."""
        if self.unreadable:
            member, reason = next(iter(self.unreadable.items()))
            raise InputError(f"cannot read {member} in {self.path}: {reason}")

    def loadable(self) -> Iterator[Native]:
        """Yield the libraries and executables, but not the object files."""
        return (native for native in self.natives if native.binary.kind != "object")

    def named(self, library: str) -> Sequence[Native]:
        """Return the loadable binaries whose file name or soname is `library`'s base name."""
        return self._by_name.get(posixpath.basename(library).lower(), ())

    @cached_property
    def _by_name(self) -> dict[str, list[Native]]:
        found: dict[str, list[Native]] = {}
        for native in self.loadable():
            names = (native.member, native.binary.soname or native.member)
            for name in {posixpath.basename(name).lower() for name in names}:
                found.setdefault(name, []).append(native)
        return found


def changed_meanwhile(path: Path) -> InputError:
    return InputError(f"{path} has changed since it was first read", "run the command again")


def installed_path(member: str) -> str:
    """Return a member's path below site-packages. Other `.data` folders keep their name."""
    return _IMPORTABLE_DATA.sub("", member, count=1) if ".data/" in member else member


def spell_digest(algorithm: str, digest: bytes) -> str:
    """Return a hash as RECORD spells it."""
    return f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def is_python(member: str) -> bool:
    """Return whether Python can run a member: a module, even a .pyc, or a .pth for `site`."""
    if member.endswith(".pyc"):
        return "__pycache__/" not in member
    return member.endswith(".py") or (member.endswith(".pth") and "/" not in installed_path(member))


def read_natives(member: str, image: Image, probes: Sequence[Probe]) -> tuple[Native, ...]:
    return tuple(
        Native(member, facts, tuple(e for p in probes if (e := p(facts, image)) is not None))
        for facts in binary.read(image)
    )
