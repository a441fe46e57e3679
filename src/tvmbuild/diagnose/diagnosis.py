"""Diagnose the text of a crash, or a command that is run for the purpose."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.policy import fingerprints
from tvmbuild.audit.results import Failure
from tvmbuild.diagnose import evidence, interposition, signatures, unaudited
from tvmbuild.diagnose.causes import Explainer, Tie
from tvmbuild.diagnose.crashes import Crash, top_folder
from tvmbuild.diagnose.environments import Environment
from tvmbuild.diagnose.signatures import Sighting
from tvmbuild.diagnose.text import logs
from tvmbuild.diagnose.watch import running
from tvmbuild.diagnose.watch.link_maps import LoaderState
from tvmbuild.dists.installed import site_folders
from tvmbuild.linking import entry_points
from tvmbuild.linking.packages import Package

_MISSED = re.compile(r"^(?:Attribute|Name|Import|NotImplemented)Error|operator|custom C\+\+ ops")
"""The exceptions by which a package later misses an extension that it has failed to load."""


class ObservedLoad(NamedTuple):
    """A package's library that a watched run loaded."""

    artifact: str
    member: str
    is_global: bool
    was_unknown: bool
    """The audit could not tell its scope from the source."""


class BindingCount(NamedTuple):
    """How many symbols a watched run bound from one package to another."""

    user: str
    definer: str
    symbols: int


@dataclass(frozen=True)
class Diagnosis:
    crash: Crash
    crashed: bool
    causes: tuple[Finding, ...] = ()
    """The likeliest first. Each one's `artifact` is the package at fault."""
    symptoms: tuple[str, ...] = ()
    """The parts of the text by which a kind of crash was known."""
    status: int | None = None
    """The command's, negative for a signal. None where only text was read."""
    environment: Path | None = None
    other_errors: tuple[Finding, ...] = ()
    """The environment's errors that nothing ties to this crash."""
    failures: tuple[Failure, ...] = ()
    versions: tuple[str, ...] = ()
    """The packages that have a part in the first cause, or else in the crash."""
    python: str | None = None
    """The environment's version of Python, where its folders tell."""
    imports: tuple[str, ...] = ()
    """The modules of the first cause's packages, in the order that brings it about."""
    loads: tuple[ObservedLoad, ...] = ()
    bindings: tuple[BindingCount, ...] = ()
    remarks: tuple[str, ...] = ()


def of_text(text: str, folder: Path | None, progress: Callable[[str], None]) -> Diagnosis:
    """Explain a log, with the audit of the environment in `folder`, if any. Nothing runs."""
    crash = logs.parse(text)
    sightings = signatures.sightings(crash)
    is_known = any(sighting.signature.strength != "hint" for sighting in sightings)
    crashed = bool(crash.signal or crash.exception or crash.stack or crash.python_stack or is_known)
    environment = Environment(folder, None, progress) if folder else None
    diagnosis = _with_warnings(Diagnosis(crash, crashed), sightings, environment, None)
    if not crashed and logs.has_unreadable_part(text):
        gap = Failure("the log", "a part of the log is not text in UTF-8", logs.TEXT_REMEDY)
        return replace(diagnosis, failures=(*diagnosis.failures, gap))
    return diagnosis


def of_command(
    command: Sequence[str],
    folder: Path | None,
    outputs: tuple[int, int],
    progress: Callable[[str], None],
) -> Diagnosis:
    """Run a command and explain its failure. `outputs` are its stdout and its stderr."""
    if folder:
        site_folders.site_folders(folder)  # A wrong folder is refused before the command runs.
    run = running.watch(command, *outputs)
    candidates = []
    # Of several processes that have crashed, the first with a cause is reported.
    for crash, trace in evidence.crashes(run):
        candidates.append(_of_process(command[0], crash, trace, folder, progress))
        if candidates[-1].causes:
            break
    diagnosis = candidates[-1] if candidates[-1].causes else candidates[0]
    return replace(
        diagnosis,
        status=run.status,
        remarks=(*diagnosis.remarks, *evidence.remarks(run, diagnosis.crashed)),
        failures=(*diagnosis.failures, *evidence.gaps(run, command[0], diagnosis.crashed)),
    )


