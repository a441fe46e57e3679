"""What setup.py, and the files of its tree that it runs, could use to compile or to fetch.

All of setup.py counts, but for commands that no build runs, such as `upload`. In any other file, a
function, a class or an imported name counts only once some code that counts mentions it. So reading
`__version__` from a package that has a downloader in it is no download.
"""

import ast
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tvmbuild.dists.source import metadata

_SETUP = "setup.py"
_STARTS_OR_LOADS = re.compile(
    r"system|popen|startfile|fork\w*|(posix_)?spawn\w*|exec[lv]\w*|__builtins__|eval|modules"
    r"|run_module|find_(module|spec)|load_dynamic|Extension\w*|ext_modules|\w*_extensions"
    r"|cffi_modules|libraries|new_compiler|fetch_build_eggs?|easy_install|PackageIndex|distclass"
)
_RUNS_A_FILE = {"exec", "run_path", "load_source", "spec_from_file_location", "SourceFileLoader"}
_TAKES_A_NAME = {"__import__": 0, "import_module": 0, "getattr": 1}
"""Functions that are harmless if the argument at this place is a constant that is."""
_READS_A_FILE = re.compile(r"[^+%]*\.read(_text)?\([^()]*\)|compile\([^+%]*\.read\(\), [^+%]*")
_RELEASE_COMMANDS = {"publish", "upload", "tag", "test", "release", "clean"}
_MODULE_ENDINGS = (".py", "/__init__.py")


class SetupScript:
    def __init__(self, folder: Path, modules: Collection[str], tools: Collection[str]) -> None:
        """`modules` may be imported, and `tools` may be required for the build."""
        self._folder, self._modules, self._tools = folder, modules, tools
        self._trees: dict[str, ast.Module | None] = {}
        self._pending: deque[tuple[str, ast.AST]] = deque()
        self._mentioned: set[str] = set()
        self._waiting: dict[str, list[tuple[str, ast.AST]]] = defaultdict(list)

    def doubts(self) -> Iterator[str]:
        self._run_file(_SETUP)
        while self._pending:
            file, node = self._pending.popleft()
            for doubt in self._visit(file, node):
                yield f"{file} {doubt}"
        yield from (f"{file} cannot be read" for file, tree in self._trees.items() if not tree)

    def _run_file(self, file: str) -> None:
        if file not in self._trees:
            tree = self._trees[file] = metadata.parse_python(self._folder, file)
            if tree:
                self._pending.append((file, tree))

    def _once_mentioned(self, name: str, file: str, node: ast.AST) -> None:
        counts = file == _SETUP or name == "*" or name in self._mentioned
        (self._pending if counts else self._waiting[name]).append((file, node))

    def _visit(self, file: str, node: ast.AST) -> Iterator[str]:
        """Yield the doubts about one node, and queue the nodes that it may run."""
        children = [*ast.iter_child_nodes(node)]
        match node:
            case ast.Import() | ast.ImportFrom():
                for alias, module in _imports(node, Path(file).parent.parts):
                    self._run_module(module)
                    bound = alias.asname or alias.name.partition(".")[0]
                    self._once_mentioned(bound, file, ast.alias(module))
                return
            case ast.alias(module):
                yield from self._doubts_of_import(module)
                yield from self._doubts_of_word(module.rpartition(".")[2], is_import=True)
            case ast.If(test, _, otherwise) if _is_never_true(test, file):
                children = [*otherwise]
            case ast.Constant("ext_modules" | "setup_requires" as key):
                yield f"sets {key}"
            case ast.keyword("setup_requires", value) if not self._are_tools(value):
                yield "has setup_requires"
            case ast.Call(function, arguments) if _word(function) in _RUNS_A_FILE:
                yield from self._run_named_files(file, _word(function), arguments)
                children = [*ast.iter_child_nodes(function), *children[1:]]
            case ast.Call(function, arguments) if name := _constant_name(function, arguments):
                if _word(function) == "getattr":
                    yield from self._doubts_of_word(name)
                else:
                    self._run_module(name)
                    yield from self._doubts_of_import(name)
                children = children[1:]
            case _:
                yield from self._doubts_of_word(_word(node))
        self._queue(file, node, children)

    def _queue(self, file: str, parent: ast.AST, children: list[ast.AST]) -> None:
        is_script = file == _SETUP and isinstance(parent, ast.Module)
        unused = _release_commands(parent) if is_script else set()
        for child in children:
            if not isinstance(child, ast.FunctionDef | ast.ClassDef):
                self._pending.append((file, child))
            elif child.decorator_list or isinstance(parent, ast.ClassDef):
                # A decorator may call what it is given, and setuptools calls a command's methods.
                self._pending.append((file, child))
            elif child.name not in unused:
                self._once_mentioned(child.name, file, child)

    def _doubts_of_word(self, word: str, *, is_import: bool = False) -> Iterator[str]:
        self._mentioned.add(word)
        self._pending += self._waiting.pop(word, ())
        # The calls of these that can be followed do not come here.
        is_indirect = not is_import and (word in _RUNS_A_FILE or word in _TAKES_A_NAME)
        if is_indirect or _STARTS_OR_LOADS.fullmatch(word):
            yield f"uses {word}"

    def _doubts_of_import(self, module: str) -> Iterator[str]:
        is_plain = any(f"{module}.".startswith(f"{plain}.") for plain in self._modules)
        if not (is_plain or self._files_of(module)):
            yield f"imports {module}"

    def _are_tools(self, value: ast.expr) -> bool:
        with suppress(ValueError):
            names = (Requirement(line).name for line in ast.literal_eval(value))
            return all(canonicalize_name(name) in self._tools for name in names)
        return False

    def _run_module(self, module: str) -> None:
        for file in self._files_of(module):
            self._run_file(file)

    def _files_of(self, module: str) -> list[str]:
        """Return the files of the tree that importing a module, or a name in one, would run."""
        steps = module.split(".")
        stems = ["/".join(steps[: count + 1]) for count in range(len(steps))]
        stems += [f"src/{stem}" for stem in stems]
        names = (stem + ending for stem in stems for ending in _MODULE_ENDINGS)
        return [name for name in names if (self._folder / name).is_file()]

    def _run_named_files(self, file: str, call: str, arguments: list[ast.expr]) -> Iterator[str]:
        """Take a call that runs a file to run each Python file whose name this one spells."""
        nodes = ast.walk(self._trees[file] or ast.Pass())
        strings = (node.value for node in nodes if isinstance(node, ast.Constant))
        names = {Path(text).name for text in strings if isinstance(text, str)}
        paths = [path for path in sorted(self._folder.rglob("*.py")) if path.name in names]
        if not paths or (call == "exec" and not _READS_A_FILE.fullmatch(ast.unparse(arguments[0]))):
            yield "runs code that it computes"
        for path in paths:
            self._run_file(path.relative_to(self._folder).as_posix())


