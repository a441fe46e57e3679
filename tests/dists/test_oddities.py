"""Wheels, paths and indexes that are unusual or broken in the ways that users meet."""

import io
import json
import os
import random
import zipfile
from collections import Counter

import pytest

from tests.audit.packages import install
from tests.auditing import audit
from tests.wheels import make_wheel
from tvmbuild.cli import main
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.dists.wheel.reader import read_wheel

MEMBERS = {"demo/a.py": "x = 1\n" * 50}
WHEEL = "demo-1.0-py3-none-any.whl"


def rules_of(result):
    assert result.failures == ()
    return [finding.rule for finding in result.findings]


@pytest.mark.parametrize("folder", ["purelib", "platlib", "scripts", "data"])
def test_a_binary_in_a_data_folder_of_an_oddly_placed_wheel(compiler, tmp_path, folder):
    members = {f"demo-1.0.data/{folder}/é b/libx.so": compiler.library("libx.so", "leaky.cc")}
    path = make_wheel(tmp_path / "mes téléchargements [1]", members)
    path.rename(path.with_name("DEMO (1).WHL"))
    (tmp_path / "link").symlink_to(path.parent)

    assert rules_of(audit([tmp_path / "link"])) == ["llvm-export"]


def test_a_file_name_that_is_not_utf8(tmp_path, capsys):
    make_wheel(tmp_path, MEMBERS, tag="py3-none-any").rename(tmp_path / os.fsdecode(b"caf\xe9.whl"))

    assert main(["audit", str(tmp_path)]) == 0
    assert main(["audit", str(tmp_path), "--format", "json"]) == 0


def test_a_wheel_written_to_a_pipe_and_given_a_comment(tmp_path):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    pipe, path = Pipe(), make_wheel(tmp_path, MEMBERS)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as copy:
        copy.comment = b"signed"
        for name in source.namelist():
            with copy.open(name, "w", force_zip64=True) as member:
                member.write(source.read(name))
    path.write_bytes(pipe.getvalue())
    wheel = read_wheel(path)

    assert b"PK\7\x08" in pipe.getvalue()
    assert (wheel.defects, wheel.unreadable, len(wheel.sources)) == ((), {}, 1)


@pytest.mark.parametrize("size", [(2 << 20) - 1, 2 << 20, (4 << 20) + 1, 18 << 20])
@pytest.mark.parametrize("piece", [1, 1 << 20])
def test_a_member_that_ends_near_a_chunks_end(tmp_path, size, piece):
    content = (random.Random(0).randbytes(piece) + bytes(piece // 2)) * (size // piece + 1)
    wheel = read_wheel(make_wheel(tmp_path, {"demo/weights": content[:size]}))

    assert (wheel.defects, wheel.unreadable) == ((), {})


@pytest.mark.parametrize(
    ("header", "offset", "value", "cause"),
    [
        (b"PK\1\2", 8, 0x01, "encrypted"),
        (b"PK\1\2", 8, 0x40, "encrypted"),
        (b"PK\1\2", 8, 0x20, "patch"),
        (b"PK\1\2", 10, 93, "compression method 93"),
        (b"PK\3\4", 30, ord("X"), "another name"),
    ],
)
def test_a_member_that_pip_could_not_unpack(tmp_path, header, offset, value, cause):
    path = make_wheel(tmp_path, tamper=lambda files: files.update(last=b"text"))
    data = bytearray(path.read_bytes())
    data[data.rindex(header) + offset] = value
    path.write_bytes(data)

    with zipfile.ZipFile(path) as archive, pytest.raises((RuntimeError, zipfile.BadZipFile)):
        archive.read("last")
    assert cause in read_wheel(path).unreadable["last"]


def test_an_lzma_member_whose_header_has_the_wrong_length(tmp_path):
    path = make_wheel(tmp_path, MEMBERS, compression=zipfile.ZIP_LZMA)
    path.write_bytes(path.read_bytes().replace(b"a.py\x09\4\5\0", b"a.py\x09\4\5\7"))

    assert read_wheel(path).unreadable == {"demo/a.py": "its compressed data is corrupt"}


@pytest.mark.parametrize(
    "field", ["Version: " + "9" * 5000, "Version: 1\nRequires-Dist: a; " + "(" * 5000], ids=len
)
def test_metadata_that_overwhelms_its_parser(tmp_path, field):
    path = make_wheel(tmp_path, {"demo-1.0.dist-info/METADATA": f"Name: demo\n{field}\n"})

    assert "wheel-integrity" in rules_of(audit([path]))


def test_each_member_is_inflated_once(compiler, tmp_path, monkeypatch):
    members = {
        **MEMBERS,
        "demo/libx.so": compiler.library("libx.so", "leaky.cc"),
    }
    path, read, raw = make_wheel(tmp_path, members), Counter(), Archive.raw
    monkeypatch.setattr(Archive, "raw", lambda a, e: read.update([e.filename]) or raw(a, e))

    assert "llvm-export" in rules_of(audit([path]))
    assert read == Counter(zipfile.Path(path).root.NameToInfo.keys())


def test_many_wheels_keep_their_order_around_the_bad_ones(tmp_path):
    good = [make_wheel(tmp_path, MEMBERS, name=f"p{n}", tag="py3-none-any") for n in range(9)]
    (tmp_path / "p2 cut.whl").write_bytes(good[0].read_bytes()[:-30])
    (tmp_path / "p4 gone.whl").symlink_to("nowhere")
    (tmp_path / "p6 loop.whl").symlink_to("p6 loop.whl")
    (tmp_path / "p8 folder.whl").mkdir()
    result = audit([tmp_path])

    assert [artifact.path for artifact in result.artifacts] == good
    assert [failure.message.rpartition(": ")[2] for failure in result.failures] == [
        "it is a link to nothing",
        "it is a link to nothing",
        "it is not a regular file",
        "the zip archive is truncated or corrupt",
    ]


def test_an_environment_with_odd_paths_and_loops_of_links(compiler, tmp_path):
    env = tmp_path / "mon énv [2]"
    members = {"demo/libx.so": compiler.library("libx.so", "leaky.cc")}
    site = install(env, make_wheel(tmp_path, members))
    (site / "loop").symlink_to("loop")
    (site / "odd.pth").write_bytes(b"\xef\xbb\xbfloop\r\n\xff\0\r\n.\r\n")
    (site / "gone.pth").symlink_to("nowhere")
    (env / "lib64").symlink_to("lib64")

    assert "llvm-export" in rules_of(audit(environment=env))


def test_a_refusing_index_is_one_message_beside_the_other_results(index_server, tmp_path, capsys):
    index_server.refusal = 401
    status = main(["audit", "demo==1.0", str(make_wheel(tmp_path)), "--format", "json"])
    out, err = capsys.readouterr()

    assert (status, err.count("error:"), len(json.loads(out)["artifacts"])) == (2, 1, 1)
    assert "401" in err
