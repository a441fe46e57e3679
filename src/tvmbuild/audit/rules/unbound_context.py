"""`unbound-context`: a compiled model whose calls into the runtime will go to address 0."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import advice, for_author
from tvmbuild.audit.subjects import Subject
from tvmbuild.binary import Binary, Image, Symbol, sections, strings
from tvmbuild.dists.distribution import Native

# A slot is named for the function that belongs in it, in old TVM and in tvm-ffi alike.
_SLOT = r"__TVM(?:Backend|FFI|API|Func)[A-Za-z]+"
_is_slot = re.compile(_SLOT).fullmatch
_IN_A_TABLE = re.compile(_SLOT.encode())

_SIGNS_OF_TVM = (b"TVMBackend", b"TVMFFI", b"__tvm_", b"libtvm", b"Assert fail: ")

_AS_SYSTEM_LIBRARY = (
    'compile the module with mod.with_attr("system_lib_prefix", "") (in old TVM, --system-lib), '
    "which turns the slots into ordinary imports; or export it as a shared library and open it "
    "with load_module"
)


@dataclass(frozen=True)
class _Linked:
    """The slots of a linked file, which are usually in no table that the loader reads."""

    slots: tuple[Symbol, ...]
    stripped: Literal["", "plain", "with TVM"] = ""
    """For an ELF program with no symbol table, whether its strings show that it uses TVM."""


def probe(binary: Binary, image: Image) -> _Linked | None:
    if binary.kind == "object":
        return None
    slots = sections.definitions(binary, image, b"__TVM", _IN_A_TABLE)
    if slots or (binary.format, binary.kind) != ("elf", "executable"):
        return _Linked(tuple(slots)) if slots else None
    if any(section.name == ".symtab" for section in sections.read(binary, image)):
        return None
    has_tvm = any(strings.holds(binary, image, sign) for sign in _SIGNS_OF_TVM)
    return _Linked((), "with TVM" if has_tvm else "plain")


def check(subject: Subject) -> Iterator[Finding]:
    parts: dict[str, list[Native]] = defaultdict(list)
    for native in subject.distribution.natives:
        parts[native.member].append(native)
    for member, natives in parts.items():
        kind, severity, fix = natives[0].binary.kind, Severity.ERROR, _AS_SYSTEM_LIBRARY
        if kind == "object":
            slots = _in_objects(natives)
            why = (
                "Only TVM's module loader fills them, in a shared library. Linked into a program, "
                "this links without complaint and jumps to address 0 at its first such call."
            )
            if not subject.distribution.loose:
                # Its package may link it into a library, as TVM does. No import loads it as it is.
                severity = Severity.NOTE if subject.is_in_place else Severity.WARNING
        else:
            slots = {name for native in natives for name in _in_linked(native)}
            why = (
                "TVM's module loader never sees an executable, so its first such call jumps to "
                "address 0."
            )
        if kind == "library":
            why = (
                "They are hidden, and TVM's module loader fills only what it finds with dlsym, so "
                "the first such call jumps to address 0."
            )
            fix = "export them: add __TVM* and __tvm_* to the version script or export list"
        if slots:
            yield subject.finding(
                "unbound-context",
                severity,
                member,
                f"{member} calls the TVM runtime through {counted(len(slots), 'null slot')} "
                "that nothing will fill",
                detail=why,
                fix=for_author(fix),
                evidence=sorted(slots),
            )
        elif (linked := natives[0].found(_Linked)) and linked.stripped:
            yield from _stripped(subject, natives[0], has_tvm=linked.stripped == "with TVM")


def _stripped(subject: Subject, native: Native, *, has_tvm: bool) -> Iterator[Finding]:
    """Yield the finding that a stripped program could not be judged.

    A program with no sign of TVM gets it only if the user named that file.
    """
    if has_tvm or subject.distribution.loose:
        yield subject.finding(
            "unbound-context",
            Severity.WARNING if has_tvm and not subject.is_in_place else Severity.NOTE,
            native.member,
            f"{native.member} is stripped, so whether it has null slots could not be told",
            key=("stripped",),
            detail="A compiled model's slots are known only by their names in the symbol table.",
            fix=advice("audit the program before it is stripped, or the model's object files"),
        )


def _defined(binary: Binary) -> list[Symbol]:
    return [s for s in (*binary.exports.containing("__TVM"), *binary.hidden) if _is_slot(s.name)]


def _in_objects(natives: list[Native]) -> set[str]:
    """Return the slots to which no object file gives a value.

    The generated slots are weak, so that a strong definition can give them a value.
    """
    slots = [symbol for native in natives for symbol in _defined(native.binary)]
    return {s.name for s in slots} - {s.name for s in slots if s.binding == "global"}


def _in_linked(native: Native) -> set[str]:
    binary, linked = native.binary, native.found(_Linked)
    slots = (*_defined(binary), *(linked.slots if linked else ()))
    # A slot that was given a value lies in the file. A null one is in .bss.
    null = {
        slot.name
        for slot in slots
        if slot.binding == "weak" or binary.offset_of(slot.address) is None
    }
    if not null:
        return null
    # Generated code never names the function itself, so what imports it fills its slot.
    null -= {f"__{symbol.name}" for symbol in binary.imports}
    return null - binary.exports.among(null) if binary.kind == "library" else null
