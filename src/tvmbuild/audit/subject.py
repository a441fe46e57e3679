"""A distribution under audit, with what several rules work out about it."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from tvmbuild.abi import consumers
from tvmbuild.abi.compatibility import Compatibility, assess
from tvmbuild.abi.records import Release
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.binary import Binary, Symbol
from tvmbuild.dists.distribution import Distribution, Native, installed_path
from tvmbuild.dists.linkage import Linkage
from tvmbuild.dists.load_sites import LoadSite, load_sites


class Loading(NamedTuple):
    scope: Literal["global", "local", "unknown"]
    account: str
    """A clause that gives the evidence, such as "It is loaded RTLD_GLOBAL (x/__init__.py:75)"."""


@dataclass(frozen=True)
class Subject:
    distribution: Distribution
    neighbours: Sequence[Distribution] = ()
    """Everything in the same run, this distribution included."""
    runtime: Release | None = None
    """The tvm-ffi that it will run on, where that is known."""

    def finding(
        self,
        rule: str,
        severity: Severity,
        member: str | None,
        message: str,
        *,
        detail: str,
        fix: str,
        evidence: Sequence[str] = (),
        repairable: bool = False,
    ) -> Finding:
        artifact = self.distribution.artifact
        return Finding(
            rule, severity, artifact, member, message, detail, fix, tuple(evidence), repairable
        )

    def exporters(
        self, select: Callable[[Binary], list[Symbol]]
    ) -> Iterator[tuple[Native, list[Symbol]]]:
        """Each member with exports that `select` picks; of a universal file, the worst part."""
        worst: dict[str, tuple[Native, list[Symbol]]] = {}
        for native in self.distribution.loadable():
            # One name under several versions is one symbol.
            symbols = list({symbol.name: symbol for symbol in select(native.binary)}.values())
            if len(symbols) > (len(worst[native.member][1]) if native.member in worst else 0):
                worst[native.member] = native, symbols
        yield from worst.values()

    @cached_property
    def compatibility(self) -> Compatibility | None:
        """The verdicts on each recorded tvm-ffi release. None if it does not use tvm-ffi."""
        consumer = consumers.of_distribution(
            self.distribution, [self.runtime] if self.runtime else []
        )
        return assess(consumer) if consumer else None

    @cached_property
    def linkage(self) -> Linkage:
        return Linkage((self.distribution, *self.neighbours))

    @cached_property
    def top_level(self) -> frozenset[str]:
        """What the wheel puts directly into site-packages."""
        return frozenset(installed_path(m).partition("/")[0] for m in self.distribution.members)

    @cached_property
    def load_sites(self) -> list[LoadSite]:
        return load_sites(self.distribution.sources)

    def loading(self, native: Native) -> Loading:
        """Whether the libraries that are loaded later can see this one's exports."""
        if native.binary.kind == "executable":
            return Loading(
                "global", "It is an executable, whose exports come first in every lookup"
            )
        if self.distribution.loose:
            return Loading("unknown", "How it is loaded cannot be told from a loose file")
        if site := self._global_site(native):
            return Loading("global", f"It is loaded RTLD_GLOBAL ({site})")
        for user in self._users(native):
            if site := self._global_site(user):
                account = f"It comes in with {user.member}, which is loaded RTLD_GLOBAL ({site})"
                return Loading("global", account)
        if site := next((s for s in self.load_sites if s.names(native.member)), None):
            return Loading("local", f"It is loaded RTLD_LOCAL ({site})")
        if is_extension(native):
            return Loading("local", "It is an extension module, which Python loads RTLD_LOCAL")
        members = [other.member for other in self.distribution.loadable()]
        for site in self.load_sites:
            if site.is_global and not site.sets_import_flags and not any(map(site.names, members)):
                return Loading("unknown", f"It may be the library that {site} loads RTLD_GLOBAL")
        return Loading("unknown", "No Python source in the wheel loads it RTLD_GLOBAL")

    def _global_site(self, native: Native) -> LoadSite | None:
        for site in self.load_sites:
            if site.is_global and (
                is_extension(native) if site.sets_import_flags else site.names(native.member)
            ):
                return site
        return None

    @cached_property
    def _needed_by(self) -> dict[str, list[Native]]:
        users = defaultdict(list)
        for native in self.distribution.loadable():
            for name in native.binary.needed:
                users[posixpath.basename(name)].append(native)
        return users

    def _users(self, native: Native) -> list[Native]:
        """The wheel's binaries that need this one, directly or not."""
        found, seen = [native], {native.member}
        for library in found:
            for user in self._needed_by.get(posixpath.basename(library.member), ()):
                if user.member not in seen:
                    seen.add(user.member)
                    found.append(user)
        return found[1:]


def is_extension(native: Native) -> bool:
    """Whether Python can import it under its file's name."""
    module = posixpath.basename(native.member).partition(".")[0]
    entries = (f"PyInit_{module}", f"PyModExport_{module}")
    return any(symbol.name in entries for symbol in native.binary.exports)
