"""A watched command does what it does unwatched, and no crash in it goes unseen."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import pytest

from tests.diagnose.conftest import blamed
from tvmbuild.diagnose.watch import outputs, ptrace

WATCH = [sys.executable, "-m", "tvmbuild", "diagnose", "--"]
SEGFAULT = f"{sys.executable} -S -c 'import ctypes; ctypes.string_at(0)'"
REUSES_DESCRIPTORS = """import os
os.closerange(3, 256)
with open("result", "w") as result:
    import ctypes
    result.write("1")
"""


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def state_of(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


@pytest.mark.parametrize(
    "script",
    [
        "exec 3>result; ls / >/dev/null; echo row >&3",
        f"{sys.executable} -S -c '{REUSES_DESCRIPTORS}'",
        "{ ls /proc/self/fd; env | sort; grep -E '^Sig(Blk|Ign|Cgt)' /proc/self/status; } >result",
        f"{SEGFAULT} 2>result",
        "(sleep .3; echo woken; kill -CONT $$) >>result & kill -STOP $$; echo resumed >>result",
    ],
    ids=["shell", "python", "inherited", "crash", "stopped"],
)
def test_it_writes_what_it_writes_unwatched(script, tmp_path):
    results = []
    for prefix in ([], WATCH):
        # nohup ignores SIGHUP, and with no LANG, Python adds LC_CTYPE to its own environment.
        command = ["nohup", *prefix, "sh", "-c", script]
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, check=False)
        results.append((tmp_path / "result").read_bytes())
        (tmp_path / "result").unlink()
    assert results[0] == results[1]


def test_input_and_output_pass_through():
    command = [*WATCH, "sh", "-c", "cat; echo aside >&2"]
    data = b"\xff" * (3 << 20)
    done = subprocess.run(command, input=data, capture_output=True, timeout=30, check=True)
    assert (done.stdout, done.stderr) == (data + b"\nthe command succeeded\n", b"aside\n")


def test_joined_outputs_keep_their_order():
    script = "for n in $(seq 200); do echo $n; echo $n >&2; done"
    out = subprocess.check_output([*WATCH, "sh", "-c", script], stderr=subprocess.STDOUT, text=True)
    assert out.split()[:400] == [str(number // 2) for number in range(2, 402)]


def test_a_file_is_given_to_the_command_and_only_its_new_part_is_read(tmp_path):
    (log := tmp_path / "log").write_text("ImportError: old.so: undefined symbol: gone\n")
    script = "test -f /dev/stderr && echo 'ImportError: new.so: undefined symbol: f' >&2; exit 1"
    with log.open("a") as stream:
        done = subprocess.run([*WATCH, "sh", "-c", script], stdout=subprocess.PIPE, stderr=stream)
    assert b"new.so needs f" in done.stdout and b"old.so" not in done.stdout


def test_the_terminal_has_its_size_and_takes_the_commands_modes():
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (33, 77))
    script = "stty size <&1; stty -echo <&1; echo done"
    subprocess.run([*WATCH, "sh", "-c", script], stdout=theirs, check=True)
    assert not termios.tcgetattr(theirs)[3] & termios.ECHO
    os.close(theirs)
    assert os.read(ours, 1000).startswith(b"33 77\r\ndone\r\n")
    os.close(ours)


@pytest.mark.parametrize("launcher", ["", "setsid"])
def test_a_job_outlives_us_and_can_still_print(launcher, tmp_path):
    job = "until test -e go; do sleep .05; done; echo late; grep TracerPid /proc/self/status"
    command = [*WATCH, "sh", "-c", f"{launcher} sh -c '{job}' &"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        status = process.wait(30)
        (tmp_path / "go").touch()
        out = process.stdout.read()  # It ends only when no process of ours is left either.
    assert (status, "running, no longer watched" in out) == (0, True)
    assert out.endswith("late\nTracerPid:\t0\n")


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP", "SIGUSR1"])
def test_a_signal_reaches_the_command_once(name, kill):
    code = f"""import signal, time
