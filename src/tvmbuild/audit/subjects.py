"""All that the rules know: the run, and each package in it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from tvmbuild.abi.duplicate_names import Overlap
from tvmbuild.abi.tvm_ffi.advisories import Hit
from tvmbuild.abi.tvm_ffi.compatibility import Compatibility
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.audit.findings import Finding, Key, Scenario, Severity
from tvmbuild.audit.fixes import Fix
from tvmbuild.audit.policy.settings import Policy
from tvmbuild.audit.results import Installation
from tvmbuild.binary import Binary, Symbol
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.wheel.provenance import Claims
from tvmbuild.linking import scopes
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.order_search import Interpositions
from tvmbuild.linking.orders import Processes
from tvmbuild.linking.packages import Node, Package
from tvmbuild.platforms.targets import Target

_T = TypeVar("_T")


@dataclass(eq=False)
class Run:
    """What the subjects of one audit have in common."""

    graph: LinkGraph
    policy: Policy = field(default_factory=Policy)
    target: Target | None = None
    ffi: Release | None = None
    """The tvm-ffi that they will run on, where that is known."""
    subjects: dict[Package, "Subject"] = field(default_factory=dict)
    interpositions: Interpositions | None = None
    """None unless they are judged as a set, in one process."""
    overlaps: Sequence[Overlap] = ()
    """In a set, the pairs of libraries that register a name in common."""
    installation: Installation | None = None
    _memos: dict[object, Any] = field(default_factory=dict)

    def memo(self, key: object, work_out: Callable[[], _T]) -> _T:
        """Return `work_out()`, which is called once for each key in this run."""
        if key not in self._memos:
            self._memos[key] = work_out()
        value: _T = self._memos[key]
        return value

    @cached_property
    def processes(self) -> Processes:
        """The model of the loader, on the packages as they are."""
        searched = self.interpositions and self.interpositions.processes
        return searched if searched and searched.graph is self.graph else Processes(self.graph)


@dataclass(frozen=True, eq=False)
class Subject:
    """One package under audit."""

    run: Run
    package: Package
    judged: bool = True
    """False for a dependency that is only there to supply the others."""
    compatibility: Compatibility | None = None
    """The verdicts on each recorded tvm-ffi release. None if it does not use tvm-ffi."""
    advisories: Sequence[Hit] = ()
    claims: Claims | None = None
    on_host: frozenset[tuple[Node, str]] = frozenset()
    """For an installed package, the needed libraries that the machine has."""
    host_lacks: Callable[[Node, str, str], bool] = lambda _user, _library, _version: False
    """Tells whether the machine has a library that a binary needs, but without a symbol version."""
    host_may_have: Callable[[str], bool] = lambda _pattern: True
    """Tells whether Python code may find a library on the machine, by its name or a pattern."""

    def __str__(self) -> str:
        return str(self.package)

    @property
    def distribution(self) -> Distribution:
        return self.package.distribution

    @property
    def is_in_place(self) -> bool:
        """Whether its neighbours are all known: it is installed, or part of a resolved install."""
        return self.distribution.installed or self.run.installation is not None

    @property
    def is_published(self) -> bool:
        """Whether it is someone else's package, from an index, and not one that the user builds."""
        own = self.distribution
        if not own.installed:
            return self.run.installation is not None and own.metadata is not None
        is_direct = f"{own.path.name}/direct_url.json" in own.members
        return own.path.suffix == ".dist-info" and own.metadata is not None and not is_direct

    @property
    def is_on_known_machine(self) -> bool:
        """Whether the audit can look at the machine that it will run on."""
        install = self.run.installation
        return self.distribution.installed or bool(install and install.on_this_machine)

    def loading(self, node: Node) -> scopes.Loading:
        return scopes.loading(self.run.graph, node)

    def exporters(
        self, select: Callable[[Binary], list[Symbol]]
    ) -> Iterator[tuple[Node, list[Symbol]]]:
        """Return each member with exports that `select` picks; of a universal file, the worst."""
        worst: dict[str, tuple[Node, list[Symbol]]] = {}
        for node in self.package.loadable:
            # One name under several versions is one symbol.
            symbols = select(node.binary)
            if node.binary.versions_defined:
                symbols = list({symbol.name: symbol for symbol in symbols}.values())
            if len(symbols) > (len(worst[node.member][1]) if node.member in worst else 0):
                worst[node.member] = node, symbols
        yield from worst.values()

    def finding(
        self,
        rule: str,
        severity: Severity,
        member: str | None,
        message: str,
        *,
        key: Key = (),
        detail: str,
        fix: Fix,
        evidence: Sequence[str] = (),
        repairable: bool = False,
        related: Sequence[Package] = (),
        culprit: Package | None = None,
        waivable: bool = True,
        scenario: Scenario | None = None,
    ) -> Finding:
        others = tuple(other.distribution.artifact for other in related)
        rest = (detail, fix, key, tuple(evidence), repairable, others, waivable)
        at_fault = (culprit or self.package).distribution.artifact
        artifact = self.distribution.artifact
        return Finding(rule, severity, artifact, member, message, *rest, at_fault, "", scenario)
