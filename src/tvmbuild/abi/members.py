"""Members that the one pass over a distribution does not keep, such as its headers."""

from collections.abc import Callable

from tvmbuild.dists import contents
from tvmbuild.dists.distribution import Distribution, installed_path


def read(distribution: Distribution, wanted: Callable[[str], object]) -> dict[str, bytes]:
    """The members whose installed path is wanted, by that path."""
    names = {name for name in distribution.members if wanted(installed_path(name))}
    if not names:
        return {}
    found = contents.read(distribution, names)
    return {installed_path(name): content for name, content in found.items()}
