"""What the rules about leaked exports have in common: the examples to show, and the cure."""

from collections.abc import Iterable

from tvmbuild.audit.fixes import Fix, for_author
from tvmbuild.binary import Binary, Symbol

HARMLESS_ON_WINDOWS = "Windows binds each import to a named DLL, so these cannot collide."

_HIDE = {
    "elf": "link with -Wl,--version-script=FILE, where FILE is '{ global: YOUR_API; local: *; };'",
    "macho": "link with -Wl,-exported_symbols_list,FILE, where FILE lists only your own API",
    "pe": "export only your own API, with __declspec(dllexport) or a .def file",
}


def hiding_advice(binary: Binary) -> Fix:
    return for_author(_HIDE[binary.format])


def most_telling_first(symbols: Iterable[Symbol]) -> list[str]:
    """Return the names: strong before weak, and short C++ names before all others."""
    tiers: tuple[list[str], ...] = ([], [], [], [])
    for symbol in symbols:
        plain = symbol.name.startswith("_ZN") and len(symbol.name) <= 48
        tiers[2 * (symbol.binding != "global") + (not plain)].append(symbol.name)
    return [name for tier in tiers for name in sorted(tier)]
