"""Find the provenance record in a wheel or a deploy archive, without reading the rest of it."""

from pathlib import Path

from tvmbuild.dists import unpacking
from tvmbuild.dists.wheel import dist_info
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.dists.wheel.provenance import RECORD_NAME, Provenance, decode
from tvmbuild.dists.wheel.reader import read_member


def read(wheel: Path) -> Provenance | None:
    """Return a wheel's provenance record, or None if tvmbuild did not build the wheel."""
    with Archive(wheel) as archive:
        names = {entry.filename for entry in archive.entries}
    for folder in dist_info.folders(names):
        if (member := f"{folder}/{RECORD_NAME}") in names:
            return decode(read_member(wheel, member), f"the provenance record of {wheel.name}")
    return None


def of_deploy_archive(archive: Path) -> Provenance | None:
    """Return the record at the top of a deploy archive, or None if it has none."""
    content = unpacking.top_level_file(archive, RECORD_NAME)
    return None if content is None else decode(content, f"the provenance record of {archive.name}")
