"""Write a fixed copy of a wheel, with no source and no compiler. Only a check runs any of it."""

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from tvmbuild.audit import Request, Result, audit
from tvmbuild.audit.policy.settings import Policy
from tvmbuild.audit.rules import repair_advice
from tvmbuild.dists import inputs, outputs
from tvmbuild.dists.distribution import Distribution
from tvmbuild.errors import InputError, UsageError
from tvmbuild.repair import checking, drafts, scratch
from tvmbuild.repair.outcomes import Changes, RefusalError, Repair

__all__ = ["STEPS", "Changes", "RefusalError", "Repair", "Step", "repair"]

Step = Literal["graft", "seal", "pin"]
STEPS: tuple[Step, ...] = get_args(Step)


def repair(
    wheel: str | Path,
    wheel_dir: str | Path | None,
    *,
    neighbours: Iterable[str | Path] = (),
    keep: Iterable[str] = (),
    skip: Collection[Step] = (),
    library_path: Iterable[str | Path] = (),
    keep_version: bool = False,
    policy: Policy | None = None,
    check: bool = False,
    check_command: str | None = None,
    toolchain: Callable[[], Path] | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Repair:
    """Repair a wheel, or a `name==version` pin, into `wheel_dir`; with None, only make the plan.

    What `neighbours` import and what the `keep` patterns match stays visible. `library_path` is
    searched first for libraries to bundle, and `toolchain` gives a folder with LLVM's programs if a
    macOS wheel needs them. `check` runs the original and the result, with `check_command` too.
    Raises TvmbuildError, having written nothing, if the wheel is damaged, needs a repair that
    cannot be made, or does worse in the check, or if the check shows nothing.
    """
    folder = None if wheel_dir is None else Path(wheel_dir)
    searched = [Path(path) for path in library_path]
    if unknown := sorted(set(skip).difference(STEPS)):
        raise UsageError(f"there is no step {unknown[0]!r}; the steps are {', '.join(STEPS)}")
    for path in (*searched, *([folder] if folder and folder.exists() else [])):
        if not path.is_dir():
            raise UsageError(f"{path} is not a folder")
    source, *more = inputs.locate(wheel)
    if more:
        raise UsageError(f"{wheel} holds {len(more) + 1} wheels", "repair one at a time")
    if not source.is_file():
        raise InputError(f"cannot read {source}: it is not a regular file")
    progress(f"reading {source.name}")
    original = drafts.read(source)
    others = _read_neighbours(neighbours, original)

    contents = checking.runnable(original) if check or check_command is not None else None

    with scratch.folder() as temporary:
        draft = drafts.prepare(
            original,
            others,
            temporary,
            keep=[*keep],
            skip=skip,
            library_path=searched,
            keep_version=keep_version,
            toolchain=toolchain,
        )
        outcome = Repair(source, draft.name.filename, draft.changes, draft.notes)
        if folder is None:
            return outcome
        destination, made = folder / outcome.filename, source
        in_place = destination.exists() and destination.samefile(source)
        if draft.changes:
            if in_place:
                raise UsageError(f"the result would replace {source}", "choose another folder")
            progress(f"writing {outcome.filename}")
            made = drafts.write(draft, temporary)
        # Symbol tables are most of the memory in use, and the audit reads its own.
        dependencies = [other.path for other in others]
        del draft, original, others
        progress(f"auditing {made.name}")
        result = audit(
            Request([made], dependencies=dependencies, policy=policy or Policy(), cache=False)
        )
        if result.failures:
            raise InputError(result.failures[0].message, result.failures[0].remedy)
        if not outcome.changes and result.exit_status():
            return replace(outcome, audit=result)
        if contents is not None:
            wheels = [path for path in dependencies if path.suffix.lower() == ".whl"]
            checked = checking.compare(
                source,
                made,
                contents,
                sealed=[seal.member for seal in outcome.changes.sealed] if outcome.changes else [],
                neighbours=wheels,
                command=check_command,
                scratch=temporary,
                progress=progress,
            )
            outcome = replace(outcome, checked=checked)
        if not in_place:
            outputs.require_replaceable(destination, made)
            scratch.deliver(made, destination)
            if not outcome.changes:
                outputs.note_copy(destination)
    return replace(outcome, wheel=destination, audit=_with_final_path(result, destination))


def _with_final_path(result: Result, destination: Path) -> Result:
    """Return the audit of the temporary wheel, with its path replaced by `destination`."""
    (artifact,) = result.artifacts
    before, after = map(repair_advice.as_argument, (artifact.path, destination))
    findings = tuple(
        replace(f, fix=f.fix.with_arguments({before: after})) for f in artifact.findings
    )
    return replace(result, artifacts=(replace(artifact, path=destination, findings=findings),))


def _read_neighbours(names: Iterable[str | Path], wheel: Distribution) -> list[Distribution]:
    """Return the `--with` inputs, leaving out any copy of the wheel that is being repaired."""
    assert wheel.metadata
    paths = {os.path.realpath(path): path for name in names for path in inputs.locate(name)}
    paths.pop(os.path.realpath(wheel.path), None)
    found = []
    for other in map(inputs.read, sorted(paths.values(), key=lambda path: path.name)):
        other.require_readable()
        if other.metadata is None or other.metadata.name != wheel.metadata.name:
            found.append(other)
    return found
