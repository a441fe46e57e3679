"""Read inputs as the audit does, and refuse those of which a comparison would miss a part."""

import shlex
from collections.abc import Iterable

from tvmbuild.audit import Request, Result, audit
from tvmbuild.audit.locating import Failures
from tvmbuild.audit.reading import Reader
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.wheel.non_binaries import LIBRARY_NAME
from tvmbuild.errors import InputError


def audited(request: Request, failures: Failures) -> Result:
    """Return the audit of distributions that have been read, and add what it fails to read."""
    result = audit(request)
    failures += [failure for failure in result.failures if failure not in failures]
    return result


def intact(distributions: Iterable[Distribution], reader: Reader) -> list[Distribution]:
    """Return the distributions that were read whole. The others become the reader's failures."""
    kept = []
    for distribution in distributions:
        with reader.failures.of(distribution.path):
            _require_intact(distribution)
            kept.append(distribution)
    return kept


def _require_intact(distribution: Distribution) -> None:
    distribution.require_readable()
    path, binaries = distribution.path, {native.member for native in distribution.natives}
    # Without its libraries a wheel would look like pure Python, which suits every release.
    for defect in distribution.defects:
        unread = [
            name for name in filter(LIBRARY_NAME.search, defect.members) if name not in binaries
        ]
        if defect.fatal and unread:
            raise InputError(
                f"{path} is damaged: {defect.problem}: {unread[0]}",
                "download or build the wheel again",
            )
    if distribution.metadata is None and not (distribution.loose or distribution.installed):
        raise InputError(
            f"{path} has no usable metadata", shlex.join(["tvmbuild", "audit", str(path)])
        )