def _of_process(
    program: str,
    crash: Crash | None,
    trace: LoaderState | None,
    folder: Path | None,
    progress: Callable[[str], None],
) -> Diagnosis:
    diagnosis = Diagnosis(crash or Crash(), crashed=crash is not None)
    folder = folder or _environment_of(program, diagnosis, trace)
    scope = set(map(Path, trace.global_scope)) if trace else None
    environment = Environment(folder, scope, progress) if folder else None
    sightings = signatures.sightings(diagnosis.crash)
    diagnosis = _with_warnings(diagnosis, sightings, environment, trace)
    return _with_loads(diagnosis, environment, trace) if environment and trace else diagnosis


def _with_warnings(
    diagnosis: Diagnosis,
    sightings: Sequence[Sighting],
    environment: Environment | None,
    trace: LoaderState | None,
) -> Diagnosis:
    """Explain a crash, taking in the imports that failed with only a warning.

    One is a cause where there is no crash, or where its package then lacks something. Otherwise it
    gets a remark, since many programs run well without an optional extension.
    """
    crash = diagnosis.crash
    packages = {top_folder(frame.file) for frame in crash.python_stack} - {None}
    has_missed_something = _MISSED.search(crash.exception or "")
    firm = any(sighting.signature.strength in ("certain", "likely") for sighting in sightings)
    counting, remarks = [], []
    for warned in signatures.in_lines(dict.fromkeys(crash.warnings, ())):
        if warned.signature.strength != "certain":
            continue
        is_touched = has_missed_something and top_folder(warned.values.get("file", "")) in packages
        if not diagnosis.crashed or (is_touched and not firm):
            counting.append(warned)
        else:
            remarks.append(f"a warning also says that {unaudited.cause(warned, crash).message}")
    diagnosis = replace(diagnosis, remarks=tuple(remarks))
    return _explained(diagnosis, [*counting, *sightings], environment, trace)


def _explained(
    diagnosis: Diagnosis,
    sightings: Sequence[Sighting],
    environment: Environment | None,
    trace: LoaderState | None,
) -> Diagnosis:
    """Return the diagnosis with its causes, from the firmest kind of evidence that gives any."""
    crash = diagnosis.crash
    explainer = Explainer(crash, environment, trace) if environment else None
    ties: list[Tie] = []
    tied: list[Sighting] = []
    for sighting in sightings:
        if explainer and (own := explainer.of_sighting(sighting)):
            ties += own
            tied.append(sighting)
    standing = ("certain",) if explainer else ("certain", "likely")
    untied = [s for s in sightings if s not in tied and s.signature.strength in standing]
    observed = []
    if trace and not ties:
        observed = [*interposition.causes(crash, sightings, trace, environment)]
        untied = [sighting for sighting in untied if not (observed and sighting.signature.symbols)]
    if explainer and not (ties or untied):
        ties = explainer.of_place()
        observed = [] if ties else observed
    if not (ties or untied or observed):
        untied = [s for s in sightings if _may_stand_in(s, crash, environment)][:1]
    untied = _without_echoes(untied, tied)
    ties = [*{tie.suspect: tie for tie in reversed(ties)}.values()][::-1]
    rest = (*observed, *(unaudited.cause(sighting, crash) for sighting in untied))
    causes = [
        *(explainer.as_cause(tie) for tie in ties if explainer),
        *(_completed(finding, environment) for finding in rest),
    ]
    if not diagnosis.crashed:
        causes = [replace(cause, severity=Severity.WARNING) for cause in causes]
    symptoms = tuple(sighting.shown for sighting in (*tied, *untied))
    diagnosis = replace(diagnosis, causes=tuple(causes), symptoms=symptoms)
    return _with_audit(diagnosis, environment, ties, trace) if environment else diagnosis


def _may_stand_in(sighting: Sighting, crash: Crash, environment: Environment | None) -> bool:
    """Return whether a sign that is only suggestive may be given for want of a firmer cause."""
    if sighting.signature.strength != "suggestive":
        return False
    # A collision can raise any signal, and with no frame nothing tells it from the usual cause.
    is_bare_signal = sighting.signature.signal and not (crash.stack or crash.python_stack)
    findings = environment.findings if environment else ()
    return not (is_bare_signal and any(found.severity == Severity.ERROR for found in findings))


def _without_echoes(untied: Sequence[Sighting], tied: Sequence[Sighting]) -> list[Sighting]:
    """Return the sightings less those that name nothing, and repeat an earlier one's rule."""
    kept: list[Sighting] = []
    for sighting in untied:
        rules = {earlier.signature.rules[0] for earlier in (*tied, *kept)}
        if "name" in sighting.values or sighting.signature.rules[0] not in rules:
            kept.append(sighting)
    return kept


