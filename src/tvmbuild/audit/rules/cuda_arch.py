"""`cuda-arch`: GPU code that the target's GPU cannot run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import advice
from tvmbuild.audit.subjects import Subject
from tvmbuild.binary import fatbin
from tvmbuild.binary.fatbin import Code, GpuCode
from tvmbuild.dists.distribution import Native

probe = fatbin.probe
_Fatbins = list[frozenset[Code]]


def check(subject: Subject) -> Iterator[Finding]:
    if not (name := subject.run.target and subject.run.target.gpu):
        return
    gpu = int(name.removeprefix("sm_"))
    yield from _not_read(subject, name)
    fatbins: dict[str, _Fatbins] = defaultdict(list)
    natives: dict[str, Native] = {}
    for native in subject.distribution.natives:
        if code := native.found(GpuCode):
            fatbins[native.member] += code.fatbins
            natives[native.member] = native
    unfit = {
        member: [codes for codes in own if not any(code.may_run_on(gpu) for code in codes)]
        for member, own in fatbins.items()
    }
    working = [natives[m] for m in fatbins if len(unfit[m]) < len(fatbins[m])]
    dead = [
        member
        for member, native in natives.items()
        if len(unfit[member]) == len(fatbins[member])
        and not any(_stands_in(other, native) for other in working)
    ]
    partly = [native.member for native in working if unfit[native.member]]
    fix = advice(
        f"compile with nvcc -gencode arch=compute_{gpu},code={name} (in CMake, "
        f"CMAKE_CUDA_ARCHITECTURES={gpu}), or add the PTX of an earlier architecture, "
        "with no `a` or `f`"
    )
    if dead:
        more = f" and {len(dead) - 1:,} more have" if dead[1:] else " has"
        yield subject.finding(
            "cuda-arch",
            Severity.ERROR,
            dead[0],
            f"{dead[0]}{more} no cubin or PTX that {name} can run",
            key=("none", name),
            detail=f"The code is for {_listed(c for m in dead for c in unfit[m])}. Every kernel "
            "launch fails with 'no kernel image is available for execution on the device'.",
            fix=fix,
            evidence=dead if dead[1:] else (),
        )
    for member in partly:
        yield subject.finding(
            "cuda-arch",
            Severity.WARNING,
            member,
            f"{member} has nothing that {name} can run in {len(unfit[member]):,} of "
            f"{counted(len(fatbins[member]), 'fatbin')}",
            key=("some", name),
            detail=f"Those are for {_listed(unfit[member])}. That is sound only if the library "
            "launches their kernels on no other GPU.",
            fix=fix,
        )
    unpromised = {
        member: [c for c in own if c not in unfit[member] and not any(x.runs_on(gpu) for x in c)]
        for member, own in fatbins.items()
    }
    sure = [natives[m] for m in fatbins if not (unfit[m] or unpromised[m])]
    doubtful = [
        m for m in natives if unpromised[m] and not any(_stands_in(n, natives[m]) for n in sure)
    ]
    if doubtful:
        more = f" and {len(doubtful) - 1:,} more have" if doubtful[1:] else " has"
        yield subject.finding(
            "cuda-arch",
            Severity.WARNING,
            doubtful[0],
            f"{doubtful[0]}{more} code for {name} only as cubins of another GPU of its family",
            key=("tegra", name),
            detail="NVIDIA does not promise that those run on a Tegra GPU. On Orin they have been "
            "seen both to run and to fail with 'no kernel image is available'.",
            fix=fix,
            evidence=doubtful if doubtful[1:] else (),
        )


def _not_read(subject: Subject, gpu: str) -> Iterator[Finding]:
    """Yield a warning for GPU code that lies in files of its own, outside any ELF file."""
    members = [name for name in subject.distribution.members if name.endswith((".ptx", ".fatbin"))]
    if members:
        yield subject.finding(
            "cuda-arch",
            Severity.WARNING,
            members[0],
            f"{counted(len(members), 'file')} of GPU code went unread, and may not suit {gpu}",
            key=("unread", gpu),
            detail="Only the GPU code in ELF files is judged.",
            fix=advice("check the `.target` of PTX, and list a fatbin with cuobjdump"),
            evidence=members,
        )


def _stands_in(working: Native, native: Native) -> bool:
    """Wheels ship one library for each CUDA release, or a cubin for each GPU, and pick one."""
    if "cuda" in (native.binary.arch, working.binary.arch):
        return native.binary.arch == working.binary.arch
    ours, theirs = (
        {symbol.name for symbol in one.binary.exports if symbol.binding == "global"}
        for one in (native, working)
    )
    return 2 * len(ours & theirs) > len(ours)


def _listed(fatbins: Iterable[frozenset[Code]]) -> str:
    return ", ".join(map(str, sorted(frozenset[Code]().union(*fatbins))))
