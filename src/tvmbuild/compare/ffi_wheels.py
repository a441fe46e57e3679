"""Whether a wheel of tvm-ffi can be loaded at all, and the published wheels that depend on it."""

import re
import sys
from collections.abc import Iterable
from itertools import filterfalse
from pathlib import Path

from tvmbuild import documents
from tvmbuild.audit import Request
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.reading import Reader
from tvmbuild.compare.reading import audited, intact
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.index.files import Index
from tvmbuild.errors import InputError
from tvmbuild.linking.families.tvm_ffi import is_ffi_distribution
from tvmbuild.platforms.interpreters import Interpreter

_ON_IMPORT = re.compile(r"tvm_ffi/(?:.*/)?(?:core|(?:lib)?tvm_ffi)\.")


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
    result = audited(Request([runtime], rules={"missing-library"}), reader.failures)
    problems = [finding.message for finding in load_errors(result.findings)]
    for user in filterfalse(is_ffi_distribution, users):
        for native in machines.fitting(user):
            for name in (name for name in native.binary.needed if not user.named(name)):
                # It is loaded by its path, and then answers to its soname alone.
                found = [n.binary.soname for n in runtime.named(name) if n.binary.format == "elf"]
                if found and name not in found and _ON_IMPORT.match(f"tvm_ffi/{name}"):
                    problems.append(f"{user.artifact} needs {name}, and its soname is {found[0]}")
    if problems:
        raise InputError(
            f"{runtime.path} cannot be loaded as tvm-ffi: {problems[0]}",
            "compare it with the last release: tvmbuild diff OLD NEW",
        )


def known_dependents(runtime: Distribution, reader: Reader) -> list[Distribution]:
    """Return the newest wheel of each known dependent that has one for this tvm-ffi's platform."""
    platform = min((tag.platform for tag in machines.claimed_tags(runtime)), default="")
    arch = re.sub(r"^(\w+linux\d*|linux|macosx)(_\d+)*_", "", platform)
    system = re.sub(r"^linux", "manylinux", re.sub(r"[\d_].*", "", platform))
    python = f"3.{sys.version_info.minor}"
    interpreter = Interpreter.chosen(python, f"{system}*{arch}" if arch != platform else arch, None)
    paths = []
    with Index() as index:
        for name in documents.read_toml(Path(__file__).with_name("dependents.toml"))["projects"]:
            with reader.failures.of(name):
                if any(not file.tags.isdisjoint(interpreter.tags) for file in index.files(name)):
                    reader.progress(f"fetching {name}")
                    file = index.best_wheel(name, interpreter.tags, interpreter.python)
                    paths.append(index.download(file.url, file.filename, file.hashes))
    return intact(reader.named(paths), reader)
