"""Needs CUDA 13's nvcc on PATH; cuobjdump, the oracle, is used where it is there too."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import msgspec
import pytest

from tests.audit.packages import of_rule
from tests.auditing import audit
from tests.compiling import SOURCES
from tests.wheels import make_wheel
from tvmbuild.binary import fatbin
from tvmbuild.binary.fatbin import Code, GpuCode
from tvmbuild.dists.scanning import read_loose
from tvmbuild.platforms.targets import Target

SM_110 = Target(1, "x86_64", "manylinux_2_39", ("3.12",), (), gpu="sm_110")
needs_cuobjdump = pytest.mark.skipif(not shutil.which("cuobjdump"), reason="no cuobjdump on PATH")


@pytest.fixture(scope="session")
def nvcc(tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("no nvcc on PATH")

    @cache
    def of(name, *arguments):
        path = tmp_path_factory.mktemp("cuda") / name
        subprocess.run(["nvcc", "-Xcompiler=-fPIC", *arguments, "-o", path], check=True)
        return path

    return of


def kernel(nvcc, *codes):
    flags = (f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes)
    return nvcc("kernel.o", "-c", "-Xfatbin=-compress-all", *flags, SOURCES / "kernel.cu")


def library(nvcc, name, code):
    return nvcc(name, "-shared", "-cudart=none", kernel(nvcc, code))


def judged(path):
    return of_rule(audit([path], target=SM_110), "cuda-arch")


def listed(path):
    """Our reading and cuobjdump's, which marks no cubin as a family's. None if it refuses."""
    natives = read_loose(path, [fatbin.probe]).natives
    codes = {c for n in natives if (g := n.found(GpuCode)) for own in g.fatbins for c in own}
    ours = {(c.kind, f"{c.arch}{c.variant.strip('f' * (c.kind == 'cubin'))}") for c in codes}
    command = ["cuobjdump", "--list-elf", "--list-ptx", path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if "Invalid ELF" in done.stderr:
        return ours, None
    text = done.stdout
    return ours, {(kind, arch) for arch, kind in re.findall(r"\.sm_(\w+)\.(cubin|ptx)", text)}


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        (Code("cubin", 110), 110, True),
        (Code("cubin", 90), 110, False),
        (Code("cubin", 120), 110, False),
        (Code("cubin", 80), 86, True),
        (Code("cubin", 80), 87, False),
        (Code("cubin", 100, "a"), 103, False),
        (Code("ptx", 90), 110, True),
        (Code("ptx", 90, "a"), 110, False),
        (Code("ptx", 100, "f"), 103, True),
        (Code("ptx", 100, "f"), 110, False),
        (Code("ptx", 120), 110, False),
        (Code("lto", 110), 110, False),
        (Code("ptx", 101, "a"), 101, True),
        (Code("ptx", 110, "f"), 101, False),
        (Code("cubin", 101), 103, False),
        (Code("cubin", 101), 110, False),
    ],
)
def test_what_a_gpu_runs(code, gpu, runs):
    assert code.runs_on(gpu) == runs


@pytest.mark.skipif(not shutil.which("ptxas"), reason="no ptxas on PATH")
@pytest.mark.parametrize("gpu", [103, 110, 120])
@pytest.mark.parametrize("variant", ["", "f", "a"])
def test_ptx_under_thors_old_name_runs_where_ptxas_compiles_it(tmp_path, variant, gpu):
    lines = [".version 8.8", f".target sm_101{variant}", ".address_size 64", ".entry k() { ret; }"]
    (source := tmp_path / "k.ptx").write_text("\n".join(lines))
    command = ["ptxas", f"-arch=sm_{gpu}a", source, "-o", tmp_path / "k.cubin"]
    compiles = subprocess.run(command, capture_output=True, check=False).returncode == 0

    assert Code("ptx", 101, variant).runs_on(gpu) == compiles
    assert compiles or gpu != 110


@needs_cuobjdump
def test_compressed_fatbins_agree_with_cuobjdump(nvcc):
    ours, theirs = listed(kernel(nvcc, "sm_90a", "compute_90a", "compute_100f", "sm_110"))

    assert ours == theirs == {("cubin", "90a"), ("ptx", "90a"), ("ptx", "100f"), ("cubin", "110")}


def test_a_library_an_archive_and_a_stripped_library(nvcc, compiler, tmp_path):
    old = library(nvcc, "libold.so", "sm_90")
    compiler.run("llvm-ar", "rc", tmp_path / "old.a", kernel(nvcc, "sm_90"))
    compiler.run("llvm-objcopy", "--strip-sections", old, tmp_path / "bare.so")

    for path in (old, tmp_path / "old.a", tmp_path / "bare.so"):
        (finding,) = judged(path)
        assert finding.severity == "error"
        assert "is for sm_90." in finding.detail
    assert judged(library(nvcc, "libnew.so", "compute_90")) == []
    assert of_rule(audit([old]), "cuda-arch") == []


def test_one_of_several_builds_is_enough(nvcc, tmp_path):
    old, new = library(nvcc, "libold.so", "sm_90"), library(nvcc, "libnew.so", "compute_90")

    assert judged(make_wheel(tmp_path, {"a.so": old, "b.so": new})) == []
    assert judged(make_wheel(tmp_path, {"a.so": old, "b.so": old}))[0].count == 2


def test_some_kernels_only(nvcc, compiler, tmp_path):
    objects = kernel(nvcc, "sm_90"), kernel(nvcc, "compute_90")
    compiler.run("llvm-ar", "qc", tmp_path / "mixed.a", *objects)
    (finding,) = judged(tmp_path / "mixed.a")

    assert finding.severity == "warning"
    assert "1 of 2 fatbins" in finding.message


@pytest.mark.parametrize("arch", ["sm_90", "sm_110"])
def test_a_bare_cubin(nvcc, arch):
    cubin = nvcc("kernel.cubin", "-cubin", f"-arch={arch}", SOURCES / "kernel.cu")

    assert len(judged(cubin)) == (arch != "sm_110")


@pytest.mark.parametrize(("arch", "portable"), [("sm_120", True), ("sm_120a", False)])
def test_a_bare_cubin_keeps_its_suffix(nvcc, arch, portable):
    cubin = nvcc("kernel.cubin", "-cubin", f"-arch={arch}", SOURCES / "kernel.cu")
    ((code,),) = read_loose(cubin, [fatbin.probe]).natives[0].found(GpuCode).fatbins

    assert (str(code), code.runs_on(120), code.runs_on(121)) == (arch, True, portable)


def test_a_corrupt_fatbin_does_not_pass(nvcc, tmp_path):
    content = bytearray(library(nvcc, "libnew.so", "compute_90").read_bytes())
    content[content.index(b"\x50\xed\x55\xba") + 13] = 1
    (tmp_path / "broken.so").write_bytes(content)

    assert "fatbin" in audit([tmp_path / "broken.so"], target=SM_110).failures[0].message


def test_a_sibling_cubin_on_tegra_is_neither_passed_nor_failed(nvcc):
    orin = msgspec.structs.replace(SM_110, gpu="sm_87")

    def severities(code):
        result = audit([library(nvcc, "libkernel.so", code)], target=orin)
        return [finding.severity for finding in of_rule(result, "cuda-arch")]

    assert [severities(code) for code in ("sm_80", "compute_80", "sm_75")] == [
        ["warning"],
        [],
        ["error"],
    ]


@pytest.fixture
def ptxas(nvcc):
    """The program itself: the one on PATH may be a script that starts it."""
    steps = subprocess.run(["nvcc", "--dryrun", "k.cu"], capture_output=True, text=True).stderr
    return Path(re.search("_HERE_=(.*)", steps)[1], "ptxas")


@pytest.mark.parametrize("gpu", ["sm_87", "sm_110", "sm_121", "sm_190"])
def test_a_ptxas_is_flagged_exactly_where_it_refuses_the_gpu(gpu, ptxas, tmp_path):
    (source := tmp_path / "k.ptx").write_text(".version 8.0\n.target sm_80\n.address_size 64\n")
    command = ["ptxas", f"-arch={gpu}", source, "-o", tmp_path / "k.cubin"]
    refuses = b"not defined for option" in subprocess.run(command, capture_output=True).stderr
    target = msgspec.structs.replace(SM_110, gpu=gpu)

    assert refuses == (gpu == "sm_190")
    assert len(of_rule(audit([ptxas], target=target), "cuda-compiler")) == refuses


def test_a_ptxas_that_is_newer_than_the_driver(ptxas):
    target = msgspec.structs.replace(SM_110, gpu="sm_87", cuda="12.6")
    (finding,) = of_rule(audit([ptxas], target=target), "cuda-compiler")

    assert finding.message.endswith("the target's driver is for CUDA 12.6")


def test_gpu_code_in_a_file_of_its_own_is_said_to_be_unread(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/kernel.ptx": ".version 8.0\n.target sm_90a\n"})
    (finding,) = of_rule(audit([wheel], target=SM_110), "cuda-arch")

    assert (finding.severity, finding.member) == ("warning", "demo/kernel.ptx")
