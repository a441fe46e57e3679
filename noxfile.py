"""Thin calls of tvmbuild and of the checks. Arguments after `--` pass through."""

import platform
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "virtualenv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
OUTPUT = f"dist/linux-{platform.machine()}"


def install(session: nox.Session, *groups: str) -> None:
    session.install("-e", ".[build]", *nox.project.dependency_groups(PROJECT, *groups))


def tvmbuild(session: nox.Session, command: str, *arguments: str) -> None:
    install(session)
    session.run("tvmbuild", command, *arguments, *session.posargs)


@nox.session(default=False)
def build(session: nox.Session) -> None:
    """Build a stack's wheels into dist/."""
    tvmbuild(session, "build")


@nox.session(name="build-thor", default=False)
def build_thor(session: nox.Session) -> None:
    """Build the stack and the deploy archive for NVIDIA Thor into dist/thor.

    With `-- --deploy-for TVM`, build only the archive.
    """
    install(session)
    if platform.machine() != "x86_64":  # the locks that ship are those of the cross build
        session.run("tvmbuild", "lock", "--target", "thor")
    session.run("tvmbuild", "build", "--target", "thor", *session.posargs)


@nox.session(default=False)
def audit(session: nox.Session) -> None:
    """Audit the wheels in dist/. Any arguments must name the targets."""
    session.install("-e", ".")
    session.run("tvmbuild", "audit", *(session.posargs or [OUTPUT]))


@nox.session(default=False)
def verify(session: nox.Session) -> None:
    """Run the crash scenarios on the wheels in dist/, or on those named."""
    named = any(Path(argument).exists() for argument in session.posargs)
    tvmbuild(session, "verify", *([] if named else [OUTPUT]))


@nox.session(default=False)
def lock(session: nox.Session) -> None:
    """Bring the locks up to date."""
    tvmbuild(session, "lock")


@nox.session
def lint(session: nox.Session) -> None:
    """Style, formatting and the layers of the package."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def typecheck(session: nox.Session) -> None:
    """Strict mypy on the source."""
    install(session, "typecheck")
    session.run("mypy", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """The tests that take minutes."""
    install(session, "test")
    session.run("pytest", "--numprocesses=auto", "--dist=loadfile", *session.posargs)


@nox.session(name="tests-oldest", default=False)
def tests_oldest(session: nox.Session) -> None:
    """The tests of installs and indexes, with the oldest pip and uv that are supported."""
    install(session, "test")
    floors = [line for line in PROJECT["project"]["dependencies"] if line[:4] in ("pip>", "uv>=")]
    session.install(*(line.replace(">=", "==") for line in floors))
    folders = ("tests/dists/index", "tests/dists/requirements", "tests/audit/test_installs.py")
    session.run("pytest", *folders, *session.posargs)


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Fuzz each of our parsers; the argument is the seconds for each."""
    install(session, "test", "fuzz")
    session.run("python", "-m", "tests.fuzz", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure each figure beside its peer, for hours. The first argument names a file of bench/."""
    install(session, "test")
    name, *arguments = session.posargs or [""]
    for script in [name] if name else ["audit", "environment", "installs", "repair", "builds"]:
        session.run("python", f"bench/{script}.py", *arguments)


@nox.session(name="tests-real", default=False)
def tests_real(session: nox.Session) -> None:
    """The tests on published wheels and on the full builds: hours, and several GB."""
    install(session, "test")
    session.run("pytest", "-m", "real", *session.posargs)
