"""The linker of a sealed build: `python -m` this module, with lld and lld's arguments.

A shared library is linked twice. The first link shows what it would export. The second gets one
more object, which refers to each unwanted export as hidden: the linker gives a symbol the most
restrictive visibility that any object asks for. Unlike a version script, that can be combined with
whatever the project's own link options say, and it works with any build system.
"""

import fnmatch
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import msgspec

from tvmbuild import binary
from tvmbuild.binary import Binary, Symbol
from tvmbuild.binary.mangling import owner
from tvmbuild.dists.distribution import Native
from tvmbuild.rebuild.known_names import KNOWN
from tvmbuild.sealing import leaks


class LinkSettings(msgspec.Struct, frozen=True):
    compiler: str
    list_runtime: list[str]
    """The command that prints the symbols of the C++ library that are linked statically."""
    lists: dict[str, list[str]]
    """By library, globs of the names that its export list keeps."""
    seal: bool
    """Whether a library that has no list is sealed too."""
    own_folders: list[str]
    """A static archive that lies anywhere else is another project's."""
    substitutes: dict[str, str]
    """In a cross build, the target's folder for each of this machine's that Python reports."""
    used_lists: str
    """A file that gets the key of each list that was applied."""


def matches(key: str, file_name: str) -> bool:
    """Return whether an export list's key names this library: `foo` does libfoo.so and foo.so."""
    spellings = (key, f"{key}.*so*", f"lib{key}.so*", f"{key}.dylib", f"lib{key}.*dylib")
    return any(fnmatch.fnmatchcase(file_name, spelling) for spelling in spellings)


def words_of(arguments: Sequence[str], settings: LinkSettings) -> list[str]:
    """Return the linker's arguments, with response files read and the target's folders put in."""
    words = [word for argument in arguments for word in _expanded(argument)]
    for host, target in settings.substitutes.items():
        words = [word.replace(host, target) for word in words]
    return words


def lists_for(file_name: str, settings: LinkSettings) -> list[str]:
    """Return the keys of the export lists that name this library, and note that they are used."""
    keys = [key for key in settings.lists if matches(key, file_name)]
    with Path(settings.used_lists).open("a") as used:
        used.writelines(f"{key}\n" for key in keys)
    return keys


def link(linker: str, arguments: Sequence[str], settings: LinkSettings) -> int:
    words = words_of(arguments, settings)
    name = Path(dict(pairwise(words)).get("-o", "")).name
    keys = lists_for(name, settings)
    with tempfile.TemporaryDirectory() as scratch:

        def lld(*extra: str) -> list[str]:
            Path(scratch, "arguments").write_text("\n".join(map(_quoted, [*words, *extra])))
            return [linker, f"@{scratch}/arguments"]

        if not (keys or (settings.seal and "-shared" in words)):
            return subprocess.run(lld()).returncode
        if settings.seal and "-shared" in words:
            words = _without_ffi_run_path(words)
        if not keys:
            words += [f"--exclude-libs={name}" for name in _foreign_archives(words, settings)]
        probe = Path(scratch, "probe")
        # Unoptimised, the first link is cheap under link-time optimisation too.
        first = subprocess.run(lld("--lto-O0", "-o", str(probe)), stderr=subprocess.PIPE)
        if first.returncode:
            sys.stderr.buffer.write(first.stderr)
            return first.returncode
        (library,) = binary.read(probe.read_bytes())
        unwanted = unlisted(library, keys, settings) if keys else not_own(Native(name, library))
        if borrowed := _borrowed_runtime(library, settings):
            # Ahead of the shared libraries, a hidden reference keeps them from supplying a symbol.
            words.insert(0, _hiding(borrowed, f"{scratch}/runtime.o", settings))
        return subprocess.run(lld(_hiding(unwanted, f"{scratch}/hide.o", settings))).returncode


def _hiding(names: Iterable[str], path: str, settings: LinkSettings) -> str:
    """Write an object that refers to each name as hidden, and return its path."""
    assemble = [settings.compiler, "-c", "-x", "assembler", "-", "-o", path]
    source = "".join(f'.hidden "{name}"\n' for name in sorted(names))
    subprocess.run(assemble, input=source, text=True, check=True)
    return path


def _borrowed_runtime(library: Binary, settings: LinkSettings) -> set[str]:
    """Return the newer libstdc++ functions that another library exports by accident, and supplied.

    Some releases of tvm-ffi do. A wheel that took one from there would not load on the others.
    """
    listing = subprocess.run(settings.list_runtime, stdout=subprocess.PIPE, text=True, check=True)
    unversioned = {symbol.name for symbol in library.imports if not symbol.version}
    return unversioned.intersection(listing.stdout.split())


def _without_ffi_run_path(words: Sequence[str]) -> list[str]:
    """Drop the run path into the build's environment. Blanked later, it would leave its length."""
    joined = re.sub(r"\0--?rpath[\0=]/[^\0:]*/tvm_ffi/lib/?(?=\0)", "", "\0".join(["", *words, ""]))
    return joined.split("\0")[1:-1]


def unlisted(library: Binary, keys: Sequence[str], settings: LinkSettings) -> set[str]:
    patterns = [pattern for key in keys for pattern in settings.lists[key]]
    is_kept = re.compile("|".join(map(fnmatch.translate, patterns)) or "$").match
    return {symbol.name for symbol in library.exports if not is_kept(symbol.name)}


def not_own(native: Native) -> set[str]:
    """Return what the audit would call a leak, and the templates of libstdc++ and tvm-ffi."""
    instantiated = {symbol.name for symbol in native.binary.exports if is_from_a_header(symbol)}
    return instantiated | leaks.find(native).sources.keys()


def is_from_a_header(symbol: Symbol) -> bool:
    if symbol.binding == "global" or symbol.name.endswith(KNOWN.one_in_a_process):
        return False
    is_cxx_library = owner(symbol.name) in KNOWN.cxx_library_namespaces
    return is_cxx_library or bool(re.match(KNOWN.header_library_pattern, symbol.name))


def _foreign_archives(words: Sequence[str], settings: LinkSettings) -> Iterator[str]:
    """Yield the names of the static archives on the command line that are not the project's."""
    folders = [Path(word[2:]) for word in words if word.startswith("-L")]
    for word in words:
        if word.startswith("-l"):
            name = word[3:] if word.startswith("-l:") else f"lib{word[2:]}.a"
            path = next((folder / name for folder in folders if (folder / name).exists()), None)
        else:
            path = Path(word) if word.endswith(".a") and not word.startswith("-") else None
        if path:
            is_own = any(map(path.resolve().is_relative_to, settings.own_folders))
            if not is_own or re.match(KNOWN.foreign_archive_pattern, path.name):
                yield path.name


def _expanded(argument: str) -> list[str]:
    """Return the words of a response file, which clang writes when a command line is long."""
    is_file = argument[:1] == "@" and Path(argument[1:]).is_file()  # and not @rpath
    return shlex.split(Path(argument[1:]).read_text()) if is_file else [argument]


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


if __name__ == "__main__":
    stored = Path(os.environ["TVMBUILD_LINK_SETTINGS"]).read_bytes()
    sys.exit(link(sys.argv[1], sys.argv[2:], msgspec.json.decode(stored, type=LinkSettings)))
