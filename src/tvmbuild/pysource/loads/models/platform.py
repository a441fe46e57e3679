"""What the process can learn about its system. Variables of the environment start unset."""

import posixpath
import re
from functools import partial

from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.layout import PREFIX, SITE
from tvmbuild.pysource.loads.models.registry import CONSTANTS, MODELS, model, pure
from tvmbuild.pysource.loads.operators import from_plain
from tvmbuild.pysource.loads.values import (
    ELSEWHERE,
    MISSING,
    Dictionary,
    External,
    Instance,
    Sequence,
    Unknown,
    Value,
    either,
)

_PYTHONS = range(9, 16)
_BY_SYSTEM = {
    "sys.platform": {"elf": "linux", "macho": "darwin", "pe": "win32"},
    "os.name": {"elf": "posix", "macho": "posix", "pe": "nt"},
    "os.pathsep": {"elf": ":", "macho": ":", "pe": ";"},
    "os.path.pathsep": {"elf": ":", "macho": ":", "pe": ";"},
}
_FIXED: dict[str, Value] = {
    "os.sep": "/",
    "os.path.sep": "/",
    "os.curdir": ".",
    "os.pardir": "..",
    "os.path.pardir": "..",
    "os.extsep": ".",
    "sys.prefix": PREFIX,
    "sys.exec_prefix": PREFIX,
    "sys.base_prefix": "/usr",
    "sys.executable": f"{PREFIX}/bin/python",
    "sys.maxsize": 2**63 - 1,
    "sys.argv": ["program.py"],
    "sys.orig_argv": ["python", "program.py"],
    "sys.frozen": MISSING,
    "sys._MEIPASS": MISSING,
    "typing.TYPE_CHECKING": False,
    "typing_extensions.TYPE_CHECKING": False,
}
_SYSTEM_NAMES = {"elf": "Linux", "macho": "Darwin", "pe": "Windows"}
_PLATFORM_NAMES = _SYSTEM_NAMES | {"macho": "macOS"}
_MACHINES = {"elf": ["x86_64", "aarch64"], "macho": ["x86_64", "arm64"], "pe": ["AMD64", "ARM64"]}
_PATHS = {"purelib": SITE, "platlib": SITE, "data": PREFIX, "scripts": f"{PREFIX}/bin"}


def extension_suffixes(context: Context) -> list[str]:
    """Return the suffixes of extension modules, those that the distribution has first."""
    own = {"." + posixpath.basename(name).partition(".")[2] for name in context.layout.extensions}
    usual = [".pyd"] if context.system == "pe" else [".abi3.so", ".so"]
    return list(dict.fromkeys([*sorted(own, key=lambda suffix: (-len(suffix), suffix)), *usual]))


def _version(context: Context) -> Value:
    """Return `sys.version_info`, which the names of the distribution's extensions may settle."""
    tags = (re.search(r"\.cp(?:ython-)?3(\d+)", name) for name in context.layout.extensions)
    minors = sorted({int(tag[1]) for tag in tags if tag}) or _PYTHONS
    return either(from_plain((3, minor, 0)) for minor in minors)


def _machine(context: Context) -> Value:
    by_arch = dict(zip(_MACHINES["elf"], _MACHINES[context.system], strict=True))
    return by_arch.get(context.layout.tree.arch) or either(by_arch.values())


def _fixed(value: Value, context: Context) -> Value:
    return from_plain(value[context.system] if isinstance(value, dict) else value)


CONSTANTS.update({name: partial(_fixed, value) for name, value in (_FIXED | _BY_SYSTEM).items()})
CONSTANTS["os.environ"] = lambda context: context.environ
CONSTANTS["sys.path"] = lambda context: context.sys_path
CONSTANTS["sys.version_info"] = _version
CONSTANTS["importlib.machinery.EXTENSION_SUFFIXES"] = lambda context: Sequence(
    extension_suffixes(context)
)

model("platform.system")(lambda context: _SYSTEM_NAMES[context.system])
model("platform.machine")(_machine)
model("platform.platform")(lambda context: f"{_PLATFORM_NAMES[context.system]}-{ELSEWHERE}")
model("platform.python_implementation")(lambda _: "CPython")
model("site.getsitepackages")(lambda _: Sequence([SITE]))
model("sysconfig.get_paths")(lambda _: Dictionary(dict(_PATHS)))
pure("sysconfig.get_path")(lambda _, name: _PATHS.get(name, Unknown("sysconfig", ELSEWHERE)))
model("os.getcwd")(lambda _: Unknown("the working directory", ELSEWHERE))


@model("os.getenv")
def _getenv(context: Context, key: Value, default: Value = None) -> Value:
    return MODELS["dict.get"](context, context.environ, key, default)


@model("platform.uname", "os.uname")
def _uname(context: Context) -> Value:
    name, processor = _SYSTEM_NAMES[context.system], _machine(context)
    return Instance(External("uname"), {"system": name, "sysname": name, "machine": processor})


@pure("sysconfig.get_config_var")
def _config_var(context: Context, name: Value) -> Value:
    known = {"EXT_SUFFIX": extension_suffixes(context)[0], "SHLIB_SUFFIX": ".so"}
    return known.get(name, Unknown(f"the build setting {name}"))
