import pytest

from tests.audit.packages import of_rule, package
from tests.auditing import audit
from tests.compiling import LINUX, MACOS, SOURCES
from tests.wheels import make_wheel
from tvmbuild.cli import main
from tvmbuild.platforms import targets

ARM = "aarch64-linux-gnu"
THOR = targets.load("thor")


@pytest.fixture
def module(compiler):
    """An extension module, which needs a version of glibc if a version script is named."""

    def of(target=LINUX, script=None, *link):
        if script:
            flag = f"--version-script={SOURCES / script}"
            link += (compiler.library("libc.so.6", "supplier.c", flag, target=target),)
        return compiler.library("user.so", "user.c", *link, target=target)

    return of


@pytest.fixture
def judged(tmp_path):
    def of(platform, *binaries, target=None, python="py3-none"):
        members = {f"demo/{index}/{path.name}": path for index, path in enumerate(binaries)}
        wheel = make_wheel(tmp_path, members, tag=f"{python}-{platform}")
        return of_rule(audit([wheel], target=target), "platform-tag")

    return of


@pytest.mark.parametrize(
    ("platform", "fits"),
    [
        ("manylinux2014_x86_64", False),
        ("manylinux_2_33_x86_64", False),
        ("manylinux_2_28_x86_64.manylinux_2_34_x86_64", False),
        ("manylinux_2_34_x86_64", True),
        ("manylinux_2_99_x86_64", True),
        ("linux_x86_64", True),
    ],
)
def test_glibc(module, judged, platform, fits):
    found = judged(platform, module(LINUX, "glibc.map"))

    assert len(found) == (not fits)
    for finding in found:
        assert "needs GLIBC_2.34" in finding.message
        assert "true of it is manylinux_2_34_x86_64" in finding.detail
        assert finding.repairable


@pytest.mark.parametrize(
    "platform",
    ["manylinux_2_34_aarch64", "musllinux_1_2_x86_64", "macosx_11_0_x86_64", "win_amd64", "any"],
)
def test_another_machine(module, judged, platform):
    (finding,) = judged(platform, module(LINUX, "glibc.map"))

    assert f"tagged {platform}" in finding.message


def test_a_wheel_may_carry_binaries_for_other_machines(module, judged):
    assert judged("manylinux_2_28_x86_64", module(), module(ARM), module(MACOS)) == []


def test_the_file_name_is_what_an_installer_believes(module, tmp_path):
    wheel = make_wheel(
        tmp_path, {"user.so": module(LINUX, "glibc.map")}, tag="py3-none-linux_x86_64"
    )
    renamed = wheel.rename(tmp_path / "demo-1.0-py3-none-manylinux1_x86_64.whl")

    assert of_rule(audit([renamed]), "platform-tag")


def test_macos(module, judged):
    newer = module(MACOS, None, "-platform_version", "macos", "14.0", "14.0")

    assert "needs macOS 14.0" in judged("macosx_11_0_arm64", newer)[0].message
    assert judged("macosx_14_0_arm64", newer) == judged("macosx_10_9_arm64", module(MACOS)) == []
    assert "x86_64 macOS" in judged("macosx_11_0_universal2", module(MACOS))[0].detail


def test_a_target(module, judged):
    def on_thor(platform, binary, **options):
        return [(f.severity, f.message) for f in judged(platform, binary, target=THOR, **options)]

    assert on_thor("manylinux_2_34_aarch64", module(ARM, "glibc.map")) == []
    for platform, binary, python, severity, words in (
        ("manylinux_2_28_x86_64", module(), "py3-none", "error", "the target is aarch64"),
        ("manylinux_2_41_aarch64", module(ARM), "py3-none", "error", "with glibc 2.39"),
        ("linux_aarch64", module(ARM, "newer_glibc.map"), "py3-none", "error", "GLIBC_2.41"),
        ("linux_aarch64", module(ARM), "cp311-cp311", "warning", "not Python 3.12"),
        (
            "linux_aarch64",
            module(ARM, None, "-zmax-page-size=4096"),
            "cp39-abi3",
            "warning",
            "64 KiB",
        ),
    ):
        (found,) = on_thor(platform, binary, python=python)
        assert found[0] == severity
        assert words in found[1]


@pytest.mark.parametrize(
    ("target", "source", "fails"), [(LINUX, None, True), (LINUX, "pass", False), (ARM, None, False)]
)
def test_a_pure_wheel_that_opens_a_library(compiler, tmp_path, target, source, fails):
    library = compiler.library("libx.so", "supplier.c", target=target)
    wheel = package(tmp_path, "demo", library, source=source, tag="py3-none-any")

    assert len(of_rule(audit([wheel], target=THOR), "platform-tag")) == fails


def test_a_target_of_the_users_own(module, tmp_path, capsys):
    (tmp_path / "targets").mkdir()
    text = 'schema = 1\r\narch = "x86_64"\r\npolicy = "manylinux_2_17"\r\npython = ["3.12"]\r\n'
    (tmp_path / "targets/old_box.toml").write_text(text + "tools = []\r\n", "utf-8-sig")
    command = ["audit", str(module(LINUX, "glibc.map")), "--target", "Old-Box"]

    assert main([*command, "--recipes", str(tmp_path)]) == 1
    assert "GLIBC_2.34, which the target lacks" in capsys.readouterr().out
    assert main(command) == 2
    assert "thor" in capsys.readouterr().err


def test_a_pin_is_fetched_for_the_target(module, tmp_path, index_server):
    for tag, target in (("manylinux_2_28_x86_64", LINUX), ("manylinux2014_aarch64", ARM)):
        index_server.publish(
            "demo", make_wheel(tmp_path, {"user.so": module(target)}, tag=f"py3-none-{tag}")
        )
    (artifact,) = audit(["demo==1.0"], target=THOR).artifacts

    assert artifact.name.endswith("manylinux2014_aarch64.whl")
