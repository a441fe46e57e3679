"""A finding's fix as a value. Commands are argument lists, and are quoted for a shell only here."""

import shlex
from dataclasses import dataclass, replace

Command = tuple[str, ...]


@dataclass(frozen=True)
class Alternative:
    advice: str = ""
    """What to do, in words. The commands, if there are any, complete the sentence."""
    commands: tuple[Command, ...] = ()
    remark: str = ""
    is_for_author: bool = False
    """Only who builds the wheel can do it, so it is left out for someone who installs."""

    def __str__(self) -> str:
        script = " && ".join(map(shlex.join, self.commands))
        return " ".join(filter(None, [self.advice, script, self.remark and f" # {self.remark}"]))


@dataclass(frozen=True)
class Fix:
    """Ways to end a finding, the best first. `one | other` offers both."""

    alternatives: tuple[Alternative, ...] = ()

    def __or__(self, other: "Fix") -> "Fix":
        return Fix(self.alternatives + other.alternatives)

    def __bool__(self) -> bool:
        return bool(self.alternatives)

    def __str__(self) -> str:
        """What follows a leading command is a comment, so that the whole line can be pasted."""
        first, *others = self.alternatives or [Alternative()]
        rest = "; or ".join(map(str, others))
        return f"{first}{'; or' if first.advice else '  # or'} {rest}" if rest else str(first)

    def with_argument(self, old: str, new: str) -> "Fix":
        """Return the fix with one argument of its commands replaced, as when a file has moved."""

        def edited(one: Alternative) -> Alternative:
            commands = (tuple(new if word == old else word for word in c) for c in one.commands)
            return replace(one, commands=tuple(commands))

        return Fix(tuple(map(edited, self.alternatives)))


def advice(text: str, *command: str) -> Fix:
    return Fix((Alternative(text, (command,) if command else ()),))


def for_author(text: str, *command: str) -> Fix:
    """Return advice for whoever builds the wheel, such as a linker flag."""
    return Fix((Alternative(text, (command,) if command else (), is_for_author=True),))


def run(*commands: Command, remark: str = "") -> Fix:
    """Return the fix that runs these commands in turn."""
    return Fix((Alternative("", commands, remark),))
