"""The locked CUDA toolkit: nvcc for this machine, with the target's headers and runtime.

It is put together from NVIDIA's wheels, which exist for both architectures from CUDA 13 on.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from tvmbuild import documents
from tvmbuild.dists import unpacking
from tvmbuild.dists.index.files import Index
from tvmbuild.platforms.targets import Target
from tvmbuild.rebuild.recipes import sources
from tvmbuild.rebuild.recipes.locks import Wheels
from tvmbuild.rebuild.recipes.schema import Build
from tvmbuild.rebuild.toolchain import prefixes
from tvmbuild.rebuild.toolchain.link_stubs import StubBuild
from tvmbuild.rebuild.toolchain.prefixes import Toolchain

PROGRAMS = ("nvidia-cuda-nvcc", "nvidia-nvvm")
"""The wheels that run on the machine that builds."""
DRIVER = "libcuda.so.1"

# JetPack 7's. Its code runs on every CUDA 13 driver.
_DEFAULT_VERSION = "13.0.2"
# One for each family that CUDA 13 supports: a cubin also runs on later GPUs of its family.
_DEFAULT_ARCHITECTURES = ("sm_75", "sm_80", "sm_90", "sm_100", "sm_110", "sm_120")
_ONLY_ON_ARM_HOSTS = ("sm_110",)
# A shared runtime would have to be installed beside the wheel, so -lcudart links the static one.
_CUDART = "INPUT(libcudart_static.a -lrt -ldl -lpthread)\n"


def requirements(version: str | bool | None) -> list[str]:
    chosen = _DEFAULT_VERSION if version is True else version
    return [f"cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]=={chosen}.*"] if chosen else []


def architectures(build: Build, target: Target) -> Sequence[str]:
    if build.cuda_architectures or target.gpu:
        return build.cuda_architectures or (str(target.gpu),)
    only_elsewhere = () if target.arch == "aarch64" else _ONLY_ON_ARM_HOSTS
    return [name for name in _DEFAULT_ARCHITECTURES if name not in only_elsewhere]


def gencode(names: Sequence[str]) -> list[str]:
    """Return nvcc's options for a cubin of each architecture, and PTX of the last one."""
    codes = [*names, names[-1].replace("sm", "compute")]
    return [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes]


def cmake_architectures(names: Sequence[str]) -> str:
    """Return the same as `gencode`, as a value of CMAKE_CUDA_ARCHITECTURES."""
    return ";".join(name.removeprefix("sm_") + "-real" for name in names).removesuffix("-real")


def install(wheels: Wheels, toolchain: Toolchain) -> Path:
    """Return the toolkit's folder in the cache, which has bin/nvcc, include/ and lib64/."""

    def fill(prefix: Path) -> None:
        with Index() as index:
            for wheel in sources.fetch_wheels(wheels, index):
                unpacking.unpack(wheel, prefix)
        (home,) = prefix.glob("nvidia/cu[0-9]*")
        (home / "lib64").symlink_to("lib")
        (home / "lib" / "libcudart.so").write_text(_CUDART)
        _driver_stub(home, toolchain).run(home / "lib" / "stubs", toolchain.tools / "bin")

    prefix = prefixes.cached_prefix(documents.digest(wheels, _CUDART), fill)
    return next(prefix.glob("nvidia/cu[0-9]*"))


def link_into(folder: Path, home: Path) -> None:
    """Make `folder` a CUDA_HOME of links to the toolkit's files. Its bin/nvcc is left to write."""
    (folder / "bin").mkdir(parents=True)
    for path in (*home.iterdir(), *home.glob("bin/*")):
        if path.name not in ("bin", "nvcc"):
            (folder / path.relative_to(home)).symlink_to(path)


def _driver_stub(home: Path, toolchain: Toolchain) -> StubBuild:
    """Return how to make the libcuda.so that -lcuda links, which NVIDIA's wheels leave out."""
    names = sorted(set(re.findall(r"\bcu[A-Z]\w+", (home / "include" / "cuda.h").read_text())))
    # Like NVIDIA's own stub, each function returns CUDA_ERROR_STUB_LIBRARY.
    variants = (name + suffix for name in names for suffix in ("", "_ptds", "_ptsz"))
    source = "".join(f"int {name}(void) {{ return 34; }}\n" for name in dict.fromkeys(variants))
    link = [toolchain.cc.name, "-shared", f"-Wl,-soname,{DRIVER}", "driver.c", "-o", "libcuda.so"]
    return StubBuild({"driver.c": source}, [link])
