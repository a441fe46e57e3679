"""Judge wheels, binaries and installs without running them. `audit` is the only way in."""

from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.request import Progress, Request
from tvmbuild.audit.results import Artifact, Failure, Result

__all__ = ["Artifact", "Failure", "Finding", "Request", "Result", "Severity", "audit"]


def audit(request: Request, progress: Progress = lambda _: None) -> Result:
    """Return the findings. What cannot be read is among the `failures`, and the rest is judged."""
    if request.requirements:
        from tvmbuild.audit import installs

        with installs.auditor(request, progress) as auditor:
            return auditor.result()
    from tvmbuild.audit import installers
    from tvmbuild.audit.pipeline import result_of

    result = result_of(request, progress)
    if request.environment:
        return installers.worded(result, installers.of_environment(result, request.environment))
    return result
