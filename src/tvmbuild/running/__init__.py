"""Run the code of installed wheels, in child processes that have a scratch home and working folder.

`verify`, `compat --run`, `repair --check` and the gate of a build all run wheels through here.
"""
