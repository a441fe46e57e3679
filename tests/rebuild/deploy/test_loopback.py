"""The tvm_rpc of an archive that is built from source is told to listen on loopback."""

import shutil
import subprocess

import pytest

from tests.rebuild.conftest import HERE
from tvmbuild.rebuild.recipes.catalog import Catalog

ECHO = """#include <cstdio>
#include <sys/socket.h>
int main(int argc, char** argv) {
  if (argc > 1 && argv[1][0] == 'u') return listen(socket(AF_UNIX, SOCK_STREAM, 0), 1);
  for (int i = 1; i < argc; ++i) std::puts(argv[i]);
}
"""


@pytest.fixture(scope="module")
def server(locked_toolchain, tmp_path_factory):
    """A program that prints its arguments, in the place of TVM's server."""
    tree = shutil.copytree(HERE / "tvm_outline", tmp_path_factory.mktemp("tvm") / "tree")
    (tree / "apps/cpp_rpc").mkdir(parents=True)
    for name, text in {"main.cc": ECHO, "rpc_env.cc": "", "rpc_server.cc": ""}.items():
        (tree / "apps/cpp_rpc" / name).write_text(text)
    deploy, tools = Catalog().shared_folder("tvm-deploy") / "deploy.cmake", locked_toolchain.tools
    configure = ["-GNinja", f"-DDEPLOY={deploy}", f"-DCMAKE_CXX_COMPILER={locked_toolchain.cxx}"]
    for arguments in ([*configure, "."], ["--build", ".", "--target", "tvm_rpc"]):
        command = [tools / "bin/cmake", *arguments]
        subprocess.run(command, cwd=tree, env={"PATH": str(tools / "bin")}, check=True)
    return tree / "tvm_rpc"


@pytest.mark.parametrize(
    ("given", "received"),
    [
        ("server --port=1", "server --port=1 --host=127.0.0.1"),
        ("server --host=", "server --host=127.0.0.1"),
        ("server --host=192.0.2.1 --key=k", "server --host=192.0.2.1 --key=k"),
        ("", ""),
    ],
)
def test_the_host_is_loopback_unless_one_is_given(server, given, received):
    done = subprocess.run([server, *given.split()], capture_output=True, text=True, check=True)

    assert done.stdout.split() == received.split()


def test_a_socket_that_was_not_bound_never_listens(server):
    done = subprocess.run([server, "unbound"], capture_output=True, text=True)

    assert (done.returncode, "cannot bind" in done.stderr) == (1, True)
