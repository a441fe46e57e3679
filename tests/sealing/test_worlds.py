"""A generated wheel behaves the same before and after repair."""

import random
import shutil
from collections import Counter

import pytest

from tests.audit.packages import executed, install
from tests.worlds import generator
from tvmbuild.repair import RefusalError, repair

FUNCTIONS = ("_ZN4llvm2f0Ev", "_ZN4llvm2f1Ev", "LLVMGetF2", "_ZN4demo2f3Ev")
VARIABLES = ("_ZN4llvm2d0E", "_ZN4demo2d1E")
# Each looks up the name that is `head + tail`.
LOOKUPS = [
    "",
    "def ask(): return lib.{head}{tail}()",
    "def ask(): return lib['{head}{tail}']()",
    "def ask(part='{tail}'): return getattr(lib, f'{head}{{part}}')()",
    "def ask(part='{tail}'): return lib['{head}%s' % part]()",
    "def ask(part='{head}'): return lib['{{}}{tail}'.format(part)]()",
    "def _find(a, b): return getattr(lib, a + b)\ndef ask(): return _find('{head}', '{tail}')()",
    "def ask(): return [getattr(lib, '{head}' + part)() for part in ['{tail}']]",
    "def ask(): return getattr(lib, '{reversed}'[::-1])()",
    "class Api:\n def __init__(self, lib): self.lib = lib\n"
    " def get(self, name): return self.lib[name]\n"
    "def ask(): return Api(lib).get(''.join(reversed('{reversed}')))()",
]
PROGRAM = """
import _ctypes, p0
for handle in p0.handles:
    for name in {entries}:
        try:
            print(name, _ctypes.call_function(_ctypes.dlsym(handle, name), ()))
        except OSError:
            pass
try:
    print(p0.ask())
except AttributeError:
    print("nothing to ask")
"""


def outcome(seed, builder, folder):
    world, chance = generator.world(seed, FUNCTIONS, VARIABLES), random.Random(seed)
    del world.packages[1:]
    package, name = world.packages[0], chance.choice(FUNCTIONS)
    cut = chance.randint(1, len(name) - 1)
    lookup = chance.choice(LOOKUPS).format(head=name[:cut], tail=name[cut:], reversed=name[::-1])
    opened = f"import ctypes\nlib = ctypes.CDLL(HERE + '/{chance.choice(package.opens)[0].file}')\n"
    (wheel,) = builder.wheels(world, folder, lambda _: f"{opened}{lookup}\n")
    code = PROGRAM.format(entries=[f"use_{one.file[:-3]}" for one in package.libraries])
    try:
        done = repair(wheel, folder / "out")
    except RefusalError as refusal:
        print(f"world {seed}: {refusal}")
        return "refused"
    before = executed(install(folder / "before", wheel), code)
    after = executed(install(folder / "after", done.wheel or wheel), code)

    assert before.returncode == 0, f"world {seed}: {before.stderr}"
    assert (after.returncode, after.stdout) == (0, before.stdout), f"world {seed}: {after.stderr}"
    return "sealed" if done.changes else "unchanged"


@pytest.mark.parametrize("count", [40, pytest.param(500, marks=pytest.mark.real)])
def test_repair_changes_no_behaviour(count, builder, tmp_path):
    tally = Counter()
    for seed in range(count):
        tally[outcome(seed, builder, tmp_path / "world")] += 1
        shutil.rmtree(tmp_path / "world")
    print(dict(tally))

    assert tally["refused"] < count / 10
    assert tally["sealed"] > count / 2
