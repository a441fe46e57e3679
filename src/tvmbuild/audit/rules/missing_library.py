"""`missing-library`: a needed library that the loader will not find on a user's machine."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name

from tvmbuild.audit.findings import Finding, Key, Severity
from tvmbuild.audit.fixes import Fix, advice, run
from tvmbuild.audit.subjects import Subject
from tvmbuild.linking import scopes, search_path, suppliers
from tvmbuild.linking.families.llvm import is_shared_llvm
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.linking.graph import Edge
from tvmbuild.linking.packages import Node
from tvmbuild.platforms import system_libraries

_GRAFTERS = {"elf": "auditwheel repair", "macho": "delocate-wheel", "pe": "delvewheel repair"}


class _Problem(NamedTuple):
    severity: Severity
    key: Key
    what: str
    detail: str
    fix: Fix
    bundle: bool = False


def check(subject: Subject) -> Iterator[Finding]:
    users: dict[tuple[str, _Problem], list[str]] = defaultdict(list)
    for edge, problem in _unresolved(subject):
        if problem:
            users[edge.name, problem].append(edge.user.member)
    if subject.run.interpositions:
        # In a set, one library that is missing is one finding: the worst.
        ranked = sorted(users.items(), key=lambda item: (item[0][1].severity.rank, len(item[1])))
        worst = {name: problem for (name, problem), _ in ranked}
        users = {cause: own for cause, own in users.items() if worst[cause[0]] == cause[1]}
    for (name, problem), members in users.items():
        more = f" and {len(members) - 1:,} more need" if members[1:] else " needs"
        yield subject.finding(
            "missing-library",
            problem.severity,
            members[0],
            f"{members[0]}{more} {name}, which {problem.what}",
            key=(problem.key[0], name, *problem.key[1:]),
            detail=problem.detail,
            fix=problem.fix,
            evidence=members if members[1:] else (),
            repairable=problem.bundle,
        )


def to_bundle(subject: Subject) -> tuple[set[str], set[str]]:
    """Return the needed libraries that the wheel lacks: those to bundle, and those to leave out."""
    found = list(_unresolved(subject))
    wanted = {edge.name for edge, problem in found if problem and problem.bundle}
    return wanted, {edge.name for edge, _ in found} - wanted


def _unresolved(subject: Subject) -> Iterator[tuple[Edge, _Problem | None]]:
    for edge in suppliers.external_edges(subject.run.graph, subject.package):
        if (edge.user, edge.name) in subject.on_host:
            continue
        copies = subject.run.graph.namesakes(edge.user, edge.name)
        own = next((copy for copy in copies if copy.package is subject.package), None)
        problem = _absent(subject, edge)
        if problem and own:
            problem = _out_of_reach(subject, edge, own)
        if subject.is_in_place:
            problem = _as_installed(subject, edge, problem, bool(copies))
        if problem and not subject.is_loaded(edge.user):
            problem = problem._replace(severity=Severity.NOTE)
        elif problem and subject.run.interpositions and not copies:
            problem = _in_a_set(subject, edge, problem)
        yield edge, problem


def _in_a_set(subject: Subject, edge: Edge, problem: _Problem) -> _Problem:
    """Return the problem with the severity that it has in a set.

    A set is judged by whether its imports work, and not by what each wheel's tag promises.
    """
    if subject.run.graph.is_optional(edge.user):
        detail = f"{problem.detail} Only some submodules, which no import brings in, use it."
        return problem._replace(severity=Severity.NOTE, detail=detail)
    if problem.severity != Severity.ERROR:
        return problem
    if subject.run.graph.is_one_of_several(edge.user):
        detail = f"{problem.detail} {scopes.ONE_OF_SEVERAL}"
        return problem._replace(severity=Severity.WARNING, detail=detail)
    if install := subject.run.installation:
        if not install.on_this_machine and problem.key == ("not-on-machine",):
            what, detail = "is not in this install", "Loading fails unless the machine has it."
            return problem._replace(severity=Severity.WARNING, what=what, detail=detail)
        if unread := ", ".join(source.name for source in install.from_source if source.doubt):
            detail = f"Loading fails unless it comes with what was not audited: {unread}."
            return problem._replace(severity=Severity.WARNING, detail=detail)
    if system_libraries.is_usual(edge.name) and not subject.is_in_place:
        detail = "Most Linux systems have it, but the wheel's tag does not promise that."
        return problem._replace(severity=Severity.WARNING, detail=detail)
    return problem


def _as_installed(
    subject: Subject, edge: Edge, problem: _Problem | None, is_there: bool
) -> _Problem | None:
    """Return the problem in an installed environment, where no later install will cure it."""
    graph, name, metadata = subject.run.graph, edge.name, subject.distribution.metadata
    required, _ = suppliers.dependencies(graph, edge.user)
    absent = (p for p in required if not graph.of_project(p) and system_libraries.supplies(p, name))
    if not is_there and metadata and (project := next(absent, None)):
        wanted = next((line.specifier for line in metadata.requires_on(project)), "")
        what = f"comes with {project}, which is not installed"
        fix = run(("pip", "install", f"{project}{wanted}"))
        problem = _Problem(
            Severity.ERROR, ("not-installed", project), what, "Loading it fails.", fix
        )
    elif problem and problem.severity == Severity.ERROR and not is_there:
        what = "is not in this environment or on this machine"
        fix = advice(f"install the package that has {name}, or add its folder to LD_LIBRARY_PATH")
        problem = _Problem(Severity.ERROR, ("not-on-machine",), what, "Loading it fails.", fix)
    return problem


def _out_of_reach(subject: Subject, edge: Edge, copy: Node) -> _Problem | None:
    user, name, graph = edge.user, edge.name, subject.run.graph
    if user.binary.format == "pe":
        return None  # Windows has no run path; the package adds folders when it is imported.
    # The loader takes a library that is in the process already, if its soname is the one needed.
    reusable = copy.known_as == name and user.binary.kind == "library"
    ways = graph.dlopen_calls(subject.package)
    if reusable and any(way.library is copy and way.load for way in ways):
        return None

    folder = _way_to(user, copy)
    file, rpath = posixpath.basename(copy.member), f"-Wl,-rpath,{folder}"
    if file != posixpath.basename(name):
        fix = advice(f"ship {copy.member} under the name {posixpath.basename(name)}, in {folder}")
    elif user.binary.format == "macho" and not name.startswith("@rpath/"):
        fix = run(("install_name_tool", "-change", name, f"{folder}/{file}", user.member))
    elif user.binary.format == "elf" and "/" in name:
        fix = advice(f"give {file} the soname {file}, and link its users with", rpath)
    else:
        fix = advice("link with", rpath)
    key = ("out-of-reach", copy.member)
    what = f"is in the wheel ({copy.member}) but out of its run path's reach"
    edges = (edge for node in subject.package.loadable for edge in graph.edges(node))
    if reusable and (copy.is_extension or any(e.is_internal and e.library is copy for e in edges)):
        detail = "It loads only if something else has brought that library in first."
        return _Problem(Severity.WARNING, key, what, detail, fix)
    detail = "The loader will not look there, so loading fails."
    return _Problem(Severity.ERROR, key, what, detail, fix)


def _absent(subject: Subject, edge: Edge) -> _Problem | None:
    graph, name, user = subject.run.graph, edge.name, edge.user
    if posixpath.basename(name) in map(posixpath.basename, subject.distribution.unreadable):
        return None
    # A dependency cannot be what an absolute path refers to.
    required, optional = ([], []) if name.startswith("/") else suppliers.dependencies(graph, user)
    verdicts = {project: suppliers.supplies(graph, project, edge) for project in required}
    others = [n for n in graph.namesakes(user, name) if n.package is not subject.package]
    counted_on = [n for n in others if verdicts.get(n.package.project)]
    if subject.run.interpositions and not name.startswith("/"):
        counted_on += [n for n in others if graph.depends(subject.package, n.package)]
    if counted_on:
        return _in_dependency(subject, edge, counted_on[0])
    if any(verdicts.values()):
        return None
    if subject.run.interpositions and others and not name.startswith("/"):
        if edge.library and not edge.preloaded:
            return None
        if any(copy.known_as == name for copy in others):
            detail = "It loads only once the package that has the library is imported."
            what = "is in a package that it does not require"
            first = advice("import that package first")
            return _Problem(Severity.WARNING, ("not-required",), what, detail, first)
    if extra := next((p for p in optional if suppliers.supplies(graph, p, edge)), None):
        return _Problem(
            Severity.NOTE,
            ("optional", extra),
            f"comes with the optional dependency {extra}",
            "The binary loads only where that is installed.",
            advice("none if the binary is optional too; otherwise always require that package"),
        )
    what = "is not in the wheel, a declared dependency or the platform"
    if folder := _foreign_folder(edge, [p for p in verdicts if verdicts[p] is None]):
        return _Problem(
            Severity.WARNING,
            ("in-dependency",),
            "is not in the wheel, and may be in a dependency",
            f"Its run path leads to {folder}, in another package that is not part of this audit.",
            advice("require the package that supplies it, and name its wheel with --with to check"),
        )
    if system_libraries.is_toolkit(name):
        detail = "The binary loads only where the user has installed that toolkit."
        fix = "add the package that supplies it to Requires-Dist, or load the binary only on demand"
        return _Problem(Severity.WARNING, ("absent",), what, detail, advice(fix))
    is_ffi = system_libraries.supplies(FFI_DISTRIBUTION, name)
    # A shared LLVM would crash its neighbours from inside the wheel just as well.
    bundle = user.binary.format != "pe" and not is_ffi and not is_shared_llvm(name)
    if is_ffi:
        fix = f"add {FFI_DISTRIBUTION} to Requires-Dist; never bundle a second copy"
    else:
        fix = (
            f"bundle it ({_GRAFTERS[user.binary.format]}), link it statically, or add the package "
            "that supplies it to Requires-Dist; if a dependency has it, name that wheel with --with"
        )
    detail = "Loading fails on a machine that lacks it."
    return _Problem(Severity.ERROR, ("absent",), what, detail, advice(fix), bundle)


def _in_dependency(subject: Subject, edge: Edge, copy: Node) -> _Problem | None:
    """Return why a library in a dependency will not be found, or None if it will be.

    The loader finds it by a run path, or by its soname once it has been loaded.
    """
    user, graph = edge.user, subject.run.graph
    if user.binary.format == "pe" or (edge.library and not edge.preloaded):
        return None
    if user.binary.kind == "library" and suppliers.is_preloaded(graph, edge):
        return None
    key, what = ("unreached", copy.member), f"is in {copy.package} but out of its run path's reach"
    fix = advice("link with", f"-Wl,-rpath,{_way_to(user, copy)}")
    if edge.displaced:
        detail = (
            "The installed files are links into a store, and the package opens this one where it "
            "really lies. Its run path then starts in the store, so loading fails."
        )
        fix = advice("reinstall with copies or hard links, such as `uv sync --link-mode=copy`")
        return _Problem(Severity.ERROR, key, what, detail, fix)
    if edge.library:
        detail = (
            f"It loads only if {copy.member} is loaded first, and no Python is seen to do that."
        )
        return _Problem(Severity.WARNING, key, what, detail, fix)
    why = "musl ignores sonames" if user.package.is_musl else "its soname is not the name needed"
    detail = f"Loading {copy.member} first does not help, because {why}. So loading fails."
    return _Problem(Severity.ERROR, key, what, detail, fix)


def _way_to(user: Node, library: Node) -> str:
    """Return the run path that leads from one binary to the folder of another."""
    here, there = (posixpath.dirname(search_path.location(n.member)) for n in (user, library))
    origin = "$ORIGIN" if user.binary.format == "elf" else "@loader_path"
    return origin if here == there else f"{origin}/{posixpath.relpath(there, here)}"


def _foreign_folder(edge: Edge, projects: list[str]) -> str | None:
    """Return the first searched folder that one of these projects could fill, going by its name."""
    words = {word for project in projects for word in project.split("-")}
    for folder in map(posixpath.dirname, edge.tried if projects else ()):
        if folder == "/prefix/lib":
            return "the environment's lib folder"
        relative = posixpath.relpath(folder, search_path.SITE_PACKAGES)
        top = relative.partition("/")[0]
        if top not in edge.user.package.top_level and words & {*canonicalize_name(top).split("-")}:
            return relative
    return None
