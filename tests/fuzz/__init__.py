"""Fuzzers for the parsers. `python -m tests.fuzz` runs them; pytest runs their checks."""
