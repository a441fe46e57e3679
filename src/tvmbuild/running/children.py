"""Run Python in a child process with a time limit, and say how it ended."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tvmbuild import processes, storage

TIMEOUT = 300.0

SETTINGS = {
    "LC_ALL": "C.UTF-8",
    # glibc scribbles on freed memory, so that a use after free fails every time.
    "MALLOC_PERTURB_": "165",
    # Otherwise importing tvm_ffi beside torch compiles an extension, for minutes.
    "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
}

SKIP = 77  # a program's exit status when the machine lacks what it needs, as in automake
_LAST_LINES = 15


@dataclass(frozen=True)
class Outcome:
    scenario: str
    environment: str
    status: Literal["passed", "failed", "skipped"]
    seconds: float
    reason: str | None = None
    signal: str | None = None
    last_lines: tuple[str, ...] = ()
    remedy: str | None = None
    """For a scenario that was skipped through no lack of this machine's, how to make it run."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder in the cache, where uv can link files instead of copying them."""
    parent = storage.cache_dir() / "verify"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


def run_python(
    python: Path,
    arguments: Sequence[str],
    timeout: float | None = TIMEOUT,
    *,
    variables: Mapping[str, str] = {},
    on_line: Callable[[str], None] | None = None,
) -> processes.Exit:
    """Run an environment's Python, with a new scratch folder as its home and working folder.

    `arguments` is a program with its arguments, or `-c` and a statement.
    """
    # -I keeps the user's PYTHONPATH and site-packages out; faulthandler names the Python line.
    command = [str(python), "-I", "-u", "-X", "faulthandler", *arguments]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        env = environment_of(python, Path(home)) | dict(variables)
        return processes.run(command, env=env, cwd=Path(home), timeout=timeout, on_line=on_line)


def timed(name: str, environment: str, child: Callable[[], processes.Exit]) -> Outcome:
    """Call `child`, and return its ending as the outcome of the scenario `name`."""
    started = time.monotonic()
    done = child()
    seconds = time.monotonic() - started
    last = tuple(
        line for line in done.tail if line.strip() and not line.startswith("Extension modules:")
    )
    if done.timed_out:
        reason, signal = f"no result within {seconds:.0f} s", None
    elif done.status == 0:
        return Outcome(name, environment, "passed", seconds)
    elif done.status == SKIP:
        return Outcome(name, environment, "skipped", seconds, last[-1] if last else None)
    else:
        reason = f"killed by {done.signal}" if done.signal else f"exit status {done.status}"
        signal = done.signal
    return Outcome(name, environment, "failed", seconds, reason, signal, _excerpt(last))


def _excerpt(lines: tuple[str, ...]) -> tuple[str, ...]:
    """Return the last lines, or the start of a crash's stack, which is printed innermost first."""
    for index, line in enumerate(lines):
        if line.startswith(("Fatal Python error", "!!!!!!! Segfault")):
            return lines[max(index - 3, 0) :][:_LAST_LINES]
    return lines[-_LAST_LINES:]


def environment_of(python: Path, home: Path) -> dict[str, str]:
    """Return a child's whole environment, which names none of the user's folders but PATH."""
    return {
        "PATH": os.pathsep.join([str(python.parent), os.environ.get("PATH", os.defpath)]),
        **{name: os.environ[name] for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ},
        "HOME": str(home),
        "TMPDIR": str(home),
        **SETTINGS,
    }
