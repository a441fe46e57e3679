"""Find which version of libstdc++ supplies each name that libtvm_ffi exports by accident."""

import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tvmbuild.binary import Binary
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.machines import claimed_tags
from tvmbuild.dists.scanning import read_loose
from tvmbuild.errors import UsageError
from tvmbuild.linking.families.tvm_ffi import is_ffi
from tvmbuild.platforms import manylinux

_LIBRARY = "libstdc++.so.6"


def missing_on_old_systems(
    builds: Sequence[tuple[Distribution, Binary]], compiler: Path
) -> dict[str, str | None]:
    """Return the names that these builds of libtvm_ffi leak, each with its first version in the
    compiler's libstdc++, or None. Names that all the newest build's systems have are left out.
    """
    known = _first_versions(compiler)
    linux = [(wheel, binary) for wheel, binary in builds if binary.format == "elf"]
    oldest = max((manylinux.oldest_glibc(claimed_tags(wheel)) for wheel, _ in linux), default=0)
    return {
        name: known.get(name)
        for _, binary in linux
        for name in (symbol.name for symbol in binary.exports)
        if not is_ffi(name)
        if not (name in known and manylinux.has_libstdcxx(known[name], oldest, binary.arch))
    }


@cache
def _first_versions(compiler: Path) -> dict[str, str]:
    try:
        done = subprocess.run(
            [compiler, f"-print-file-name={_LIBRARY}"], capture_output=True, text=True, check=False
        )
    except OSError as error:
        raise UsageError(f"cannot run {compiler}: {error.strerror}") from None
    path = Path(done.stdout.strip())
    if not (path.is_absolute() and path.is_file()):
        raise UsageError(
            f"{compiler} finds no {_LIBRARY}", "name a clang++ for Linux, with a recent libstdc++"
        )
    versioned = [
        (s.name, s.version) for s in read_loose(path).natives[0].binary.exports if s.version
    ]
    return dict(sorted(versioned, key=lambda pair: manylinux.numbers(pair[1]), reverse=True))
