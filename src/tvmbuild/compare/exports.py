"""How the libraries of two releases differ in what they export."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from tvmbuild.audit.findings import counted
from tvmbuild.binary import Symbol
from tvmbuild.binary.mangling import demangle, owner, qualified_name, scopes
from tvmbuild.compare.changes import Change, Direction
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution, Native

_LINKERS_OWN = {"_init", "_fini", "_edata", "_end", "__bss_start"}
# Guard variables, static locals, thunks and thread-local wrappers follow some other symbol.
_DERIVED = re.compile(r"_Z(?:G[VR]|Z|T[hvcHW])")
# auditwheel and delvewheel put a hash in a bundled library's name, so that nothing else links it.
_HASH = re.compile(r"-[0-9a-f]{8,}(?=\.)")
_SUFFIX = re.compile(
    r"(?:\.(?:cpython|cp\d|pypy|abi3)[^.]*)?(?:\.\d+)*\.(?:so|dylib|pyd|dll)[.\d]*$"
)
_GROUPS_NAMED = 3
TYPES = {"function": "a function", "data": "a variable", "tls": "a thread-local variable"}


class Library(NamedTuple):
    native: Native
    exports: Mapping[str, Symbol]
    """By name, with `@VERSION` where the symbol has one."""

    @property
    def is_linkable(self) -> bool:
        folder, file = posixpath.split(self.native.member)
        found = _HASH.search(file)
        # Outside the folder of bundled libraries, digits alone are a date.
        return not found or (found[0][1:].isdigit() and not folder.endswith(".libs"))


def pairs(old: Distribution, new: Distribution) -> list[tuple[Library | None, Library | None]]:
    """Return each library with its counterpart, or with None if the other release has none."""
    before, after = _libraries(old), _libraries(new)
    found: list[tuple[Library | None, Library | None]] = []
    likenesses: list[Callable[[Native], object]] = [
        lambda native: native.installed_path,
        lambda native: (posixpath.dirname(native.installed_path), _soname(native)),
        lambda native: _plain(native.installed_path),
        lambda native: _plain(posixpath.basename(native.member)),
        lambda native: _plain(_soname(native)),
        lambda native: (old.loose and new.loose) or native.member,
    ]
    for likeness in likenesses:
        waiting = defaultdict(list)
        for library in after:
            waiting[library.native.binary.arch, likeness(library.native)].append(library)
        unpaired = []
        for library in before:
            if others := waiting.get((library.native.binary.arch, likeness(library.native))):
                found.append((library, others.pop(0)))
            else:
                unpaired.append(library)
        before, after = unpaired, [library for own in waiting.values() for library in own]
    return [*found, *((gone, None) for gone in before), *((None, added) for added in after)]


def _soname(native: Native) -> str:
    """Return the name by which a library's users ask the loader for it."""
    return posixpath.basename(native.binary.soname or native.member)


def _plain(name: str) -> str:
    """Return a library's name without its hash, its Python tag and its version."""
    return _SUFFIX.sub("", _HASH.sub("", name))


def _libraries(distribution: Distribution) -> list[Library]:
    found = []
    for native in (n for n in machines.fitting(distribution) if n.binary.kind == "library"):
        own = (s for s in native.binary.exports if s.name not in _LINKERS_OWN)
        found.append(
            Library(native, {f"{s.name}@{s.version}" if s.version else s.name: s for s in own})
        )
    # A wheel holds no links, so libx.so and libx.so.1.0 are copies of libx.so.1.
    by_path = {library.native.installed_path: library for library in found}

    def is_copy(library: Library) -> bool:
        path = library.native.installed_path
        named = by_path.get(posixpath.join(posixpath.dirname(path), _soname(library.native)))
        is_other = named is not None and named.native.installed_path != path
        return bool(named and is_other and named.exports == library.exports)

    return [library for library in found if not is_copy(library)]


