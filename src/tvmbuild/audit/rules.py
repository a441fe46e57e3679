"""Every rule, with a page in `explanations/` that `tvmbuild explain` prints. checks.py runs it."""

import difflib
from dataclasses import dataclass
from pathlib import Path

from tvmbuild.errors import UsageError


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    foresees: bool = False
    """It warns of neighbours that may come, so in an environment it is only a note."""

    @property
    def explanation(self) -> str:
        return (Path(__file__).parent / "explanations" / f"{self.name}.md").read_text("utf-8")


RULES = {
    rule.name: rule
    for rule in (
        Rule("llvm-export", "a binary exports symbols that LLVM or MLIR owns", foresees=True),
        Rule("llvm-dynamic", "a binary needs a shared LLVM", foresees=True),
        Rule("runtime-export", "a binary re-exports a static runtime library", foresees=True),
        Rule("missing-library", "the loader will not find a needed library"),
        Rule("ffi-range", "Requires-Dist admits a tvm-ffi that breaks it", foresees=True),
        Rule("ffi-drift", "it may meet a tvm-ffi unlike its headers"),
        Rule("ffi-mismatch", "the tvm-ffi that is present breaks it"),
        Rule("symbol-collision", "one package's symbol binds to another's different copy"),
        Rule("duplicate-library", "two libraries have one name, or there are two TVMs"),
        Rule("unbound-context", "a compiled model's runtime calls go nowhere"),
        Rule("known-bug", "it holds a known upstream defect"),
        Rule("cuda-arch", "the target's GPU cannot run its GPU code"),
        Rule("platform-tag", "binaries need more than the tag or target gives"),
        Rule("wheel-integrity", "RECORD, names or members are wrong"),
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


def rule_named(name: str) -> Rule:
    spelled = name.strip().lower().replace("_", "-")
    if spelled in RULES:
        return RULES[spelled]
    near = difflib.get_close_matches(spelled, RULES, n=1)
    raise UsageError(
        f"there is no rule {name!r}",
        f"did you mean {near[0]}?" if near else f"the rules are {', '.join(RULES)}",
    )
