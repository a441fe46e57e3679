"""Seeded packages that load libraries under nested conditions, calls, loops and imports.

A switch is a condition that the evaluator cannot settle. The words in `SWITCHES` are filled in
with 2 to turn one on, and with -1 to turn it off.
"""

import random
from textwrap import indent

from tests.pysource.packages import PRELUDE

SWITCHES = ("FIRST_SWITCH", "SECOND_SWITCH")
_HEADER = PRELUDE + "import contextlib, platform, random\n"
_DECIDED = ["sys.platform == 'linux'", "os.name == 'nt'", "os.getenv('UNSET')", "len('ab') == 2"]
_PATHS = ["LIB", "os.path.join(HERE, 'libother.so')"]
_MODES = ["os.RTLD_GLOBAL", "os.RTLD_GLOBAL | os.RTLD_LAZY", "os.RTLD_LOCAL"]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.conditions = _DECIDED + [f"random.random() < {name}" for name in SWITCHES] * (seed % 3)
        self.files = {}
        self.count = 0

    def package(self):
        """Return the members of a package named `host`."""
        self.files["host/__init__.py"] = _HEADER + self.block(3, in_function=False)
        return self.files

    def condition(self):
        return self.random.choice(["", "not "]) + self.random.choice(self.conditions)

    def block(self, depth, in_function):
        count = self.random.randint(1, 2)
        return "".join(self.statement(depth, in_function) for _ in range(count))

    def statement(self, depth, in_function):
        def inner(in_function=in_function):
            return indent(self.block(depth - 1, in_function), "    ")

        choose = self.random.choice
        self.count += 1
        name = f"_part{self.count}"
        kinds = ["load", "mode", "pass", *["return"] * (2 * in_function)]
        kinds += ["if", "if", "else", "call", "call", "try", "with", "for", "import"] * bool(depth)
        match choose(kinds):
            case "load":
                return f"ctypes.CDLL({choose(_PATHS)}, {choose(_MODES)})\n"
            case "mode":
                mode = f"{choose(_MODES)} if {self.condition()} else {choose(_MODES)}"
                return f"ctypes.CDLL({choose(_PATHS)}, {mode})\n"
            case "return":
                return f"if {self.condition()}:\n    return\n"
            case "if":
                return f"if {self.condition()}:\n{inner()}"
            case "else":
                return f"if {self.condition()}:\n{inner()}else:\n{inner()}"
            case "call":
                return f"def {name}():\n{inner(in_function=True)}{name}()\n"
            case "try":
                leave = f"    if {self.condition()}:\n        raise KeyError\n"
                return f"try:\n{leave}{inner()}except KeyError:\n{inner()}"
            case "with":
                return f"with contextlib.suppress(OSError):\n{inner()}"
            case "for":
                return f"for turn in (1, 2):\n    if {self.condition()}:\n        break\n{inner()}"
            case "import":
                self.files[f"host/{name}.py"] = _HEADER + self.block(depth - 1, in_function=False)
                return f"from . import {name}\n"
        return "pass\n"
