"""Members that the one pass over a distribution does not keep, such as its headers."""

from collections.abc import Callable

from tvmbuild.dists.archive import Archive, CorruptMemberError
from tvmbuild.dists.distribution import Distribution, installed_path
from tvmbuild.errors import InputError


def read(distribution: Distribution, wanted: Callable[[str], object]) -> dict[str, bytes]:
    """The members whose installed path is wanted, by that path."""
    names = {name for name in distribution.members if wanted(installed_path(name))}
    if not names:
        return {}
    found = {}
    with Archive(distribution.path) as archive:
        for entry in archive.entries:
            if entry.filename in names:
                try:
                    found[installed_path(entry.filename)] = archive.read(entry)
                except CorruptMemberError as error:
                    raise InputError(
                        f"cannot read {entry.filename} in {distribution.path}: {error}"
                    ) from None
    return found
