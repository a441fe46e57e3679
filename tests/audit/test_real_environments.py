"""Published packages, installed and imported for real."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.auditing import audit
from tests.worlds import glibc
from tvmbuild.audit.reading import Reader
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.orders import Processes
from tvmbuild.linking.packages import Package

pytestmark = pytest.mark.real

HERE = Path(__file__).parent
NEIGHBOURS = list(
    csv.DictReader((HERE / "neighbours.tsv").read_text().splitlines(), delimiter="\t")
)
IMPORT_EACH = """
import contextlib
for name in {modules}:
    with contextlib.suppress(Exception):
        __import__(name)
"""


def installed(folder, requirements, *options):
    """Return the Python of a new environment. pip installs torch, so that its settings can choose
    the CPU build."""
    python, uv = folder / "bin/python", [find_uv_bin(), "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    if torch := [line for line in requirements if line.startswith("torch==")]:
        pip = [sys.executable, "-m", "pip", "-q", "--python", python, "install", "--no-compile"]
        subprocess.run([*pip, *options, *torch], check=True)
    rest = [line for line in requirements if line not in torch]
    # One by one where the order decides which package's files are left.
    for group in [rest] if options else ([line] for line in rest):
        subprocess.run([*uv, "pip", "install", "--python", python, *options, *group], check=True)
    return python


@pytest.fixture(
    scope="module", params=sorted((HERE / "environments").iterdir()), ids=lambda p: p.stem
)
def environment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    installed(folder, request.param.read_text().split(), "--no-deps")
    return folder


def test_an_environment_that_works_is_quiet(environment):
    result = audit(environment=environment)
    native = sum(artifact.binaries > 0 for artifact in result.artifacts)
    warnings = [finding.message for finding in result.findings if finding.severity == "warning"]
    print(f"{len(result.artifacts)} packages, {native} native, {len(warnings)} warnings")

    assert (result.exit_status(), result.remedy) == (0, None)
    assert 10 * len(warnings) <= native, warnings


def test_every_binding_across_packages_was_foreseen(environment, tmp_path):
    packages = list(
        map(
            Package, Reader((), None, None, lambda _: None).environment(environment, replaced_by=[])
        )
    )
    nodes = {node.member: node for package in packages for node in package.libraries}
    modules = [m for p in packages if p.libraries for m in sorted(p.modules) if m.isidentifier()]
    site, code = next(environment.glob("lib/*/site-packages")), IMPORT_EACH.format(modules=modules)
    done, real = glibc.bindings([environment / "bin/python"], site, code, tmp_path)
    processes, orders = Processes(LinkGraph(packages)), {}

    def is_foreseen(user, name, definer):
        order = definer.package, user.package
        process = orders[order] = orders.get(order) or processes.after(order)
        bound = (process.bind(user, symbol) for symbol in user.references.get(name, ()))
        return user in process.arrivals and any(b and b.library.package is order[0] for b in bound)

    found = [(nodes[user], name, nodes[definer]) for user, name, definer in real]
    # A name that the user does not refer to was looked up by dlsym.
    across = [b for b in found if b[0].package is not b[2].package and b[1] in b[0].references]
    print(f"{len(across):,} of {len(found):,} bindings cross packages")
    assert done.returncode == 0 and len(found) > 1000
    assert [(u.member, n, d.member) for u, n, d in across if not is_foreseen(u, n, d)] == []


@pytest.mark.parametrize("row", NEIGHBOURS, ids=lambda row: row["requirements"])
def test_neighbours(row, tmp_path):
    python = installed(tmp_path / "env", row["requirements"].split())
    done = subprocess.run([python, "-c", row["code"]], capture_output=True, check=False)
    result = audit(environment=tmp_path / "env")
    print([(f.severity, f.rule, f.message) for f in result.findings if f.severity != "note"])

    assert bool(done.returncode) == (row["result"] == "fails")
    assert result.exit_status() == (row["result"] == "fails")
