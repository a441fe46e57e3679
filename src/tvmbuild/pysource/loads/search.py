"""Runs a distribution's start-up files, imports and loading functions, and collects the loads."""

import ast
import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tvmbuild.pysource.index import SourceIndex
from tvmbuild.pysource.loaders import WORDS
from tvmbuild.pysource.loads.candidates import Candidates
from tvmbuild.pysource.loads.context import Budget
from tvmbuild.pysource.loads.entry_points import EntryPoints
from tvmbuild.pysource.loads.evaluator import Evaluator
from tvmbuild.pysource.loads.facts import Load, Tree
from tvmbuild.pysource.loads.layout import SITE, SiteLayout, by_depth, installed_path
from tvmbuild.pysource.loads.program import Program
from tvmbuild.pysource.loads.recorder import Recorder, Site
from tvmbuild.pysource.mentions import loader_mentions, word_uses

_IMPORTS = Budget(steps=300_000, steps_at_once=40_000, parsed_bytes=400_000)
_LATER_CALLS = Budget(steps=20_000, steps_at_once=2_000, parsed_bytes=40_000)
_CONDITIONS = Budget(steps=5_000, steps_at_once=2_000, parsed_bytes=60_000)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pause the garbage collector, whose passes over syntax trees take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def loads(tree: Tree, index: SourceIndex) -> list[Load]:
    candidates = Candidates(SiteLayout(tree), index)
    loads = _evaluate(candidates)
    if not candidates.program.run_everything and candidates.add_setters():
        loads = _evaluate(candidates)
    candidates.program.release()
    first: dict[Load, Load] = {}
    for load in loads:
        first.setdefault(replace(load, when="import", module="", after=()), load)
    return list(first.values())


def _evaluate(candidates: Candidates) -> list[Load]:
    layout, program = candidates.layout, candidates.program
    startup = [
        member
        for member in sorted(layout.tree.sources)
        if member.endswith(".pth") and installed_path(member).rpartition("/")[0] == SITE
    ]
    evaluator = Evaluator(program, _IMPORTS)
    entry_points = EntryPoints(evaluator)
    recorder = evaluator.recorder
    recorder.when = "startup"
    for member in startup:
        entry_points.run_pth(member)
    entry_points.report_changed_flags()

    recorder.when = "import"
    others = layout.modules if program.run_everything else program.loading_modules
    loading = sorted(others, key=by_depth)
    # A load belongs to the package that makes it, rather than to a sibling that imports that one.
    tops = sorted(layout.top_level, key=lambda top: not _has_any(top, program.loading_modules))
    for key in (*tops, *loading):
        if key not in evaluator.importer.started and layout.modules[key] not in layout.extensions:
            recorder.module = layout.name(key)
            entry_points.import_as_user(key)
            entry_points.report_changed_flags()
    _report_unfollowed(candidates, recorder)

    recorder.when = "later"
    evaluator.grant(_LATER_CALLS)
    for key, definition in reversed(candidates.wrappers):
        if definition.node not in evaluator.calls.called:
            recorder.module = layout.name(key)
            if definition.node in candidates.sharing:
                # Local loads, however many, must not use up the steps that a global one needs.
                evaluator.budget.steps = max(evaluator.budget.steps, _LATER_CALLS.steps_at_once)
            entry_points.try_function(key, definition, use_defaults=True)
    for node, function in list(evaluator.calls.closures.items()):
        is_nested = isinstance(node, ast.Lambda) or function.frame.function
        if is_nested and node not in evaluator.calls.called and program.may_load(function):
            recorder.module = layout.name(function.frame.module.key)
            entry_points.try_closure(function)
    for key in sorted(program.loading_modules):
        recorder.module = layout.name(key)
        entry_points.try_partials(key)
    return recorder.loads


def _has_any(package: str, keys: set[str]) -> bool:
    return any(f"{key}/".startswith(f"{package}/") for key in keys)


def _report_unfollowed(candidates: Candidates, recorder: Recorder) -> None:
    """Record an unknown load wherever code that may load could not be parsed, or was left out."""
    layout, program = candidates.layout, candidates.program

    def report(key: str, line: int, text: bytes, positions: list[int], why: str) -> None:
        recorder.module = layout.name(key)
        # The last use is the likeliest to be the call, and not an import.
        line += text.count(b"\n", 0, max(positions))
        recorder.gave_up(Site(layout.modules[key], line), why)

    wrappers = [word.encode() for word in candidates.mode_words - WORDS]
    for key in sorted(program.loading_modules):
        member = layout.modules[key]
        for line, text in program.outline(member).unreadable:
            positions = [end for _, end in loader_mentions(text)]
            positions += [end for word in wrappers for end in word_uses(text, word)]
            if positions:
                report(key, line, text, positions, f"{member} cannot be parsed")
    for key, word in candidates.unfollowed.items():
        text = layout.source(key)
        why = f"the callers of {word} are too many to follow"
        report(key, 1, text, list(word_uses(text, word.encode())), why)


@_without_collecting()
def sure_imports(sources: Mapping[str, bytes]) -> list[str]:
    layout = SiteLayout(Tree(sources, (), (), (), "elf"))
    program = Program(layout, set(), set(layout.top_level) & layout.packages)
    evaluator = Evaluator(program, _CONDITIONS)
    evaluator.importer.follows = "sure"
    for key in layout.top_level:
        EntryPoints(evaluator).import_as_user(key)
    program.release()
    return [module for module, is_sure in evaluator.recorder.outside.items() if is_sure]
