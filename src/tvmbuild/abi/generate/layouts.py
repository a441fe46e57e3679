"""The layouts of a release's types, as clang computes them."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from tvmbuild.abi.tvm_ffi.records import TypeLayout
from tvmbuild.abi.tvm_ffi.symbols import last_name, plain_name
from tvmbuild.errors import InputError, UsageError

_PROBE = Path(__file__).with_name("layouts.cc")
_OURS = re.compile(r"(?:tvm::ffi::|TVMFFI|DL[A-Z])[\w:]+|tvm::ffi::Optional<[\w:]+>")
_TITLE = re.compile(r"^ +0 \| (?:class|struct|union) (.+?)(?: \(empty\))?$", re.MULTILINE)
_MEMBER = re.compile(r"^ +(\d+)(?::[\d-]+)? \|   .*(?<!\(empty\))$", re.MULTILINE)
_UNNAMED = re.compile(r"\(unnamed at (.+):(\d+):\d+\)")
_TYPEDEF = re.compile(r"typedef struct\s*\{.*?^\} *(\w+);", re.MULTILINE | re.DOTALL)
_SIZE = re.compile(r"\[sizeof=(\d+)")
_CLASS = re.compile(rb"^class (?:TVM_FFI_\w+ )?(\w+Obj)\b[^;{]*\{", re.MULTILINE)
_PRIVATE = re.compile(r"(?:Impl|FromStd)$")
_IS_OBJECT = re.compile(r"\| +class tvm::ffi::Object \((?:primary )?base\)")


def compute(includes: Mapping[str, bytes], compiler: Path) -> dict[str, TypeLayout]:
    """Return each type's layout. `includes` is the release's include folder, by relative path."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in includes.items():
            if ".." in PurePosixPath(name).parts or name.startswith("/"):
                raise InputError(f"the header {name!r} lies outside the include folder")
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        options = ["-std=c++17", "-fsyntax-only", "-w", "-Xclang", "-fdump-record-layouts-complete"]
        try:
            done = subprocess.run(
                [compiler, *options, "-I", folder, _PROBE],
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise UsageError(f"cannot run {compiler}: {error.strerror}") from None
        layouts = _parse(done.stdout)
    if done.returncode or not layouts:
        first = next((line for line in done.stderr.splitlines() if "error" in line), "no output")
        raise UsageError(
            f"{compiler} cannot lay out the headers: {first}",
            "name a clang++, 13 or later, that finds a C++ standard library",
        )
    return _located(layouts, includes)


def _located(
    layouts: dict[str, TypeLayout], includes: Mapping[str, bytes]
) -> dict[str, TypeLayout]:
    homes = {
        name.decode(): path.removeprefix("tvm/ffi/")
        for path, text in includes.items()
        if path.startswith(("tvm/ffi/extra/", "tvm/ffi/reflection/"))
        for name in _CLASS.findall(text)
    }
    return {
        name: replace(layout, header=homes.get(last_name(name))) if layout.crosses else layout
        for name, layout in layouts.items()
    }


def _parse(dump: str) -> dict[str, TypeLayout]:
    layouts = {}
    for record in dump.split("*** Dumping AST Record Layout"):
        title, size = _TITLE.search(record), _SIZE.search(record)
        if not title or not size:
            continue
        name = re.sub(r"\b(?:class|struct) |, void(?=>)", "", _struct_name(title[1]))
        offsets = tuple(sorted(set(map(int, _MEMBER.findall(record)))))
        if offsets and _OURS.fullmatch(name):
            # An object's `...Impl` or `...FromStd` is private to whoever allocates it.
            is_public_object = _IS_OBJECT.search(record) and not _PRIVATE.search(name)
            crosses = bool(is_public_object) or not name.startswith("tvm::")
            layouts[plain_name(name)] = TypeLayout(int(size[1]), offsets, crosses)
    return layouts


def _struct_name(title: str) -> str:
    """Return a struct's name. For `typedef struct {...} Name;` clang prints only a location."""
    if place := _UNNAMED.fullmatch(title):
        lines = Path(place[1]).read_text("latin-1").split("\n")
        if typedef := _TYPEDEF.match("\n".join(lines[int(place[2]) - 1 :])):
            return typedef[1]
    return title
