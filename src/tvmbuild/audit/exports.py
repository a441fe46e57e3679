"""What the rules about leaked exports have in common: the examples to show, and the cure."""

from collections.abc import Iterable

from tvmbuild.binary import Binary, Symbol

_HIDE = {
    "elf": "link with -Wl,--version-script=FILE, where FILE is '{ global: YOUR_API; local: *; };'",
    "macho": "link with -Wl,-exported_symbols_list,FILE, where FILE lists only your own API",
    "pe": "export only your own API, with __declspec(dllexport) or a .def file",
}


def hiding_advice(binary: Binary) -> str:
    return _HIDE[binary.format]


def most_telling_first(symbols: Iterable[Symbol]) -> list[str]:
    """Strong before weak, and plain C++ names before templates, vtables and C names."""

    def order(symbol: Symbol) -> tuple[bool, bool, bool, str]:
        name = symbol.name
        return symbol.binding != "global", not name.startswith("_ZN"), len(name) > 48, name

    return [symbol.name for symbol in sorted(symbols, key=order)]