seen = []
signal.signal(signal.{name}, lambda *_: seen.append(1))
print(flush=True)
while not seen: time.sleep(.01)
time.sleep(.3)
print(len(seen))"""
    command = [*WATCH, sys.executable, "-S", "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as process:
        process.stdout.readline()
        kill(process.pid, signal.Signals[name])
        assert (process.stdout.readline(), process.wait(30)) == (b"1\n", 0)


def test_ctrl_z_stops_the_job_and_fg_resumes_it():
    command = [*WATCH, "sh", "-c", "echo; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, process_group=0, **pipes) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGTSTP)
        eventually(lambda: state_of(process.pid) == "T")
        os.killpg(process.pid, signal.SIGCONT)
        process.communicate(b"\n", timeout=30)
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("number", "kill", "script"),
    [
        (signal.SIGINT, os.killpg, "sh -c 'echo $$; exec sleep 60'; true"),
        (signal.SIGTERM, os.kill, "sh -c 'echo $$; exec sleep 60'; true"),
        (signal.SIGTERM, os.kill, "setsid sh -c 'echo $$; exec sleep 60' & wait"),
        (signal.SIGKILL, os.kill, "echo $$; exec sleep 60"),
    ],
)
def test_an_interruption_leaves_no_process_or_file(number, kill, script, tmp_path):
    command, env = [*WATCH, "sh", "-c", script], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, process_group=0) as process:
        child = int(process.stdout.readline())
        kill(process.pid, number)
        assert process.wait(30) in (-number, 128 + number)
    eventually(lambda: state_of(child) == "Z")
    assert [*tmp_path.iterdir()] == []


@pytest.mark.parametrize("script", ["{} | cat", "{}; true", "{} 2>/dev/null & wait", "echo $({})"])
def test_a_crash_in_any_child_counts(script, of_command):
    document = of_command("sh", "-c", script.format(SEGFAULT))
    assert (document["crashed"], document["signal"], document["status"]) == (True, "SIGSEGV", 0)


def test_an_exception_behind_a_pipe_counts(of_command):
    script = f"{sys.executable} -S -c 'import ctypes; ctypes.CDLL(\"libgone.so\")' | cat"
    assert blamed(of_command("sh", "-c", script)) == [("missing-library", "unknown")]


def test_a_child_that_only_answers_no_is_no_crash(of_command):
    assert not of_command("sh", "-c", "echo 'KeyError: handled'; grep x /dev/null; true")["crashed"]


def test_cut_output_does_not_pass(diagnose, monkeypatch):
    monkeypatch.setattr(outputs, "KEPT_BYTES", 1000)
    assert diagnose("--", "seq", "1000")[0] == 0
    status, _, err = diagnose("--", "sh", "-c", f"{sys.executable} -Sc 1/0 2>&1; seq 1000")
    assert (status, "evidence is incomplete" in err) == (2, True)


def test_without_ptrace_a_run_does_not_pass(diagnose, monkeypatch):
    monkeypatch.setattr(ptrace, "seize", lambda _: False)
    status, _, err = diagnose("--", "true")
    assert (status, "could not be traced" in err) == (2, True)
    assert diagnose("--", "sh", "-c", f"{SEGFAULT} | cat")[0] == 1


@pytest.mark.skipif(not shutil.which("gdb"), reason="no gdb on PATH")
def test_a_debugger_still_works(diagnose):
    status, out, err = diagnose("--", "sh", "-c", "gdb -nx -batch -readnever -ex run /bin/true; :")
    assert (status, "exited normally" in out, "needs ptrace itself" in err) == (2, True, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("launcher", [[], ["sh", "-c", '"$@"; true', "sh"]], ids=["alone", "shell"])
def test_a_set_uid_program_gets_its_user(launcher):
    code = """import ctypes, os, sys
from tvmbuild.diagnose.watch import running
import concurrent.futures.thread, tvmbuild.binary.elf
os.setuid(65534)
ctypes.CDLL(None).prctl(4, 1)  # PR_SET_DUMPABLE, as after a login
running.watch(sys.argv[1:], 1, 2)"""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        program = Path(shutil.copy(shutil.which("id"), folder))
        os.chown(program, 65533, 65533)
        program.chmod(0o4755)
        if os.statvfs(folder).f_flag & os.ST_NOSUID:
            pytest.skip("the temporary folder is mounted nosuid")
        command = [sys.executable, "-c", code, *launcher, program, "-u"]
        assert subprocess.check_output(command) == b"65533\n"


def test_leak_sanitizer_still_works(compiler, diagnose):
    source = compiler.snippet("int main(void) { return 0; }")
    program = compiler.hosted("checked", str(source), "-fsanitize=leak")
    _, out, _ = diagnose("--format", "json", "--", program)
    assert '"status": 0' in out


def test_children_that_have_ended_are_not_called_jobs(of_command):
    assert of_command("sh", "-c", "for n in $(seq 200); do env true; done")["remarks"] == []


def test_a_killed_child_gets_a_remark(of_command):
    document = of_command("sh", "-c", "sh -c 'kill -9 $$' | cat")
    assert (document["crashed"], "SIGKILL" in document["remarks"][0]) == (False, True)
