"""Import every module of an installed wheel and load every library, past any that fails."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from tvmbuild.running import children
from tvmbuild.running.programs import load_everything
from tvmbuild.running.wheels import Importables

Step = tuple[str, str]
"""`import` and a module's name, or `load` and a library's path in site-packages."""

EXIT: Step = "exit", "Python"


def steps_for(wheel: Importables) -> list[Step]:
    # These two are programs, which do their work when they are imported.
    modules = [m for m in wheel.modules if m.rpartition(".")[2] not in ("__main__", "setup")]
    return [*(("import", m) for m in modules), *(("load", path) for path in wheel.libraries)]


def problems(python: Path, steps: Sequence[Step], variables: Mapping[str, str]) -> dict[Step, str]:
    """Return what went wrong in each step and at the `EXIT`, or an empty string if nothing did.

    After a crash, a new process takes up the next step.
    """
    (listing := python.parents[1] / "steps.json").write_text(json.dumps(steps))
    found: dict[int, str] = {}

    def note(line: str) -> None:
        if line.startswith(load_everything.MARK):
            index, problem = json.loads(line.removeprefix(load_everything.MARK))
            found[index] = problem

    while len(found) <= len(steps):
        arguments = [load_everything.__file__, str(listing), str(len(found))]
        # The program has a time limit for each step.
        done = children.run_python(python, arguments, None, variables=variables, on_line=note)
        is_cut_short = len(found) < len(steps)
        ending = done.signal or f"exit status {done.status}"
        found[len(found)] = ending if done.status or is_cut_short else ""
    return {step: found[index] for index, step in enumerate((*steps, EXIT))}
