"""An audited environment: its findings, and which of its packages a frame belongs to."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tvmbuild.abi.tvm_ffi.verdicts import Reason, judge
from tvmbuild.audit import Request, audit, installers
from tvmbuild.audit.findings import Finding
from tvmbuild.audit.rules import ffi
from tvmbuild.binary.mangling import owner
from tvmbuild.diagnose.crashes import StackFrame, in_site
from tvmbuild.dists.distribution import installed_path
from tvmbuild.errors import UsageError
from tvmbuild.linking.families.tvm_ffi import is_ffi_distribution
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.packages import Node, Package


@dataclass(frozen=True, eq=False)
class Suspect:
    """A finding that may explain a crash."""

    finding: Finding
    packages: tuple[Package, ...]
    """Those that have a part in it, beginning with the one that it is reported on."""
    reasons: tuple[Reason, ...] = ()
    """For `ffi-mismatch`, each way in which the package and tvm-ffi differ."""


class Environment:
    def __init__(
        self,
        folder: Path,
        loaded_globally: Collection[Path] | None,
        progress: Callable[[str], None],
    ) -> None:
        self.folder = folder
        request = Request(environment=folder, loaded_globally=loaded_globally, with_model=True)
        result = audit(request, progress)
        if result.model is None:
            raise UsageError(f"{folder} holds several environments", "give --env one of them")
        self.run, self.findings, self.failures = result.model, result.findings, result.failures
        self.installer = installers.of_environment(result, folder)
        self.packages = self.run.graph.packages
        self.ffi = next((p for p in self.packages if is_ffi_distribution(p.distribution)), None)

    @cached_property
    def suspects(self) -> list[Suspect]:
        """The findings, and the risks with the installed tvm-ffi that an audit does not fail."""
        by_name = {package.distribution.artifact: package for package in self.packages}
        risks = (risk for subject in self.run.subjects.values() for risk in ffi.risk(subject))
        suspects = []
        for finding in (*self.findings, *risks):
            packages = tuple(by_name[name] for name in (finding.artifact, *finding.related))
            row, runtime = self.run.subjects[packages[0]].compatibility, self.run.ffi
            is_mismatch = finding.rule == "ffi-mismatch"
            reasons = (
                judge(row.consumer, runtime).reasons if is_mismatch and row and runtime else ()
            )
            suspects.append(Suspect(finding, packages, reasons))
        return suspects

    @property
    def python(self) -> str | None:
        found = (re.search(r"/python(\d\.\d+t?)/", site) for site in sorted(self._sites))
        return next((version[1] for version in found if version), None)

    def uses_ffi(self, package: Package) -> bool:
        return self.run.subjects[package].compatibility is not None

    def library_at(self, path: str) -> Node | None:
        """Return the library at a path of this machine."""
        return self._by_real_path.get(os.path.realpath(path)) if "\0" not in path else None

    def owners(self, frame: StackFrame) -> list[Package]:
        """Return the packages whose code a frame may be. A log can come from another machine."""
        if node := self.library_at(frame.file):
            return [node.package]
        if member := in_site(frame.file) or self._below_site(frame.file):
            return self._by_member.get(member, [])
        if frame.file.endswith((".pyx", ".pxi")):  # Cython names a function with its module.
            return self.installers(frame.function.removeprefix("init ").partition(".")[0])
        libraries = [node for package in self.packages for node in package.libraries]
        if frame.is_in_library:
            # macOS shortens a path in a crash report to /Users/USER/*/NAME.
            is_bare = frame.file == frame.file_name or "/*/" in frame.file
            return [node.package for node in libraries if is_bare and node.file == frame.file_name]
        if frame.file.endswith(".py") or not frame.name:
            return []
        return [*dict.fromkeys(node.package for node in libraries if may_define(node, frame.name))]

    def installers(self, module: str) -> list[Package]:
        return [package for package in self.packages if module in package.modules]

    def doubted_libraries(self) -> Iterator[Node]:
        """Yield the libraries whose scope the Python source leaves unknown."""
        graph = LinkGraph([Package(package.distribution) for package in self.packages])
        for package in graph.packages:
            yield from dict.fromkeys(
                way.library for way in graph.dlopen_calls(package) if way.doubt
            )

    def _below_site(self, path: str) -> str | None:
        """Return a path relative to the site folder that holds it, or None if none does.

        That folder may have any name, as after `pip install --target`.
        """
        return next((path[len(site) :] for site in self._sites if path.startswith(site)), None)

    @cached_property
    def _sites(self) -> set[str]:
        return {f"{package.distribution.path.parent.absolute()}/" for package in self.packages}

    @cached_property
    def _by_member(self) -> dict[str, list[Package]]:
        found = defaultdict(list)
        for package in self.packages:
            for member in {*package.distribution.sources, *(n.member for n in package.libraries)}:
                found[installed_path(member)].append(package)
        return found

    @cached_property
    def _by_real_path(self) -> dict[str, Node]:
        return {
            os.path.realpath(package.distribution.contents.path(node.member)): node
            for package in self.packages
            if package.distribution.installed
            for node in package.loadable
        }


def may_define(library: Node, function: str) -> bool:
    """Return whether a library exports a function, or others of its outermost namespace."""
    scope, is_nested, _ = function.partition("::")
    if not is_nested:
        return function in library.exports
    return any(owner(symbol.name) == scope for symbol in library.exports.containing(scope))
