"""The rules that registry.toml lists. Their code is imported only when they run."""

import difflib
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tvmbuild import documents
from tvmbuild.errors import UsageError


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    function: str | None = None
    """`module:function` under audit/rules. The policy raises a rule that has none."""
    needs: Literal["set", "target", "tvm-ffi", "install"] | None = None
    """What a run must have for the rule to apply. A rule on a set takes the run as its argument;
    any other takes one subject."""
    foresees: bool = False
    """It warns of neighbours that may come, so in an environment it is only a note."""

    @property
    def explanation(self) -> str:
        return (Path(__file__).parent / "rules/pages" / f"{self.name}.md").read_text("utf-8")

    def imported(self, name: str | None = None) -> Callable[..., Any] | None:
        """Return the rule's function, or another function of its module, such as its `probe`."""
        module, _, own = (self.function or "").partition(":")
        home = module and importlib.import_module(f"{__package__}.rules.{module}")
        return getattr(home, name or own, None)


RULES = {
    name: Rule(name, **fields)
    for name, fields in documents.read_toml(Path(__file__).with_suffix(".toml")).items()
}
SET_RULES = frozenset(name for name, rule in RULES.items() if rule.needs == "set")


def rule_named(name: str) -> Rule:
    spelled = name.strip().lower().replace("_", "-")
    if spelled in RULES:
        return RULES[spelled]
    near = difflib.get_close_matches(spelled, RULES, n=1)
    raise UsageError(
        f"there is no rule {name!r}",
        f"did you mean {near[0]}?" if near else f"the rules are {', '.join(RULES)}",
    )
