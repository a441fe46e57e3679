"""The index may let a package go unevaluated only if all its loads are in the default mode."""

import msgspec
import pytest

from tests.pysource.packages import GLOBAL, cases, members
from tvmbuild.pysource.index import SMALL_DISTRIBUTION, SourceIndex, index_sources

PADDING = {"host/padding.py": b"#" * SMALL_DISTRIBUTION}
KINDS = ("loaders", "modes", "paths", "callers", "import_flags", "later", "unknown")


def index_of(text):
    return index_sources({"host/__init__.py": text.encode()} | PADDING)


@pytest.mark.parametrize(("name", "text"), [*cases(*KINDS)])
def test_every_spelling_of_a_global_load_is_noticed_without_the_name_of_the_flag(name, text):
    files = members(text, GLOBAL | {"MODE": "256"})
    sources = {member: source.encode() for member, source in files.items()}

    assert index_sources(sources | PADDING).may_change_mode("elf")


@pytest.mark.parametrize(
    "text",
    [
        "ctypes.CDLL(os.path.join(dirname(__file__), 'lib(a,b).so'), use_errno=True)",
        "from ctypes import (\n    CDLL,\n    c_int,\n)\nCDLL(\n    path,\n)",
        "def load() -> ctypes.CDLL:\n    return ctypes.cdll.LoadLibrary(path)",
        "ffi.dlopen(path)",
        "import torch\ntorch.ops.load_library(path)",
    ],
)
def test_a_load_with_no_mode_is_local(text):
    assert index_of(text).may_load
    assert not index_of(text).may_change_mode("elf")


def test_dlopen_with_no_flags_is_global_on_macos():
    assert index_of("ffi.dlopen(path)").may_change_mode("macho")


def test_prose_names_no_loader():
    assert not index_of('"""Never ctypes.CDLL(path, 256)."""\r\n# RTLD_GLOBAL\r\n').may_load


def test_the_index_survives_the_cache():
    index = index_of("import tvm_ffi\nctypes.CDLL(path, 256)\nopen('/proc/self/maps')")

    assert index.tvm_ffi_users == index.library_listers == ("host/__init__.py",)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(index), type=SourceIndex) == index
