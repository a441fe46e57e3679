"""How two releases differ in what they need of the machine and of other packages."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from tvmbuild.abi.tvm_ffi import header_match
from tvmbuild.binary.fatbin import GpuCode
from tvmbuild.compare import changes
from tvmbuild.compare.changes import Change
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution
from tvmbuild.linking.families.tvm_ffi import is_ffi_distribution
from tvmbuild.platforms import manylinux


def between(old: Distribution, new: Distribution) -> Iterator[Change]:
    before, after = _requires(old), _requires(new)
    for name in sorted(before.keys() & after.keys()):
        yield from changes.of_values("requires-dist", "Requires-Dist", before[name], after[name])
    only = (
        [own[n] for n in own if n not in other] for own, other in ((before, after), (after, before))
    )
    yield from changes.of_sets("requires-dist", "requires", *only)
    yield from changes.of_sets("needed", "needs the libraries", _needed(old), _needed(new))
    yield from changes.of_values("platform", "The tag", _tags(old), _tags(new))
    floors = _floors(old), _floors(new)
    for family in sorted(floors[0].keys() | floors[1].keys()):
        versions = (floor.get(family, "none") for floor in floors)
        yield from changes.of_values("platform", f"The oldest {family} that it runs on", *versions)
    yield from changes.of_sets("gpu", "has GPU code", _gpus(old), _gpus(new))
    if not is_ffi_distribution(new):
        yield from changes.of_values(
            "ffi-headers", "tvm-ffi's headers", _headers(old), _headers(new)
        )


def _requires(wheel: Distribution) -> dict[tuple[str, str], str]:
    if not wheel.metadata:
        return {}
    lines = defaultdict(list)
    for line in wheel.metadata.requires:
        line = type(line)(str(line))
        line.name = canonicalize_name(line.name)
        lines[line.name, str(line.marker)].append(str(line))
    return {key: " and ".join(sorted(texts)) for key, texts in lines.items()}


def _needed(wheel: Distribution) -> set[str]:
    names = {name for native in machines.fitting(wheel) for name in native.binary.needed}
    return {posixpath.basename(name) for name in names if not wheel.named(name)}


def _tags(wheel: Distribution) -> str:
    return " or ".join(sorted(map(str, machines.claimed_tags(wheel)))) or "none"


def _floors(wheel: Distribution) -> dict[str, str]:
    """Return the newest version that its binaries need of glibc, libstdc++, macOS and the like."""
    needs = defaultdict(set)
    for binary in (native.binary for native in machines.fitting(wheel)):
        for library, version in binary.versions_needed:
            family, _, number = version.rpartition("_")
            if number[:1].isdigit() and not wheel.named(library):
                needs[family].add(number)
        if binary.minimum_os:
            needs["macOS"].add(".".join(map(str, binary.minimum_os)))
    return {family: max(own, key=manylinux.numbers) for family, own in needs.items()}


def _gpus(wheel: Distribution) -> set[str]:
    found = filter(None, (native.found(GpuCode) for native in wheel.natives))
    return {f"for {code}" for gpu_code in found for fatbin in gpu_code.fatbins for code in fatbin}


def _headers(wheel: Distribution) -> str:
    uses_ffi = any(native.found(header_match.Traces) for native in wheel.natives)
    return str(header_match.of_distribution(wheel)) if uses_ffi else "none"
