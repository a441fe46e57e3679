"""`numpy-abi`: an extension that was built for NumPy 1, in a set that has NumPy 2."""

from collections.abc import Iterator

from tvmbuild.abi.numpy_builds import NumpyBuild, probe
from tvmbuild.audit import fixes
from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import Fix
from tvmbuild.audit.rules import reach
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.linking.packages import Node, Package

__all__ = ["check", "probe"]

_LAST_NUMPY_1 = "1.26.4"
_PYTHONS_OF_NUMPY_1 = ("cp39", "cp310", "cp311", "cp312")


def check(run: Run) -> Iterator[tuple[Subject, Finding]]:
    """Yield one finding for each package that has such extensions."""
    releases = run.graph.of_project("numpy")
    numpy = next(filter(_is_numpy_2, releases), None)
    if numpy is None:
        return
    for package, subject in run.subjects.items():
        is_judged = subject.judged or run.subjects[numpy].judged
        if is_judged and package not in releases and (old := _for_numpy_1(package)):
            yield _finding(run, package, numpy, old)


def _is_numpy_2(numpy: Package) -> bool:
    metadata = numpy.distribution.metadata
    return metadata is not None and metadata.version.major >= 2


def _for_numpy_1(package: Package) -> dict[Node, NumpyBuild]:
    builds = {n: build for n in package.libraries if (build := n.native.found(NumpyBuild))}
    # A package that ships a module once for each NumPy chooses between them on import.
    renewed = {node.module for node, build in builds.items() if build.supports_numpy_2}
    return {node: build for node, build in builds.items() if node.module not in renewed}


def _finding(
    run: Run, package: Package, numpy: Package, builds: dict[Node, NumpyBuild]
) -> tuple[Subject, Finding]:
    grades = {
        node: reach.graded(
            run.subjects[package], node, Severity.ERROR if build.is_refused else Severity.WARNING
        )
        for node, build in builds.items()
    }
    worst = max(builds, key=lambda node: (grades[node].rank, builds[node].is_refused))
    grade, is_refused = grades[worst], builds[worst].is_refused
    members = sorted({node.member for node in builds if builds[node].is_refused == is_refused})
    detail = (
        "NumPy 2 changed the layout of its dtype and its table of C functions. The import fails "
        "with 'numpy.dtype size changed' or 'compiled using NumPy 1.x'."
        if is_refused
        else "It reaches NumPy as pybind11 did before 2.12, with no check of the version. The "
        "import works, but code that reads a dtype's item size then gets wrong strides. Whether it "
        "has such code is unknown."
    )
    is_own = run.subjects[package].judged
    subject = run.subjects[package if is_own else numpy]
    return subject, subject.finding(
        "numpy-abi",
        grade.severity,
        members[0] if is_own else None,
        f"{package} has {counted(len(members), 'extension')} built for NumPy 1, beside {numpy}",
        key=("numpy 1", str(package)),
        detail=grade.explained(detail),
        fix=_fix(run, package),
        evidence=members if is_own else (),
        related=[numpy if is_own else package],
        scenario=grade.scenario,
    )


def _fix(run: Run, package: Package) -> Fix:
    """What was built for NumPy 2 also runs on NumPy 1, so going back is the surest fix."""
    fix = fixes.for_author("rebuild it with numpy>=2, Cython>=3 and pybind11>=2.12")
    if metadata := package.distribution.metadata:
        fix = fixes.run(("pip", "install", f"{metadata.name}>{metadata.version}")) | fix
    if all(map(_admits_numpy_1, run.graph.packages)):
        fix = fixes.run(("pip", "install", "numpy<2")) | fix
    return fix


def _admits_numpy_1(package: Package) -> bool:
    metadata = package.distribution.metadata
    if metadata is None:
        return True
    if metadata.name == "numpy":
        return any(tag.interpreter in _PYTHONS_OF_NUMPY_1 for tag in metadata.tags)
    # Markers on NumPy mostly choose by Python, and what they ask of newer ones does not bind here.
    lines = (line for line in metadata.requires_on("numpy") if line.marker is None)
    return all(_LAST_NUMPY_1 in line.specifier for line in lines)
