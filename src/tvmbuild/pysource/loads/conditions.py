"""Makes two tests of one undecided condition agree.

The evaluator runs both sides of such a test and merges them, so by itself it would let the first
test succeed and the second fail. Where that leaves a load in doubt, the search runs again with the
condition assumed true, and then false, and keeps what holds in both runs.
"""

import ast
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace

from tvmbuild.pysource.loads.facts import Load, Site, depends_on_condition
from tvmbuild.pysource.loads.program import Program
from tvmbuild.pysource.loads.values import Frame

_Test = tuple[set[str], Frame]
"""The variables of a test, and the frame in which it ran."""


class Conditions:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.assumed: Mapping[Hashable, bool] = {}
        self._tested_at: dict[Hashable, dict[Site, _Test]] = defaultdict(dict)

    @property
    def repeated(self) -> dict[Hashable, Site]:
        """The undecided conditions that were tested in several places, each with the first."""
        return {
            key: next(iter(tests))
            for key, tests in self._tested_at.items()
            if len(tests) > 1 and not any(map(self._is_unsteady, tests.values()))
        }

    def answer(self, test: ast.expr, frame: Frame, callers: tuple[Site, ...]) -> bool | None:
        """Note an undecided test, and return what it is assumed to give, if anything."""
        program = self._program
        if not (program.run_everything or frame.module.key in program.choosing_mode):
            return None
        site, is_negated = Site(frame.source, test.lineno), False
        while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test, is_negated = test.operand, not is_negated
        names = {node.id for node in ast.walk(test) if isinstance(node, ast.Name)}
        # A local variable means the same only within one call.
        call = callers if frame.parent and not names.isdisjoint(frame.slots) else ()
        key = frame.module.key, ast.dump(test), call
        self._tested_at[key][site] = names, frame
        return self.assumed[key] != is_negated if key in self.assumed else None

    def _is_unsteady(self, test: _Test) -> bool:
        """Return whether a variable of a test may have another value at the next test."""
        names, frame = test
        return not frame.module.member or any(self._is_rebound(name, frame) for name in names)

    def _is_rebound(self, name: str, frame: Frame) -> bool:
        if frame.function and name in frame.slots:
            nodes = list(ast.walk(frame.function.node))
            stores = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
            parameters = [node.arg for node in nodes if isinstance(node, ast.arg)]
            return [*(node.id for node in stores), *parameters].count(name) > 1
        outline = self._program.outline(frame.module.member)
        writers = (outline.statements[index] for index in outline.writers.get(name, ()))
        count = sum(name in statement.names.binds for statement in writers)
        return count > 1 or bool(outline.setters_of(name))


def in_either_case(when_true: list[Load], when_false: list[Load], site: Site) -> list[Load]:
    """Return the loads of two runs that differ in one condition, which is tested at `site`."""

    def effect(load: Load) -> Load:
        return replace(load, source="", line=0, after=())

    in_both = set(map(effect, when_true)) & set(map(effect, when_false))
    condition = depends_on_condition(site)
    return [
        load if effect(load) in in_both else replace(load, condition=load.condition or condition)
        for load in dict.fromkeys([*when_true, *when_false])
    ]
