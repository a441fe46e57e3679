"""Runs a distribution's start-up files, imports and loading functions, and collects the loads."""

import ast
import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tvmbuild.pysource.index import index_sources
from tvmbuild.pysource.loads.candidates import Candidates
from tvmbuild.pysource.loads.context import Budget
from tvmbuild.pysource.loads.entry_points import EntryPoints
from tvmbuild.pysource.loads.evaluator import Evaluator
from tvmbuild.pysource.loads.facts import Load, Tree
from tvmbuild.pysource.loads.layout import SITE, SiteLayout, by_depth, installed_path
from tvmbuild.pysource.loads.program import Program
from tvmbuild.pysource.loads.recorder import Site
from tvmbuild.pysource.mentions import loader_mentions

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
def find_loads(tree: Tree) -> list[Load]:
    """Return what a distribution's Python loads: at start-up, then on import, then later."""
    index = tree.index or index_sources(tree.sources)
    if not index.may_load:
        return []
    layout = SiteLayout(tree)
    candidates = Candidates(layout, index)
    program = candidates.program
    startup = [
        member
        for member in sorted(tree.sources)
        if member.endswith(".pth") and installed_path(member).rpartition("/")[0] == SITE
    ]
    if not (program.loading_modules or program.run_everything or startup):
        return []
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
    _report_unreadable(evaluator)

    recorder.when = "later"
    evaluator.grant(_LATER_CALLS)
    for key, definition in reversed(candidates.wrappers):
        if definition.node not in evaluator.calls.called:
            recorder.module = layout.name(key)
            entry_points.try_function(key, definition, use_defaults=True)
    for node, function in list(evaluator.calls.closures.items()):
        is_nested = isinstance(node, ast.Lambda) or function.frame.function
        if is_nested and node not in evaluator.calls.called and program.may_load(function):
            recorder.module = layout.name(function.frame.module.key)
            entry_points.try_closure(function)
    for key in sorted(program.loading_modules):
        recorder.module = layout.name(key)
        entry_points.try_partials(key)
    first: dict[Load, Load] = {}
    for load in recorder.loads:
        first.setdefault(replace(load, when="import", module="", after=()), load)
    return list(first.values())


def _has_any(package: str, keys: set[str]) -> bool:
    return any(f"{key}/".startswith(f"{package}/") for key in keys)


def _report_unreadable(evaluator: Evaluator) -> None:
    for key in sorted(evaluator.program.loading_modules):
        member = evaluator.layout.modules[key]
        evaluator.recorder.module = evaluator.layout.name(key)
        for line, text in evaluator.program.outline(member).unreadable:
            if mentions := loader_mentions(text):
                first = min(end for _, end in mentions)
                site = Site(member, line + text.count(b"\n", 0, first))
                evaluator.recorder.gave_up(site, f"{member} cannot be parsed")


def imported_packages(sources: Mapping[str, bytes]) -> dict[str, bool]:
    """Return the top-level modules of other distributions that importing this one surely imports.

    They are in the order of import. The standard library is left out.
    """
    layout = SiteLayout(Tree(sources, (), (), (), "elf"))
    program = Program(layout, set(), set(layout.top_level) & layout.packages)
    evaluator = Evaluator(program, _CONDITIONS)
    evaluator.importer.follows = "sure"
    for key in layout.top_level:
        EntryPoints(evaluator).import_as_user(key)
    return {module: True for module, is_sure in evaluator.recorder.outside.items() if is_sure}
