import json
import os
import pty
import subprocess
import sys

import pytest

from tests.wheels import make_wheel
from tvmbuild.cli.audit import FORMATS
from tvmbuild.dists.located import MIN_KEPT_SIZE


@pytest.fixture
def leaky(compiler, tmp_path):
    members = {
        "demo/libx.so": compiler.library("libx.so", "leaky.cc"),
        "demo/__init__.py": "raise SystemExit(9)\nCDLL('libx.so', RTLD_GLOBAL)",
    }
    return make_wheel(tmp_path / "dist", members)


def test_text(run, leaky):
    before = leaky.read_bytes()
    status, out, err = run(leaky)

    assert (status, err, leaky.read_bytes()) == (1, "", before)
    assert "\nerror[llvm-export] demo/libx.so exports 5 LLVM symbols\n" in out
    assert "  It is loaded RTLD_GLOBAL (demo/__init__.py:2)" in out
    assert "    llvm::parse(int)\n" in out
    assert "    and 2 more (--verbose lists them)\n  fix: tvmbuild repair " in out
    assert " -w fixed/  # or link with -Wl,--version-script" in out
    assert out.splitlines()[-1].startswith("failed: 1 error in 1 artifact")
    assert "llvm::Inline<1>::get()" in run(leaky, "--verbose")[1]


def test_json(run, leaky):
    status, out, _ = run(leaky.parent, leaky, "--format", "json")
    document = json.loads(out)
    (finding,) = document["findings"]

    assert (status, document["schema"], document["passed"]) == (1, 1, False)
    assert (finding["rule"], finding["severity"], finding["count"]) == ("llvm-export", "error", 5)
    assert (finding["artifact"], finding["member"]) == (leaky.name, "demo/libx.so")
    assert finding["examples"][0] == "llvm::parse(int)"


