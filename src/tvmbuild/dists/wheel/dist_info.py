"""The files of a `.dist-info` folder, and the ways in which a wheel can contradict them."""

import csv
import email.parser
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from email.message import Message
from itertools import islice
from math import prod
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.tags import Tag, parse_tag
from packaging.utils import BuildTag, NormalizedName, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from tvmbuild.dists.distribution import Defect, Member, Metadata
from tvmbuild.dists.wheel.limits import MAX_MEMBERS, CorruptMemberError
from tvmbuild.errors import InputError

SIGNATURES = ("RECORD.jws", "RECORD.p7s")
_STRONG = {"sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"}
_UNSAFE = re.compile(r"^[/\\]|^[A-Za-z]:|(?:^|[/\\])\.\.(?:[/\\]|$)")
_END_OF_FIELDS = re.compile(rb"\n\r?\n")
_MAX_ROWS = 2 * MAX_MEMBERS
"""An installed RECORD lists bytecode too."""
_MAX_FIELD_LINES = 100_000
_MAX_TAGS = 10_000


class Recorded(NamedTuple):
    digest: str
    size: str

    @property
    def algorithm(self) -> str:
        """Return the name of the hash algorithm with which to check the member."""
        name = self.digest.partition("=")[0]
        return name if name in _STRONG else "sha256"


class DistInfo(NamedTuple):
    """What a wheel's `.dist-info` folder says, and what is wrong with the files in it."""

    folder: str
    metadata: Metadata | None
    record: dict[str, Recorded] | None
    defects: list[Defect]

    def all_defects(
        self, names: Sequence[str], members: Mapping[str, Member]
    ) -> tuple[Defect, ...]:
        """Return its own defects and those of the wheel. `members` are the readable `names`."""
        found = [*self.defects, *member_defects(names)]
        if self.record is not None:
            found += record_defects(self.folder, self.record, names, members)
        return tuple(found)


def read(wheel: Path, names: Sequence[str], read_member: Callable[[str], bytes]) -> DistInfo:
    """Return the `.dist-info` of a wheel with members of these names."""
    if not (found := folders(names)):
        raise InputError(f"{wheel} is a zip archive but not a wheel: it has no .dist-info folder")
    folder = found[0]
    if found[1:]:
        several = Defect(("folders",), "there is more than one .dist-info folder", tuple(found))
        return DistInfo(folder, None, None, [several])
    defects: list[Defect] = []

    def required(name: str) -> bytes | None:
        member = f"{folder}/{name}"
        try:
            if member in names:
                return read_member(member)
            key, problem = ("required", name), f"the required {name} file is missing"
            defects.append(Defect(key, problem, (member,)))
        except CorruptMemberError as error:
            problem = f"{name} cannot be read: {error}"
            defects.append(Defect(("corrupt", name, str(error)), problem, (member,)))
        return None

    metadata = record = None
    wheel_file = required("WHEEL")
    if (content := required("METADATA")) is not None:
        metadata, in_metadata = parse_metadata(content, wheel_file)
        defects += in_metadata
    if metadata:
        defects += name_defects(wheel.name, folder, metadata)
    if (content := required("RECORD")) is not None:
        try:
            record = parse_record(content)
        except ValueError as error:
            problem = f"RECORD cannot be parsed: {error}"
            defects.append(Defect(("record", str(error)), problem, (f"{folder}/RECORD",)))
    return DistInfo(folder, metadata, record, defects)


def folders(names: Iterable[str]) -> list[str]:
    """Return the top-level `.dist-info` folders. Deeper ones belong to vendored packages."""
    tops = {name.partition("/")[0] for name in names if "/" in name}
    return sorted(top for top in tops if top.endswith(".dist-info"))


def is_unsafe(name: str) -> bool:
    """Return whether unpacking a member of this name would write outside the chosen folder."""
    return bool(_UNSAFE.search(name))


def parse_record(content: bytes) -> dict[str, Recorded]:
    """Return RECORD's rows by member name. Raises ValueError if it cannot be parsed."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    try:
        rows = list(islice(filter(None, csv.reader(_short(lines))), _MAX_ROWS + 1))
    except csv.Error as error:
        raise ValueError(str(error)) from None
    if len(rows) > _MAX_ROWS:
        raise ValueError(f"it is over the limit of {_MAX_ROWS:,} rows")
    if any(len(row) != 3 for row in rows):
        raise ValueError("a row does not have three fields")
    return {name: Recorded(digest.rstrip("="), size) for name, digest, size in rows}


def _short(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        if len(line) > 1 << 17:
            raise ValueError("a row is longer than any member's name")
        yield line


def _headers(content: bytes) -> Message:
    """Return a metadata file's fields, without its description. Raises ValueError if too long."""
    head = content[: blank.end()] if (blank := _END_OF_FIELDS.search(content)) else content
    if max(head.count(b"\n"), head.count(b"\r")) > _MAX_FIELD_LINES:
        raise ValueError(f"its fields are over the limit of {_MAX_FIELD_LINES:,} lines")
    return email.parser.HeaderParser().parsestr(head.decode("utf-8-sig", "replace"))


