"""`platform-tag`: binaries that need more than the wheel's tag promises or the target has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.tags import Tag, platform_tags

from tvmbuild.audit.findings import Finding, Key, Severity
from tvmbuild.audit.fixes import Fix, advice, for_author, run
from tvmbuild.audit.rules import reach
from tvmbuild.audit.subjects import Subject
from tvmbuild.dists import machines
from tvmbuild.linking.packages import Machine, Node
from tvmbuild.linking.scopes import is_opened
from tvmbuild.platforms import manylinux
from tvmbuild.platforms.targets import Target

_SYSTEMS = {"elf": "Linux", "macho": "macOS", "pe": "Windows"}
_MACOS = re.compile(r"macosx_(\d{1,9})_(\d{1,9})_(\w+)")


def check(subject: Subject) -> Iterator[Finding]:
    nodes = [n for n in subject.package.loadable if not n.binary.is_device_code]
    claimed = machines.claimed_tags(subject.distribution)
    platforms = sorted({tag.platform for tag in claimed})
    oldest_first = sorted(platforms, key=lambda platform: manylinux.parse(platform) or (0, ""))
    for check_tag in (_wrong_machine, _wrong_libc, _too_new_for_linux, _too_new_for_macos):
        found = (check_tag(subject, nodes, platform) for platform in oldest_first)
        if finding := next(filter(None, found), None):
            yield _in_install(subject, nodes, finding) if subject.is_in_place else finding
    if subject.run.target:
        yield from _on_target(subject, nodes, claimed, subject.run.target)


def _in_install(subject: Subject, nodes: list[Node], finding: Finding) -> Finding:
    """Return a false tag's finding by what it does on the machine that has accepted the wheel."""
    kind, named = finding.key[0], {finding.member, *finding.evidence}
    failing = [node for node in nodes if node.member in named]
    severity, detail = Severity.ERROR, finding.detail
    if kind in ("versions", "macos") and not subject.is_on_known_machine:
        severity, detail = Severity.WARNING, f"{detail} The machine's age is unknown."
    elif kind == "versions":
        failing = [node for node in failing if _needs_newer_host(subject, node)]
    elif kind == "macos":
        failing = []  # dyld loads a library that was built for a later macOS.
    else:
        # The wheel may be right for this machine, though not for all that its tags name.
        failing = [node for node in failing if not _runs_in_install(subject, node, kind)]
    grades = (
        reach.graded(subject, node, severity)
        if node.binary.kind == "library" or kind == "versions"
        else reach.Grade(severity)
        for node in failing
    )
    harmless = reach.Grade(Severity.NOTE, "That does no harm on this machine.")
    grade = max(grades, key=lambda grade: grade.rank, default=harmless)
    fix = finding.fix
    if kind == "versions":
        fix = advice(f"use a system that has {finding.key[1]}, or another release") | fix
    return replace(
        finding,
        severity=grade.severity,
        detail=grade.explained(detail),
        fix=fix,
        repairable=False,
        scenario=grade.scenario,
    )


def _needs_newer_host(subject: Subject, node: Node) -> bool:
    from_wheels = {edge.name for edge in subject.run.graph.edges(node) if edge.library}
    needs = (need for need in node.binary.versions_needed if need[0] not in from_wheels)
    return any(subject.host_lacks(node, library, version) for library, version in needs)


def _runs_in_install(subject: Subject, node: Node, kind: str) -> bool:
    """Return whether a binary that is wrong for a tag may be right for the install's machine."""
    if kind == "libc":
        return (node, "libc.so.6") in subject.on_host
    packages = (p for p in subject.run.graph.packages if p is not subject.package)
    tags = (tag for p in packages for tag in machines.claimed_tags(p.distribution))
    promised = {machine for tag in tags for machine in machines.of_platform(tag.platform)}
    if not promised and subject.is_on_known_machine:
        promised = set(machines.of_platform(next(platform_tags())))
    own = machines.claimed_tags(subject.distribution)
    is_among_several = any(node.machine in machines.of_platform(tag.platform) for tag in own)
    # A launcher for another system is data there.
    is_data = node.binary.kind != "library" and all(node.machine[0] != m[0] for m in promised)
    return node.machine in promised or is_among_several or is_data


def _spelled(machine: Machine) -> str:
    return f"{machine[1]} {_SYSTEMS[machine[0]]}"


def _error(
    subject: Subject, nodes: Sequence[Node], key: Key, what: str, detail: str, fix: Fix
) -> Finding:
    members = list(dict.fromkeys(node.member for node in nodes))
    more = f" (and {len(members) - 1:,} more)" if members[1:] else ""
    return subject.finding(
        "platform-tag",
        Severity.ERROR,
        members[0],
        f"{members[0]}{more} {what}",
        key=key,
        detail=detail,
        fix=fix,
        evidence=members if members[1:] else (),
    )


