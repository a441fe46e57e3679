"""A finding's fix as a value. Commands are argument lists, and are quoted for a shell only here."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

Command = tuple[str, ...]
Installer = Literal["pip", "uv", "uv project"]

INSTALL, UNINSTALL = ("pip", "install"), ("pip", "uninstall")
"""Rules write every installer's commands as pip's. They are reworded only when they are shown."""


@dataclass(frozen=True)
class Alternative:
    advice: str = ""
    """What to do, in words. The commands, if there are any, complete the sentence."""
    commands: tuple[Command, ...] = ()
    remark: str = ""
    is_for_author: bool = False
    """Only who builds the wheel can do it, so it is left out for someone who installs."""
    installer: Installer = "pip"

    @property
    def constraints(self) -> list[str]:
        """The pins to add to a uv project, which would undo an install at its next sync."""
        installs = filter(is_plain_install, self.commands)
        pins = [pin for command in installs for pin in command[2:]]
        return pins if self.installer == "uv project" else []

    @property
    def worded_commands(self) -> tuple[Command, ...]:
        """The commands as the user's installer takes them, once any `constraints` are added."""
        return tuple(dict.fromkeys(_worded(command, self.installer) for command in self.commands))

    def __str__(self) -> str:
        script = " && ".join(map(shlex.join, self.worded_commands))
        if self.constraints:
            edit = f"constraint-dependencies = {json.dumps(self.constraints)}"
            script = f"add {edit} to [tool.uv] in pyproject.toml, and run {script}"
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
        is_prose = first.advice or first.constraints
        return f"{first}{'; or' if is_prose else '  # or'} {rest}" if rest else str(first)

    def for_installer(self, installer: Installer) -> "Fix":
        return Fix(tuple(replace(way, installer=installer) for way in self.alternatives))

    def with_arguments(self, replacements: Mapping[str, str]) -> "Fix":
        """Return the fix with some arguments of its commands replaced, as when files have moved."""

        def edited(way: Alternative) -> Alternative:
            commands = (tuple(replacements.get(word, word) for word in c) for c in way.commands)
            return replace(way, commands=tuple(commands))

        return Fix(tuple(map(edited, self.alternatives)))


def is_plain_install(command: Command) -> bool:
    return command[:2] == INSTALL and not any(word.startswith("-") for word in command)


def _worded(command: Command, installer: Installer) -> Command:
    if command[0] != "pip" or installer == "pip":
        return command
    if installer == "uv project" and is_plain_install(command):
        return "uv", "sync"
    if installer == "uv project" and command[:-1] == (*INSTALL, "--upgrade"):
        return "uv", "sync", "--upgrade-package", command[-1]
    return "uv", *command


def advice(text: str, *command: str) -> Fix:
    return Fix((Alternative(text, (command,) if command else ()),))


def for_author(text: str, *command: str) -> Fix:
    """Return advice for whoever builds the wheel, such as a linker flag."""
    return Fix((Alternative(text, (command,) if command else (), is_for_author=True),))


def run(*commands: Command, remark: str = "") -> Fix:
    """Return the fix that runs these commands in turn."""
    return Fix((Alternative("", commands, remark),))
