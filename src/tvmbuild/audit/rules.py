"""Every rule. Each has a page in `explanations/`, which `tvmbuild explain` prints."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import resources

from tvmbuild.abi import fingerprints
from tvmbuild.audit import ffi, integrity, libraries, llvm, runtimes
from tvmbuild.audit.findings import Finding
from tvmbuild.audit.subject import Subject
from tvmbuild.dists.distribution import Probe
from tvmbuild.errors import UsageError


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    check: Callable[[Subject], Iterable[Finding]]

    @property
    def explanation(self) -> str:
        return (
            resources.files(__package__).joinpath(f"explanations/{self.name}.md").read_text("utf-8")
        )


RULES = {
    rule.name: rule
    for rule in (
        Rule("llvm-export", "a binary exports symbols that LLVM or MLIR owns", llvm.exports),
        Rule("llvm-dynamic", "a binary needs a shared LLVM", llvm.dynamic),
        Rule("runtime-export", "a binary re-exports a static runtime library", runtimes.exports),
        Rule("missing-library", "the loader will not find a needed library", libraries.missing),
        Rule("ffi-range", "Requires-Dist admits a tvm-ffi that breaks it", ffi.admitted_range),
        Rule("ffi-drift", "it may meet a tvm-ffi unlike its headers", ffi.drift),
        Rule("ffi-mismatch", "the tvm-ffi that is present breaks it", ffi.mismatch),
        Rule("known-bug", "it holds a known upstream defect", ffi.known_bugs),
        Rule("wheel-integrity", "RECORD, names or members are wrong", integrity.defects),
    )
}

PROBES: tuple[Probe, ...] = (fingerprints.probe,)
"""What the rules need from a binary's code and data, beyond its facts."""


def rule_named(name: str) -> Rule:
    spelled = name.strip().lower().replace("_", "-")
    if spelled in RULES:
        return RULES[spelled]
    near = difflib.get_close_matches(spelled, RULES, n=1)
    raise UsageError(
        f"there is no rule {name!r}",
        f"did you mean {near[0]}?" if near else f"the rules are {', '.join(RULES)}",
    )
