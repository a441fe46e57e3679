"""Load triton's own plugins, binding every symbol that they import from it at once."""

import ctypes
import os
from pathlib import Path

import triton

plugins = sorted(Path(triton.__file__).parent.glob("plugins/*.so"))
assert plugins
for plugin in plugins:
    assert ctypes.CDLL(plugin, os.RTLD_NOW).tritonGetPluginInfo
