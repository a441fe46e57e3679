"""Read inputs as the audit does, and refuse those of which a comparison would miss a part."""

import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from tvmbuild import documents
from tvmbuild.audit import Request, Result, audit
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.locating import Failures
from tvmbuild.audit.reading import Reader
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.index.files import Index
from tvmbuild.dists.wheel.non_binaries import LIBRARY_NAME
from tvmbuild.errors import InputError
from tvmbuild.linking.families.tvm_ffi import is_ffi_distribution
from tvmbuild.platforms.interpreters import Interpreter

_ON_IMPORT = re.compile(r"tvm_ffi/(?:.*/)?(?:core|(?:lib)?tvm_ffi)\.")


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
        for member in filter(LIBRARY_NAME.search, defect.members if defect.fatal else ()):
            if member not in binaries:
                raise InputError(
                    f"{path} is damaged: {defect.problem}: {member}",
                    "download or build the wheel again",
                )
    if distribution.metadata is None and not (distribution.loose or distribution.installed):
        raise InputError(
            f"{path} has no usable metadata", shlex.join(["tvmbuild", "audit", str(path)])
        )


def load_errors(findings: Iterable[Finding]) -> list[Finding]:
    """Return a tvm-ffi wheel's findings that stop its import. Its record says nothing of that."""
    return [
        finding
        for finding in findings
        if finding.severity == Severity.ERROR and finding.rule == "missing-library"
        if any(map(_ON_IMPORT.match, (finding.member or "", *finding.evidence)))
    ]


def require_loadable(runtime: Distribution, users: Iterable[Distribution], reader: Reader) -> None:
    """Refuse a tvm-ffi wheel that would get verdicts although its users could not load it."""
    problems = [
        finding.message
        for finding in load_errors(audited(Request([runtime]), reader.failures).findings)
    ]
    for user in (one for one in users if not is_ffi_distribution(one)):
        for native in machines.fitting(user):
            for name in (name for name in native.binary.needed if not user.named(name)):
                # It is loaded by its path, and then answers to its soname alone.
                found = [n.binary.soname for n in runtime.named(name) if n.binary.format == "elf"]
                if found and name not in found and _ON_IMPORT.match(f"tvm_ffi/{name}"):
                    problems.append(f"{user.artifact} needs {name}, and its soname is {found[0]}")
    for problem in problems:
        raise InputError(
            f"{runtime.path} cannot be loaded as tvm-ffi: {problem}",
            "compare it with the last release: tvmbuild diff OLD NEW",
        )


def _known_projects() -> list[str]:
    """Return the published projects that link libtvm_ffi."""
    names: list[str] = documents.read_toml(Path(__file__).with_name("dependents.toml"))["projects"]
    return names


def known_dependents(runtime: Distribution, reader: Reader) -> list[Distribution]:
    """Return the newest wheel of each known dependent that has one for this tvm-ffi's platform."""
    platform = min((tag.platform for tag in machines.claimed_tags(runtime)), default="")
    arch = re.sub(r"^(\w+linux\d*|linux|macosx)(_\d+)*_", "", platform)
    system = re.sub(r"^linux", "manylinux", re.sub(r"[\d_].*", "", platform))
    python = f"3.{sys.version_info.minor}"
    interpreter = Interpreter.chosen(python, f"{system}*{arch}" if arch != platform else arch, None)
    paths = []
    with Index() as index:
        for name in _known_projects():
            with reader.failures.of(name):
                if any(not file.tags.isdisjoint(interpreter.tags) for file in index.files(name)):
                    reader.progress(f"fetching {name}")
                    file = index.best_wheel(name, interpreter.tags, interpreter.python)
                    paths.append(index.download(file.url, file.filename, file.hashes))
    return intact(reader.named(paths), reader)