def _tags(line: str, room: int) -> frozenset[Tag]:
    # `a.b-c.d-e.f` stands for every combination, so a short line can stand for billions.
    if prod(part.count(".") + 1 for part in line.split("-", 2)) > room:
        raise ValueError("too many tags")
    return parse_tag(line.strip())


def parse_metadata(metadata: bytes, wheel: bytes | None) -> tuple[Metadata | None, list[Defect]]:
    try:
        fields, wheel_fields = _headers(metadata), _headers(wheel or b"")
    except ValueError as error:
        return None, [Defect(("fields", str(error)), f"METADATA or WHEEL cannot be read: {error}")]
    name, version = fields.get("Name", "").strip(), fields.get("Version", "").strip()
    if not name or not version:
        return None, [Defect(("nameless",), "METADATA has no Name or no Version")]
    defects, requires = [], []
    for line in fields.get_all("Requires-Dist", []):
        try:
            requires.append(Requirement(" ".join(line.split())))
        except (ValueError, RecursionError):
            defects.append(
                Defect(("requirement", line), f"METADATA has an invalid Requires-Dist: {line}")
            )
    tags: set[Tag] = set()
    if wheel is not None:
        if not wheel_fields.get("Wheel-Version", "").strip().startswith("1."):
            defects.append(Defect(("wheel-version",), "WHEEL does not declare Wheel-Version 1.x"))
        for line in wheel_fields.get_all("Tag", []):
            try:
                tags |= _tags(line, _MAX_TAGS - len(tags))
            except ValueError:
                defects.append(
                    Defect(("tag", line), f"WHEEL has an invalid Tag: {line}", fatal=False)
                )
    try:
        parsed = Metadata(canonicalize_name(name), Version(version), (*requires,), frozenset(tags))
    except ValueError:  # not always InvalidVersion: a number can be too long for `int`
        return None, [
            *defects,
            Defect(("version", version), f"METADATA has an invalid Version: {version}"),
        ]
    return parsed, defects


def parse_filename(name: str) -> tuple[NormalizedName, Version, BuildTag, frozenset[Tag]] | None:
    """Parse a wheel's file name, in any case or with a browser's ` (1)`; None if it is invalid."""
    try:
        return parse_wheel_filename(re.sub(r" ?\(\d+\)", "", name).lower())
    except ValueError:
        return None


def name_defects(filename: str, folder: str, metadata: Metadata) -> Iterator[Defect]:
    """Yield a defect wherever the file name or the `.dist-info` name contradicts METADATA."""
    release = f"{metadata.name} {metadata.version}"
    project, _, version = folder.removesuffix(".dist-info").rpartition("-")
    is_other = canonicalize_name(project) != metadata.name
    if is_other or not _same_version(version, metadata.version):
        problem = f"METADATA describes {release}, but its folder is {folder}"
        yield Defect(("folder-name", release, folder), problem, fatal=is_other)
    if not (parsed := parse_filename(filename)):
        return
    name, named, _, tags = parsed
    if (name, named.public) != (metadata.name, metadata.version.public):
        yield Defect(
            ("file-name", release, f"{name} {named}"),
            f"METADATA describes {release}, but the file is named for {name} {named}",
        )
    if metadata.tags and tags.isdisjoint(metadata.tags):
        declared = ", ".join(sorted(map(str, metadata.tags)))
        yield Defect(
            ("file-tags", declared),
            f"WHEEL declares {declared}, but the file name does not",
            fatal=False,
        )


def _same_version(text: str, version: Version) -> bool:
    try:
        return Version(text.replace("_", "+", 1)).public == version.public
    except ValueError:
        return False


def member_defects(names: Sequence[str]) -> Iterator[Defect]:
    if unsafe := tuple(filter(is_unsafe, names)):
        yield Defect(("unsafe",), "members would be unpacked outside the install folder", unsafe)
    if repeated := tuple(name for name, count in Counter(names).items() if count > 1):
        yield Defect(("repeated",), "members appear more than once", repeated)


def record_defects(
    folder: str,
    record: Mapping[str, Recorded],
    names: Sequence[str],
    members: Mapping[str, Member],
) -> Iterator[Defect]:
    """Yield the differences between RECORD and the wheel. `members` are the readable `names`."""
    exempt = {f"{folder}/{name}" for name in ("RECORD", *SIGNATURES)}
    present = set(names)
    unlisted = [name for name in names if name not in record and name not in exempt]
    absent = [name for name in record if name not in present and not name.endswith("/")]
    unhashed, altered, resized = [], [], []
    for name, entry in record.items():
        if name in exempt or name not in members:
            continue
        if entry.digest.partition("=")[0] not in _STRONG:
            unhashed.append(name)
        elif entry.digest != members[name].digest:
            altered.append(name)
        elif entry.size not in ("", str(members[name].size)):
            resized.append(name)
    for kind, problem, culprits in (
        ("altered", "members do not match their hash in RECORD", altered),
        ("resized", "members do not match their size in RECORD", resized),
        ("unlisted", "members are missing from RECORD", unlisted),
        ("absent", "RECORD lists members that the wheel lacks", absent),
        ("unhashed", "RECORD gives members no hash, or one weaker than sha256", unhashed),
    ):
        if culprits:
            yield Defect((kind,), problem, tuple(culprits))
