"""`not-audited`: a package that an install would build from source, and that could not be read."""

import json
from pathlib import Path

from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.fixes import advice
from tvmbuild.audit.results import FromSource
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.dists.distribution import Distribution
from tvmbuild.linking.packages import Package


def findings(run: Run) -> dict[Subject, list[Finding]]:
    """Return an empty subject for each package from source. Plain Python has no finding."""
    sources = run.installation.from_source if run.installation else ()
    accepted = run.policy.accepted_unread
    unread = {source.name for source in sources if source.doubt and not source.is_own}
    line = f"accept-unread = {json.dumps(sorted(accepted | unread))}"
    where = run.policy.path or "tvmbuild.toml, after `schema = 1`"
    by_env = advice("install it, and then run", "tvmbuild", "audit", "--env", ".venv")
    found: dict[Subject, list[Finding]] = {}
    for source in sources:
        subject = Subject(run, Package(Distribution(Path(source.name), None, ())))
        found[subject] = []
        if source.doubt:
            severity = Severity.NOTE if source.name in accepted else _severity(source)
            accept = advice(f"to accept it unread, put the line `{line}` in {where}")
            finding = subject.finding(
                "not-audited",
                severity,
                None,
                f"{source.name} was not read: {source.doubt}",
                detail="Building it would run its code. The verdict leaves out its binaries, and "
                "any dependency that only a build would tell.",
                fix=accept | by_env if severity == Severity.ERROR else by_env,
            )
            found[subject].append(finding)
    return found


def _severity(source: FromSource) -> Severity:
    if not source.is_own:
        return Severity.ERROR
    return Severity.WARNING if source.hides_requirements else Severity.NOTE
