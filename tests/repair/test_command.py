"""`tvmbuild repair` as a user meets it: the wheel that it writes, its report and its refusals."""

import hashlib
import json
import resource
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.auditing import audit
from tests.wheels import MANYLINUX, make_wheel
from tvmbuild import documents
from tvmbuild.cli import main
from tvmbuild.dists.wheel import provenance, provenance_files
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.dists.wheel.reader import read_member

REPAIRED = f"demo-1.0+repaired-{MANYLINUX}.whl"
INFO = "demo-1.0+repaired.dist-info"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        return main(["repair", *map(str, arguments)]), *capsys.readouterr()

    return command


@pytest.fixture
def leaky(tmp_path, with_llvm):
    members = {"demo/lib1.so": with_llvm(1), "demo/notes.txt": "words " * 500}
    return make_wheel(tmp_path / "dé jà", members)


def test_the_command_that_the_audit_prints(run, leaky, tmp_path):
    before = leaky.read_bytes()
    (finding,) = audit([leaky]).findings
    status, out, err = run(*shlex.split(str(finding.fix), comments=True)[2:])
    result = tmp_path / "fixed" / REPAIRED
    (record,) = json.loads(read_member(result, f"{INFO}/tvmbuild-repair.json"))["repairs"]

    assert (status, err, leaky.read_bytes()) == (0, "", before)
    assert "  seal  demo/lib1.so\n" in out
    assert f"wrote fixed/{REPAIRED}\n" in out
    assert list(result.parent.iterdir()) == [result]
    assert audit([result]).findings == ()
    assert record["original-sha256"] == hashlib.sha256(before).hexdigest()
    assert record["sealed"][0]["hidden"]["LLVM"] == finding.count


def test_pip_prefers_the_result_to_the_original(run, leaky):
    run(leaky, "-w", leaky.parent)
    options = ["--no-index", "--find-links", leaky.parent, "--target", "site", "--no-compile"]
    pip = [sys.executable, "-m", "pip", "--isolated", "install", *options, "demo==1.0"]
    done = subprocess.run(pip, capture_output=True, text=True)

    assert "Successfully installed demo-1.0+repaired" in done.stdout


def test_untouched_members_keep_their_compressed_bytes(run, leaky, tmp_path):
    def stored(path):
        with Archive(path) as archive:
            entry = next(entry for entry in archive.entries if entry.filename.endswith(".txt"))
            return b"".join(archive.raw(entry))

    odd = tmp_path / leaky.name
    with zipfile.ZipFile(leaky) as source, zipfile.ZipFile(odd, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name), zipfile.ZIP_DEFLATED, compresslevel=0)
    run(odd, "-w", "out")

    assert stored(tmp_path / "out" / REPAIRED) == stored(odd) != stored(leaky)


@pytest.mark.parametrize("name", [f"DEMO-1.0-{MANYLINUX} (1).WHL", "download.zip"])
def test_the_same_bytes_from_any_name_and_on_a_second_repair(run, leaky, tmp_path, name):
    run(leaky, "-w", "one")
    subprocess.run(
        [sys.executable, "-m", "tvmbuild", "repair", shutil.copy(leaky, name), "-w", "two"],
        check=True,
        capture_output=True,
    )
    status, out, _ = run(f"one/{REPAIRED}", "-w", "three")

    assert (status, run("one", "-w", "one")[0]) == (0, 0)
    assert "nothing to change" in out
    assert len({(tmp_path / f / REPAIRED).read_bytes() for f in ("one", "two", "three")}) == 1


def test_steps_done_apart_are_both_recorded(run, with_llvm, tmp_path):
    members = {"lib1.so": with_llvm(1), "demo-1.0+cu13.data/scripts/x": ""}
    wheel = make_wheel(tmp_path, members, version="1.0+cu13", requires=["apache-tvm-ffi"])
    status, out, _ = run(wheel, "-w", "one", "--skip", "seal")

    assert status == 1
    assert "fix: tvmbuild repair one/demo-1.0+cu13.repaired-" in out
    assert "the result would replace" in run("one", "-w", "one")[2]
    assert run("one", "-w", "two")[0] == 0
    result = tmp_path / "two" / f"demo-1.0+cu13.repaired-{MANYLINUX}.whl"
    record = read_member(result, "demo-1.0+cu13.repaired.dist-info/tvmbuild-repair.json")
    assert ["sealed" in changes for changes in json.loads(record)["repairs"]] == [False, True]
    assert read_member(result, "demo-1.0+cu13.repaired.data/scripts/x") == b""


def test_the_provenance_of_the_original_is_not_claimed(run, with_llvm, tmp_path):
    record = documents.encode_record(
        provenance.Provenance(1, "tvmbuild", "x", "0.1.11", (), {}, {}, {})
    )
    claims = {provenance.RECORD_NAME: record, provenance.SBOM_NAME: b"{}"}
    members = {f"demo-1.0.dist-info/{name}": content for name, content in claims.items()}
    wheel = make_wheel(tmp_path, {"lib1.so": with_llvm(1), **members})
    run(wheel, "-w", "out")
    result = tmp_path / "out" / REPAIRED

    assert provenance_files.read(wheel) and not provenance_files.read(result)
    for name, content in claims.items():
        assert read_member(result, f"{INFO}/before-repair/{name}") == content


