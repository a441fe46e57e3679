"""From a request to its result: from the cache if nothing has changed, and else by the rules."""

from dataclasses import replace
from pathlib import Path

from tvmbuild.audit import locating
from tvmbuild.audit.locating import Failures
from tvmbuild.audit.policy import baseline as baselines
from tvmbuild.audit.request import Progress, Request
from tvmbuild.audit.result_cache import CachedResult
from tvmbuild.audit.results import Result
from tvmbuild.platforms.host_libraries import HostLibraries


def result_of(request: Request, progress: Progress) -> Result:
    """Return the result of a request whose `requirements`, if any, have been resolved."""
    failures, host = Failures(), HostLibraries()
    inputs = locating.inputs_of(request, failures, progress)
    cached = None if failures else CachedResult.of(request, inputs)
    if cached and (known := cached.recall(host)):
        return known
    # Importing the readers and the rules takes longer than all of a repeat audit.
    from tvmbuild.audit import run

    # First, so that the earlier wheels' symbol tables are gone before the new ones are read.
    in_baseline = Failures()
    baseline = _baseline(request, in_baseline, progress) if request.baselines else None
    result = run.judge(request, inputs, baseline, host, failures, progress)
    of_baseline = (
        replace(failure, message=f"in the baseline: {failure.message}")
        for failure in in_baseline
        if failure not in failures
    )
    result = replace(result, failures=(*failures, *of_baseline))
    if cached:
        cached.keep(result, host)
    return result


def _baseline(request: Request, failures: Failures, progress: Progress) -> baselines.Reference:
    """Return the entries of the saved files, and of an audit of the earlier wheels."""
    saved: list[baselines.Entry] = []
    wheels = []
    for source in request.baselines:
        with failures.of(source):
            if baselines.is_saved(source):
                saved += baselines.load(Path(source)).artifacts
            else:
                wheels.append(source)
    if not wheels:
        return baselines.Reference(saved, ())
    earlier = replace(request, targets=wheels, together=request.is_set, baseline=())
    earlier = replace(earlier, environment=None, installation=None, confirm=False)
    result = result_of(replace(earlier, with_snapshot=True, with_model=True), progress)
    failures += result.failures
    assert result.snapshot
    if result.model:
        for subject in result.model.subjects.values():
            with failures.of(subject.distribution.path):
                subject.distribution.require_readable()
    return baselines.Reference(saved, result.snapshot.artifacts)
