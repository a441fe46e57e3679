"""The model of the loader against glibc itself, on generated worlds."""

import shutil
import sys
from collections import Counter

import pytest

from tests.audit.packages import install
from tests.worlds import generator, glibc
from tvmbuild.dists.wheel.reader import read_wheel
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.order_search import OrderSearch
from tvmbuild.linking.packages import Package

NAMES = {"f0", "f1", "f2", "d0", "d1"}
# Calls that are bound lazily are made last, and from the handles, since a dlopen would add scopes.
PROGRAM = """
import _ctypes, {modules}
for handle in [handle for module in ({modules}) for handle in module.handles]:
    for name in {entries}:
        try:
            entry = _ctypes.dlsym(handle, name)
        except OSError:
            continue
        _ctypes.call_function(entry, ())
"""


def foreseen(process):
    return {
        (user.member, name, bound and bound.library.member, symbol)
        for user in process.arrivals
        for name, symbols in user.references(NAMES).items()
        for symbol in symbols
        for bound in [process.bind(user, symbol)]
    }


def fails(process):
    """Return whether an import is left with no definition, or a library lacks a version."""
    is_lacking = any(
        version not in edge.library.binary.versions_defined
        for user, edges in process.link_map.edges.items()
        for edge in edges
        for name, version in user.binary.versions_needed
        if name == edge.name
    )
    return is_lacking or any(not to and s.binding != "weak" for *_, to, s in foreseen(process))


def compare(seed, builder, folder):
    """Return the number of bindings that were compared, or None for a world that cannot load."""
    world = generator.world(seed)
    wheels = builder.wheels(world, folder)
    search = OrderSearch(LinkGraph([Package(read_wheel(wheel)) for wheel in wheels]))
    order = tuple(search.graph.of_project(package.name)[0] for package in world.order)
    process = search.processes.after(order)
    entries = {f"use_{one.file[:-3]}" for package in world.packages for one in package.libraries}
    modules = ", ".join(package.name for package in world.order)
    code = PROGRAM.format(modules=modules, entries=sorted(entries))
    site = install(folder / "env", *wheels)
    done, real = glibc.bindings([sys.executable, "-BS"], site, code, folder)

    if done.returncode:
        assert fails(process), f"world {seed}: {done.stderr}"
        return None
    model = {binding[:3] for binding in foreseen(process) if binding[2]}
    assert {binding for binding in real if binding[1] in NAMES} == model, f"world {seed}"
    pairs = {(one.user.package, one.winner.package) for one in search.play(order)}
    short = (one for candidate in search.candidates() for one in search.play(candidate))
    assert pairs <= {(one.user.package, one.winner.package) for one in short}, f"world {seed}"
    return len(model)


@pytest.mark.parametrize(
    "seeds",
    [
        range(40),
        *(pytest.param(range(n, n + 250), marks=pytest.mark.real) for n in range(0, 2000, 250)),
    ],
    ids=str,
)
def test_every_binding_is_the_one_that_glibc_makes(seeds, builder, tmp_path, record_property):
    tally = Counter()
    for seed in seeds:
        count = compare(seed, builder, tmp_path / "world")
        tally.update({"loaded": count is not None, "bindings": count or 0})
        shutil.rmtree(tmp_path / "world")
    record_property("tally", dict(tally))

    assert tally["loaded"] > 0.8 * len(seeds)
    assert tally["bindings"] > 5 * len(seeds)
