"""Put the facts of an audit's distributions together as the model that the rules see."""

from collections.abc import Collection, Sequence
from pathlib import Path

from tvmbuild.abi import duplicate_names
from tvmbuild.abi.generate import from_wheels
from tvmbuild.abi.tvm_ffi import consumers
from tvmbuild.abi.tvm_ffi.compatibility import assess
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.audit.locating import Failures
from tvmbuild.audit.request import Progress, Request
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.cache.details import Details
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.wheel import provenance
from tvmbuild.linking.families.tvm_ffi import is_ffi_distribution
from tvmbuild.linking.graph import Edge, LinkGraph
from tvmbuild.linking.order_search import Interpositions
from tvmbuild.linking.packages import Node, Package
from tvmbuild.platforms.host_libraries import HostLibraries


def model_of(
    judged: Sequence[Distribution],
    supplied: Sequence[Distribution],
    request: Request,
    host: HostLibraries,
    failures: Failures,
    progress: Progress,
) -> Run:
    """Return the model. The `supplied` distributions are in it, and are not judged."""
    everything = [*judged, *supplied]
    ffi = None
    for distribution in everything if request.is_set else supplied:
        if is_ffi_distribution(distribution):
            with failures.of(distribution.path):
                ffi = _release_of(distribution)
    packages = [Package(d, _among(d, request.loaded_globally)) for d in everything]
    graph = LinkGraph(packages)
    run = Run(graph, request.policy, request.target, ffi, installation=request.installation)
    for index, package in enumerate(packages):
        is_judged = index < len(judged)
        run.subjects[package] = Subject(run, package, is_judged)
        if is_judged or request.is_set:
            progress(f"linking {package}")
            with failures.of(package.distribution.path):
                run.subjects[package] = _subject(run, package, is_judged, host)
    if request.is_set:
        progress("playing the orders of import")
        with failures.of("the set"):
            run.interpositions = Interpositions(graph)
            run.overlaps = duplicate_names.find(graph)
    return run


def _release_of(runtime: Distribution) -> Release:
    return runtime.details.get("release", Release, lambda: from_wheels.release_of(runtime))


def _among(distribution: Distribution, paths: Collection[Path] | None) -> set[str] | None:
    """Return the binaries of an installed package that lie at these real paths."""
    if paths is None or not distribution.installed:
        return None
    members = (native.member for native in distribution.natives)
    return {member for member in members if distribution.contents.path(member).resolve() in paths}


def _subject(run: Run, package: Package, is_judged: bool, host: HostLibraries) -> Subject:
    distribution = package.distribution
    consumer = consumers.of_distribution(distribution, [run.ffi] if run.ffi else [])
    on_host = frozenset(
        (node, edge.name)
        for node in package.loadable
        for edge in run.graph.edges(node)
        if not edge.is_internal and _is_on_host(run, edge, host)
    )
    answers = Details()

    def host_lacks(user: Node, library: str, version: str) -> bool:
        def look() -> bool:
            edge = Edge(user, library, None, preloaded=False, tried=())
            return _is_on_host(run, edge, host) and not _is_on_host(run, edge, host, version)

        return answers.get((user.member, library, version), bool, look)

    def host_may_have(pattern: str) -> bool:
        site = distribution.path.parent if distribution.installed else None
        return answers.get(pattern, bool, lambda: host.may_have(pattern, site))

    hits = consumer.hits if consumer else consumers.hits_in(distribution)
    claims = provenance.claims_of(distribution)
    compatibility = assess(consumer) if consumer else None
    of_host = on_host, host_lacks, host_may_have
    return Subject(run, package, is_judged, compatibility, hits, claims, *of_host)


def _is_on_host(run: Run, edge: Edge, host: HostLibraries, version: str | None = None) -> bool:
    """Return whether the machine is known to have a library that no package supplies."""
    user, distribution = edge.user, edge.user.package.distribution
    if not distribution.installed:
        is_here = run.installation is not None and run.installation.on_this_machine
        return is_here and host.has_before_install(edge.name, user.binary, version)
    path = distribution.contents.path(user.member)
    location = path.resolve() if edge.displaced else path
    return host.has(edge.name, user.binary, location, distribution.path.parent, version)
