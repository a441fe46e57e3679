"""A cause as far as the crash itself tells it, with no finding of an audit behind it."""

import re

from packaging.specifiers import SpecifierSet

from tvmbuild.abi.tvm_ffi.advisories import Advisory, advisories
from tvmbuild.audit import fixes
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.binary.mangling import demangle
from tvmbuild.diagnose import symbols
from tvmbuild.diagnose.crashes import (
    NULL,
    Crash,
    file_name,
    in_site,
    outside_standard_library,
    top_folder,
)
from tvmbuild.diagnose.signatures import Sighting
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION

UNKNOWN = "unknown"
"""The artifact of a cause whose package the evidence does not name."""

_INNERMOST = 6
_IN_CACHE = re.compile(r"(?i)/(?:(?:[\w-]*[._-])?caches?|torch_extensions|torchinductor_\w+)/")
_QUOTES_ANOTHER = re.compile(r"following error|Original error|[Ff]ailed to import")
_RELEASE = re.compile(r"\b([A-Za-z][\w-]*[A-Za-z])(?:==| v?)(\d+\.\d+\.\d[\w.+]*\w|\d+\.\d+\.\d)")
_NO_PACKAGE = re.compile(r"(?i)(?:to|from|and|or|with|on|in|at|of|is|than|since|version)$")


def cause(sighting: Sighting, crash: Crash) -> Finding:
    signature, values = sighting.signature, sighting.values
    file, name = values.get("file", ""), values.get("name", "")
    artifact = culprit(sighting, crash)
    if advisory := advisories().get(sighting.name):
        message, detail, fix = signature.message, signature.detail, _advisory_fix(advisory)
    else:
        words = {"file": "a library", "other": "the installed one", "name": ""} | {
            key: demangle(in_site(value) or value) for key, value in values.items()
        }
        message, detail = signature.message.format_map(words), signature.detail.format_map(words)
        fix = fixes.advice(signature.fix)
    if signature.about == "symbol":
        origin = symbols.origin(name)
        detail = " ".join(filter(None, (detail, origin.explanation, _releases(sighting))))
        fix = origin.fix | fix
        if origin.is_on_machines and signature.culprit == "file":
            artifact = UNKNOWN  # The library that lacks the symbol is at fault, and is not named.
    if _is_compiled_here(file):
        detail += " The file belongs to no package: it was compiled into a cache."
        fix = fixes.advice("delete it, so that it is compiled again:", "rm", file) | fix
    return Finding(
        signature.rules[0],
        Severity.ERROR if signature.strength == "certain" else Severity.WARNING,
        artifact,
        in_site(file),
        message,
        detail,
        fix,
        key=(sighting.name, name),
        culprit=artifact,
    )


def culprit(sighting: Sighting, crash: Crash) -> str:
    """Return the folder or the file of the package at fault, or UNKNOWN."""
    signature, values = sighting.signature, sighting.values
    native = [frame for frame in crash.own_frames if frame.function != NULL and crash.is_native]
    if signature.culprit == "unknown":
        return UNKNOWN
    if signature.culprit == "earlier":
        # The constructor is the later library's, and the code that it calls is the earlier one's.
        files = (frame.file for frame in native[:_INNERMOST] if frame.is_in_library)
        binaries = [*dict.fromkeys(_package(f) for f in files if "python" not in file_name(f)[:9])]
        return binaries[0] if binaries[1:] else UNKNOWN
    if signature.culprit == "file" and (file := values.get("file")):
        return _package(file)
    python = outside_standard_library(sighting.traceback or crash.python_stack)
    if module := values.get("module"):
        # Where others raise it and the package is in no frame, it may never have been imported.
        is_running = any(top_folder(frame.file) == module for frame in python)
        return module if is_running or not (python and signature.raised_by) else UNKNOWN
    if native and crash.stack[0].function == NULL:
        return _package(native[0].file) or UNKNOWN
    if _QUOTES_ANOTHER.search(sighting.line):
        return UNKNOWN
    running = (
        *filter(None, (top_folder(frame.file) for frame in native)),
        *(top_folder(frame.file) for frame in python if frame.file.endswith(".py")),
    )
    # A frame of the user's own ends the search: the packages further out have only called it.
    return (
        next((folder for folder in running if folder not in signature.raised_by), None) or UNKNOWN
    )


def _package(path: str) -> str:
    return top_folder(path) or file_name(path)


def _is_compiled_here(path: str) -> bool:
    is_plain = path.startswith(("/", "~")) and ".." not in path
    return is_plain and not in_site(path) and bool(_IN_CACHE.search(path))


def _releases(sighting: Sighting) -> str:
    """Return a sentence on the releases that a report in prose names beside the symbol."""
    found = _RELEASE.findall(sighting.line)
    named = [f"{name} {version}" for name, version in found if not _NO_PACKAGE.match(name)]
    return f"The text names {', '.join(dict.fromkeys(named))}." if named else ""


def _advisory_fix(advisory: Advisory) -> fixes.Fix:
    if advisory.fix:
        return fixes.advice(advisory.fix)
    compat = fixes.advice(
        "install the tvm-ffi that this recommends:", "tvmbuild", "compat", ".venv"
    )
    match [*SpecifierSet(advisory.releases or "")]:
        case [bound] if bound.operator == ">=":
            return fixes.run(("pip", "install", f"{FFI_DISTRIBUTION}<{bound.version}")) | compat
    return compat
