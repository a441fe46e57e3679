import pytest

from tests.binary.code.libraries import BUILDS, build, definitions
from tvmbuild.binary.code import comparison


def are_alike(one, symbol, other, twin):
    return comparison.Comparison(one, other).are_alike(symbol, twin)


def copies(compiler, name, one, other):
    for how, release in (one, other):
        layout = build(compiler, how, "two_releases.cc", f"RELEASE={release}").layout
        yield from (layout, layout.definition(name))


@pytest.mark.parametrize("how", BUILDS)
def test_copies_differ_by_what_they_refer_to_but_not_by_where_they_are_linked(compiler, how):
    names = definitions(build(compiler, how, "two_releases.cc", "RELEASE=1").layout)
    alike = {
        name: are_alike(*copies(compiler, name, (how, 1), (how, 2)))
        for name in names
        if name.startswith(("same_", "other_"))
    }
    assert len(alike) == 13
    assert alike == {name: name.startswith("same_") for name in alike}


@pytest.mark.parametrize(
    ("one", "other"),
    [("clang-O0", "gcc-O2-stripped"), ("clang-aarch64-O0", "clang-aarch64-O2-hardened")],
)
def test_results_differ_between_sources_and_not_between_compilers(compiler, one, other):
    for name in ("field", "number", "other_string", "other_constant"):
        assert comparison.results_differ(*copies(compiler, name, (one, 1), (other, 2))), name
    for name in ("field", "number", "nothing", "other_string", "other_double", "same_call"):
        assert not comparison.results_differ(*copies(compiler, name, (one, 2), (other, 2))), name
