import signal

import pytest

from tests.compiling import Compiler
from tvmbuild import redaction
from tvmbuild.cache import entries

pytest_plugins = ["tests.index_server", "tests.purity", "tests.toolchain"]


def pytest_configure():
    """Undo what the suite has inherited, and would hand down to the processes that tests signal.

    A shell starts a background job with SIGINT and SIGQUIT ignored, and nohup ignores SIGHUP.
    """
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            # Still ignored here, but a signal that has a handler is reset in a new program.
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


@pytest.fixture(autouse=True)
def plain_output(monkeypatch):
    """Keep the terminal's or the CI runner's settings from changing what a command prints."""
    for name in ("FORCE_COLOR", "NO_COLOR", "PYTHON_COLORS", "COLUMNS", "PYTHONUNBUFFERED"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def no_remembered_secrets(monkeypatch):
    """Keep one test's password from being masked in what another prints."""
    monkeypatch.setattr(redaction, "_secrets", {})


@pytest.fixture(scope="session")
def compiler(toolchain, tmp_path_factory):
    return Compiler(toolchain / "bin", tmp_path_factory.mktemp("compiled"))


@pytest.fixture
def facts(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMBUILD_CACHE_DIR", str(tmp_path / "cache"))
    # Someone may be editing the checkout while the tests run.
    monkeypatch.setattr(entries, "_IMPORTED_AT", float("inf"))
    return tmp_path / "cache" / "facts"
