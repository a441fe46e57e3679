"""Turns bytecode back into statements: imports, assignments, calls, functions and plain `if`."""

from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from textwrap import indent

from tvmbuild.pysource.bytecode.code_objects import Code, Instruction
from tvmbuild.pysource.bytecode.expressions import Room, Stack, tuple_items

_IS_FUNCTION, _TAKES_ARGS, _TAKES_KEYWORDS = 0x1, 0x4, 0x8
_DEFAULTS, _KEYWORD_DEFAULTS, _CLOSURE = 0x1, 0x2, 0x8
_IMPORT_STAR = 2
_RUNS_ON = {"FALSE": "{}", "TRUE": "not {}", "NONE": "{} is not None", "NOT_NONE": "{} is None"}
"""By what a conditional jump tests for, the condition under which it is not taken."""
_JUMPS_BACK = ("JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_RETURNS = ("RETURN_VALUE", "RETURN_CONST")


def module_text(code: Code, room: int) -> str:
    """Return a module's source. Raises ValueError if that takes over `room` characters of work."""
    body, lines = _Body(code, Room(room)), list[str]()
    with suppress(LookupError):
        body.block(0, len(body.instructions), lines)
    # What is left is a statement that was not understood and all after it, or `except` clauses.
    return "\n".join([*lines, unreadable("def _unread()", body.unread_words())])


def unreadable(header: str, words: Iterable[str]) -> str:
    """Return a definition that uses these names, and that no Python can parse."""
    return f"{header}:\n    $ {' '.join(sorted(words))}\n"


@dataclass
class _Body:
    """The instructions of one code object. LookupError means that one is not understood."""

    code: Code
    room: Room

    def __post_init__(self) -> None:
        self.room.take(len(self.code.bytecode))
        self.instructions = list(self.code.instructions())
        self._stack = Stack(self.code, self.room)
        self._done = 0
        """How many instructions the finished statements account for."""
        self._has_ended = False
        self._last_defined = "", 0
        """The function that the running statement has made, and the index of its `def`."""
        self._globals: dict[str, None] = {}

    def unread_words(self) -> set[str]:
        """Return the identifiers that the instructions after the finished statements use."""
        words: set[object] = set()
        unread = self.instructions[self._done :]
        # An `except` clause may set a variable and jump back, to a load that then uses it.
        may_return = any(instruction.name in _JUMPS_BACK for instruction in unread)
        for instruction in self.instructions if may_return and self._has_ended else unread:
            words.add(used := self._stack.operand(instruction))
            if isinstance(used, Code):
                words |= _Body(used, self.room).unread_words()
        return {word for word in words if isinstance(word, str) and word.isidentifier()}

    def block(self, start: int, end: int, lines: list[str], *, may_leave: bool = True) -> None:
        """Add the statements of a range of instructions. `may_leave` allows a jump to its end."""
        position, is_outermost = start, start == 0
        while position < end:
            instruction = self.instructions[position]
            position += 1
            if instruction.name.startswith("POP_JUMP"):
                position = self._if(instruction, position, end, lines, may_leave=may_leave)
            elif instruction.name == "MAKE_FUNCTION":
                position = self._function(instruction.argument, position, lines)
            elif not self._stack.compute(instruction):
                lines += self._statement(instruction, lines)
            if not self._stack.items:
                self._last_defined = "", 0
                self._done = position if is_outermost else self._done
            if instruction.name in (*_RETURNS, "RAISE_VARARGS"):
                if position < end and not is_outermost:
                    raise LookupError
                self._has_ended = is_outermost
                break
        if self._stack.items:
            raise LookupError

    def _statement(self, instruction: Instruction, lines: list[str]) -> list[str]:
        stack, name = self._stack, self._stack.operand(instruction)
        match instruction.name:
            case "IMPORT_NAME":
                level, listed = stack.pop(2)
                return self._import(str(name), level, listed)
            case "IMPORT_FROM":
                source = stack.items[-1]
                if source.startswith("from "):
                    stack.push(f"{source} import {name}")
                else:
                    stack.push(f"{source}.{name}")
                return []
            case "SWAP" | "ROT_TWO" if instruction.argument in (0, 2):
                stack.push(*reversed(stack.pop(2)))
                return []
            case "IMPORT_STAR":
                return [f"{stack.pop(1)[0]} import *"]
            case "CALL_INTRINSIC_1" if instruction.argument == _IMPORT_STAR:
                return [f"{stack.items[-1]} import *"]
            case "STORE_NAME" | "STORE_FAST" | "STORE_GLOBAL":
                if instruction.name == "STORE_GLOBAL" and self.code.flags & _IS_FUNCTION:
                    self._globals[str(name)] = None
                if (value := stack.pop(1)[0]).startswith("from "):
                    return [value if value.endswith(f" {name}") else f"{value} as {name}"]
                if value.endswith(f"({name})") and self._last_defined[0] == name:
                    lines.insert(self._last_defined[1], "@" + value.removesuffix(f"({name})"))
                    return []
                return [] if value == name else [f"{name} = {value}"]
            case "STORE_ATTR":
                return ["{1}.{2} = {0}".format(*stack.pop(2), name)]
            case "STORE_SUBSCR":
                return ["{1}[{2}] = {0}".format(*stack.pop(3))]
            case "POP_TOP":
                return [value for value in stack.pop(1) if not value.startswith("from ")]
            case "RAISE_VARARGS" if instruction.argument:
                return [f"raise {stack.pop(instruction.argument)[0]}"]
            case "RETURN_VALUE" | "RETURN_CONST":
                is_constant = instruction.name == "RETURN_CONST"
                value = stack.literal(name) if is_constant else stack.pop(1)[0]
                return [f"return {value}"] if self.code.flags & _IS_FUNCTION else []
        raise LookupError

    def _import(self, module: str, level: str, listed: str) -> list[str]:
        if listed == "None":
            self._stack.push(module.partition(".")[0])
            return [f"import {module}"]
        if not level.isdecimal() or len(level) > 1:
            raise LookupError
        self._stack.push(f"from {'.' * int(level)}{module}")
        return []

    def _if(
        self, jump: Instruction, position: int, end: int, lines: list[str], *, may_leave: bool
    ) -> int:
        """Add an `if` statement, and return the position after it."""
        test = _RUNS_ON[jump.name.partition("_IF_")[2]].format(*self._stack.pop(1))
        middle = after = self._target(jump)
        if self._stack.items or not position < middle <= end - (not may_leave):
            raise LookupError
        last, body_end = self.instructions[middle - 1], middle
        if last.name == "JUMP_FORWARD":
            body_end, after = middle - 1, self._target(last)
        elif last.name in _RETURNS and not self.code.flags & _IS_FUNCTION:
            after = end
        if after > end:
            raise LookupError
        body, otherwise = list[str](), list[str]()
        self.block(position, body_end, body, may_leave=after == middle)
        self.block(middle, after, otherwise)
        lines += [f"if {test}:", self._indented(body), "else:", self._indented(otherwise)]
        return after

    def _target(self, jump: Instruction) -> int:
        minor = self.code.version.minor
        offset = jump.argument * (2 if minor >= 10 else 1)
        if minor >= 11 or jump.name == "JUMP_FORWARD":
            offset += jump.end
        return bisect_left(self.instructions, offset, key=lambda found: found.offset)

    def _function(self, parts: int, position: int, lines: list[str]) -> int:
        """Add a `def` statement, leave its name on the stack, and return the position after it."""
        stack = self._stack
        stack.pop(self.code.version.minor < 11)
        code = stack.codes[stack.pop(1)[0]]
        given = [bit for bit in (8, 4, 2, 1) if parts & bit and self.code.version.minor < 13]
        while self.instructions[position].name == "SET_FUNCTION_ATTRIBUTE":
            given.append(self.instructions[position].argument)
            position += 1
        values = {bit: stack.pop(1)[0] for bit in given}
        body = _Body(code, self.room)
        name = code.name if code.name.isidentifier() else "_unnamed"
        self._last_defined = name, len(lines)
        try:
            if _CLOSURE in values or not code.flags & _IS_FUNCTION or name != code.name:
                raise LookupError
            lines += [f"def {name}({_signature(code, values)}):", body.function_text()]
        except LookupError:
            lines.append(unreadable(f"def {name}()", _Body(code, self.room).unread_words()))
        else:
            if words := body.unread_words():
                lines.append(unreadable("def _unread()", words))
        stack.push(name)
        return position

    def function_text(self) -> str:
        lines: list[str] = []
        self.block(0, len(self.instructions), lines)
        return self._indented([*(f"global {name}" for name in self._globals), *lines])

    def _indented(self, lines: list[str]) -> str:
        text = indent("\n".join(lines or ["pass"]), "    ")
        self.room.take(len(text))
        return text


def _signature(code: Code, values: dict[int, str]) -> str:
    count, total = code.positional, code.positional + code.keyword_only
    defaults = values.get(_DEFAULTS, "()")
    required = count - len(tuple_items(defaults))
    parameters = [
        f"{name}={defaults}[{index - count}]" if index >= required else name
        for index, name in enumerate(code.variables[:count])
    ]
    if code.flags & _TAKES_ARGS:
        parameters.append(f"*{code.variables[total]}")
    elif code.keyword_only:
        parameters.append("*")
    for name in code.variables[count:total]:
        parameters.append(f"{name}={values.get(_KEYWORD_DEFAULTS, '{}')}.get({name!r})")
    if code.flags & _TAKES_KEYWORDS:
        parameters.append(f"**{code.variables[total + bool(code.flags & _TAKES_ARGS)]}")
    return ", ".join(map(str, parameters))