def _completed(finding: Finding, environment: Environment | None) -> Finding:
    """Return a finding that no audit made, with a fingerprint, and its package's release."""
    finding = replace(finding, fingerprint=fingerprints.of_policy(finding))
    match environment.installers(finding.artifact) if environment else []:
        case [package]:
            return replace(finding, artifact=package.distribution.artifact)
    return finding


def _with_audit(
    diagnosis: Diagnosis, environment: Environment, ties: Sequence[Tie], trace: LoaderState | None
) -> Diagnosis:
    tied = [tie.suspect.finding for tie in ties]
    errors = (found for found in environment.findings if found.severity == Severity.ERROR)
    in_crash = _in_order(diagnosis.crash, environment, trace)
    packages, imports = in_crash, []
    if ties:
        suspect = ties[0].suspect
        # The package that is harmed is the later one, unless the run has shown otherwise.
        packages = [*reversed(suspect.packages)]
        packages.sort(key=lambda package: in_crash.index(package) if package in in_crash else -1)
        imports = [*dict.fromkeys(map(entry_points.main_module, packages))]
    if environment.ffi and any(map(environment.uses_ffi, packages)):
        packages = [*packages, environment.ffi]
    return replace(
        diagnosis,
        causes=tuple(
            replace(cause, fix=cause.fix.for_installer(environment.installer))
            for cause in diagnosis.causes
        ),
        environment=environment.folder,
        other_errors=tuple(error for error in errors if error not in tied),
        failures=environment.failures,
        versions=tuple(dict.fromkeys(map(str, packages))),
        python=environment.python,
        imports=tuple(imports),
    )


def _in_order(crash: Crash, environment: Environment, trace: LoaderState | None) -> list[Package]:
    """Return the packages that are seen in the process, in the order of their coming."""
    loaded = filter(None, map(environment.library_at, trace.loads if trace else ()))
    frames = (frame for frame in reversed(crash.python_stack) if frame.file.endswith(".py"))
    importing = (package for frame in frames for package in environment.owners(frame))
    return [*dict.fromkeys((*(node.package for node in loaded), *importing))]


def _with_loads(diagnosis: Diagnosis, environment: Environment, trace: LoaderState) -> Diagnosis:
    doubted = {(str(node.package), node.member) for node in environment.doubted_libraries()}
    loads = tuple(
        ObservedLoad(
            node.package.distribution.artifact,
            node.member,
            path in trace.global_scope,
            (str(node.package), node.member) in doubted,
        )
        for path in trace.loads
        if (node := environment.library_at(path))
    )
    counts = Counter[tuple[str, str]]()
    for paths, names in trace.bindings.items():
        user, definer = map(environment.library_at, paths)
        if user and definer and user.package is not definer.package:
            counts[str(user.package), str(definer.package)] += len(names)
    bindings = tuple(BindingCount(*pair, count) for pair, count in counts.most_common())
    return replace(diagnosis, loads=loads, bindings=bindings)


def _environment_of(program: str, diagnosis: Diagnosis, trace: LoaderState | None) -> Path | None:
    """Return the environment that the process took most of its packages' files from."""
    crash = diagnosis.crash
    # A library that failed to load is no longer in the process, but the loader's message names it.
    named = re.findall(r"/[^\s:'\"]+", crash.exception or "")
    loaded = trace.spellings[1:] if trace else ()
    files = (*loaded, *named, *(frame.file for frame in crash.python_stack))
    folders = dict.fromkeys(Path(file).parent for file in files if file.startswith("/"))
    if sites := Counter(filter(None, map(_site_of, folders))):
        [(site, _)] = sites.most_common(1)
        return next((p for p in site.parents[2:3] if (p / "pyvenv.cfg").is_file()), site)
    python = Path(trace.spellings[0] if trace else shutil.which(program) or program)
    has_failed_import = (crash.exception or "").startswith("ImportError")
    is_untold = not trace or has_failed_import
    return python if is_untold and site_folders.is_environment(python) else None


def _site_of(folder: Path) -> Path | None:
    places: Iterable[Path] = (folder, *folder.parents)
    return next((place for place in places if any(place.glob("*.dist-info"))), None)
