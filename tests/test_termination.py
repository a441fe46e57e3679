"""A signal ends the children, removes the temporary files, and gives the usual status."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

IN_A_THREAD = """
import subprocess, sys, tempfile, threading
from tvmbuild import __main__

def work():
    with tempfile.TemporaryDirectory():
        subprocess.run(["sh", "-c", "trap '' HUP; sleep 60 & echo started; wait"])
        threading.Event().wait()

def main():
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()

__main__.main = main
__main__.run()
"""


def survivors(processes):
    _, alive = psutil.wait_procs(processes, timeout=0)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, -15), (signal.SIGHUP, -1), (signal.SIGINT, 130)]
)
def test_what_another_thread_started_is_cleaned_up(tmp_path, number, status):
    command, env = [sys.executable, "-c", IN_A_THREAD], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        below = psutil.Process(program.pid).children(recursive=True)
        assert len(below) == 2 and any(tmp_path.iterdir())
        program.send_signal(number)
        program.send_signal(signal.SIGTERM if number == signal.SIGTERM else 0)

    assert (program.returncode, survivors(below), [*tmp_path.iterdir()]) == (status, [], [])


@pytest.mark.parametrize("arguments", [("audit", "-r", "r.txt"), ("compat", "demo==1")])
def test_a_command_that_waits_for_an_index_leaves_nothing(no_index_settings, tmp_path, arguments):
    (temporary := tmp_path / "tmp").mkdir()
    (tmp_path / "r.txt").write_text("demo\n")
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        stalled.settimeout(60)
        index = f"http://user:password@127.0.0.1:{stalled.getsockname()[1]}/simple"
        env = os.environ | {"TMPDIR": str(temporary), "PIP_INDEX_URL": index}
        command = [sys.executable, "-m", "tvmbuild", *arguments]
        with subprocess.Popen(command, cwd=tmp_path, env=env) as program, stalled.accept()[0]:
            below = psutil.Process(program.pid).children(recursive=True)
            program.terminate()
            program.wait()

    assert below or arguments[0] == "compat"  # which reads the index page itself
    assert (program.returncode, survivors(below), [*temporary.iterdir()]) == (-15, [], [])


def test_an_ignored_hangup_stays_ignored():
    command = ["nohup", sys.executable, "-c", IN_A_THREAD]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as program:
        program.stdout.readline()
        program.send_signal(signal.SIGHUP)
        program.terminate()

    assert program.returncode == -signal.SIGTERM
