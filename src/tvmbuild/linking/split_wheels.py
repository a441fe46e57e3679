"""Distributions that are parts of one release, such as PySide6_Essentials and PySide6_Addons."""

from packaging.specifiers import SpecifierSet

from tvmbuild.linking.packages import Package


def are_one_release(first: Package, second: Package) -> bool:
    """Return whether the two have one version, and one of them requires exactly that of the other.

    Such wheels were built together, and their libraries are meant to share definitions.
    """
    return first is second or _pins(first, second) or _pins(second, first)


def _pins(package: Package, other: Package) -> bool:
    ours, theirs = package.distribution.metadata, other.distribution.metadata
    if ours is None or theirs is None or ours.version != theirs.version:
        return False
    exactly = SpecifierSet(f"=={theirs.version.public}")
    return any(line.specifier == exactly for line in ours.requires_on(theirs.name))
