"""The files and streams that a command writes to."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tvmbuild import documents, storage
from tvmbuild.errors import UsageError


def path(argument: str) -> Path:
    if argument in ("", "-"):
        raise argparse.ArgumentTypeError(f"{argument!r} is not a file's name")
    # A shell leaves the tilde of `sarif=~/audit.sarif` as it is.
    return storage.expanded(argument)


def check(outputs: Sequence[Path], inputs: Iterable[str | Path]) -> None:
    """Refuse before the work is done, and before an input is lost."""
    read = {os.path.realpath(name) for name in inputs if name}
    written: set[str] = set()
    for output in outputs:
        real = os.path.realpath(output)
        if output.is_dir():
            raise UsageError(f"cannot write {output}: it is a folder")
        # A folder among the inputs stands for its wheels.
        if real in read or real.lower().endswith(".whl"):
            raise UsageError(f"will not write {output}: it is an input or a wheel")
        if real in written and not _is_stream(output):
            raise UsageError(f"{output} is named for two outputs")
        written.add(real)


def require_replaceable(output: Path, is_own: Callable[[str], bool], what: str) -> None:
    """Refuse to replace a file, unless it is empty or `is_own` finds that its text is `what`."""
    if _is_stream(output) or not output.exists():
        return
    text = documents.decoded(output.read_bytes(), "replace").replace("\r\n", "\n")
    if text.strip() and not is_own(text):
        raise UsageError(
            f"will not replace {output}: it is not {what} as tvmbuild wrote it",
            "delete it, or name another file",
        )


def write_bytes(output: Path, content: bytes) -> None:
    with writing(output) as stream:
        stream.buffer.write(content)


@contextmanager
def writing(output: Path) -> Iterator[TextIO]:
    """Yield a stream to a file, which appears whole or not at all."""
    try:
        if _is_stream(output):
            with suppress(BrokenPipeError), output.open("a", encoding="utf-8") as stream:
                yield stream
            return
        with (
            storage.whole_file(Path(os.path.realpath(output))) as partial,
            partial.open("w", encoding="utf-8", newline="\n") as stream,
        ):
            yield stream
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror or error}") from None


def _is_stream(output: Path) -> bool:
    """Return whether the output is a device, a pipe or a descriptor, which must not be replaced."""
    is_descriptor = output.as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return is_descriptor or (output.exists() and not output.is_file())
