"""Generated packages are analysed once, and imported for real with each setting of the switches."""

from itertools import product

import pytest

from tests.pysource.generator import SWITCHES, Generator
from tests.pysource.packages import GLOBAL, MARKERS, analyses, foreseen, members, trees
from tvmbuild.pysource.loads import find_loads, find_route


def with_switches(files, values):
    for switch, value in zip(SWITCHES, values, strict=True):
        files = {name: text.replace(switch, value) for name, text in files.items()}
    return files


def surely_global(tree, loads):
    """Return the markers of the libraries that `import host` is said to make global."""
    markers = set()
    for load in loads:
        if load.scope == "global" and load.certain and load.when == "import" and not load.condition:
            route = find_route(tree, load.during)
            markers |= {MARKERS[m] for m in load.libraries if route and not route.unknown}
    return markers


@pytest.mark.parametrize(
    "seed", [*range(30), *(pytest.param(seed, marks=pytest.mark.real) for seed in range(30, 300))]
)
def test_what_is_sure_always_happens_and_what_happens_is_foreseen(seed, really_global):
    files = Generator(seed).package()
    settings = (with_switches(files, values) for values in product(("2", "-1"), repeat=2))
    distinct = {tuple(setting.values()): setting for setting in settings}
    runs = [really_global(setting) for setting in distinct.values()]

    for index, tree in enumerate(trees(with_switches(files, ("2", "1.5")))):
        loads = find_loads(tree)
        assert surely_global(tree, loads) <= set.intersection(*runs)
        assert set.union(*runs) <= foreseen(loads)
        if len(runs) == 1 and index == 0:
            assert surely_global(tree, loads) == runs[0]


@pytest.mark.parametrize(
    ("between", "is_restored"), [("", True), ("shared = random.random() > 2\n", False)]
)
def test_two_tests_of_one_condition_agree(between, is_restored, really_global):
    text = (
        "import random\nshared = random.random() < 2\n"
        f"if shared:\n    sys.setdlopenflags(2 | MODE)\n{between}"
        "if shared:\n    sys.setdlopenflags(2)\ndef use():\n    __import__('host._ext')\n"
    )
    files, expected = members(text, GLOBAL), set() if is_restored else {"ext"}

    assert [foreseen(loads) for loads in analyses(files)] == [expected, expected]
    assert really_global(files) == expected
