"""A library, executable, object or static archive that is in no wheel."""

import mmap
from collections.abc import Sequence
from pathlib import Path

from tvmbuild.binary import MalformedError
from tvmbuild.dists.distribution import Distribution, Probe, read_natives
from tvmbuild.errors import InputError


def read_loose(path: Path, probes: Sequence[Probe] = ()) -> Distribution:
    try:
        if not path.stat().st_size:
            raise InputError(f"cannot read {path}: the file is empty")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            natives = read_natives(path.name, image, probes)
    except MalformedError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not natives:
        raise InputError(f"cannot read {path}: the archive holds no ELF or Mach-O object")
    return Distribution(path=path, metadata=None, natives=natives, loose=True)
