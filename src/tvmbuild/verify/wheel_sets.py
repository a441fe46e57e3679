"""The wheels to verify, and which of them install together."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tvmbuild.dists.wheel import provenance_files
from tvmbuild.dists.wheel.folders import wheels_in
from tvmbuild.dists.wheel.provenance import TestCommand
from tvmbuild.dists.wheel.reader import read_wheel
from tvmbuild.errors import InputError
from tvmbuild.platforms.targets import Target
from tvmbuild.running.wheels import Importables

ARCHIVES = "tvm-deploy-*.tar.gz"


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: str
    contents: Importables
    together: tuple[tuple[str, ...], ...]
    test: TestCommand | None = None

    @property
    def modules(self) -> frozenset[str]:
        """What to import in order to load it."""
        return frozenset(self.contents.packages)

    @property
    def test_name(self) -> str:
        return f"{self.name}-test"

    @property
    def test_requires(self) -> tuple[str, ...]:
        return self.test.requires if self.test else ()


def collect(paths: Sequence[Path]) -> list[Wheel]:
    wheels: dict[str, Wheel] = {}
    for wheel in map(read, _files(paths)):
        if (other := wheels.setdefault(wheel.name, wheel)).path != wheel.path:
            raise InputError(
                f"{other.path.name} and {wheel.path.name} cannot both be installed",
                "name the wheels to verify, one for each project",
            )
    return list(wheels.values())


def without_archives(paths: Sequence[Path]) -> list[Path]:
    """Return the paths without deploy archives, and without folders that hold only those."""

    def is_archive(path: Path) -> bool:
        if path.is_dir():
            return any(path.glob(ARCHIVES)) and not wheels_in(path)
        return path.match(ARCHIVES) and path.exists()

    return [path for path in paths if not is_archive(path)]


def python_for(paths: Sequence[Path], target: Target) -> str:
    """Return the first of the target's Pythons that can install every wheel."""
    try:
        files = _files(without_archives(paths))
        tags = {path.name: parse_wheel_filename(path.name)[3] for path in files}
    except InvalidWheelFilename as error:
        raise InputError(str(error), "an installer needs the wheel's original name") from None
    unfit: list[str] = []
    for python in target.python:
        supported = set(replace(target, python=(python,)).tags())
        if not (unfit := [name for name in tags if not tags[name] & supported]):
            return python
    raise InputError(
        f"{unfit[0]} is not for the target: {target.arch}, Python {' or '.join(target.python)}"
    )


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if not (wheels := wheels_in(path) if path.is_dir() else [path]):
            raise InputError(f"there are no wheels in {path}")
        yield from wheels


def groups(wheels: Sequence[Wheel]) -> list[list[Wheel]]:
    """Return the sets that install together, by their stack. Any other wheel joins every set."""
    declared = sorted({group for wheel in wheels for group in wheel.together})
    mentioned = {name for group in declared for name in group}
    found = [
        [wheel for wheel in wheels if wheel.name in group or wheel.name not in mentioned]
        for group in declared or [()]
    ]
    largest: list[list[Wheel]] = []
    for group in sorted(found, key=len, reverse=True):
        if not any(set(group) <= set(other) for other in largest):
            largest.append(group)
    return largest


def read(path: Path) -> Wheel:
    distribution = read_wheel(path)
    if distribution.metadata is None:
        raise InputError(
            f"{path} has no usable metadata", shlex.join(["tvmbuild", "audit", str(path)])
        )
    record = provenance_files.read(path)
    return Wheel(
        path.absolute(),
        distribution.metadata.name,
        Importables.of(distribution),
        record.together if record else (),
        record.test if record else None,
    )
