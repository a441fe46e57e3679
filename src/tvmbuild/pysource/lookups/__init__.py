"""Which symbols a distribution's Python may look up by name, through ctypes or cffi.

A lookup counts wherever it stands and whenever it runs, so this analysis needs no evaluator. It
follows values without regard to order (`flows`), to find the libraries (`handles`) and the names
that are asked of them (`computed_names`).
"""
