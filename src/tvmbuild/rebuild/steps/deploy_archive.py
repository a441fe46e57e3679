"""The deploy archive: what a machine needs to run models without Python."""

import gzip
import tarfile
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import parse_wheel_filename

from tvmbuild import binary, storage
from tvmbuild.dists.wheel import dist_info, provenance
from tvmbuild.dists.wheel.reader import read_member, read_wheel
from tvmbuild.errors import BuildError
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.pin_files import Writer
from tvmbuild.rebuild.progress import Progress
from tvmbuild.rebuild.recipes.plans import Job, Plan
from tvmbuild.rebuild.steps.runner import Step
from tvmbuild.rebuild.steps.workspace import EPOCH, Workspace

SUFFIX = ".tar.gz"
_PINS = Writer(
    "build",
    r"# The machine that calls tvm_rpc .*\n(?:# .*\n){4}(?:\S+==\S+\+\S+\n){2}"
    rf"|\A\S*(?:tvm|tilelang)\S*==\S+\n{FFI_DISTRIBUTION}==\S+\n",
)


def install_command(job: Job, workspace: Workspace) -> list[str]:
    component = job.recipe.deploy.component if job.recipe.deploy else ""
    return ["cmake", "--install", str(workspace.build), "--component", component]


def pack(wheel: Path, job: Job, workspace: Workspace, progress: Progress) -> Path:
    """Write the archive beside the finished wheel, from the build folder that made it."""
    assert job.recipe.deploy
    step = Step(job.name, "deploy", workspace.logs, progress)
    version = parse_wheel_filename(wheel.name)[1]
    tree = wheel.with_name(f"{job.recipe.deploy.name}-{version}-{workspace.toolchain.target.name}")
    install(tree, job, workspace, step)
    (info,) = dist_info.folders(read_wheel(wheel).members)
    archive = write(tree, read_member(wheel, f"{info}/{provenance.RECORD_NAME}"))
    step.note(f"wrote {archive.name}")
    return archive


def install(tree: Path, job: Job, workspace: Workspace, step: Step) -> None:
    """Install the recipe's deploy component from the build folder into `tree`."""
    command = [*install_command(job, workspace), "--prefix", str(tree)]
    step.run(command, workspace.environment(job), workspace.root)
    if not tree.is_dir():
        raise BuildError(f"{job.name}: the CMake component of its `deploy` installs nothing")
    # A program keeps its symbols, since only they show the audit that it has no null slot.
    for file in binaries_in(tree):
        step.run(["llvm-strip", "--strip-debug", file], workspace.environment(job), workspace.root)


def binaries_in(tree: Path) -> list[Path]:
    def is_binary(path: Path) -> bool:
        with path.open("rb") as file:
            return binary.is_binary(file.read(binary.HEAD_SIZE))

    files = (path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    return sorted(filter(is_binary, files))


def write(tree: Path, record: bytes) -> Path:
    """Pack a folder with its provenance record, reproducibly, and return the file beside it."""
    (tree / provenance.RECORD_NAME).write_bytes(record)
    archive = tree.with_name(f"{tree.name}{SUFFIX}")
    with (
        gzip.GzipFile(archive, "wb", compresslevel=6, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        tar.add(tree, tree.name, filter=_normalized)
    return archive


def write_host_requirements(plan: Plan, job: Job, wheel: Path, output: Path) -> Path:
    """Write the requirements of the machine that compiles models and calls this one over RPC."""
    name, version, *_ = parse_wheel_filename(wheel.name)
    notes = [
        "the machine that calls tvm_rpc needs the same TVM. A client with the tensor release",
        "bug crashes any server, so building the server alone cures nothing. On that machine:",
        f"  tvmbuild build {job.name} --stack {plan.stack} -w host",
        "with any --recipes and --source that this build had, and then:",
        "  pip install --find-links host -r host-wheels.txt",
    ]
    pins = [
        f"{FFI_DISTRIBUTION}=={job.ffi}+{plan.jobs[0].label}",
        f"{name}=={version.public}+{job.label}",
    ]
    return write_client_requirements(pins, output, notes)


def write_client_requirements(pins: Iterable[str], output: Path, notes: Iterable[str] = ()) -> Path:
    """Put the pins in the folder's host-wheels.txt, and keep any lines of the user's in it."""
    path = output / "host-wheels.txt"
    content = _PINS.updated(path, [(pin, "to match the deploy archive") for pin in pins], notes)
    with storage.whole_file(path) as partial:
        partial.write_bytes(content)
    return path


def _normalized(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mtime, member.mode = EPOCH, 0o755 if member.mode & 0o100 else 0o644
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