def between(old: Distribution, new: Distribution) -> Iterator[Change]:
    for before, after in pairs(old, new):
        if before and after:
            yield from _of_names(before, after, old.loose or new.loose)
            yield from _of_library(before, after, _linked_exports(after.native, new))
        elif before:
            member = before.native.member
            breaking = before.is_linkable and any(map(_is_interface, before.exports.values()))
            yield Change("library", "lost", f"{member} is gone", member=member, breaking=breaking)
        elif after:
            member = after.native.member
            yield Change("library", "gained", f"{member} is new", member=member)


def _linked_exports(library: Native, wheel: Distribution) -> set[str]:
    """Return the exports of the wheel's libraries that `library` needs, on ELF alone."""
    needed = [library] if library.binary.format == "elf" else []
    for native in needed:
        needed += (n for name in native.binary.needed for n in wheel.named(name) if n not in needed)
    symbols = (symbol for native in needed[1:] for symbol in native.binary.exports)
    # The loader asks the library itself for each version that a user was linked with.
    versions = library.binary.versions_defined
    usable = (s for s in symbols if s.default_version or s.version in versions)
    return {
        name
        for s in usable
        for name in (s.name, *([f"{s.name}@{s.version}"] if s.version in versions else ()))
    }


def _is_interface(symbol: Symbol) -> bool:
    """Return whether users import a symbol. Of inline code and templates, each has a copy."""
    name = symbol.name
    if _DERIVED.match(name):
        return False
    # A class's vtable and type information are weak even where only its own library has them.
    is_of_a_class = name.startswith(("_ZTV", "_ZTI")) and not re.search("[<(]", demangle(name))
    return symbol.binding == "global" or not name.startswith("_Z") or is_of_a_class


def _of_names(old: Library, new: Library, is_loose: bool) -> Iterator[Change]:
    member = new.native.member
    # Python finds an extension module by the name of its module, whatever the tag.
    is_module = any(key.startswith(("PyInit_", "PyModExport_")) for key in old.exports)
    if not old.is_linkable:
        return
    before, after = _soname(old.native), _soname(new.native)
    is_named = not is_loose or (old.native.binary.soname and new.native.binary.soname)
    paths = {old.native.installed_path, new.native.installed_path}
    if before != after and is_named and not is_module:
        text = f"{member} is loaded as {after}, and no longer as {before}"
        yield Change("library", "changed", text, member=member, breaking=True)
    is_renamed = before == after and len(paths) > 1 and not is_module
    if (is_renamed or len({*map(posixpath.dirname, paths)}) > 1) and not is_loose:
        yield Change(
            "library", "changed", f"{old.native.member} has moved to {member}", member=member
        )


