"""A sample of each file that users keep, with every key that its format had, opens whole."""

import json
import platform
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.contract.packages import ARM, SOURCES, STORED

builds_here = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="the stored locks are those of a build on x86-64 Linux",
)


@pytest.mark.parametrize("name", ["tvmbuild.toml", "pyproject.toml"])
def test_a_policy(workshop, document, name):
    shutil.copy(STORED / f"policy-in-{name}", name)
    leaky, vendored = workshop.library("leaky.cc"), workshop.library("vendored.cc", name="liby.so")
    report = document("audit", workshop.package(leaky, vendored), "--verbose")
    counted = {found["rule"]: found for found in report["findings"]}
    (waiver,) = report["waived"]

    assert (report["policy"], report["passed"]) == (name, False)
    assert {found["severity"] for found in report["findings"]} == {"warning"}
    assert counted["forbidden-namespace"]["evidence"] == ["_ZN4absl4hashEv"]
    assert counted["export-list"]["evidence"] == ["older"]
    assert "2020-01-31" in counted["stale-ignore"]["message"]
    assert (waiver["reason"], waiver["finding"]["evidence"]) == ("unused", ["_ZN4mlir5lowerEv"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_however_it_is_saved(workshop, document, encoding):
    Path("accepted").write_text((STORED / "baseline.json").read_text(), encoding, newline="\r\n")
    needy = workshop.wheel({"demo/user.so": workshop.module("libgone.so")}, version="7")
    same, worse = (
        workshop.package(
            workshop.library("leaky.cc", defines=defines), name="leaky", version=version
        )
        for version, defines in (("7", ()), ("8", ("COPIES=3",)))
    )
    accepted = document("audit", needy, same, "--baseline", "accepted")
    refused = document("audit", worse, "--baseline", "accepted", "--verbose")
    added = "_ZN4llvm6InlineILi2EE3getEv"

    assert (accepted["passed"], len(accepted["waived"])) == (True, 2)
    assert [artifact["export_changes"] for artifact in accepted["artifacts"]] == [[], []]
    assert [found["evidence"] for found in refused["findings"]] == [[added]]
    assert refused["artifacts"][0]["export_changes"][0]["added"] == [added]


def test_a_baseline_of_schema_2_with_its_sketches(workshop, document):
    stored = STORED / "baseline-schema-2.json"
    same, worse = (
        workshop.package(workshop.library("leaky.cc", defines=(f"COPIES={n}",)), version=str(n))
        for n in (60, 61)
    )
    accepted = document("audit", same, "--baseline", stored)
    refused = document("audit", worse, "--baseline", stored, "--verbose")

    assert json.loads(stored.read_text())["schema"] == 2
    assert (accepted["passed"], len(accepted["waived"])) == (True, 1)
    assert [found["evidence"] for found in refused["findings"]] == [
        ["_ZN4llvm6InlineILi60EE3getEv"]
    ]


@builds_here
def test_the_lock_of_a_project(tvmbuild, index_server):
    project = shutil.copytree(STORED / "project", Path("project"))
    status, _, err = tvmbuild("lock", project)
    lock = (project / "tvmbuild.lock").read_bytes()

    assert (status, index_server.requests) == (0, []), err
    assert lock == (STORED / "project/tvmbuild.lock").read_bytes()


@builds_here
def test_recipes_a_stack_and_a_target_with_their_locks(tvmbuild, index_server):
    """A lock holds a digest of what it was resolved from, so one that is current was read alike."""
    recipes = shutil.copytree(STORED / "recipes", Path("recipes"))
    before = {path: path.read_bytes() for path in recipes.rglob("*.*")}
    status, _, err = tvmbuild("lock", "--recipes", recipes, "--stack", "mine", "--target", "board")

    assert (status, index_server.requests) == (0, []), err
    assert {path: path.read_bytes() for path in recipes.rglob("*.*")} == before


def test_a_target_in_an_audit(workshop, document):
    kernels = workshop.library(
        SOURCES / "fatbins.c", "-zmax-page-size=4096", target=ARM, defines=("FIRST=90", "SECOND=90")
    )
    wheel = workshop.package(kernels, tag="py3-none-manylinux_2_35_aarch64")
    report = document("audit", wheel, "--recipes", STORED / "recipes", "--target", "board")
    said = {found["rule"]: found["message"] for found in report["findings"]}

    assert "sm_87" in said["cuda-arch"]
    assert "16 KiB" in said["platform-tag"]


def test_a_provenance_record_and_its_sbom_in_an_audit(workshop, document):
    wheel = workshop.with_provenance(workshop.library(SOURCES / "with_llvm.c"))

    assert document("audit", wheel)["findings"] == []


@builds_here
def test_a_provenance_record_as_the_plan_of_a_build(workshop, tvmbuild):
    """The record's last job was built from a checkout, which is asked for once all is read."""
    wheel = workshop.with_provenance(workshop.library(SOURCES / "with_llvm.c"))
    status, _, err = tvmbuild("build", "--from", wheel)

    assert (status, "--source probe=PATH" in err) == (2, True), err


def test_a_repair_record_is_carried_into_the_next_repair(workshop, document):
    stored = STORED / "repair.json"
    beside = {f"{workshop.info}/tvmbuild-repair.json": stored}
    wheel = workshop.package(workshop.library("leaky.cc", name="libnew.so"), beside=beside)

    with zipfile.ZipFile(document("repair", wheel, "-w", "fixed")["wheel"]) as archive:
        (member,) = (name for name in archive.namelist() if name.endswith("tvmbuild-repair.json"))
        *earlier, latest = json.loads(archive.read(member))["repairs"]

    assert earlier == json.loads(stored.read_text())["repairs"]
    assert latest["original"] == wheel.name
