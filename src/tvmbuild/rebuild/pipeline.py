"""Run a plan: build what is not in the cache, and let out only what passes the gate."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout
from packaging.utils import canonicalize_name

from tvmbuild import documents, storage
from tvmbuild.audit import Result
from tvmbuild.errors import UsageError
from tvmbuild.rebuild import compiling, finishing, gate, toolchain
from tvmbuild.rebuild.jobs import Job, Plan
from tvmbuild.rebuild.recipes import FFI_DISTRIBUTION
from tvmbuild.rebuild.steps import Progress
from tvmbuild.rebuild.workspace import Options, Workspace


@dataclass(frozen=True)
class Built:
    recipe: str
    wheel: Path
    """In the output folder if it passed; otherwise in the cache, to be looked at."""
    reused: bool
    audit: Result
    passed: bool


def build(plan: Plan, output: Path, options: Options, progress: Progress) -> Iterator[Built]:
    """Yield each wheel as it is done, and stop after one that the gate refuses."""
    for folder in (storage.cache_dir(), options.work_root):
        if folder and any(character.isspace() or character in ":;," for character in str(folder)):
            raise UsageError(
                f"cannot build in {folder}: configure scripts split paths at spaces and at :;,",
                "set TVMBUILD_CACHE_DIR to a folder without them",
            )
    output.mkdir(parents=True, exist_ok=True)  # to fail now, and not after an hour

    @cache
    def tools() -> toolchain.Toolchain:
        progress.step(f"{plan.machine.name}: toolchain")
        return toolchain.install(plan.machine)

    work_root = options.work_root or storage.cache_dir() / "work"
    # A private work root asks for a real build, so its wheels are kept apart as well.
    store = (options.work_root or storage.cache_dir()) / "wheels"
    passed: dict[str, Path] = {}
    for job in plan.jobs:
        # Stacks with the same pin share their builds.
        root = work_root / plan.machine.name / job.ffi / job.name
        entry = store / _key(plan, job)[:32]
        with _lock(root, progress):
            wheel = _stored(entry)
            reused = wheel is not None
            if wheel is None:
                workspace = Workspace(root, tools(), options)
                raw = compiling.compile_wheel(
                    plan, job, workspace, passed.get(FFI_DISTRIBUTION), progress
                )
                with tempfile.TemporaryDirectory(dir=root) as scratch:
                    finished = finishing.finish(raw, plan, job, workspace, Path(scratch), progress)
                    wheel = _store(finished, entry)
        progress.step(f"{job.name}: audit")
        name = canonicalize_name(job.recipe.wheel.name)
        result = gate.audit_wheel(name, wheel, passed, plan)
        if not gate.passes(result):
            yield Built(job.name, wheel, reused, result, passed=False)
            return
        passed[name] = wheel
        yield Built(job.name, _publish(wheel, output, progress), reused, result, passed=True)


def _key(plan: Plan, job: Job) -> str:
    finishers = [Path(__file__).with_name(name) for name in ("finishing.py", "sbom.py")]
    finish = (plan.stack, plan.together, finishing.tool_version())
    return documents.digest(compiling.key(plan, job), finish, [*map(storage.sha256_of, finishers)])


def _lock(root: Path, progress: Progress) -> FileLock:
    root.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(root.with_name(f"{root.name}.lock"))
    try:
        with lock.acquire(timeout=0):
            pass
    except Timeout:
        progress.step(f"{root.name}: wait for another build of it")
    return lock


def _stored(entry: Path) -> Path | None:
    """A stored wheel counts only while it has the hash that it had when it was stored."""
    for wheel in entry.glob("*.whl"):
        if (entry / storage.sha256_of(wheel)).exists():
            return wheel
    return None


def _store(wheel: Path, entry: Path) -> Path:
    with storage.whole_file(entry / wheel.name) as partial:
        shutil.copyfile(wheel, partial)
    (entry / storage.sha256_of(wheel)).touch()
    return entry / wheel.name


def _publish(wheel: Path, output: Path, progress: Progress) -> Path:
    with storage.whole_file(output / wheel.name) as partial:
        shutil.copyfile(wheel, partial)
    for other in output.glob(f"{wheel.name.partition('-')[0]}-*.whl"):
        if other.name != wheel.name:
            progress.warn(f"{output} also holds {other.name}; only one of the two can be installed")
    return output / wheel.name
