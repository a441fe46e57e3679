"""The facts about a distribution that are worked out only when a question needs them.

A rule may ask for such a detail, but may not read a file. So while a rule runs, a detail that is
not at hand stops it; the detail is then worked out, and the rule starts again. Bazel's Skyframe
keeps its functions pure in the same way.
"""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import msgspec

from tvmbuild.cache import codec

_T = TypeVar("_T")
_may_read = ContextVar("may_read", default=True)


class _NotAtHand(BaseException):
    """Stops a pure function. It is no `Exception`, so that nothing on its way can swallow it."""

    def __init__(self, fetch: Callable[[], object]) -> None:
        self.fetch = fetch


class Details:
    """What has been worked out about one distribution so far. The cache of facts keeps it."""

    def __init__(self, identity: str = "", stored: dict[str, msgspec.Raw] | None = None) -> None:
        self.identity = identity or os.urandom(16).hex()
        """Changes with its files. A question about two distributions has the other's in its key."""
        self.is_lasting = bool(identity)
        """False if the cache does not keep the distribution, whose identity then never recurs."""
        self._stored = stored or {}
        self._known: dict[str, Any] = {}

    def get(self, key: str | tuple[str, ...], shape: type[_T], work_out: Callable[[], _T]) -> _T:
        """Return the detail with this key, calling `work_out` unless it is known already.

        The result must be of the type `shape`, and depend only on the key and the distribution.
        """
        name = key if isinstance(key, str) else ascii(key)
        if name not in self._known and name in self._stored:
            try:
                self._known[name] = codec.decode(self._stored[name], shape)
            except codec.UNDECODABLE:
                del self._stored[name]
        if name not in self._known:
            if not _may_read.get():
                raise _NotAtHand(lambda: self.get(name, shape, work_out))
            self._known[name] = work_out()
        value: _T = self._known[name]
        return value

    def to_store(self) -> dict[str, object] | None:
        """Return all that is known, or None if that is no more than has been stored."""
        return {**self._known, **self._stored} if self._known.keys() - self._stored.keys() else None


def purely(function: Callable[[], _T]) -> _T:
    """Return `function()`, having worked out between its attempts each detail that it asks for."""
    while True:
        token = _may_read.set(False)
        try:
            return function()
        except _NotAtHand as missing:
            fetch = missing.fetch
        finally:
            _may_read.reset(token)
        fetch()