def _word(node: ast.AST) -> str:
    return next(filter(None, (getattr(node, key, "") for key in ("attr", "id", "arg"))), "")


def _constant_name(function: ast.expr, arguments: list[ast.expr]) -> str:
    """Return the "name" of a call such as `getattr(value, "name")` or `__import__("name")`."""
    if (place := _TAKES_A_NAME.get(_word(function))) is not None:
        match arguments[place:]:
            case [ast.Constant(str(name)), *_]:
                return name
    return ""


def _is_never_true(test: ast.expr, file: str) -> bool:
    """Return whether a condition is one that no build meets, as `sys.argv[-1] == "publish"` is."""
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return file != _SETUP
        case ast.Compare(left, [ast.Eq()], [ast.Constant(command)]):
            return command in _RELEASE_COMMANDS and ast.unparse(left).startswith("sys.argv[")
        case ast.Compare(ast.Constant(command), [ast.In()], [within]):
            return command in _RELEASE_COMMANDS and ast.unparse(within).startswith("sys.argv")
    return False


def _release_commands(script: ast.AST) -> set[str]:
    """Return the names that are used only as `Upload` is in `cmdclass={"upload": Upload}`."""
    nodes = [*ast.walk(script)]
    pairs = (
        pair
        for node in nodes
        if isinstance(node, ast.Dict)
        for pair in zip(node.keys, node.values, strict=True)
    )
    values = {value for key, value in pairs if getattr(key, "value", "") in _RELEASE_COMMANDS}
    others = {node.id for node in nodes if isinstance(node, ast.Name) and node not in values}
    return {_word(value) for value in values} - others


def _imports(
    node: ast.Import | ast.ImportFrom, package: tuple[str, ...]
) -> Iterator[tuple[ast.alias, str]]:
    """Yield each name of an import statement in a package, with its full dotted name."""
    parents: list[str | None] = []
    if isinstance(node, ast.ImportFrom):
        parents = [*(package[: len(package) - node.level + 1] if node.level else ()), node.module]
    for alias in node.names:
        yield alias, ".".join(filter(None, [*parents, alias.name]))
