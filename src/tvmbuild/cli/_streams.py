"""Standard output and error that a command can write to, whatever has become of their readers."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from tvmbuild.errors import TvmbuildError
from tvmbuild.redaction import redacted

# Windows reports a pipe with no reader as an invalid argument.
_READER_IS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL, errno.EBADF)


@contextmanager
def guarded() -> Iterator[None]:
    """Within the block, a reader that is gone, as after `| head`, changes no exit status.

    Any other failure to write to stdout, such as a full disk, raises TvmbuildError.
    """
    with ExitStack() as stack:
        # Python has None for a stream that was closed when it started.
        out, err = (
            stream or stack.enter_context(open(os.devnull, "w", encoding="utf-8"))  # noqa: PTH123
            for stream in (sys.stdout, sys.stderr)
        )
        stack.enter_context(redirect_stdout(cast("TextIO", _Guard(out, has_results=True))))
        stack.enter_context(redirect_stderr(cast("TextIO", _Guard(err, has_results=False))))
        yield


class _Guard:
    def __init__(self, stream: TextIO, *, has_results: bool) -> None:
        self._stream, self._has_results = stream, has_results

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            # Results are masked as they are rendered, since an encoded document must stay valid.
            self._stream.write(text if self._has_results else redacted(text))
        except OSError as error:
            self._give_up(error)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        # Python flushes the stream again as it exits, and would turn a failure into status 120.
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self._stream.fileno())
        if self._has_results and error.errno not in _READER_IS_GONE:
            raise TvmbuildError(f"cannot write to standard output: {error.strerror}") from None