def _misfits(nodes: Sequence[Node], machine: Machine) -> list[Node]:
    """Wheels carry tools for other machines, so only a missing module or a total misfit counts."""

    fitting = {node.module for node in nodes if node.machine == machine}
    if not fitting:
        return list(nodes)
    others = (n for n in nodes if n.binary.format == machine[0] and n.module not in fitting)
    return [node for node in others if node.is_extension]


def _wrong_machine(subject: Subject, nodes: list[Node], platform: str) -> Finding | None:
    retag = ("python", "-m", "wheel", "tags", "--platform-tag", "TAG", "WHEEL")
    fix = for_author("build it for that machine, or retag it:", *retag)
    is_pure = platform == "any" and len({node.machine for node in nodes}) == 1
    if is_pure and (modules := [n for n in nodes if n.is_extension]):
        what = f"is for {_spelled(modules[0].machine)}, but the wheel is tagged any"
        key = ("machine", _spelled(modules[0].machine), platform)
        return _error(
            subject, modules, key, what, "It installs everywhere, but loads nowhere else.", fix
        )
    for machine in machines.of_platform(platform):
        if misfits := _misfits(nodes, machine):
            what = f"is for {_spelled(misfits[0].machine)}, but the wheel is tagged {platform}"
            detail = f"It installs on {_spelled(machine)}, and cannot be loaded there."
            key = ("machine", _spelled(misfits[0].machine), platform)
            return _error(subject, misfits, key, what, detail, fix)
    return None


def _wrong_libc(subject: Subject, nodes: list[Node], platform: str) -> Finding | None:
    if not platform.startswith(("manylinux", "musllinux")):
        return None
    own = [node for node in nodes if node.machine in machines.of_platform(platform)]
    glibc = [n for n in own if "libc.so.6" in n.binary.needed]
    musl = [n for n in own if any(name.startswith("libc.musl-") for name in n.binary.needed)]
    right, wrong, name = (musl, glibc, "glibc") if "musl" in platform else (glibc, musl, "musl")
    if right:
        wrong = [node for node in wrong if node.is_extension]
    if not wrong:
        return None
    what = f"is linked to {name}, but the wheel is tagged {platform}"
    detail = "Machines that accept the tag have the other C library."
    fix = for_author(f"build it in the {platform} image")
    return _error(subject, wrong, ("libc", name, platform), what, detail, fix)


def _lacking(
    nodes: Sequence[Node], arch: str, offered: manylinux.Offer | None
) -> tuple[list[Node], str]:
    """Return the binaries that need more than is offered, and the newest versions that they need.

    The binary that needs the newest version comes first.
    """
    needs = [
        (version, node)
        for node in nodes
        if offered and node.machine == ("elf", arch)
        for version in offered.lacks(node.binary)
    ]
    needs.sort(key=lambda need: manylinux.numbers(need[0]), reverse=True)
    newest = {version.partition("_")[0]: version for version, _ in reversed(needs)}
    return [node for _, node in needs], ", ".join(sorted(newest.values()))


def _too_new_for_linux(subject: Subject, nodes: list[Node], platform: str) -> Finding | None:
    if not (parsed := manylinux.parse(platform)):
        return None
    arch = parsed[1]
    needy, versions = _lacking(nodes, arch, manylinux.offer(*parsed))
    if not needy:
        return None
    own = [node.binary for node in nodes if node.machine == ("elf", arch)]
    honest = manylinux.oldest_for(own, arch)
    what = f"needs {versions}, which {platform} does not promise"
    detail = "It installs on older systems, where loading it fails with 'version not found'. " + (
        f"The oldest tag that is true of it is {honest}." if honest else "No manylinux tag fits it."
    )
    fix = for_author(f"build it against the sysroot of {platform}")
    finding = _error(subject, needy, ("versions", versions, platform), what, detail, fix)
    return replace(finding, repairable=honest is not None)


def _too_new_for_macos(subject: Subject, nodes: list[Node], platform: str) -> Finding | None:
    if not (match := _MACOS.fullmatch(platform)):
        return None

    def needs(node: Node) -> tuple[int, int]:
        # From macOS 11, tags name only the major version; and no arm64 Mac runs anything older.
        major, minor = node.binary.minimum_os or (0, 0)
        is_floor = node.binary.arch == "aarch64" and major <= 11
        return (0, 0) if is_floor else (major, minor if major < 11 else 0)

    promised = int(match[1]), int(match[2])
    own = [n for n in nodes if n.machine in machines.of_platform(platform) and needs(n) > promised]
    if not own:
        return None
    own.sort(key=needs, reverse=True)
    major, minor = needs(own[0])
    retag = ["--platform-tag", f"macosx_{major}_{minor}_{match[3]}", str(subject.distribution.path)]
    return _error(
        subject,
        own,
        ("macos", f"{major}.{minor}", platform),
        f"needs macOS {major}.{minor}, but the wheel is tagged {platform}",
        "It installs on older releases, which may lack the symbols that it was linked with.",
        run(("python", "-m", "wheel", "tags", *retag))
        | advice(f"build it with MACOSX_DEPLOYMENT_TARGET={match[1]}.{match[2]}"),
    )


