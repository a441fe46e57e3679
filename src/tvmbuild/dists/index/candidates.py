"""The files that an index lists, and the order in which an installer would take them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version


@dataclass(frozen=True)
class IndexFile:
    project: str
    filename: str
    version: Version
    hashes: Mapping[str, str] = field(compare=False)
    """By algorithm, as the index lists them."""
    yanked: bool
    requires_python: str | None
    url: str = field(repr=False, compare=False)
    """May hold credentials, and differs from mirror to mirror: never store or print it."""

    @property
    def sha256(self) -> str | None:
        return self.hashes.get("sha256")

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @cached_property
    def tags(self) -> frozenset[Tag]:
        return parse_wheel_filename(self.filename)[3] if self.is_wheel else frozenset()


def ranked(
    requirement: Requirement,
    files: Iterable[IndexFile],
    tags: Sequence[Tag],
    python: str | None,
    *,
    pre: bool = False,
) -> list[IndexFile]:
    """Return the files that suit a requirement, tags and a Python version, the best first."""
    rank = {tag: rank for rank, tag in enumerate(reversed(tags))}
    # As in PEP 592, only an exact pin reaches a yanked file.
    files = [
        file
        for file in files
        if (not file.is_wheel or not rank.keys().isdisjoint(file.tags))
        and (is_pinned(requirement) or not file.yanked)
        and _runs_on(file, python)
    ]
    versions = set(requirement.specifier.filter({file.version for file in files}, pre or None))
    return sorted(
        (file for file in files if file.version in versions),
        key=lambda file: (
            not file.yanked,
            file.version,
            max((rank[tag] for tag in file.tags if tag in rank), default=-1),
            parse_wheel_filename(file.filename)[2] if file.is_wheel else (),
        ),
        reverse=True,
    )


def is_pinned(requirement: Requirement) -> bool:
    """Return whether a requirement names one release."""
    return any(s.operator in ("==", "===") and "*" not in s.version for s in requirement.specifier)


def release_of(filename: str) -> tuple[str, Version] | None:
    """Return the project and the version in the name of a wheel or an sdist, if it is valid."""
    try:
        if filename.endswith(".whl"):
            return parse_wheel_filename(filename)[:2]
        return parse_sdist_filename(re.sub(r"\.(tgz|tar\.bz2|tar\.xz)$", ".tar.gz", filename))
    except ValueError:
        return None


def _runs_on(file: IndexFile, python: str | None) -> bool:
    try:
        return python is None or python in SpecifierSet(file.requires_python or "")
    except InvalidSpecifier:
        return True  # pip ignores a malformed Requires-Python too.
