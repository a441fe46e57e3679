import pytest

from tests.compiling import Compiler
from tvmbuild.cache import entries

pytest_plugins = ["tests.index_server", "tests.toolchain"]


@pytest.fixture(scope="session")
def compiler(toolchain, tmp_path_factory):
    return Compiler(toolchain / "bin", tmp_path_factory.mktemp("compiled"))


@pytest.fixture
def facts(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMBUILD_CACHE_DIR", str(tmp_path / "cache"))
    # Someone may be editing the checkout while the tests run.
    monkeypatch.setattr(entries, "_IMPORTED_AT", float("inf"))
    return tmp_path / "cache" / "facts"
