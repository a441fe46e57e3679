"""Read a member again after its distribution was scanned, from a wheel or from disk."""

from collections.abc import Collection
from contextlib import AbstractContextManager

from tvmbuild.binary import Image
from tvmbuild.dists.distribution import Distribution


def read(distribution: Distribution, names: Collection[str]) -> dict[str, bytes]:
    return dict(distribution.contents.texts(names))


def image(distribution: Distribution, member: str) -> AbstractContextManager[Image]:
    return distribution.contents.image(member)
