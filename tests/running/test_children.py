import sys
from pathlib import Path

from tvmbuild.running import children

PYTHON = Path(sys.executable)


def test_a_statement_runs_in_a_scratch_folder_that_is_its_home(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "x")
    statement = "import os; e = os.environ; print(os.getcwd(), e['HOME'], 'MY_TOKEN' in e)"

    folder, home, sees_token = children.run_python(PYTHON, ["-c", statement]).tail[0].split()

    assert (folder, sees_token, Path(home).exists()) == (home, "False", False)


def test_freed_memory_is_overwritten():
    statement = """
import ctypes
libc = ctypes.CDLL(None)
libc.calloc.restype = ctypes.c_void_p
block = libc.calloc(1, 4000)
libc.free(ctypes.c_void_p(block))
print(ctypes.string_at(block + 3000, 1)[0])
"""

    assert children.run_python(PYTHON, ["-c", statement]).tail != ("0",)
    unset = {"MALLOC_PERTURB_": "0"}
    assert children.run_python(PYTHON, ["-c", statement], variables=unset).tail == ("0",)
