"""Hold the audit of one install against what the install really does."""

import ast
import re
from dataclasses import dataclass

from tests.auditing import audit
from tests.corpus import loads
from tests.corpus.cases import Case, Failure
from tests.corpus.environments import environment_of
from tvmbuild.audit.findings import Severity
from tvmbuild.report.json import document

NATIVE_DISTRIBUTIONS_PER_WARNING = 25

_BADLY_WRITTEN = re.compile(r"(?m)^(SyntaxError|NameError|ModuleNotFoundError)\b.*\s*\Z")


@dataclass(frozen=True)
class Claim:
    """An error or a warning, and whether a run bears it out."""

    finding: dict
    is_true: bool | None
    """None if it has no `reproduce`, and names the cause of no known failure."""

    @property
    def severity(self):
        return self.finding["severity"]

    def __str__(self):
        truth = {True: "true", False: "false", None: "untried"}[self.is_true]
        return "{} {severity} {rule} in {artifact}: {message}".format(truth, **self.finding)


@dataclass(frozen=True)
class Verdict:
    case: Case
    native: list[str]
    """The names of the distributions that hold a binary."""
    surprises: list[str]
    """The statements of the header that did not do as it says."""
    claims: list[Claim]
    failures: dict[Failure, str | None]
    """Each failure that this machine has, with the worst severity at which its cause is named."""
    disagreements: list[loads.Disagreement]

    def claims_of(self, severity):
        return [claim for claim in self.claims if claim.severity == severity]

    @property
    def foretold(self):
        return {key: found for key, found in self.failures.items() if key.foretold == "yes"}


def verdict_on(case):
    """Return the verdict. Raises Unavailable if the case cannot be installed here."""
    environment = environment_of(case)
    failures = [failure for failure in case.failures if failure.applies_here]
    runs, surprises = [], []
    if case.works:
        runs.append(run := environment.run(case.works))
        if run.status:
            surprises.append(f"`{case.works}` fails:\n{run.output}")
    for failure in failures:
        runs.append(run := environment.run(failure.fails))
        if not run.status or failure.symptom not in run.output:
            surprises.append(f"`{failure.fails}` shows no {failure.symptom}:\n{run.output}")

    result = audit(environment=environment.folder, with_model=True)
    graph = result.whole_model().graph
    findings = document(result, fail_on=Severity.ERROR, verbose=True)["findings"]
    return Verdict(
        case,
        [artifact.package for artifact in result.artifacts if artifact.binaries],
        surprises,
        [
            Claim(finding, _is_true(finding, failures, environment))
            for finding in findings
            if finding["severity"] != "note"
        ],
        {failure: _worst_severity(failure, findings) for failure in failures},
        loads.disagreements(graph, runs),
    )


def _is_true(finding, failures, environment):
    named = [failure for failure in failures if _names_cause(finding, failure)]
    statement = finding.get("reproduce")
    if not statement:
        return True if named else None
    run = environment.run(statement)
    if run.status:
        is_sound = not run.timed_out and not _BADLY_WRITTEN.search(run.output)
        return is_sound and _each_import_works_alone(statement, environment)
    # The imports may only set the failure up, and leave it to a call that no audit can know.
    return any(_imported(statement) == _imported(failure.fails, statement) for failure in named)


def _each_import_works_alone(statement, environment):
    """The control of a statement that blames one module for the failure of another."""
    match ast.parse(statement).body:
        case [ast.Import([_, _, *_] as modules)]:
            return not any(environment.run(f"import {module.name}").status for module in modules)
    return True


def _imported(statement, also_in=None):
    """Return the top-level modules that a statement imports, in order.

    With `also_in`, return only those that this other statement imports too.
    """
    names = []
    for node in ast.parse(statement).body:
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.append(node.module)
    modules = dict.fromkeys(name.partition(".")[0] for name in names)
    return [module for module in modules if also_in is None or module in _imported(also_in)]


def _worst_severity(failure, findings):
    found = (finding["severity"] for finding in findings if _names_cause(finding, failure))
    return max(found, key=lambda severity: Severity(severity).rank, default=None)


def _names_cause(finding, failure):
    parts = [finding[key] or "" for key in ("artifact", "member", "message", "detail")]
    text = " ".join([*parts, *finding["related"], *finding["examples"]]).lower()
    return all(word in text for word in failure.names.lower().split())
