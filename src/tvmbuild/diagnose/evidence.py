"""What a watched run shows: the processes that crashed, and the gaps in what was seen."""

from collections.abc import Iterator
from dataclasses import replace

from tvmbuild.audit.findings import counted
from tvmbuild.audit.results import Failure
from tvmbuild.diagnose import signatures
from tvmbuild.diagnose.crashes import Crash
from tvmbuild.diagnose.text import logs
from tvmbuild.diagnose.watch import outputs, unwinding
from tvmbuild.diagnose.watch.link_maps import LoaderState
from tvmbuild.diagnose.watch.running import WatchedRun
from tvmbuild.processes import Exit


def crashes(run: WatchedRun) -> Iterator[tuple[Crash | None, LoaderState | None]]:
    """Yield each distinct crash with the state of its loader, or else one None for no crash."""
    tree = run.tree
    printed = logs.parse(run.output) if _may_have_crashed(run) else Crash()
    stacks = set()
    if tree and tree.deaths:
        for fault, loader in tree.deaths:
            stack = tuple(unwinding.frames(fault)) or printed.stack
            if stack not in stacks:
                stacks.add(stack)
                signal = _signal_name(-fault.signal)
                yield replace(printed, signal=signal, stack=stack, is_trap=fault.is_trap), loader
        if not printed.exception:
            return
        printed = replace(printed, signal=None, stack=())  # Another process has failed, too.
    loaders = tree.loaders if tree else {}
    if run.status or _shows_crash(run, printed):
        crash = replace(printed, signal=_signal_name(run.status) or printed.signal)
        yield crash, loaders.get(True) or loaders.get(False)
    elif not stacks:
        yield None, max(loaders.values(), key=lambda loader: len(loader.loads), default=None)


def remarks(run: WatchedRun, crashed: bool) -> Iterator[str]:
    if crashed and not run.status:
        yield "the command exited with status 0, but a process that it started has crashed"
    if not (tree := run.tree):
        yield "the native stack was not taken, and the loader was not watched"
        return
    if tree.death_count > 1:
        yield f"{tree.death_count} processes have crashed; this report is on one of them"
    if not all(death.loader for death in tree.deaths) or not (tree.deaths or tree.loaders):
        yield "the loader was not watched: that needs a 64-bit program that glibc loads"
    if tree.killed_count:
        killed = counted(tree.killed_count, "process", "processes")
        yield f"SIGKILL ended {killed} of the command, as it does when memory runs out"
    if tree.living:
        yield f"the command left {counted(len(tree.living), 'job')} running, no longer watched"


def gaps(run: WatchedRun, program: str, crashed: bool) -> Iterator[Failure]:
    """Yield what could hide a crash or its cause. With any of these, a run does not pass."""
    if run.is_output_cut and _may_have_crashed(run):
        yield Failure(
            program,
            f"the evidence is incomplete: only the last {outputs.KEPT_BYTES >> 20} MiB "
            "of the command's output were read",
            "save the output, and give its part around the first error to `tvmbuild diagnose LOG`",
        )
    if not run.tree and not crashed:
        yield Failure(
            program,
            f"the evidence is incomplete: {program} could not be traced, "
            "so a crash in a process that it started may have gone unseen",
            "tracing needs ptrace on x86-64 or aarch64 Linux, and a program that is not set-uid",
        )
    unwatched = run.tree.unwatched if run.tree else {}
    for name, reason in unwatched.items():
        yield Failure(
            name,
            f"the evidence is incomplete: {name} could not be watched, since {reason}",
            "put `tvmbuild diagnose --` directly before the program that crashes, "
            "or give its output to `tvmbuild diagnose LOG`",
        )


def _may_have_crashed(run: WatchedRun) -> bool:
    tree = run.tree
    return bool(run.status or not tree or tree.deaths or tree.failed_programs or tree.unwatched)


def _shows_crash(run: WatchedRun, printed: Crash) -> bool:
    """Return whether the output of a command that exited with 0 tells of a process that failed.

    A failing status alone is no crash, since `grep` and `test` answer with theirs.
    """
    tree = run.tree
    if not tree or tree.unwatched:
        if printed.signal:
            return True
    elif printed.exception and any("python" in name for name in tree.failed_programs):
        return True
    return any(
        sighting.signature.strength == "certain" for sighting in signatures.sightings(printed)
    )


def _signal_name(status: int) -> str | None:
    return Exit(status, ()).signal
