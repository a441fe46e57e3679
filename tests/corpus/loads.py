"""Compare what the model says that imports load, and in which mode, with what they really did."""

from typing import NamedTuple

from tvmbuild.dists.distribution import installed_path
from tvmbuild.linking import entry_points
from tvmbuild.linking.orders import Processes


class Disagreement(NamedTuple):
    step: str
    """The first step that shows it."""
    what: str
    libraries: set[str]

    def __str__(self):
        others = f" and {len(self.libraries) - 1} more" if len(self.libraries) > 1 else ""
        return f"after {self.step}: {min(self.libraries)}{others}: {self.what}"


def disagreements(graph, runs):
    """Return one for each package and each way in which the model is wrong about it.

    The model must allow all that happened, and all that it is sure of must have happened.
    """
    found = {}
    for run in runs:
        for step, library, what in _wrong_in(graph, run.steps):
            new = Disagreement(step.source, what, set())
            found.setdefault((library.package, what), new).libraries.add(_path(library))
    return list(found.values())


def _wrong_in(graph, steps):
    """Play the packages that each step has really imported, and yield what the model gets wrong."""
    libraries = [node for package in graph.packages for node in package.libraries]
    at_worst = Processes(graph).after((), at_worst=True).fork()
    for step in steps:
        if not step.source.startswith(("import ", "from ")):
            continue
        # A .pth file can put an extension module under a name that its path does not show.
        by_path = {n.package for n in libraries if _path(n) in step.loaded and n.is_extension}
        imported = [p for p in graph.packages if p.modules & step.modules or p in by_path]
        possible = set()
        for package in imported:
            at_worst.import_package(package)
            for call in graph.dlopen_calls(package):
                if what := _did_not_happen(call, step):
                    yield step, call.library, what
                # The model opens more than this run did, so another copy may have taken a soname.
                possible.update(graph.closure(call.library))
        # By path, since two packages can install one file.
        unforeseen = step.loaded - set(map(_path, possible.union(at_worst.arrivals)))
        unforeseen_global = step.made_global - set(map(_path, at_worst.global_scope))
        for library in libraries:
            if _path(library) in unforeseen_global:
                yield step, library, "global, which the model rules out"
            elif _path(library) in unforeseen:
                yield step, library, "loaded, which the model rules out"


def _did_not_happen(call, step):
    """Return what is wrong with a load that the model is sure of, or None if nothing is."""
    load, library = call.load or "its import", _path(call.library)
    entry = entry_points.of_call(call)
    if call.doubt or not entry or not entry.surely_fails or entry.is_later:
        return None
    if call.when != "startup" and entry.module not in step.modules:
        return None
    if library not in step.loaded:
        mode = "globally" if call.mode.is_global else "locally"
        return f"not loaded, though the model loads it {mode} at {load}"
    if call.mode.is_global and library not in step.made_global:
        return f"local, though the model makes it global at {load}"
    return None


def _path(node):
    return installed_path(node.member)
