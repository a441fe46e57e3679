"""What must hold for any bytes at all. A check returns whether the parser accepted them."""

import tempfile
import zipfile
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from tests.auditing import audit
from tvmbuild.abi.tvm_ffi import throw_sites
from tvmbuild.audit.reading import probes
from tvmbuild.binary import Binary, MalformedError, Segment, fatbin, mangling
from tvmbuild.binary.code import comparison
from tvmbuild.dists.distribution import Distribution, read_natives
from tvmbuild.dists.wheel import dist_info
from tvmbuild.dists.wheel.reader import read_wheel
from tvmbuild.errors import InputError

_is_llvms = mangling.owned_by("llvm", "mlir")


def binary(data: bytes) -> bool:
    """It is refused, or gives facts that lie within the file and that every rule can judge."""
    try:
        natives = read_natives("fuzzed", data, (*probes(), fatbin.probe))
    except MalformedError:
        return False
    for facts in (native.binary for native in natives):
        assert all(0 <= s.offset <= len(data) - s.size for s in facts.segments)
        throw_sites.scan(facts, data, [b"marker"])
        for symbol in islice(facts.exports, 8):
            file = facts, data
            assert comparison.verdict_by_bytes(file, file, symbol, symbol) == "alike"
    _judge(Distribution(Path("fuzzed"), None, natives, loose=True))
    return True


def gpu_code(data: bytes) -> bool:
    """The bytes as the one segment of a library with no section table."""
    image = bytes(64) + data
    segment = Segment(0, 64, len(data), executable=False, writable=False)
    facts = Binary("elf", "library", "x86_64", 64, "little", segments=(segment,))
    try:
        found = fatbin.probe(facts, image)
    except MalformedError:
        return False
    for code in (code for codes in (found.fatbins if found else ()) for code in codes):
        assert str(code.arch) in str(code)
        assert code.arch <= 110 or not code.runs_on(110)
    return found is not None


def name(data: bytes) -> bool:
    text = data.decode("utf-8", "backslashreplace")
    owner = mangling.owner(text)
    assert owner in (None, "std") or owner in text
    assert _is_llvms(text) == (owner in ("llvm", "mlir"))
    assert len(mangling.demangle(text)) <= max(len(text), 1 << 24)
    return owner is not None


def wheel(data: bytes) -> bool:
    """It is refused or faulted, or zipfile, which pip installs with, reads the same from it."""
    with _as_file(data) as path:
        try:
            found = read_wheel(path, probes())
        except InputError:
            return False
        _judge(found)
        if found.unreadable or any(defect.fatal for defect in found.defects):
            return False
        with zipfile.ZipFile(path) as archive:
            contents = {member: archive.read(member) for member in found.members}
    assert all(len(contents[member.name]) == member.size for member in found.members.values())
    assert all(contents[member] == text for member, text in found.sources.items())
    return True


def metadata(data: bytes) -> bool:
    """METADATA, WHEEL and RECORD, with a form feed between them. A zip's checksums shield them."""
    described, tagged, listed = [*data.split(b"\f"), b"", b""][:3]
    found, defects = dist_info.parse_metadata(described, tagged)
    assert found or defects
    if found:
        list(dist_info.name_defects("demo-1.0-py3-none-any.whl", "demo-1.0.dist-info", found))
        _judge(Distribution(Path("demo-1.0-py3-none-any.whl"), found, ()))
    try:
        record = dist_info.parse_record(listed)
    except ValueError:
        return False
    list(dist_info.record_defects("demo-1.0.dist-info", record, list(record), {}))
    return found is not None


def _judge(distribution: Distribution) -> None:
    assert all(finding.message for finding in audit([distribution]).findings)


@contextmanager
def _as_file(data: bytes):
    with tempfile.NamedTemporaryFile(suffix=".whl") as file:
        file.write(data)
        file.flush()
        yield Path(file.name)


CHECKS = {
    "elf": binary,
    "macho": binary,
    "pe": binary,
    "ar": binary,
    "fatbin": gpu_code,
    "mangling": name,
    "zip": wheel,
    "metadata": metadata,
}
