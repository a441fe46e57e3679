"""No option that names an output loses what tvmbuild did not write."""

from pathlib import Path

import pytest

from tests.wheels import make_wheel
from tvmbuild.abi.tvm_ffi import records
from tvmbuild.cli import main
from tvmbuild.cli.audit import FORMATS
from tvmbuild.errors import TvmbuildError
from tvmbuild.rebuild import pipeline
from tvmbuild.rebuild.recipes import locks
from tvmbuild.rebuild.steps import deploy_archive
from tvmbuild.report.progress import StepLines

PURE = "py3-none-any"
OPTIONS = [*(f"--output={name}=out" for name in FORMATS), "--save-baseline=out"]


@pytest.mark.parametrize("option", OPTIONS)
def test_an_audit_replaces_only_its_own_files(run, wheel_of, tmp_path, option):
    leaky, clean, out = wheel_of("leaky.cc"), make_wheel(tmp_path, tag=PURE), Path("out")
    out.touch(0o600)

    assert run(leaky, option, "-v")[0] == 1
    assert run(leaky, option, "--baseline", clean)[0] == 1
    assert run(clean, option, "--baseline", clean)[0] == 0
    assert "absent.whl" in run("absent.whl", option)[2]
    assert run(clean, option)[0] == 0
    assert out.stat().st_mode & 0o777 == 0o600

    for text in ("Notes\n", '{"schema": 1}', out.read_text() + "\nA remark of mine.\n"):
        out.write_text(text)
        status, _, err = run(clean, option)
        assert (status, "will not replace out" in err, out.read_text()) == (2, True, text)


def test_constraints_join_the_users_own(run, index_server, tmp_path):
    index_server.publish("demo", make_wheel(tmp_path, tag=PURE))
    Path("r.txt").write_text("demo\n")
    Path("c.txt").write_bytes(own := b"\xef\xbb\xbf# Mine\r\nurllib3>=2\r\n")

    assert [run("-r", "r.txt", "--constraints", "c.txt")[0] for _ in range(2)] == [0, 0]
    assert Path("c.txt").read_bytes().startswith(own)
    assert Path("c.txt").read_text().count("tvmbuild") == 1


def test_repair_replaces_its_own_copy_and_no_other_wheel(facts, tmp_path):
    def repair(text):
        wheel = make_wheel(tmp_path, {"demo.py": text}, tag=PURE)
        return main(["repair", str(wheel), "-w", str(tmp_path / "out")])

    assert [repair("first = 1"), repair("second = 2")] == [0, 0]
    theirs = make_wheel(tmp_path / "out", {"demo.py": "theirs = 3"}, tag=PURE)
    before = theirs.read_bytes()

    assert (repair("fourth = 4"), theirs.read_bytes()) == (2, before)


def test_a_build_replaces_only_a_wheel_with_a_record(tmp_path):
    record = "demo-1.0.dist-info/tvmbuild-provenance.json"
    built, out = make_wheel(tmp_path, {record: "{}", "new": ""}), tmp_path / "out"
    make_wheel(out, {record: "{}"})

    assert pipeline.publish(built, out, StepLines()).read_bytes() == built.read_bytes()
    make_wheel(out)
    with pytest.raises(TvmbuildError, match="did not write"):
        pipeline.publish(built, out, StepLines())


def test_host_requirements_keep_the_users_lines(tmp_path):
    path = tmp_path / "host-wheels.txt"
    path.write_text("apache-tvm==0.26.0\napache-tvm-ffi==0.1.12\nnumpy<3\n")

    deploy_archive.write_client_requirements(["apache-tvm==0.27.0"], tmp_path)

    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    assert lines == ["numpy<3", "apache-tvm==0.27.0"]


def test_a_lock_keeps_comments_and_replaces_no_other_file(tmp_path):
    locks.write(path := tmp_path / "x.lock", lock := locks.StackLock(1, {}))
    path.write_text(path.read_text() + "# Reviewed in May.\n")
    locks.write(path, lock)

    assert path.read_text().count("#") == 2 and "# Reviewed in May.\n" in path.read_text()
    path.write_text("another program's\n")
    with pytest.raises(TvmbuildError, match="will not replace"):
        locks.write(path, lock)


def test_a_record_replaces_only_a_record(tmp_path):
    release = records.releases()[0]
    path = records.write(release, tmp_path)

    assert records.write(release, tmp_path) == path
    path.write_text('{"downloads": 3}')
    with pytest.raises(TvmbuildError, match="will not replace"):
        records.write(release, tmp_path)
