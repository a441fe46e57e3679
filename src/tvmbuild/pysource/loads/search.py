"""Runs a distribution's start-up files, imports and loading functions, and collects the loads."""

import ast
import gc
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tvmbuild.pysource.index import index_sources
from tvmbuild.pysource.loads.candidates import Candidates
from tvmbuild.pysource.loads.evaluator.process import Process
from tvmbuild.pysource.loads.facts import Load, Tree
from tvmbuild.pysource.loads.layout import SITE, Layout, installed_path
from tvmbuild.pysource.loads.machine import Budget, Program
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
    layout = Layout(tree)
    candidates = Candidates(layout, index)
    program = candidates.program
    startup = [
        member
        for member in sorted(tree.sources)
        if member.endswith(".pth") and installed_path(member).rpartition("/")[0] == SITE
    ]
    if not (program.loading_modules or program.run_everything or startup):
        return []
    process = Process(program, _IMPORTS)
    recorder = process.recorder
    recorder.when = "startup"
    for member in startup:
        process.run_pth(member)
    process.report_changed_flags()

    recorder.when = "import"
    others = layout.modules if program.run_everything else program.loading_modules
    loading = sorted(others, key=lambda key: (key.count("/"), key))
    # A load belongs to the package that makes it, rather than to a sibling that imports that one.
    tops = sorted(layout.top_level, key=lambda top: not _has_any(top, program.loading_modules))
    for key in (*tops, *loading):
        if key not in process.started and layout.modules[key] not in layout.extensions:
            recorder.module = layout.name(key)
            process.import_as_user(key)
            process.report_changed_flags()
    _report_unreadable(process)

    recorder.when = "later"
    process.grant(_LATER_CALLS)
    for key, definition in reversed(candidates.wrappers):
        if definition.node not in process.called:
            recorder.module = layout.name(key)
            process.try_function(key, definition, use_defaults=True)
    for node, function in list(process.closures.items()):
        is_nested = isinstance(node, ast.Lambda) or function.frame.function
        if is_nested and node not in process.called and program.may_load(function):
            recorder.module = layout.name(function.frame.module.key)
            process.try_closure(function)
    for key in sorted(program.loading_modules):
        recorder.module = layout.name(key)
        process.try_partials(key)
    first: dict[Load, Load] = {}
    for load in recorder.loads:
        first.setdefault(replace(load, when="import", module="", after=()), load)
    return list(first.values())


def _has_any(package: str, keys: set[str]) -> bool:
    return any(f"{key}/".startswith(f"{package}/") for key in keys)


def _report_unreadable(process: Process) -> None:
    for key in sorted(process.program.loading_modules):
        member = process.layout.modules[key]
        process.recorder.module = process.layout.name(key)
        for line, text in process.program.outline(member).unreadable:
            if mentions := loader_mentions(text):
                first = min(end for _, end in mentions)
                site = Site(member, line + text.count(b"\n", 0, first))
                process.recorder.gave_up(site, f"{member} cannot be parsed")


def imported_packages(sources: Mapping[str, bytes]) -> dict[str, bool]:
    """Return the outside top-level modules that the code imports, in the order of import.

    Each maps to whether importing the distribution's top-level packages surely imports it, if it is
    installed. The standard library is left out.
    """
    layout = Layout(Tree(sources, (), (), (), "elf"))
    program = Program(layout, set(), set(layout.top_level) & layout.packages)
    process = Process(program, _CONDITIONS)
    for key in layout.top_level:
        process.import_as_user(key)
    found = dict(process.recorder.outside)
    for key, member in layout.modules.items():
        for line in program.imports(member):
            top = line.module.partition(".")[0]
            is_new = not line.level and top not in found and top not in sys.stdlib_module_names
            if is_new and top.isidentifier() and not layout.find_top(top, key, []):
                found[top] = False
    return found
