"""Fail any test in which a rule of the audit opens a file or lists a folder.

A rule may still import modules, and read the data that tvmbuild and its libraries ship.
"""

import os
import sys
from pathlib import Path

import pytest

import tvmbuild

PACKAGE = Path(tvmbuild.__file__).parent
RULES = str(PACKAGE / "audit" / "rules")
_OWN = (str(PACKAGE), sys.prefix, sys.base_prefix, sys.pycache_prefix or sys.prefix)
_EVENTS = {"open", "os.listdir", "os.scandir", "subprocess.Popen"}
touched = []


def _watch(event, arguments):
    if event not in _EVENTS:
        return
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith(RULES):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return
        frame = frame.f_back
    path = arguments[0]
    if frame and (isinstance(path, int | None) or not os.fsdecode(path).startswith(_OWN)):
        touched.append(f"{frame.f_code.co_filename}:{frame.f_lineno}: {event} {path}")


sys.addaudithook(_watch)


@pytest.fixture(autouse=True)
def rules_touch_no_file():
    touched.clear()
    yield
    assert touched == []
