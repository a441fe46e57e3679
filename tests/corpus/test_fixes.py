"""The fix that the audit offers for each failure of the corpus, really applied."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.auditing import audit
from tests.corpus.cases import CASES
from tests.corpus.environments import Environment, Unavailable, install
from tvmbuild import processes
from tvmbuild.audit.findings import Severity
from tvmbuild.running import children

pytestmark = pytest.mark.real

FORETOLD = [
    pytest.param(case, id=case.name)
    for case in CASES.values()
    if any(failure.foretold == "yes" and not failure.missed for failure in case.failures)
]


@pytest.mark.parametrize("case", FORETOLD)
def test_what_is_offered_to_mend_the_set_ends_its_failures(case, tmp_path):
    environment = Environment(tmp_path / "environment")
    try:
        install(case, environment)
    except Unavailable as reason:
        pytest.skip(str(reason))
    failures = [each for each in case.failures if each.foretold == "yes" and each.applies_here]
    if not failures:
        pytest.skip("this machine has the library that the install lacks")
    result = audit(environment=environment.folder)
    assert result.remedy, "the audit has no error"
    remedy = result.remedy.alternatives[0]
    commands = remedy.worded_commands or things_to_try(result)

    variables = children.environment_of(environment.python, tmp_path)
    first = []
    for command in commands:
        if command[:2] == ("python", "-c"):
            first.append(command[2])
        elif command[:2] == ("apt-get", "install"):
            unpack_from_apt(command[2:], tmp_path)
            folders = {str(library.parent) for library in tmp_path.glob("root/**/lib*.so.*")}
            variables["LD_LIBRARY_PATH"] = os.pathsep.join(sorted(folders))
        else:
            run_with_environment_active(command, environment, tmp_path)

    for failure in failures:
        command = [environment.python, "-c", "; ".join([*first, failure.fails])]
        done = processes.run(command, env=variables, cwd=tmp_path, timeout=children.TIMEOUT)
        output = "\n".join(done.tail)
        if failure.lacks:  # OpenMPI, for one, cannot start from the folder that it is unpacked in
            assert failure.symptom not in output
        elif done.status and not remedy.commands:
            pytest.xfail(f"what the errors offer to try does not end it: {remedy}")
        else:
            assert done.status == 0, output


def things_to_try(result):
    """Return the first commands of each error's fix, for a set that no command surely mends."""
    errors = (finding for finding in result.findings if finding.severity == Severity.ERROR)
    ways = (next((way for way in error.fix.alternatives if way.commands), None) for error in errors)
    return [command for way in ways if way for command in way.worded_commands]


def run_with_environment_active(command, environment, folder):
    program = Path(sys.executable).with_name(command[0])
    # uv does not read pip's settings, and a CPU build of torch may be found only through them.
    links = ",".join(os.environ.get("PIP_FIND_LINKS", "").split())
    variables = os.environ | {"VIRTUAL_ENV": str(environment.folder), "UV_FIND_LINKS": links}
    subprocess.run([program, *command[1:]], env=variables, cwd=folder, check=True)


def unpack_from_apt(packages, folder):
    """Unpack what `apt-get install` would add into `root`, which leaves the machine as it is."""
    (folder / "debs/partial").mkdir(parents=True, exist_ok=True)
    options = ["--yes", "--download-only", "--no-install-recommends"]
    options.append(f"--option=Dir::Cache::Archives={folder / 'debs'}")
    subprocess.run(["apt-get", "install", *options, *packages], check=True)
    for archive in folder.glob("debs/*.deb"):
        subprocess.run(["dpkg", "--extract", archive, folder / "root"], check=True)
    # With no entry in the loader's cache, `find_library` asks the linker, which wants this name.
    for library in [*folder.glob("root/**/lib*.so.*")]:
        if not (link := library.with_name(f"{library.name.partition('.so.')[0]}.so")).exists():
            link.symlink_to(library)
