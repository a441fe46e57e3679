"""The index of a distribution's Python source: the few files that each analysis has to study.

It takes one pass over the bytes, parses nothing and keeps no text. It is small enough to cache.
"""

import re
from collections.abc import Mapping

import msgspec
from stringzilla import contains

from tvmbuild.pysource import loaders
from tvmbuild.pysource.loaders import System
from tvmbuild.pysource.mentions import loader_mentions, plain_text

SMALL_DISTRIBUTION = 64_000
"""Up to so many bytes of source, every statement of a distribution that may load is evaluated."""

_LISTS_LOADED_LIBRARIES = (b"/maps", b"memory_maps", b"dl_iterate_phdr", b"dllist", b"_dyld_get_")
_IMPORTS_TVM_FFI = re.compile(rb"from\s+tvm_ffi[\w.]*\s+import|import\s+(?:[\w.]+, *)*tvm_ffi")

_MODE_IS_OPTIONAL = {"CDLL", "PyDLL", "LoadLibrary", "dlopen"}
_STRING = rb""""[^"\\\n]*+"|'[^'\\\n]*+'"""
_NESTED = rb"""\((?:[^()"'#]|%s|\((?:[^()"'#]|%s|\([^()"'#]*+\))*+\))*+\)""" % (_STRING, _STRING)
_CALL_WITHOUT_MODE = re.compile(
    rb"""\(\s*+(?!\*)(?:[^(),"'#]|%s|%s)*+""" % (_STRING, _NESTED)
    + rb"(?:,\s*(?:use_errno|use_last_error|winmode)\s*=\s*\w+\s*)*,?\s*\)"
)
_ONLY_NAMES_IT = re.compile(
    rb"(?:\bimport\s*\([\w\s,]*|\bimport [\w ,]*|(?:->|\bisinstance\([\w.]+,) *[\w.\[]*)\Z"
)
_ALIAS = re.compile(rb"[\s\\]+as\b")
_CALLS_THE_CLASS_OF_A_VALUE = re.compile(rb"type\(.{1,200}\)\(|__class__\(|_dlltype")


class SourceIndex(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a search of the bytes tells about a distribution's .py and .pth members."""

    size: int = 0
    """The bytes in its modules."""
    loader_words: dict[str, tuple[str, ...]] = {}
    """The members that name a loader or a flag of dlopen, each with those names."""
    mode_passers: tuple[str, ...] = ()
    """Those of them that may give a loader a mode, or hand a loader on to code that may."""
    names_ctypes: bool = False
    names_cffi: bool = False
    tvm_ffi_users: tuple[str, ...] = ()
    """The members that import tvm_ffi."""
    library_listers: tuple[str, ...] = ()
    """The members that may list the libraries which the process has loaded."""

    @property
    def is_evaluated_whole(self) -> bool:
        return self.size <= SMALL_DISTRIBUTION and bool(self.names_ctypes or self.loader_words)

    @property
    def may_load(self) -> bool:
        """Whether its Python may open a library. If not, `find_loads` finds nothing."""
        return bool(self.loader_words) or self.is_evaluated_whole

    @property
    def sets_import_flags(self) -> bool:
        """Whether it may call `sys.setdlopenflags`."""
        is_named = any("setdlopenflags" in words for words in self.loader_words.values())
        return is_named or self.is_evaluated_whole

    def may_change_mode(self, system: System) -> bool:
        """Return whether a load may be global, use RTLD_DEEPBIND or have an unknown mode.

        That includes an import under `sys.setdlopenflags`. A lazy local load does not count.
        """
        # dyld takes a call of dlopen with no flags as global.
        is_implied = system == "macho" and any("dlopen" in w for w in self.loader_words.values())
        return bool(self.mode_passers) or is_implied or self.is_evaluated_whole


def index_sources(sources: Mapping[str, bytes]) -> SourceIndex:
    """Return the index of a distribution's .py and .pth members. Each is read once."""
    size, names_ctypes, names_cffi = 0, False, False
    loader_words: dict[str, tuple[str, ...]] = {}
    mode_passers, tvm_ffi_users, library_listers = [], [], []
    for member, source in sources.items():
        text = plain_text(source)
        size += len(text) if not member.endswith(".pth") else 0
        names_ctypes = names_ctypes or contains(text, b"ctypes")
        names_cffi = names_cffi or contains(text, b"cffi")
        if mentions := loader_mentions(text):
            loader_words[member] = tuple(dict.fromkeys(word for word, _ in mentions))
            if _may_pass_mode(text, mentions):
                mode_passers.append(member)
        if contains(text, b"tvm_ffi") and _IMPORTS_TVM_FFI.search(text):
            tvm_ffi_users.append(member)
        for word in _LISTS_LOADED_LIBRARIES:
            if contains(text, word):
                library_listers.append(member)
                break
    return SourceIndex(
        size,
        loader_words,
        tuple(mode_passers),
        names_ctypes,
        names_cffi,
        tuple(tvm_ffi_users),
        tuple(library_listers),
    )


def _may_pass_mode(text: bytes, mentions: list[tuple[str, int]]) -> bool:
    """Return False only if every mention of a loader is of a shape that is known to be local."""
    is_plain = all(_is_default_mode(text, word, end) for word, end in mentions)
    return not is_plain or bool(_CALLS_THE_CLASS_OF_A_VALUE.search(text))


def _is_default_mode(text: bytes, word: str, end: int) -> bool:
    if word not in _MODE_IS_OPTIONAL:
        return word in loaders.ALWAYS_LOCAL
    if text.startswith(b"(", end):
        return bool(_CALL_WITHOUT_MODE.match(text, end, end + 2000))
    is_only_named = _ONLY_NAMES_IT.search(text, max(end - 1000, 0), end)
    return bool(is_only_named) and not _ALIAS.match(text, end)
