"""Rules open no file. `tests/purity.py` holds every test to that; these are its hardest cases."""

import pytest

from tests import purity
from tests.audit.packages import install, package
from tests.auditing import audit
from tests.wheels import BALLAST, make_wheel
from tvmbuild.cache.details import Details, purely


def test_the_hook_sees_a_rule_that_reads(tmp_path):
    (tmp_path / "secret").touch()
    code = compile("open(path).close()", f"{purity.RULES}/impure.py", "exec")
    exec(code, {"path": tmp_path / "secret"})

    assert [line.rpartition("/")[2] for line in purity.touched] == ["secret"]
    purity.touched.clear()


def test_a_wheel_from_the_cache_whose_python_no_audit_has_needed_yet(facts, compiler, tmp_path):
    members = {
        **BALLAST,
        "demo/libx.so": compiler.library("libx.so", "leaky.cc"),
        "demo/__init__.py": "import ctypes\nctypes.CDLL(__path__[0] + '/libx.so', 256)",
    }
    wheel = make_wheel(tmp_path, members)
    audit([wheel], rules=())
    (finding,) = (found for found in audit([wheel]).findings if found.rule == "llvm-export")

    assert "RTLD_GLOBAL (demo/__init__.py:2)" in finding.detail
    assert purity.touched == []


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_collision_with_its_trial_repair(compiler, tmp_path, is_installed):
    wheels = [
        package(tmp_path, name, compiler.library(f"lib{name}.so", "leaky.cc", defines=own), mode=m)
        for name, own, m in (("one", (), "os.RTLD_GLOBAL"), ("two", ("COPIES=3",), "os.RTLD_LOCAL"))
    ]
    if is_installed:
        result = audit(environment=install(tmp_path / "env", *wheels))
    else:
        result = audit(wheels, together=True)
    (collision,) = (found for found in result.findings if found.rule == "symbol-collision")

    assert "tvmbuild repair" in str(collision.fix)
    assert purity.touched == []


def test_a_detail_is_worked_out_once_and_between_the_attempts():
    details, steps = Details(), []

    def rule():
        steps.append("rule")
        return [details.get(key, str, lambda key=key: steps.append(key) or key) for key in "aba"]

    assert purely(rule) == ["a", "b", "a"]
    assert steps == ["rule", "a", "rule", "b", "rule"]
