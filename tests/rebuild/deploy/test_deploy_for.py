"""`tvmbuild build --deploy-for`: the archive alone, from a published TVM or from a source tree."""

import re
import resource
import shutil
import socket
import struct
import subprocess
import tarfile

import pytest

from tests import servers
from tests.rebuild.deploy.test_deploy_archive import DEPLOYMENT
from tests.rebuild.stacks import built, tvmbuild, verified
from tests.rebuild.test_trees import declaring, tree_of
from tests.wheels import make_wheel
from tvmbuild.cli import main
from tvmbuild.dists.index import venvs
from tvmbuild.dists.index.files import Index

PUBLISHED = "apache-tvm==0.27.0.post1"
MAGIC = 0xFF271


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.whl"], "absent.whl does not exist"),
        (["./no/such tree"], "takes a release such as"),
        (["WHEEL"], "is not a wheel of TVM: it has no libtvm_runtime.so"),
        (["OLD"], "is tvm 0.19.0, and the supported trees are"),
        (["tvm", "--stack", "default"], "--deploy-for takes no"),
        (["tvm", "--target", "macos-arm64"], "is made only for Linux"),
        (["tvm", "--ffi", "newest"], "newest"),
    ],
)
def test_what_cannot_be_deployed_for(arguments, message, tmp_path, capsys):
    files = {
        "WHEEL": make_wheel(tmp_path, {"a.py": ""}),
        "OLD": declaring("0.19.0", tmp_path / "t"),
    }
    words = [str(files.get(word, word)) for word in arguments]

    assert main(["build", "-w", str(tmp_path / "out"), "--deploy-for", *words]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def archive_in(folder):
    (archive,) = folder.glob("tvm-deploy-*.tar.gz")
    return archive


@pytest.mark.real
@pytest.mark.parametrize("target", ["thor", "orin", "spark", "linux-aarch64"])
def test_a_published_tvm_and_tvm_ffi_on_each_machine(target, tmp_path):
    tvmbuild("build", "--deploy-for", PUBLISHED, "--target", target, "-w", tmp_path)
    tvmbuild("build", "tvm-ffi", "--target", target, "-w", tmp_path)
    outcomes = verified(tmp_path, "--target", target)

    assert {outcome["status"] for outcome in outcomes.values()} == {"passed"}
    assert {"ffi-error", *DEPLOYMENT} <= outcomes.keys()
    assert PUBLISHED in (tmp_path / "host-wheels.txt").read_text().splitlines()
    assert tvmbuild("build", "--from", archive_in(tmp_path)).startswith("identical")


@pytest.mark.real
@pytest.mark.parametrize("release", ["0.25.0.post1", "0.26.0"])
def test_this_machines_wheel_stands_for_its_release(release, tmp_path):
    with Index() as index:
        file = index.best_wheel(f"apache-tvm=={release}")
        wheel = index.fetch(file.project, file.filename)
    tvmbuild("build", "--deploy-for", wheel, "--target", "thor", "-w", tmp_path)
    outcomes = verified(archive_in(tmp_path), "--target", "thor")

    assert [outcomes[name]["status"] for name in DEPLOYMENT] == ["passed"] * len(DEPLOYMENT)


@pytest.mark.real
def test_a_tvm_ffi_that_breaks_the_release_is_refused(tmp_path, capfd):
    tvmbuild("build", "--deploy-for", PUBLISHED, "--ffi", "0.1.16", "-w", tmp_path, status=2)

    assert "is broken on tvm-ffi 0.1.16" in capfd.readouterr().err


@pytest.mark.real
@pytest.mark.parametrize(("tilelang", "client"), [("0.1.16", "tvm"), ("0.1.9", "--stack=tvm-0.23")])
def test_a_source_tree_takes_under_six_cpu_minutes(tilelang, client, tmp_path):
    options = ("--target", "thor", "--no-compiler-cache", "-w", tmp_path / "out")
    tree, before = tree_of(tilelang, tmp_path), resource.getrusage(resource.RUSAGE_CHILDREN)
    tvmbuild("build", "--deploy-for", tree, *options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{seconds:.0f} CPU-seconds")
    assert seconds < 360

    host = ("--host-wheels", built(client), "--scenario=rpc-*", "--scenario=model-*")
    outcomes = verified(tmp_path / "out", "--target", "thor", *host)
    assert [outcomes[name]["status"] for name in DEPLOYMENT] == ["passed"] * len(DEPLOYMENT)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploy")
    with tarfile.open(archive_in(built("--deploy-for", PUBLISHED))) as tar:
        tar.extractall(folder, filter="data")
    return next(folder.glob("*/bin/tvm_rpc"))


def greet(port, text):
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(struct.pack("<ii", MAGIC, len(text)) + text)
        return struct.unpack("<i", client.recv(4, socket.MSG_WAITALL))[0] - MAGIC


@pytest.mark.real
def test_the_server_is_on_loopback_and_outlives_bad_clients(server, tmp_path):
    port = servers.free_port()
    command = [server, "--port", str(port), "--key=board"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env={"TMPDIR": tmp_path}) as child:
        try:
            assert f"listening on 127.0.0.1:{port}\n".encode() in child.stderr
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert [greet(port, b"client:other"), greet(port, b"client:board")] == [2, 0]
        finally:
            child.terminate()
    assert (child.returncode, list(tmp_path.iterdir())) == (0, [])
    assert subprocess.run([server, "--tracker=x"], capture_output=True).returncode == 2


@pytest.mark.real
@pytest.mark.skipif(not shutil.which("c++"), reason="the server links with the machine's c++")
def test_the_guides_model_with_no_cross_compiler(server, tmp_path, request):
    guide = (request.config.rootpath / "docs/how-to/thor.md").read_text()
    port, code = servers.free_port(), re.search(r"(?s)```python\n(.*?)```", guide)[1]
    code = re.sub(r"Target\(\{.*\}\)", "Target('llvm')", code).replace("9090", str(port))
    python = venvs.create(tmp_path / "env", shutil.which("python3"))
    pins = (built("--deploy-for", PUBLISHED) / "host-wheels.txt").read_text()
    venvs.install(python, pins.splitlines())
    with servers.serving([server, f"--port={port}"], port):
        answer = subprocess.check_output([python, "-c", code], cwd=tmp_path, text=True)

    assert answer == "[0. 0. 1. 2.]\n"
