"""The linker of every build for macOS: `python -m` this module, with lld and lld's arguments.

dyld keeps one copy of each weak symbol for the whole process, whichever library exports it. So a
library is linked once to see what it would export, and again with an exact list of what may stay.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import msgspec

from tvmbuild import binary
from tvmbuild.binary import Binary
from tvmbuild.dists.distribution import Native
from tvmbuild.rebuild.steps import link_hook
from tvmbuild.rebuild.steps.link_hook import LinkSettings

_EXPORT_OPTIONS = (
    *("-exported_symbol", "-exported_symbols_list"),
    *("-unexported_symbol", "-unexported_symbols_list"),
)
# A back end that runs on Linux passes these for GNU ld, whatever it builds for.
_FOR_GNU_LD = ("--enable-new-dtags", "--as-needed", "--no-as-needed")
_RUN_PATH = re.compile(r"(?:--?rpath(?:=|$)|-R)(.*)")
_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")
_BUILDS_FFI = "/target-site/tvm_ffi/lib"


def link(linker: str, arguments: Sequence[str], settings: LinkSettings) -> int:
    words = [*_translated(link_hook.words_of(arguments, settings))]
    output = dict(pairwise(words)).get("-o", "")
    if not {"-dylib", "-bundle"}.intersection(words):
        return subprocess.run([linker, *words]).returncode
    keys = link_hook.lists_for(Path(output).name, settings)
    with tempfile.TemporaryDirectory() as scratch:
        probe, kept = Path(scratch, "probe"), Path(scratch, "exports")
        first = [linker, *words, "--lto-O0", "-o", str(probe)]
        if (done := subprocess.run(first, stderr=subprocess.PIPE)).returncode:
            sys.stderr.buffer.write(done.stderr)
            return done.returncode
        (library,) = binary.read(probe.read_bytes())
        if too_new := _too_new(library):
            problem = f"{output} calls {', '.join(too_new)}, which the target's macOS lacks"
            sys.stderr.write(f"ld: error: {problem}; raise the `policy` of the target\n")
            return 1
        unwanted = {symbol.name for symbol in library.exports if link_hook.is_from_a_header(symbol)}
        if keys:
            unwanted |= link_hook.unlisted(library, keys, settings)
        elif settings.seal:
            unwanted |= link_hook.not_own(Native(Path(output).name, library))
        names = sorted({symbol.name for symbol in library.exports} - unwanted)
        kept.write_text("".join(f"_{name}\n" for name in names))
        exports = ["-exported_symbols_list", str(kept)] if names else ["-no_exported_symbols"]
        return subprocess.run([linker, *_without(words, _EXPORT_OPTIONS), *exports]).returncode


def _translated(words: Sequence[str]) -> Iterator[str]:
    """Yield the linker's arguments with those for GNU ld translated for ld64, or dropped.

    An absolute run path is kept: delocate follows it, and then removes it.
    """
    remaining = iter(words)
    for word in remaining:
        if option := _RUN_PATH.fullmatch(word):
            for folder in _ORIGIN.sub("@loader_path", option[1] or next(remaining, "")).split(":"):
                # The run path to tvm-ffi is added later, from the library's place in the wheel.
                yield from () if folder.rstrip("/").endswith(_BUILDS_FFI) else ("-rpath", folder)
        elif word.endswith("/libtvm_ffi.so"):
            yield word.removesuffix(".so") + ".dylib"
        elif word not in _FOR_GNU_LD:
            yield word


def _without(words: Sequence[str], options: Sequence[str]) -> Iterator[str]:
    """Yield the words without these options, each of which takes a value."""
    for before, word in pairwise(["", *words]):
        if before not in options and word not in options:
            yield word


def _too_new(library: Binary) -> list[str]:
    """Return the system's functions that the headers mark as later than the deployment target.

    clang imports those weakly, so on an older macOS the library loads and then calls address 0.
    """
    weak = (symbol for symbol in library.imports if symbol.binding == "weak")
    return sorted(symbol.name for symbol in weak if (symbol.library or "").startswith("/usr/lib/"))


if __name__ == "__main__":
    stored = Path(os.environ["TVMBUILD_LINK_SETTINGS"]).read_bytes()
    sys.exit(link(sys.argv[1], sys.argv[2:], msgspec.json.decode(stored, type=LinkSettings)))
