"""The locked toolchain, so that tests compile their fixtures alike on every machine."""

import pytest

from tvmbuild.rebuild import jobs
from tvmbuild.rebuild.catalog import Catalog, host_target
from tvmbuild.rebuild.toolchain import install


@pytest.fixture(scope="session")
def locked_toolchain():
    return install(jobs.machine_for(Catalog(), host_target()))


@pytest.fixture(scope="session")
def toolchain(locked_toolchain):
    """The prefix: bin/ has clang, clang++, lld and the LLVM tools."""
    return locked_toolchain.tools
