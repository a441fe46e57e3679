"""`repair --check`: run the original and the result, and refuse a result that does worse."""

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath

from packaging.tags import sys_tags

from tvmbuild.dists.distribution import Distribution, installed_path
from tvmbuild.dists.index import venvs
from tvmbuild.errors import UsageError
from tvmbuild.repair.outcomes import Checked, RefusalError
from tvmbuild.running import imports
from tvmbuild.running.commands import Command
from tvmbuild.running.imports import Step
from tvmbuild.running.wheels import Importables, module_name


def runnable(wheel: Distribution) -> Importables:
    """Return what there is to run in the wheel. Raises UsageError if it cannot run here."""
    assert wheel.metadata
    if wheel.metadata.tags.isdisjoint(sys_tags()):
        raise UsageError(
            f"cannot run {wheel.artifact}: it is not for this Python and machine",
            "leave out --check, or run the same command on such a machine",
        )
    return Importables.of(wheel)


def compare(
    original: Path,
    result: Path,
    contents: Importables,
    *,
    sealed: Collection[str],
    neighbours: Sequence[Path],
    command: str | None,
    scratch: Path,
    progress: Callable[[str], None],
) -> Checked:
    """Run both wheels, each in an environment of its own. `sealed` holds the edited members.

    Raises RefusalError if the result does worse, or if the check shows nothing about it.
    """
    outcomes = []
    for label, wheel in (("original", original), ("result", result)):
        progress(f"running the {label}: this executes its code")
        python = venvs.create(scratch / f"check-{label}", sys.executable)
        venvs.install(python, [path.absolute() for path in (wheel, *neighbours)])
        outcomes.append(_problems(python, contents, command))
    before, after = outcomes
    for (verb, name), problem in after.items():
        if problem and not before[verb, name]:
            raise RefusalError(
                f"the repaired wheel does worse than the original: {verb} {name} gives {problem}",
                "keep the symbols that it needs with --keep, or leave a step out with --skip",
            )
    if command is None:
        _require_evidence(after, contents, sealed)
    elif problem := after["run", command]:
        raise RefusalError(
            f"--check-command shows nothing, since it fails with the original too: {problem}",
            "make it pass with the original; start a tool as `python -m pytest`, and install it "
            "with --with pytest",
        )
    failing = (f"{verb} {name}: {problem}" for (verb, name), problem in after.items() if problem)
    return Checked(len(after) - 1, tuple(failing))


def _problems(python: Path, contents: Importables, command: str | None) -> dict[Step, str]:
    # A wheel that has not been grafted yet may find its libraries only through this.
    variables = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    found = imports.problems(python, imports.steps_for(contents), variables)
    if command is not None:
        outcome = Command(command, command, Path(), contents).run(python, "", None, variables)
        last_line = f" ({outcome.last_lines[-1]})" if outcome.last_lines else ""
        found["run", command] = "" if outcome.status == "passed" else f"{outcome.reason}{last_line}"
    return found


def _require_evidence(
    problems: Mapping[Step, str], contents: Importables, sealed: Collection[str]
) -> None:
    """Refuse unless a sealed library was loaded; with none, any library; with none, any module."""
    paths = [PurePosixPath(installed_path(member)) for member in sealed]
    native = [step for step in problems if step[0] == "load" or step[1] in contents.extensions]
    edited = [step for step in native if step[1] in (*map(str, paths), *map(module_name, paths))]
    decisive = edited or native or [step for step in problems if step != imports.EXIT]
    if not decisive:
        raise RefusalError("--check shows nothing, since the wheel has nothing to import or load")
    if all(problems[step] for step in decisive):
        verb, name = decisive[0]
        raise RefusalError(
            f"--check shows nothing, since the original does not run here either: {verb} {name} "
            f"gives {problems[verb, name]}",
            "supply what it needs with --with, check it on a machine that has that, or leave out "
            "--check",
        )
