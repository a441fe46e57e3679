"""Every rule. Each has a page in `explanations/`, which `tvmbuild explain` prints."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import resources

from tvmbuild.abi import fingerprints
from tvmbuild.audit import (
    collisions,
    contexts,
    cuda,
    duplicates,
    ffi,
    integrity,
    libraries,
    llvm,
    platforms,
    runtimes,
)
from tvmbuild.audit.findings import Finding
from tvmbuild.audit.loader import Members
from tvmbuild.audit.subject import Subject
from tvmbuild.binary import fatbin
from tvmbuild.dists.distribution import Probe
from tvmbuild.dists.machines import Target
from tvmbuild.errors import UsageError


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    check: Callable[[Subject], Iterable[Finding]] = lambda _: ()
    check_set: Callable[[Members], Iterable[tuple[Subject, Finding]]] = lambda _: ()
    """Called once, where the targets are judged as one process."""
    foresees: bool = False
    """It warns of neighbours that may come, so in an environment it is only a note."""

    @property
    def explanation(self) -> str:
        return (
            resources.files(__package__).joinpath(f"explanations/{self.name}.md").read_text("utf-8")
        )


RULES = {
    rule.name: rule
    for rule in (
        Rule(
            "llvm-export",
            "a binary exports symbols that LLVM or MLIR owns",
            llvm.exports,
            foresees=True,
        ),
        Rule("llvm-dynamic", "a binary needs a shared LLVM", llvm.dynamic, foresees=True),
        Rule(
            "runtime-export",
            "a binary re-exports a static runtime library",
            runtimes.exports,
            foresees=True,
        ),
        Rule("missing-library", "the loader will not find a needed library", libraries.missing),
        Rule(
            "ffi-range",
            "Requires-Dist admits a tvm-ffi that breaks it",
            ffi.admitted_range,
            foresees=True,
        ),
        Rule("ffi-drift", "it may meet a tvm-ffi unlike its headers", ffi.drift),
        Rule("ffi-mismatch", "the tvm-ffi that is present breaks it", ffi.mismatch),
        Rule(
            "symbol-collision",
            "one package's symbol binds to another's different copy",
            check_set=collisions.collisions,
        ),
        Rule(
            "duplicate-library",
            "two libraries have one name, or there are two TVMs",
            check_set=duplicates.duplicates,
        ),
        Rule("unbound-context", "a compiled model's runtime calls go nowhere", contexts.unbound),
        Rule("known-bug", "it holds a known upstream defect", ffi.known_bugs),
        Rule("cuda-arch", "the target's GPU cannot run its GPU code", cuda.architectures),
        Rule("platform-tag", "binaries need more than the tag or target gives", platforms.tags),
        Rule("wheel-integrity", "RECORD, names or members are wrong", integrity.defects),
        # The project's policy decides these: see own_rules.py and waivers.py.
        Rule(
            "forbidden-namespace",
            "a binary exports a namespace that the policy forbids",
            foresees=True,
        ),
        Rule("export-list", "a binary's exports are not those that the policy lists"),
        Rule("stale-ignore", "an ignore in the policy has expired or matches nothing"),
    )
}

PROBES: tuple[Probe, ...] = (fingerprints.probe, contexts.probe)
"""What the rules need from a binary's code and data, beyond its facts."""


def probes_for(target: Target | None) -> tuple[Probe, ...]:
    return (*PROBES, fatbin.probe) if target and target.gpu else PROBES


def rule_named(name: str) -> Rule:
    spelled = name.strip().lower().replace("_", "-")
    if spelled in RULES:
        return RULES[spelled]
    near = difflib.get_close_matches(spelled, RULES, n=1)
    raise UsageError(
        f"there is no rule {name!r}",
        f"did you mean {near[0]}?" if near else f"the rules are {', '.join(RULES)}",
    )
