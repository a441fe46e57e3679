"""Pinned installs that are really run, as the oracle for the audit's verdicts."""
