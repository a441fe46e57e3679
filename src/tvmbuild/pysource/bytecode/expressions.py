"""The interpreter's stack, on which each value is the text of the expression that gives it."""

import ast

from tvmbuild.pysource.bytecode.code_objects import Code, Instruction
from tvmbuild.pysource.parsing import parse

_NULL = ""
"""From 3.11, what lies beside a function that is called with no `self`."""
_NO_EFFECT = {"RESUME", "NOP", "PRECALL", "TO_BOOL", "SETUP_ANNOTATIONS"}
_OLD_OPERATORS = {"ADD": "+", "AND": "&", "MODULO": "%", "OR": "|", "TRUE_DIVIDE": "/"}
_OPERATORS = ("+", "&", "//", "<<", "@", "*", "%", "|", "**", ">>", "-", "/", "^")
_COMPARISONS = ("<", "<=", "==", "!=", ">", ">=", "in", "not in", "is", "is not")
_USE_A_CONSTANT = {"LOAD_CONST", "RETURN_CONST", "KW_NAMES"}
_USE_A_VARIABLE = {"LOAD_FAST", "LOAD_FAST_CHECK", "STORE_FAST"}
_USE_A_NAME = {"LOAD_NAME", "LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "IMPORT_NAME", "IMPORT_FROM"}
_USE_A_NAME |= {"STORE_NAME", "STORE_GLOBAL", "STORE_ATTR"}


class Room:
    """How much more text may be made. A small file could otherwise stand for a vast one."""

    def __init__(self, size: int) -> None:
        self._left = size

    def take(self, size: int) -> None:
        self._left -= size + 1
        if self._left < 0:
            raise ValueError("it stands for too much source")


class Stack:
    def __init__(self, code: Code, room: Room) -> None:
        self._code, self._room, self._minor = code, room, code.version.minor
        self.items: list[str] = []
        self.codes: dict[str, Code] = {}
        """The code objects that were pushed, by the text that stands for each."""
        self._keywords = "()"

    def push(self, *texts: str) -> None:
        self._room.take(sum(map(len, texts)))
        self.items += texts

    def pop(self, count: int) -> list[str]:
        if count > len(self.items):
            raise LookupError
        start = len(self.items) - count
        taken, self.items[start:] = self.items[start:], []
        return taken

    def operand(self, instruction: Instruction) -> object:
        """Return the constant or the name that an instruction refers to, if it has one."""
        _, name, index, _ = instruction
        table: tuple[object, ...] = ()
        if name in _USE_A_CONSTANT:
            table = self._code.constants
        elif name in _USE_A_VARIABLE:
            table = self._code.variables
        elif name in _USE_A_NAME:
            table, index = self._code.names, index >> self._has_call_bit(name)
        return table[index] if index < len(table) else None

    def literal(self, constant: object) -> str:
        if isinstance(constant, Code):
            self.codes[text := f"_code_{len(self.codes)}"] = constant
        elif isinstance(constant, tuple):
            text = _sequence("()", list(map(self.literal, constant)))
        else:
            text = "..." if constant is ... else ascii(constant)
        self._room.take(len(text))
        return text

    def compute(self, instruction: Instruction) -> bool:
        """Apply an instruction that only computes a value, and return whether it is one."""
        _, name, count, _ = instruction
        if name == "KW_NAMES":
            self._keywords = self.literal(self.operand(instruction))
        elif name == "LOAD_FAST_LOAD_FAST":
            self.push(str(self._code.variables[count >> 4]), str(self._code.variables[count & 15]))
        elif name not in _NO_EFFECT:
            if (text := self._value(instruction)) is None:
                return False
            is_callee = self._has_call_bit(name) and count & 1
            if is_callee or (name == "LOAD_METHOD" and self._minor >= 11):
                self.push(*((text, _NULL) if self._minor >= 13 else (_NULL, text)))
            else:
                self.push(text)
        return True

    def _has_call_bit(self, name: str) -> bool:
        return self._minor >= {"LOAD_GLOBAL": 11, "LOAD_ATTR": 12}.get(name, 99)

    def _value(self, instruction: Instruction) -> str | None:
        _, name, count, _ = instruction
        operand = self.operand(instruction)
        match name:
            case "PUSH_NULL":
                return _NULL
            case "LOAD_BUILD_CLASS":
                return "__build_class__"
            case "LOAD_CONST":
                return self.literal(operand)
            case "LOAD_NAME" | "LOAD_GLOBAL" | "LOAD_FAST" | "LOAD_FAST_CHECK":
                return str(operand)
            case "LOAD_ATTR" | "LOAD_METHOD":
                return f"{self.pop(1)[0]}.{operand}"
            case "BINARY_SUBSCR":
                return "{}[{}]".format(*self.pop(2))
            case "BUILD_TUPLE" | "BUILD_LIST":
                return _sequence("()" if name == "BUILD_TUPLE" else "[]", self.pop(count))
            case "LIST_EXTEND":
                return "[*{}, *{}]".format(*self.pop(2))
            case "BUILD_MAP":
                pairs = iter(self.pop(2 * count))
                return _sequence("{}", [f"{key}: {next(pairs)}" for key in pairs])
            case "BUILD_CONST_KEY_MAP":
                *values, keys = self.pop(count + 1)
                return _sequence("{}", [f"{keys}[{n}]: {value}" for n, value in enumerate(values)])
            case "FORMAT_SIMPLE" | "FORMAT_VALUE" if name == "FORMAT_SIMPLE" or count < 2:
                return f"str({self.pop(1)[0]})"
            case "BUILD_STRING":
                return f"({' + '.join(self.pop(count))})"
            case "CALL" | "CALL_KW" | "CALL_FUNCTION" | "CALL_FUNCTION_KW" | "CALL_METHOD":
                return self._call(self.pop(1)[0] if name.endswith("_KW") else self._keywords, count)
        if operator := self._operator(name, count):
            return "({1} {0} {2})".format(operator, *self.pop(2))
        return None

    def _operator(self, name: str, argument: int) -> str | None:
        match name:
            case "BINARY_OP":
                return _OPERATORS[argument % len(_OPERATORS)]
            case "COMPARE_OP":
                return _COMPARISONS[argument >> {12: 4, 13: 5}.get(self._minor, 0)]
            case "IS_OP":
                return "is not" if argument else "is"
            case "CONTAINS_OP":
                return "not in" if argument else "in"
        return _OLD_OPERATORS.get(name.removeprefix("BINARY_"))

    def _call(self, keywords: str, count: int) -> str:
        self._keywords = "()"
        parts = [part for part in self.pop(count + 1 + (self._minor >= 11)) if part != _NULL]
        names = [f"{getattr(node, 'value', '')}=" for node in tuple_items(keywords)]
        labels = [""] * (len(parts) - 1 - len(names)) + names
        arguments = (label + part for label, part in zip(labels, parts[1:], strict=True))
        return f"{parts[0]}({', '.join(arguments)})"


def tuple_items(text: str) -> list[ast.expr]:
    """Return the items of the text of a tuple."""
    match parse(text):
        case ast.Module([ast.Expr(ast.Tuple(items))]):
            return items
    raise LookupError


def _sequence(brackets: str, items: list[str]) -> str:
    return brackets[0] + "".join(f"{item}, " for item in items) + brackets[1]
