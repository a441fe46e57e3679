"""Why the loader will not find a needed library, and what mends that, if its user is loaded."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name

from tvmbuild.audit.findings import Key, Severity
from tvmbuild.audit.fixes import Fix, advice, for_author, run
from tvmbuild.audit.rules.sets import pip_advice
from tvmbuild.audit.subjects import Subject
from tvmbuild.linking import entry_points, search_path, suppliers
from tvmbuild.linking.families.llvm import is_shared_llvm
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.linking.graph import Edge
from tvmbuild.linking.packages import Node
from tvmbuild.platforms import system_libraries, system_packages

_GRAFTERS = {"elf": "auditwheel repair", "macho": "delocate-wheel", "pe": "delvewheel repair"}
_FAILS = "Loading it fails."


class Problem(NamedTuple):
    severity: Severity
    key: Key
    what: str
    detail: str
    fix: Fix
    bundle: bool = False


def find(subject: Subject) -> Iterator[tuple[Edge, Problem | None]]:
    """Yield each need that the package does not meet itself, with the problem of a sure load."""
    graph = subject.run.graph
    for edge in suppliers.external_edges(graph, subject.package):
        if (edge.user, edge.name) in subject.on_host or _is_left_to_platform(subject, edge):
            continue
        copies = graph.namesakes(edge.user, edge.name)
        own = next((copy for copy in copies if copy.package is subject.package), None)
        problem = _absent(subject, edge)
        if problem and own:
            problem = _out_of_reach(subject, edge, own)
        is_usual = system_libraries.is_usual(edge.name)
        if subject.is_in_place and not copies:
            problem = _in_install(subject, edge, problem)
        elif problem and problem.bundle and subject.run.interpositions and is_usual:
            detail = "Most Linux systems have it, but the wheel's tag does not promise that."
            problem = problem._replace(severity=Severity.WARNING, detail=detail)
        yield edge, problem


def _is_left_to_platform(subject: Subject, edge: Edge) -> bool:
    """Return whether a library is one that the tag promises, and the machine is not seen to lack.

    A slim container has no libGL, whatever manylinux promises. The machine counts only if it has
    the binary's C library, since otherwise the binary is to run somewhere else.
    """
    if not suppliers.is_on_platform(edge):
        return False
    runs_here = (edge.user, "libc.so.6") in subject.on_host
    is_shipped = bool(subject.run.graph.namesakes(edge.user, edge.name))
    return not runs_here or is_shipped or system_libraries.is_driver(edge.name)


def _in_install(subject: Subject, edge: Edge, problem: Problem | None) -> Problem | None:
    """Return the problem with a library that no package of an install has, and none will bring."""
    graph, name, metadata = subject.run.graph, edge.name, subject.distribution.metadata
    required, _ = suppliers.dependencies(graph, edge.user)
    absent = (project for project in required if not graph.of_project(project))
    if metadata and (project := system_libraries.likeliest_supplier(absent, name)):
        wanted = next((line.specifier for line in metadata.requires_on(project)), "")
        what = f"comes with {project}, which is not installed"
        fix = run(("pip", "install", f"{project}{wanted}"))
        problem = Problem(Severity.ERROR, ("not-installed", project), what, _FAILS, fix)
    elif problem is None:
        return None
    elif problem.key[0] == "optional":
        entry = entry_points.find(graph, edge.user)
        if not (entry and entry.surely_fails) or "." in entry.module:
            return problem
        # It is not optional after all, since the package itself cannot be imported without it.
        fix = run(("pip", "install", problem.key[1]))
        problem = problem._replace(severity=Severity.ERROR, detail=_FAILS, fix=fix)
    else:
        # What is only a warning on the wheel alone keeps the key that it has there.
        key = ("not-on-machine",) if problem.severity == Severity.ERROR else problem.key
        fix = from_the_system([name], edge.user)
        if not subject.is_on_known_machine:
            detail = "Loading fails unless the machine has it, which is unknown."
            return Problem(Severity.WARNING, key, "is not in this install", detail, fix)
        what = "is not in this environment or on this machine"
        problem = Problem(Severity.ERROR, key, what, _FAILS, fix)
    sources = subject.run.installation.from_source if subject.run.installation else ()
    if unread := ", ".join(source.name for source in sources if source.doubt):
        detail = f"Loading fails unless it comes with what was not audited: {unread}."
        return problem._replace(severity=Severity.WARNING, detail=detail)
    return problem


def from_the_system(names: list[str], user: Node | None = None) -> Fix:
    """Return the ways in which someone who installs can give the machine these libraries."""
    listed = ", ".join(name.removesuffix("*") for name in names)
    if user and user.binary.format != "elf":
        also = ", or add its folder with os.add_dll_directory" if user.binary.format == "pe" else ""
        return advice(f"install the software that has {listed}{also}")
    bits, is_musl = (user.binary.bits, user.package.is_musl) if user else (64, False)
    commands = system_packages.install_commands(names, bits, is_musl=is_musl)
    fix = Fix()
    for systems, command in commands.items():
        fix |= run(command, remark=f"on {systems}")
    return fix | advice(
        f"install the package that has {listed}, or add its folder to LD_LIBRARY_PATH"
    )


def _out_of_reach(subject: Subject, edge: Edge, copy: Node) -> Problem | None:
    user, name, graph = edge.user, edge.name, subject.run.graph
    if user.binary.format == "pe":
        return None  # Windows has no run path; the package adds folders when it is imported.
    # The loader takes a library that is in the process already, if its soname is the one needed.
    reusable = copy.known_as == name and user.binary.kind == "library"
    calls = graph.dlopen_calls(subject.package)
    if reusable and any(call.library is copy and call.load for call in calls):
        return None
    # A plugin finds the library that opens it, and all that that library needs, loaded already.
    openers = (c.opener for c in calls if c.opener and user in graph.closure(c.library))
    if reusable and any(copy in graph.closure(opener) for opener in openers):
        return None

    folder = _way_to(user, copy)
    file, rpath = posixpath.basename(copy.member), f"-Wl,-rpath,{folder}"
    if file != posixpath.basename(name):
        fix = for_author(
            f"ship {copy.member} under the name {posixpath.basename(name)}, in {folder}"
        )
    elif user.binary.format == "macho" and not name.startswith("@rpath/"):
        fix = run(("install_name_tool", "-change", name, f"{folder}/{file}", user.member))
    elif user.binary.format == "elf" and "/" in name:
        fix = for_author(f"give {file} the soname {file}, and link its users with", rpath)
    else:
        fix = for_author("link with", rpath)
    fix |= _by_its_folder(subject, edge, copy)
    key = ("out-of-reach", copy.member)
    what = f"is in the wheel ({copy.member}) but out of its run path's reach"
    edges = (edge for node in subject.package.loadable for edge in graph.edges(node))
    if reusable and (copy.is_extension or any(e.is_internal and e.library is copy for e in edges)):
        detail = "It loads only if something else has brought that library in, which is unknown."
        return Problem(Severity.WARNING, key, what, detail, fix)
    detail = "The loader will not look there, so loading fails."
    return Problem(Severity.ERROR, key, what, detail, fix)


def _absent(subject: Subject, edge: Edge) -> Problem | None:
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
            entry = entry_points.find(graph, others[0])
            first = _by_its_folder(subject, edge, others[0])
            first = advice(f"import {entry.module if entry else 'that package'} first") | first
            return Problem(Severity.WARNING, ("not-required",), what, detail, first)
    if extra := next((p for p in optional if suppliers.supplies(graph, p, edge)), None):
        return Problem(
            Severity.NOTE,
            ("optional", extra),
            f"comes with the optional dependency {extra}",
            "The binary loads only where that is installed.",
            for_author("none if the binary is optional too; otherwise always require that package"),
        )
    what = "is not in the wheel, a declared dependency or the platform"
    if folder := _foreign_folder(edge, [p for p in verdicts if verdicts[p] is None]):
        return Problem(
            Severity.WARNING,
            ("in-dependency",),
            "is not in the wheel, and may be in a dependency",
            f"Its run path leads to {folder}, in another package that is not part of this audit.",
            advice("require the package that supplies it, and name its wheel with --with to check"),
        )
    if system_libraries.is_toolkit(name):
        detail = "The binary loads only where the user has installed that toolkit."
        fix = "add the package that supplies it to Requires-Dist, or load the binary only on demand"
        return Problem(Severity.WARNING, ("absent",), what, detail, for_author(fix))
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
    return Problem(Severity.ERROR, ("absent",), what, detail, for_author(fix), bundle)


def _in_dependency(subject: Subject, edge: Edge, copy: Node) -> Problem | None:
    """Return why a library in a dependency will not be found, or None if it will be.

    The loader finds it by a run path, or by its soname once it has been loaded.
    """
    user, graph = edge.user, subject.run.graph
    if user.binary.format == "pe" or (edge.library and not edge.preloaded):
        return None
    if user.binary.kind == "library" and suppliers.is_preloaded(graph, edge):
        return None
    key, what = ("unreached", copy.member), f"is in {copy.package} but out of its run path's reach"
    fix = for_author("link with", f"-Wl,-rpath,{_way_to(user, copy)}")
    fix |= _by_its_folder(subject, edge, copy)
    if edge.displaced:
        detail = (
            "The installed files are links into a store, and the package opens this one where it "
            "really lies. Its run path then starts in the store, so loading fails."
        )
        fix = advice("reinstall with copies or hard links, such as `uv sync --link-mode=copy`")
        return Problem(Severity.ERROR, key, what, detail, fix)
    if edge.library:
        detail = (
            f"It loads only if {copy.member} is loaded first, and no Python is seen to do that."
        )
        return Problem(Severity.WARNING, key, what, detail, fix)
    why = "musl ignores sonames" if user.package.is_musl else "its soname is not the name needed"
    detail = f"Loading {copy.member} first does not help, because {why}. So loading fails."
    return Problem(Severity.ERROR, key, what, detail, fix)


def _by_its_folder(subject: Subject, edge: Edge, copy: Node) -> Fix:
    """Return how someone who installs can lead the loader to a library that is installed."""
    if not subject.is_in_place:
        return Fix()
    folder, file = posixpath.split(copy.native.installed_path)
    if edge.user.binary.format != "elf" or file != edge.name:
        return pip_advice.upgrade(subject.package)
    by_variable = advice(f"add site-packages/{folder} to LD_LIBRARY_PATH")
    return by_variable | pip_advice.upgrade(subject.package)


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