def test_a_dry_run_shows_the_plan_and_writes_nothing(run, leaky, tmp_path):
    status, out, _ = run(leaky, "-w", "out", "--dry-run", "--keep", "llvm::spare", "-v")
    planned = json.loads(run(leaky, "--dry-run", "--format", "json")[1])

    assert status == 0
    assert "protect 1: kept by --keep llvm::spare\n            llvm::spare()\n" in out
    assert out.endswith(f"would write {REPAIRED}\n")
    assert not (tmp_path / "out").exists()
    done = json.loads(run(leaky, "-w", "out", "--format", "json")[1])
    assert (planned["schema"], planned["wheel"], planned["changes"]) == (1, None, done["changes"])
    assert (done["wheel"], done["audit"]["passed"]) == (f"out/{REPAIRED}", True)


def test_what_repair_cannot_fix_is_said_and_gives_no_wheel(run, compiler, tmp_path):
    llvm = compiler.library("libLLVM.so.19.1", "supplier.c")
    wheel = make_wheel(tmp_path, {"libx.so": compiler.library("libx.so", "user.c", llvm)})
    status, out, _ = run(wheel, "-w", "out")

    assert status == 1
    assert "wrote no wheel" in out and "error[llvm-dynamic]" in out and "--link-static" in out
    assert "tvmbuild repair" not in out
    assert not (tmp_path / "out").exists()


def test_names_from_the_wheel_stay_text(run, with_llvm, tmp_path):
    name = "\x1b[2J\n::error::##[x]/lib.so"
    sound = make_wheel(tmp_path / "a", {name: with_llvm(1)})
    damaged = make_wheel(tmp_path / "b", {name: with_llvm(1).read_bytes()[:100]})

    for wheel, form in ((sound, "text"), (sound, "json"), (damaged, "text")):
        shown = "".join(run(wheel, "--dry-run", "--format", form)[1:])
        assert "lib.so" in shown
        assert not any(mark in shown for mark in ("\x1b", "\n::", "##["))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.whl -w out", "no such file"),
        ("page.whl -w out", "HTML"),
        ("altered -w out", "do not match their hash in RECORD: a.py"),
        ("newer -w out", "has schema 2"),
        ("good", "add -w DIR"),
        ("good -w page.whl", "page.whl is not a folder"),
        ("good -w out --library-path absent", "absent is not a folder"),
        ("good -w out --with page.whl", "HTML"),
        ("good -w out --with loop", "link to nothing"),
    ],
)
def test_bad_input(run, tmp_path, arguments, cause):
    (tmp_path / "page.whl").write_text("<html>")
    (tmp_path / "loop").mkdir()
    (tmp_path / "loop/a.whl").symlink_to("a.whl")
    make_wheel(tmp_path / "good")
    make_wheel(tmp_path / "altered", {"a.py": ""}, tamper=lambda f: f.update({"a.py": b"x"}))
    make_wheel(tmp_path / "newer", {"demo-1.0.dist-info/tvmbuild-repair.json": '{"schema": 2}'})
    status, out, err = run(*arguments.split())

    assert (status, out) == (2, "")
    assert cause in err
    assert not (tmp_path / "out").exists()


def test_a_failed_write_leaves_no_wheel(leaky, tmp_path):
    done = subprocess.run(
        [sys.executable, "-B", "-m", "tvmbuild", "repair", leaky, "-w", tmp_path / "out"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )

    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "File too large" in done.stderr
    assert not list(tmp_path.glob("out/*"))


def test_a_pin_on_a_local_version(run, with_llvm, tmp_path):
    def pip_takes(folder):
        pip = [sys.executable, "-m", "pip", "--isolated", "download", "--no-index", "--no-deps"]
        links = ["-f", folder, "-f", "original", "-d", f"from-{folder}", "demo==1.0+cu13"]
        subprocess.run([*pip, *links], check=True, capture_output=True)
        return "repaired" in next((tmp_path / f"from-{folder}").iterdir()).name

    wheel = make_wheel(tmp_path / "original", {"lib1.so": with_llvm(1)}, version="1.0+cu13")

    assert "does not satisfy a pin on ==1.0+cu13; --keep-version" in run(wheel, "-w", "new")[1]
    assert run(wheel, "-w", "kept", "--keep-version")[0] == 0
    assert (pip_takes("new"), pip_takes("kept")) == (False, True)


def test_the_exit_status_is_the_audits_under_the_projects_policy(run, leaky, tmp_path):
    (tmp_path / "tvmbuild.toml").write_text('schema = 1\nforbidden-namespaces = ["tvm"]\n')

    assert run(leaky, "-w", "out")[0] == main(["audit", "out"]) == 1
    assert run(leaky, "-w", "out", "--no-policy")[0] == main(["audit", "out", "--no-policy"]) == 0
