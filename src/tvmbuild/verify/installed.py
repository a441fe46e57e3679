"""Install one wheel for its target, import it, and run the test command that it records."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tvmbuild.dists import checkouts
from tvmbuild.dists.index import venvs
from tvmbuild.errors import FetchError
from tvmbuild.running.children import Outcome, scratch_folder
from tvmbuild.running.commands import Command
from tvmbuild.verify import selection
from tvmbuild.verify.deployment import Tools
from tvmbuild.verify.selection import Scenario
from tvmbuild.verify.wheel_sets import Wheel

_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)")


def check(wheel: Wheel, others: Sequence[Path], tools: Tools, project: Path) -> Iterator[Outcome]:
    """Yield the outcome of importing the wheel, and unless that fails, of its test command."""
    with scratch_folder() as scratch:
        python = environment(scratch, [*others, wheel.path, *wheel.test_requires], tools)
        label = f"Python {tools.python_version}" + (" under QEMU" if tools.emulator else "")
        # A package may load its libraries only when they are first used.
        load = f'ffi.load={{"distribution": "{wheel.name}", "skip_unmet": true}}'
        steps = (*(f"import:{module}" for module in wheel.contents.packages), load)
        scenario = Scenario(f"{wheel.name}-imports", arguments=steps)
        outcome = _excused(scenario.run(python, label), tools)
        yield outcome
        if outcome.status == "failed":
            return
        if outcome.status == "skipped":
            loaded = Scenario(f"{wheel.name}-loads", arguments=(load,)).run(python, label)
            if loaded.status == "failed":
                yield loaded
                return
        if wheel.test:
            tested = run_test(wheel, python, project, label, None)
            # The test may need what the import lacked, and a test runner may not show the cause.
            if outcome.status == "skipped" and tested.status == "failed" and not tested.signal:
                reason = f"it fails here ({tested.reason}), where {outcome.reason}"
                tested = replace(tested, status="skipped", reason=reason, last_lines=())
            yield tested


def environment(folder: Path, requirements: Sequence[str | Path], tools: Tools) -> Path:
    """Make a virtual environment for the target, and return a command that starts its Python."""
    python = venvs.create(folder / "env", tools.host_python)
    options = ["--python-platform", tools.platform] if tools.emulator else []
    too_large = selection.on_target().not_emulated if tools.emulator else ()
    left_out = [f"{name}; sys_platform == 'none'" for name in too_large]
    try:  # Once the cache is filled, a build needs no network.
        venvs.install(python, requirements, left_out, [*options, "--offline"])
    except FetchError:
        venvs.install(python, requirements, left_out, options)
    if tools.emulator:
        # Told that it is the environment's python, the target's finds the environment's packages.
        (folder / "env" / "pyvenv.cfg").write_text(
            f"home = {tools.python.parent}\ninclude-system-site-packages = false\n"
        )
        command = shlex.join([*tools.emulator, "-0", str(python), str(tools.python)])
        python.unlink()
        python.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        python.chmod(0o755)
    return python


def run_test(
    wheel: Wheel, python: Path, project: Path, label: str, timeout: float | None
) -> Outcome:
    """Run the wheel's test command in a copy of `project`."""
    assert wheel.test
    if not checkouts.is_project(project):
        reason, remedy = f"{project.absolute()} is no project", "name its source with --project DIR"
        return Outcome(wheel.test_name, label, "skipped", 0, reason, remedy=remedy)
    command = Command(wheel.test_name, wheel.test.command, project, wheel.contents)
    return command.run(python, label, timeout)


def _excused(outcome: Outcome, tools: Tools) -> Outcome:
    """Return a failure as skipped if its cause is something that this machine lacks."""
    # Only the last exception counts: a warning about the driver may come before any error.
    error = re.split(r"(?m)^  File .*\n(?:    .*\n)*", "\n".join(outcome.last_lines))[-1]
    known = selection.on_target()
    if outcome.status != "failed" or outcome.signal:
        return outcome
    if any(re.search(pattern, error) for pattern in known.no_driver):
        reason = "it needs a GPU driver"
    elif tools.emulator and (found := _NO_MODULE.search(error)) and found[1] in known.not_emulated:
        reason = f"it needs {found[1]}, which is not installed under QEMU"
    else:
        return outcome
    return replace(outcome, status="skipped", reason=reason, last_lines=())
