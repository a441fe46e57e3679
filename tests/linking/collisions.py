from tests.audit.packages import of_rule
from tests.auditing import audit

PADDING = '__asm__(".text; .fill %d, 1, 0xc3");\n'
"""C source for this many bytes of code."""


def collisions(*wheels):
    found = of_rule(audit(wheels, together=True), "symbol-collision")
    return [finding.severity for finding in found]
