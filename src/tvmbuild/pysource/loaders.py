"""The table of loaders: the functions that open a shared library, and the flags that they take."""

from importlib.resources import files
from typing import Literal

import msgspec

System = Literal["elf", "macho", "pe"]

_BINDING_FLAGS = {"RTLD_LAZY": 0x1, "RTLD_NOW": 0x2}
RTLD: dict[System, dict[str, int]] = {
    "elf": _BINDING_FLAGS
    | {"RTLD_NOLOAD": 0x4, "RTLD_DEEPBIND": 0x8, "RTLD_LOCAL": 0, "RTLD_GLOBAL": 0x100}
    | {"RTLD_NODELETE": 0x1000},
    "macho": _BINDING_FLAGS
    | {"RTLD_LOCAL": 0x4, "RTLD_GLOBAL": 0x8, "RTLD_NOLOAD": 0x10, "RTLD_NODELETE": 0x80},
    "pe": {"RTLD_LOCAL": 0, "RTLD_GLOBAL": 0},
}
FLAG_NAMES = {name for flags in RTLD.values() for name in flags}


class ThirdPartyLoader(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    """An entry of loaders.toml, which explains the keys."""

    names: list[str]
    parameters: list[str]
    path: str = ""
    stem: str = ""
    folder: str = ""
    mode: list[str] = []
    mode_name: str = ""
    ctypes: bool = False
    realpath: bool = False

    @property
    def is_always_local(self) -> bool:
        return bool(self.mode) and {"RTLD_GLOBAL", "RTLD_DEEPBIND"}.isdisjoint(self.mode)


THIRD_PARTY = msgspec.toml.decode(
    files(__package__).joinpath("loaders.toml").read_bytes(),
    type=dict[str, list[ThirdPartyLoader]],
)["loader"]
CTYPES_CLASSES = ["ctypes.CDLL", "ctypes.PyDLL", "ctypes.WinDLL", "ctypes.OleDLL"]
CTYPES_INIT = "ctypes.CDLL.__init__"
DLOPEN = ["dlopen", "ctypes._dlopen", "_ctypes.dlopen"]
LOADERS = {*CTYPES_CLASSES, *DLOPEN, CTYPES_INIT}
LOADERS |= {name for loader in THIRD_PARTY for name in loader.names}
"""The dotted names of all loaders."""

BY_ATTRIBUTE = {"CDLL": "ctypes.CDLL", "PyDLL": "ctypes.PyDLL", "LoadLibrary": "ctypes.CDLL"}
BY_ATTRIBUTE |= {"dlopen": "dlopen", "setdlopenflags": "sys.setdlopenflags"}
"""Attribute names that mean a loader, whatever object they are read from."""
LOADER_OBJECTS = {"cdll", "pydll"}
"""The objects of ctypes whose attributes and items are libraries."""


def last_name(dotted: str) -> str:
    return dotted.rpartition(".")[2]


def _providers() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for loader in THIRD_PARTY:
        for name in loader.names:
            found.setdefault(last_name(name), set()).add(name.partition(".")[0])
    return found


PROVIDERS = _providers()
"""For the last name of each third-party loader, the top-level modules that have such a loader."""
WORDS = {*map(last_name, LOADERS - {CTYPES_INIT}), *BY_ATTRIBUTE, *LOADER_OBJECTS, *FLAG_NAMES}
WORDS |= {"LibraryLoader"}
"""The identifiers by which a module that loads is recognised without parsing it."""
ALWAYS_LOCAL = {*LOADER_OBJECTS, "LibraryLoader", "WinDLL", "OleDLL", *PROVIDERS} - {
    last_name(name) for loader in THIRD_PARTY if not loader.is_always_local for name in loader.names
}
"""The words that cannot load globally, whatever their caller passes."""
HANDLE_GIVERS = {word for word, loader in BY_ATTRIBUTE.items() if loader in LOADERS}
HANDLE_GIVERS |= {
    last_name(name) for loader in THIRD_PARTY if loader.ctypes for name in loader.names
}
"""The last names of the loaders whose result can look up any symbol."""
