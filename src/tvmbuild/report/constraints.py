"""The outcome of a search for pins: a constraints file for pip, and a line for the user."""

from pathlib import Path
from shlex import quote

from tvmbuild.audit import pin_search
from tvmbuild.audit.findings import counted
from tvmbuild.audit.pin_search import Outcome
from tvmbuild.pin_files import Writer
from tvmbuild.report.escaping import printable

AUDIT = Writer(
    "audit",
    r"# Written by tvmbuild audit\. Use it with: pip install -c THIS_FILE \.\.\.\n"
    r"|# The install passes as it is, and needs no pin\.\n"
    r"|# Ends [a-z-]+: .*\.\n[\w.-]+[<>=!]\S+\n",
)


def with_pins(path: Path, outcome: Outcome) -> bytes:
    """Return the constraints file with these pins, in place of those of an earlier audit."""
    pins = outcome.pins or ()
    reasons = [
        (pin.requirement, f"to end {pin.ends.rule}: {printable(pin.ends.message)}") for pin in pins
    ]
    notes = [] if pins else [f"{_what_passes(outcome)} passes with no added pin."]
    return AUDIT.updated(path, reasons, notes)


def _what_passes(outcome: Outcome) -> str:
    unread = ", ".join(outcome.result.unread)
    return f"{unread} could not be read, and the rest" if unread else "the install"


def summary(outcome: Outcome, path: Path, *, is_lock: bool) -> str:
    if outcome.pins:
        pins = " ".join(quote(pin.requirement) for pin in outcome.pins)
        return f"wrote {path}: {_what_passes(outcome)} passes with {pins}"
    if outcome.pins is not None:
        return f"wrote {path}: {_what_passes(outcome)} passes with no pin"
    if outcome.result.failures or (outcome.result.unread and not outcome.tried and not is_lock):
        return f"{path} was not written, since the install could not all be read"
    if is_lock:
        why = "a lock is taken as it stands; search from the file that it was made from"
    elif outcome.hit_a_limit:
        why = (
            f"no pins were found in {counted(outcome.tried, 'try', 'tries')}; the search stops at "
            f"{pin_search.MAX_RELEASES} releases of a package and {pin_search.MAX_AUDITS} audits"
        )
    else:
        why = "no releases that your requirements admit end the findings"
    return f"{path} was not written: {why}"
