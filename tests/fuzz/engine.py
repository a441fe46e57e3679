"""One fuzzer, in a process of its own, since libFuzzer never returns.

python -m tests.fuzz.engine NAME [libFuzzer's arguments, or a file to run again]
"""

import importlib
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType

import atheris

from tests.fuzz.checks import CHECKS

_SHARED = ("binary", "binary.span", "binary.code.comparison", "abi.throw_sites")
_GUIDES = {
    "elf": (*_SHARED, "binary.elf", "binary.sections", "binary.fatbin"),
    "macho": (*_SHARED, "binary.macho"),
    "pe": (*_SHARED, "binary.pe"),
    "ar": (*_SHARED, "binary.archive"),
    "fatbin": ("binary.span", "binary.fatbin"),
    "mangling": ("binary.mangling",),
    "zip": ("dists.archive", "dists.wheel", "dists.dist_info"),
    "metadata": ("dists.dist_info", "abi.pins"),
}
"""The modules whose coverage steers each. atheris' import hook would take all of tvmbuild."""
_LIBRARIES = {
    "pe": ("pefile",),
    "zip": ("zipfile",),
    "metadata": ("packaging._parser", "packaging.specifiers", "packaging.markers"),
}


def _functions(namespace: Mapping[str, object], module: str) -> Iterator[FunctionType]:
    for value in namespace.values():
        if isinstance(value, type) and value.__module__ == module:
            yield from (v for v in vars(value).values() if isinstance(v, FunctionType))
        elif isinstance(value, FunctionType) and value.__module__ == module:
            yield value


def main() -> None:
    name = sys.argv.pop(1)
    for module in (*(f"tvmbuild.{guide}" for guide in _GUIDES[name]), *_LIBRARIES.get(name, ())):
        for function in set(_functions(vars(importlib.import_module(module)), module)):
            atheris.instrument_func(function)

    def one_input(data: bytes) -> None:
        CHECKS[name](data)

    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
