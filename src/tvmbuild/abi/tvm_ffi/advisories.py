"""Known upstream defects. Each is a TOML file with its evidence, releases and source."""

from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tvmbuild import documents
from tvmbuild.abi import members
from tvmbuild.dists.distribution import Distribution
from tvmbuild.documents import Table

FOLDER = Path(__file__).parent / "data" / "advisories"


class FileTrigger(Table, frozen=True):
    path: str
    has: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()


class Trigger(Table, frozen=True):
    """The evidence that a wheel has the defect. Every condition that is given must hold."""

    constants: tuple[str, ...] = ()
    """Strings that must all be in one binary that uses tvm-ffi."""
    file: FileTrigger | None = None
    callbacks: tuple[str, ...] = ()
    """The advisory applies where the wheel's headers and the release differ on one of these."""

    def __post_init__(self) -> None:
        if not (self.constants or self.file):
            raise ValueError("a trigger needs `constants` or `file`")


class Symptom(Table, frozen=True):
    """How a defect shows in a crash. Any one of these regular expressions or stacks is enough."""

    messages: tuple[str, ...] = ()
    """Each is searched for in every line of an error."""
    stacks: tuple[tuple[str, ...], ...] = ()
    """Functions in a native stack: the first among its innermost frames, the others further out."""

    def __post_init__(self) -> None:
        if not (self.messages or self.stacks):
            raise ValueError("a symptom needs `messages` or `stacks`")


class Advisory(Table, frozen=True):
    schema: Literal[1]
    summary: str
    source: str
    trigger: Trigger
    symptom: Symptom
    releases: str | None = None
    """A specifier for the affected tvm-ffi releases."""
    fix: str | None = None
    use: str = ""
    """For a wheel that holds a TVM, Python that meets the defect if the import alone does not."""

    def __post_init__(self) -> None:
        SpecifierSet(self.releases or "")
        if self.on_every_runtime and not self.fix:
            raise ValueError("an advisory that no tvm-ffi release avoids needs a `fix`")

    @property
    def on_every_runtime(self) -> bool:
        """Return whether the defect is the wheel's own (a `known-bug`), so that no pin helps."""
        return self.releases is None and not self.trigger.callbacks

    def covers(self, version: Version) -> bool:
        # By the base version: 0.1.12rc0 already has what 0.1.12 has.
        return SpecifierSet(self.releases or "").contains(version.base_version)


class Hit(NamedTuple):
    name: str
    advisory: Advisory
    member: str
    """The member that holds the evidence."""


@cache
def advisories() -> Mapping[str, Advisory]:
    return {path.stem: documents.load(path, Advisory) for path in sorted(FOLDER.glob("*.toml"))}


def constants() -> tuple[bytes, ...]:
    """Return the strings that the advisories look for in binaries."""
    return tuple({text.encode() for a in advisories().values() for text in a.trigger.constants})


def hits(distribution: Distribution, found: Mapping[str, Collection[bytes]]) -> Iterator[Hit]:
    """Yield the advisories that match. `found` has the `constants()` seen in each binary."""
    for name, advisory in advisories().items():
        trigger = advisory.trigger
        places = [
            member
            for member, present in found.items()
            if all(text.encode() in present for text in trigger.constants)
        ]
        if trigger.file and (places or not trigger.constants):
            places = list(_files_that_match(distribution, trigger.file))
        if places:
            yield Hit(name, advisory, places[0])


def _files_that_match(distribution: Distribution, trigger: FileTrigger) -> Iterator[str]:
    ending = trigger.path.rpartition("*")[2]

    def wanted(name: str) -> bool:
        return name.endswith(ending) and fnmatchcase(name, trigger.path)

    if trigger.path.endswith(".py"):
        files = {name: text for name, text in distribution.sources.items() if wanted(name)}
    else:
        files = members.read(distribution, wanted)
    for name, text in sorted(files.items()):
        if all(part.encode() in text for part in trigger.has) and not any(
            part.encode() in text for part in trigger.lacks
        ):
            yield name
