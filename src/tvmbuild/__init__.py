"""Audit, repair and rebuild the wheels of the TVM ecosystem. The Python API is `tvmbuild.api`."""

__version__ = "0.2.0"
