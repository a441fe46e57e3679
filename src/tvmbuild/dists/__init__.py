"""Wheels, loose files and the package index: safe reading and reproducible writing."""
