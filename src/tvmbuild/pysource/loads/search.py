"""Runs a distribution's start-up files, imports and loading functions, and collects the loads."""

import ast
import gc
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from tvmbuild.pysource.index import SourceIndex
from tvmbuild.pysource.loaders import WORDS
from tvmbuild.pysource.loads.candidates import Candidates
from tvmbuild.pysource.loads.conditions import in_either_case
from tvmbuild.pysource.loads.context import Budget
from tvmbuild.pysource.loads.entry_points import EntryPoints
from tvmbuild.pysource.loads.evaluator import Evaluator
from tvmbuild.pysource.loads.facts import Load, Route, Site, Tree
from tvmbuild.pysource.loads.layout import SiteLayout, by_depth
from tvmbuild.pysource.loads.program import Program
from tvmbuild.pysource.loads.recorder import MODE_DEPENDS, Recorder
from tvmbuild.pysource.loads.routes import Routes
from tvmbuild.pysource.mentions import loader_mentions, word_uses

_IMPORTS = Budget(steps=300_000, steps_at_once=40_000, parsed_bytes=400_000)
_LATER_CALLS = Budget(steps=20_000, steps_at_once=2_000, parsed_bytes=40_000)
_CONDITIONS = Budget(steps=5_000, steps_at_once=2_000, parsed_bytes=60_000)
_MAX_ASSUMPTIONS = 3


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
    evaluator = _evaluate(candidates, {})
    if not candidates.program.run_everything and candidates.add_setters():
        evaluator = _evaluate(candidates, {})
    loads = _with_agreeing_tests(candidates, evaluator)
    candidates.program.release()
    first: dict[Load, Load] = {}
    for load in loads:
        during = load.during if load.when == "import" else ""
        first.setdefault(replace(load, module="", during=during, after=()), load)
    return list(first.values())


def _with_agreeing_tests(candidates: Candidates, evaluator: Evaluator) -> list[Load]:
    """Return the loads, with fewer in doubt if a condition that is tested twice explains that."""
    loads = evaluator.recorder.loads
    in_doubt = _in_doubt(loads)
    # A large distribution is run again only for the import flags, which affect every package.
    if not any(candidates.program.run_everything or "*" in load.names for load in in_doubt):
        return loads
    for condition, site in islice(evaluator.conditions.repeated.items(), _MAX_ASSUMPTIONS):
        when_true = _evaluate(candidates, {condition: True}).recorder.loads
        when_false = _evaluate(candidates, {condition: False}).recorder.loads
        if len(_in_doubt(both := in_either_case(when_true, when_false, site))) < len(in_doubt):
            return both
    return loads


def _in_doubt(loads: list[Load]) -> set[Load]:
    """Return the loads that a condition keeps from being surely global, with no place or reason."""
    return {
        Load("", 0, "unknown", load.libraries, load.names)
        for load in loads
        if load.scope != "local" and (load.condition or MODE_DEPENDS in load.unknown)
    }


def _evaluate(candidates: Candidates, assumed: Mapping[Hashable, bool]) -> Evaluator:
    layout, program = candidates.layout, candidates.program
    evaluator = Evaluator(program, _IMPORTS)
    evaluator.conditions.assumed = assumed
    entry_points = EntryPoints(evaluator)
    recorder = evaluator.recorder
    recorder.when = "startup"
    for member in layout.startup_files:
        entry_points.run_pth(member)
    entry_points.report_changed_flags()

    recorder.when = "import"
    others = layout.modules if program.run_everything else program.loading_modules
    loading = sorted(others, key=by_depth)
    # A load belongs to the package that makes it, rather than to a sibling that imports that one.
    tops = sorted(layout.top_level, key=lambda top: not _has_any(top, program.loading_modules))
    for key in (*tops, *loading):
        if key not in evaluator.importer.started and layout.modules[key] not in layout.extensions:
            recorder.module = layout.public_name(key)
            entry_points.import_as_user(key)
            entry_points.report_changed_flags()
    _report_unfollowed(candidates, recorder)

    recorder.when = "later"
    evaluator.grant(_LATER_CALLS)
    for key, definition in reversed(candidates.wrappers):
        if definition.node not in evaluator.calls.called:
            call = entry_points.public_call(key, definition)
            recorder.module, recorder.function = call or (layout.public_name(key), "")
            if definition.node in candidates.sharing:
                # Local loads, however many, must not use up the steps that a global one needs.
                evaluator.budget.steps = max(evaluator.budget.steps, _LATER_CALLS.steps_at_once)
            entry_points.try_function(key, definition, use_defaults=True)
    recorder.function = ""
    for node, function in list(evaluator.calls.closures.items()):
        is_nested = isinstance(node, ast.Lambda) or function.frame.function
        if is_nested and node not in evaluator.calls.called and program.may_load(function):
            recorder.module = layout.public_name(function.frame.module.key)
            entry_points.try_closure(function)
    for key in sorted(program.loading_modules):
        recorder.module = layout.public_name(key)
        entry_points.try_partials(key)
    return evaluator


def _has_any(package: str, keys: set[str]) -> bool:
    return any(f"{key}/".startswith(f"{package}/") for key in keys)


def _report_unfollowed(candidates: Candidates, recorder: Recorder) -> None:
    """Record an unknown load wherever code that may load could not be parsed, or was left out."""
    layout, program = candidates.layout, candidates.program

    def report(key: str, line: int, text: bytes, positions: list[int], why: str) -> None:
        recorder.module = layout.public_name(key)
        # The last use is the likeliest to be the call, and not an import.
        line += text.count(b"\n", 0, max(positions))
        recorder.running.member = layout.modules[key]
        recorder.gave_up(Site(layout.modules[key], line), why)
        recorder.running.member = ""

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
def route(tree: Tree, member: str) -> Route | None:
    routes = Routes(tree, "ImportError" if member in tree.extensions else "OSError")
    found = routes.to(member)
    routes.program.release()
    return found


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
