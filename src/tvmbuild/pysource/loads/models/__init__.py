"""Stand-ins for the standard library and for other projects. What has none gives an unknown."""

from tvmbuild.pysource.loads.models.dispatch import (
    builtin_attribute,
    call,
    call_unknown,
    guess_attribute,
    is_known,
    is_method,
    outside_attribute,
)

__all__ = [
    "builtin_attribute",
    "call",
    "call_unknown",
    "guess_attribute",
    "is_known",
    "is_method",
    "outside_attribute",
]