def _of_library(old: Library, new: Library, anywhere: Collection[str]) -> Iterator[Change]:
    member, linkable = new.native.member, old.is_linkable

    def change(direction: Direction, what: str, items: Mapping[str, str], breaks: bool) -> Change:
        summary = f"{member}: {counted(len(items), 'export')} {what}{_groups(items)}"
        listed = tuple(sorted(set(items.values())))
        return Change("export", direction, summary, listed, member, breaks and linkable)

    versions = new.native.binary.versions_defined
    # A reference with no version binds the default version or the oldest. One with a version binds
    # a definition with none, as long as the library knows that version.
    still = new.exports.keys() | {
        s.name for s in new.exports.values() if s.default_version or (s.version,) == versions[:1]
    }
    still |= {k for k, s in old.exports.items() if s.version in versions and s.name in new.exports}
    was = old.exports.keys() | {
        symbol.name for symbol in old.exports.values() if not symbol.version
    }
    gone = {key: symbol for key, symbol in old.exports.items() if key not in still}
    was |= {old.exports[key].name for key in old.exports.keys() & still - new.exports.keys()}
    come = {
        key: s
        for key, s in new.exports.items()
        if key not in was and (s.name not in old.exports or s.name in gone)
    }
    lost = {key: _readable(key) for key, symbol in gone.items() if _is_interface(symbol)}
    gained = {key: _readable(key) for key, symbol in come.items() if _is_interface(symbol)}
    # Only a class with a method that is not inline has its vtable in one library alone.
    if of_classes := [k for k in lost if k.startswith("_ZT") and gone[k].binding != "global"]:
        strong = (
            tuple(scopes(k)) for k, symbol in old.exports.items() if symbol.binding == "global"
        )
        classes = {scope for name in strong for scope in (name, name[:-1])}
        for key in (key for key in of_classes if tuple(scopes(key)) not in classes):
            del lost[key]
    folded = gone.keys() - lost.keys(), come.keys() - gained.keys()

    moved = {key: lost.pop(key) for key in [*lost] if key in anywhere}
    changed = _with_new_signatures(lost, gained)
    retyped = {
        key: f"{_readable(key)}: {TYPES[symbol.type]} is now {TYPES[other.type]}"
        for key, symbol in old.exports.items()
        if new.native.binary.format == "elf"
        if (other := new.exports.get(key)) and is_retyped(symbol, other)
    }
    resized = {
        key: f"{_readable(key)}: {symbol.size} to {other.size} bytes"
        for key, symbol in old.exports.items()
        if (other := new.exports.get(key)) and is_resized(symbol, other)
    }
    if lost:
        yield change("lost", "lost", lost, True)
    if changed:
        yield change("changed", "with a new signature or version", changed, True)
    if retyped:
        yield change("changed", "of another kind", retyped, True)
    if resized:
        yield change("changed", "with a new size", resized, False)
    if moved:
        yield change("changed", "moved to a library that it needs", moved, False)
    if gained:
        yield change("gained", "gained", gained, False)
    if any(folded):
        dropped, added = map(len, folded)
        text = f"{dropped:,} gone and {added:,} new among its inline functions and templates"
        yield Change("inline-export", "changed", f"{member}: {text}", member=member)


def is_retyped(old: Symbol, new: Symbol) -> bool:
    """Return whether a symbol is of another kind, such as a function that is now a variable."""
    return old.type != new.type and old.type in TYPES and new.type in TYPES


def is_resized(old: Symbol, new: Symbol) -> bool:
    """Return whether a variable or a vtable has another size. That of code means nothing."""
    is_data = old.type == new.type and old.type in ("data", "tls") and bool(old.size and new.size)
    if not is_data or old.size == new.size or old.name.startswith("_ZTS"):
        return False
    return _is_interface(old)


def _readable(key: str) -> str:
    name, at, version = key.rpartition("@") if "@" in key and key[0] != "?" else (key, "", "")
    return demangle(name) + at + version


def _with_new_signatures(lost: dict[str, str], gained: dict[str, str]) -> dict[str, str]:
    """Return the old and new forms of the functions that keep their name, and drop those keys."""

    def plain(key: str) -> str:
        name = key.partition("@")[0]
        return re.sub(r"\[abi:\w+\]", "", qualified_name(name) or name)

    if not lost:
        return {}
    by_name = defaultdict(list)
    for key in gained:
        by_name[plain(key)].append(key)
    pairs = {key: by_name[name] for key in lost if (name := plain(key)) in by_name}
    changed = {key: f"{lost.pop(key)} is now {gained[keys[0]]}" for key, keys in pairs.items()}
    for keys in pairs.values():
        gained.pop(keys[0], None)
    return changed


def _groups(keys: Collection[str]) -> str:
    """Return the namespaces that most of the names are in."""
    tally = Counter(owner(key) or "no namespace" for key in keys)
    if len(tally) == 1:
        return "" if "no namespace" in tally else f" in {next(iter(tally))}"
    named = ", ".join(f"{count:,} in {name}" for name, count in tally.most_common(_GROUPS_NAMED))
    return f" ({named}{', ...' if len(tally) > _GROUPS_NAMED else ''})"
