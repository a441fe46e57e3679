"""Audit, repair and rebuild the wheels of the TVM ecosystem."""
