from tests.gate import report, run, wheel_of

__all__ = ["report", "run", "wheel_of"]
