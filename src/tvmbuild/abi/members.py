"""Read the members, such as headers, that were not kept when a distribution was scanned."""

from collections.abc import Callable

from tvmbuild.dists.distribution import Distribution, installed_path


def read(distribution: Distribution, wanted: Callable[[str], object]) -> dict[str, bytes]:
    """Return the contents of the members whose installed path is `wanted`, by that path."""
    names = {name for name in distribution.members if wanted(installed_path(name))}
    if not names:
        return {}
    found = distribution.contents.texts(names)
    return {installed_path(name): content for name, content in found.items()}
