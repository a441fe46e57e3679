"""What stays the same about an artifact and its findings from one release to the next.

Baselines and fingerprints are stored by users, so a change here makes their old findings new.
"""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tvmbuild import documents
from tvmbuild.audit.findings import Finding
from tvmbuild.dists.distribution import Distribution

_VOLATILE = re.compile(
    r"""-(?:[0-9a-f]{8}|[0-9a-f]{32})(?=[.-])           # auditwheel's and delvewheel's hashes
    | \.(?:abi3|(?:cpython-|cp|pypy)\d[\w-]{0,64})(?=\.(?:so|pyd))  # an extension's Python
    | -[^-/\s]{1,128}(?=\.(?:data|dist-info)/)          # the wheel's version
    """,
    re.VERBOSE,
)
_LIBRARY_VERSION = re.compile(r"(?<=\.so)(?:\.\d+){1,4}$|(?:\.\d+){1,4}(?=\.dylib$)")
_PLATFORM_VERSION = re.compile(r"^(?:many)?(linux)(?:\d+|_\d+_\d+)?|^([a-z]+)(?:_\d+){1,2}(?=_)")
_INCIDENTAL = re.compile(r"(?<!\S)\d[\d,]*(?!\S)|s(?=[\s,:]|$)")


class Series(NamedTuple):
    """What the successive releases of one wheel have in common."""

    package: str
    platform: str
    """Without the system's version: `linux_x86_64`, `macosx_arm64`."""
    abi: str


class Part(NamedTuple):
    """The smallest piece of a finding that can be ignored, or be known to a baseline."""

    member: str | None
    name: str | None


def series_of(distribution: Distribution) -> Series:
    metadata = distribution.metadata
    if metadata is None:
        kinds = (f"{n.binary.format}_{n.binary.arch}" for n in distribution.natives)
        return Series(stable_member(distribution.artifact), _joined(kinds), "none")
    platforms = (_PLATFORM_VERSION.sub(r"\1\2", tag.platform) for tag in metadata.tags)
    return Series(metadata.name, _joined(platforms), _joined(tag.abi for tag in metadata.tags))


def stable_name(name: str) -> str:
    return _VOLATILE.sub("", name) if "." in name else name


def stable_member(member: str) -> str:
    return _LIBRARY_VERSION.sub("", stable_name(member))


def lists_members(finding: Finding) -> bool:
    """Return whether a finding's evidence lists members, and not names within one member."""
    return finding.member in finding.evidence or finding.rule == "wheel-integrity"


def parts(finding: Finding) -> list[Part]:
    """Return a part for each item of the evidence, in the same order, or one for the whole."""
    if not finding.evidence:
        return [Part(finding.member, None)]
    if lists_members(finding):
        return [Part(member, None) for member in finding.evidence]
    return [Part(finding.member, name) for name in finding.evidence]


def spellings(run: Iterable[Distribution]) -> list[tuple[str, str]]:
    """Return each way in which a key can name one of these distributions, with its bare name."""
    return [
        (spelling, metadata.name)
        for wheel in run
        if (metadata := wheel.metadata)
        for spelling in (wheel.artifact, f"{metadata.name} {metadata.version}")
    ]


def cause(finding: Finding, run: Iterable[tuple[str, str]] = ()) -> str:
    """Return a digest of a finding's key, less the hashes and versions of each release."""
    text = _words(finding).replace(finding.member or "", "")
    for spelling, name in run:
        text = text.replace(spelling, name)
    # Numbers and plurals are dropped, as they were when the released hashes were made.
    text = _INCIDENTAL.sub("", stable_name(text).replace(" have ", " has "))
    return _digest(*re.findall(r"[\w.+-]+", text))[:16]


def of_policy(finding: Finding) -> str:
    """Return the fingerprint of a finding on the policy itself, which has no artifact."""
    return fingerprint(Series("", "", ""), finding, _words(finding))


def fingerprint(series: Series, finding: Finding, cause: str) -> str:
    return _digest(*series, finding.rule, stable_member(finding.member or ""), cause)[:32]


def _words(finding: Finding) -> str:
    kind, *values = finding.key or ("",)
    released = _released_keys().get(finding.rule, {}).get(kind)
    return str(released.format(*values)) if released else " ".join(finding.key)


@cache
def _released_keys() -> dict[str, Any]:
    return documents.read_toml(Path(__file__).with_name("released_keys.toml"))


def _joined(words: Iterable[str]) -> str:
    return ".".join(sorted(set(words)))


def _digest(*words: str) -> str:
    # A name from a binary need not be valid Unicode.
    return documents.digest(*map(ascii, words))