@pytest.mark.parametrize("format", FORMATS)
def test_fail_on(run, compiler, format):
    mild = compiler.library("x.so", "leaky.cc", defines=("INLINE_ONLY",))

    assert run(mild, "--format", format)[0] == 0
    assert run(mild, "--format", format, "--fail-on", "warning")[0] == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.whl", None, "no such file"),
        ("x.whl", b"", "empty"),
        ("x.whl", b"PK\3\4 and then it stops", "truncated"),
        ("x.whl", b"\n<!DOCTYPE html><title>Sign in</title>", "HTML"),
        ("x.whl", b"PK\5\6" + bytes(18), "no .dist-info"),
        ("x.so", b"", "empty"),
        ("x.so", b"\x7fELF\2\1\1", "truncated"),
        ("x.a", b"!<thin>\n", "thin archive"),
        ("notes.txt", b"text", "not an ELF, Mach-O or PE"),
    ],
)
def test_unreadable_input_gets_one_message(run, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    status, out, err = run(tmp_path / name)

    assert (status, out, err.count("error:")) == (2, "", 1)
    assert cause in err.replace(str(tmp_path), "")
    assert name in err


def test_a_folder_without_wheels_and_a_pipe(run, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    status, _, err = run(tmp_path, tmp_path / "pipe")

    assert status == 2
    assert "holds no wheel" in err
    assert "not a regular file" in err


def test_one_bad_wheel_does_not_hide_the_others(run, leaky):
    leaky.with_name("a.whl").write_bytes(b"")
    status, out, _ = run(leaky.parent, "--format", "json")
    document = json.loads(out)

    assert (status, len(document["findings"]), len(document["failures"])) == (2, 1, 1)
    assert run(leaky.parent)[1].splitlines()[-1].startswith("incomplete: 1 error")


def test_a_pin_comes_from_the_index(run, leaky, index_server):
    index_server.publish("demo", leaky)

    assert run("DeMo==1.0", "--platform", "x86_64")[0] == 1
    assert "--platform: manylinux_2_28_x86_64" in run("demo==1.0", "--platform", "macosx")[2]
    assert "newest releases of demo are 1.0" in run("demo==2.0")[2]
    assert run("demo>=1")[0] == 1


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_on_a_terminal(leaky, no_color):
    parent, child = pty.openpty()
    environment = {"TERM": "xterm", "NO_COLOR": no_color}
    command = [sys.executable, "-m", "tvmbuild", "audit", leaky]
    try:
        subprocess.run(command, stdout=child, env=environment, check=False)
        out = os.read(parent, 65536)
    finally:
        os.close(parent)
        os.close(child)

    assert b"error[llvm-export]" in out
    assert (b"31m" in out) == (b"\x1b" in out) == (not no_color)


def test_an_ascii_stream_and_no_needless_imports(tmp_path):
    wheel = make_wheel(tmp_path).rename(tmp_path / "é.whl")
    command = [sys.executable, "-X", "importtime", "-m", "tvmbuild", "audit", wheel]
    done = subprocess.run(
        command, env={"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True
    )
    imported = {line.rpartition(b" ")[2].decode() for line in done.stderr.splitlines()}

    assert b"\\xe9.whl" in done.stdout
    assert "tvmbuild.deflate" in imported
    assert imported.isdisjoint({"shtab", "xml.etree.ElementTree"})
    assert imported.isdisjoint({"rich", "uv", "rattler", "pefile", "macholib", "auditwheel"})


def test_no_room_to_inflate_a_large_binary(compiler, tmp_path):
    padded = compiler.library("libk.so", "kinds.c").read_bytes() + bytes(20 << 20)
    wheel = make_wheel(tmp_path, {"libk.so": padded})
    limited = ["sh", "-c", 'ulimit -f 2048 && exec "$@"', "sh", sys.executable, "-m", "tvmbuild"]
    done = subprocess.run([*limited, "audit", wheel], capture_output=True, text=True, check=False)

    assert done.returncode == 2
    assert "error: cannot inflate a member" in done.stderr
    assert "TMPDIR" in done.stderr


def test_no_cache_keeps_nothing(run, tmp_path, monkeypatch):
    wheel = make_wheel(tmp_path, {"demo/large enough to cache": os.urandom(MIN_KEPT_SIZE)})
    cache = tmp_path / "cache"
    monkeypatch.setenv("TVMBUILD_CACHE_DIR", str(cache))
    fresh = run(wheel, "--no-cache", "--baseline", wheel)

    assert not cache.exists()
    assert run(wheel, "--baseline", wheel) == fresh
    assert any(path.is_file() for path in cache.rglob("*"))


def test_one_run_writes_every_format(run, leaky, tmp_path):
    status, out, _ = run(leaky, *(f"--output={name}=new é/{name}" for name in FORMATS))

    assert (status, out) == run(leaky)[:2]
    assert {path.name for path in (tmp_path / "new é").iterdir()} == set(FORMATS)
    for name in FORMATS:
        assert (tmp_path / "new é" / name).read_text() == run(leaky, "--format", name)[1]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_names_what_could_not_be_read(run, leaky, tmp_path, format):
    assert run(leaky, "gone.whl", "--format", format, "--output", f"{format}=out")[0] == 2
    written = (tmp_path / "out").read_text()

    assert "gone.whl: no such file" in written
    assert "exports 5 LLVM symbols" in written


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--output", "audit.json"], "is not FORMAT=FILE"),
        (["--output", "html=x"], "one of text, json, sarif"),
        (["--output", "json=-"], "not a file's name"),
        (["--output", "json=dist"], "it is a folder"),
        (["--output", "json=x", "--output", "sarif=./x"], "two outputs"),
        (["--output", "json=tvmbuild.toml"], "it is an input"),
        (["--output", "json=link"], "it is an input or a wheel"),
        (["--baseline", "b.json", "--save-baseline", "b.json"], "it is an input"),
        (["--output", "json=tvmbuild.toml/x"], "cannot write tvmbuild.toml/x"),
    ],
)
def test_an_output_that_cannot_be_written(run, leaky, tmp_path, options, cause):
    (tmp_path / "link").symlink_to(leaky)
    (tmp_path / "tvmbuild.toml").write_text("schema = 1")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    status, _, err = run("dist", *options)

    assert (status, cause in err) == (2, True), err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_pipe_or_a_link_is_written_through(run, leaky, tmp_path):
    os.mkfifo("pipe")
    (tmp_path / "link").symlink_to("real")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    try:
        run(leaky, "--output", "json=pipe", "--output", "json=link")
        assert os.read(reader, 65536) == (tmp_path / "real").read_bytes()
    finally:
        os.close(reader)

    assert (tmp_path / "pipe").is_fifo()
    assert (tmp_path / "link").is_symlink()


def test_a_report_that_does_not_fit_leaves_the_old_one(leaky, tmp_path):
    old = tmp_path / "out" / "audit.sarif"
    old.parent.mkdir()
    old.write_text(report := "passed: no findings in 1 artifact\n")
    limited = ["sh", "-c", 'ulimit -f 4 && exec "$@"', "sh", sys.executable, "-m", "tvmbuild"]
    command = [*limited, "audit", leaky, "--no-cache", f"--output=sarif={old}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)

    assert (done.returncode, done.stderr) == (2, f"error: cannot write {old}: File too large\n")
    assert ([*old.parent.iterdir()], old.read_text()) == ([old], report)


def test_a_reader_that_leaves_early_changes_nothing(leaky, tmp_path):
    read, write = os.pipe()
    os.close(read)
    command = [sys.executable, "-m", "tvmbuild", "audit", leaky, f"--output=json={tmp_path}/x"]
    done = subprocess.run(command, stdout=write, stderr=subprocess.PIPE, check=False)
    os.close(write)

    assert (done.returncode, done.stderr) == (1, b"")
    assert json.loads((tmp_path / "x").read_text())["passed"] is False


def test_a_dependency_that_cannot_be_read_is_no_pass(run, tmp_path):
    corrupt = make_wheel(tmp_path, {"dep/libx.so": b"\x7fELF\2\1\1"}, name="dep")
    status, out, err = run(make_wheel(tmp_path), "--with", corrupt, "--together")

    assert status == 2
    assert "cannot read dep/libx.so" in err
    assert "incomplete: no findings in 1 artifact" in out
