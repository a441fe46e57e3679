"""Make an environment of published packages."""

import subprocess
import sys

from uv import find_uv_bin


def installed(folder, requirements, *options):
    """Return the Python of a new environment. pip installs torch, so that its settings can choose
    the CPU build."""
    python, uv = folder / "bin/python", [find_uv_bin(), "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    if torch := [line for line in requirements if line.startswith("torch==")]:
        pip = [sys.executable, "-m", "pip", "-q", "--python", python, "install", "--no-compile"]
        subprocess.run([*pip, *options, *torch], check=True)
    rest = [line for line in requirements if line not in torch]
    # One by one where the order decides which package's files are left.
    for group in [rest] if options else ([line] for line in rest):
        subprocess.run([*uv, "pip", "install", "--python", python, *options, *group], check=True)
    return python
