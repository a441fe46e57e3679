"""`platform-tag` and `cuda-arch` on published wheels, with auditwheel and cuobjdump as oracles."""

import re
import subprocess
import sys
import zipfile

import pytest

from tests.audit.packages import of_rule
from tests.audit.test_cuda import listed, needs_cuobjdump
from tests.audit.test_published import download
from tests.auditing import audit
from tvmbuild.dists.wheel.reader import read_wheel
from tvmbuild.platforms import manylinux, targets
from tvmbuild.repair import repair

pytestmark = pytest.mark.real

TFLITE = "tflite_runtime-2.12.0-cp38-cp38-manylinux2014_aarch64.whl"
BITSANDBYTES = "bitsandbytes-0.46.1-py3-none-manylinux_2_24_aarch64.whl"


def test_a_tag_that_promises_too_much(tmp_path):
    (finding,) = of_rule(audit([download(TFLITE)]), "platform-tag")

    assert finding.severity == "error"
    assert "GLIBC_2.34" in finding.message
    assert finding.repairable
    outcome = repair(download(TFLITE), tmp_path)
    assert outcome.changes.grafted.platforms_after == ("manylinux_2_34_aarch64",)
    assert of_rule(outcome.audit, "platform-tag") == []


@pytest.mark.parametrize(
    "filename",
    [
        TFLITE,
        "cryptography-51.0.1-cp311-abi3-manylinux_2_34_x86_64.whl",
        "pyzmq-27.3.0-cp311-cp311-manylinux_2_26_x86_64.manylinux_2_28_x86_64.whl",
        "tokenizers-1.0.0-cp311-abi3-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
        "apache_tvm_ffi-0.1.11-cp311-cp311-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl",
    ],
)
def test_the_oldest_tag_is_auditwheels(filename):
    wheel = download(filename)
    command = [sys.executable, "-m", "auditwheel", "show", wheel]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    binaries = [native.binary for native in read_wheel(wheel).loadable()]

    theirs = re.findall(r'"(manylinux_\w+)"', shown)[0]
    assert manylinux.oldest_for(binaries, binaries[0].arch) == theirs


def test_no_code_for_thor():
    (finding,) = of_rule(audit([download(BITSANDBYTES)], target=targets.load("thor")), "cuda-arch")

    assert (finding.severity, finding.count) == ("error", 10)


@needs_cuobjdump
def test_fatbins_agree_with_cuobjdump(tmp_path):
    with zipfile.ZipFile(download(BITSANDBYTES)) as archive:
        names = [name for name in archive.namelist() if re.search(r"_cuda\d+\.so$", name)]
        archive.extractall(tmp_path, names)

    readings = [listed(tmp_path / name) for name in names]
    # cuobjdump 13 refuses the libraries that CUDA 12.0 to 12.2 built. cuobjdump 12 reads them all.
    compared = [(ours, theirs) for ours, theirs in readings if theirs is not None]

    assert len(readings) == 10 and len(compared) >= 7
    for ours, theirs in compared:
        assert ours == theirs != set()


@pytest.mark.parametrize(
    ("release", "failing"),
    [("3.5.0", ["thor", "spark"]), ("3.6.0", ["thor"]), ("3.7.1", [])],
)
def test_tritons_ptxas(release, failing):
    """The results on the machines are those of triton's issues 8539 and 10331 and pull 10462."""
    for name in ("orin", "thor", "spark"):
        result = audit([f"triton=={release}"], target=targets.load(name))
        assert bool(of_rule(result, "cuda-compiler")) == (name in failing)