def _on_target(
    subject: Subject, nodes: list[Node], claimed: frozenset[Tag], target: Target
) -> Iterator[Finding]:
    machine, minor = ("macho" if target.macos else "elf", target.arch), target.glibc_version[1]
    system = f"macOS {target.macos}" if target.macos else f"Linux with glibc 2.{minor}"
    fix = advice(f"use a wheel for {target.platform_tag}, or build one with tvmbuild build")

    def about_the_wheel(severity: Severity, key: Key, message: str) -> Finding:
        detail = "An installer will refuse it there."
        return subject.finding(
            "platform-tag", severity, None, message, key=key, detail=detail, fix=fix
        )

    platforms = sorted({tag.platform for tag in claimed})
    if platforms and {tag.platform for tag in target.tags()}.isdisjoint(platforms):
        yield about_the_wheel(
            Severity.ERROR,
            ("target-tag", ", ".join(platforms), target.arch, system.split()[-1]),
            f"the wheel is for {', '.join(platforms)}, and the target is {target.arch} {system}",
        )
        return
    if claimed and claimed.isdisjoint(target.tags(platforms)):
        pythons = ", ".join(sorted({f"{tag.interpreter}-{tag.abi}" for tag in claimed}))
        ours = " or ".join(target.python)
        message = f"the wheel is for {pythons}, not Python {ours}"
        yield about_the_wheel(Severity.WARNING, ("target-python", pythons, ours), message)
    if misfits := _unpromised_misfits(subject, platforms, machine):
        what = f"is for {_spelled(misfits[0].machine)}, and the target is {_spelled(machine)}"
        key = ("target-machine", _spelled(misfits[0].machine), _spelled(machine))
        rebuild = advice("build it for the target")
        yield _error(subject, misfits, key, what, "It cannot run there.", rebuild)

    if target.macos:
        newer = [n for n in nodes if (n.binary.minimum_os or (0, 0))[0] > target.macos]
        if newer := [node for node in newer if node.machine == machine]:
            what = f"needs a later macOS than the target's {target.macos}"
            detail = "That release may lack the symbols that it was linked with."
            rebuild = advice(f"build it with MACOSX_DEPLOYMENT_TARGET={target.macos}.0")
            yield _error(subject, newer, ("target-macos", str(target.macos)), what, detail, rebuild)
        return
    offered = manylinux.offer(minor, target.arch, target.glibcxx)
    needy, versions = _lacking(nodes, target.arch, offered)
    if needy:
        yield _error(
            subject,
            needy,
            ("target-versions", versions),
            f"needs {versions}, which the target lacks",
            "Loading it there fails with 'version not found'.",
            advice(f"build it against the sysroot of {target.platform_tag}"),
        )
    yield from _misaligned(subject, [n for n in nodes if n.machine == machine], target)


def _unpromised_misfits(subject: Subject, platforms: list[str], machine: Machine) -> list[Node]:
    """The binaries for another machine, where no tag names one."""
    nodes = [n for n in subject.package.nodes if not n.binary.is_device_code]
    if not platforms:
        return _misfits(nodes, machine)
    if platforms != ["any"] or any(node.machine == machine for node in nodes):
        return []
    # Pure wheels carry launchers and optional helpers, so only a library that is opened counts.
    return [n for n in nodes if n.binary.format == machine[0] and is_opened(subject.run.graph, n)]


def _misaligned(subject: Subject, nodes: list[Node], target: Target) -> Iterator[Finding]:
    page = target.segment_alignment or 1
    members = [
        node.member
        for node in nodes
        if any(
            (s.address - s.offset) % page or 0 < s.alignment < page for s in node.binary.segments
        )
    ]
    if members:
        more = f" (and {len(members) - 1:,} more)" if members[1:] else ""
        yield subject.finding(
            "platform-tag",
            Severity.WARNING,
            members[0],
            f"{members[0]}{more} has segments that are not aligned to {page >> 10} KiB",
            detail="It cannot be loaded if the target's kernel has pages of that size.",
            key=("alignment",),
            fix=advice(
                f"link with -Wl,-z,max-page-size={page}, and give patchelf --page-size {page}"
            ),
            evidence=members if members[1:] else (),
        )
