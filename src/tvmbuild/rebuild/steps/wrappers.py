"""The scripts through which any build system calls the locked compilers.

Build systems disagree on which environment variables they obey, but all of them run `cc`. So the
flags, the compiler cache and the linker that seals are in the scripts, and not in the environment.
"""

import shlex

import msgspec

from tvmbuild.rebuild.recipes.plans import Job
from tvmbuild.rebuild.steps import link_hook, macos_link_hook, version_scripts
from tvmbuild.rebuild.steps.workspace import Workspace
from tvmbuild.rebuild.toolchain import cuda

USED_LISTS = "used-export-lists"

_C_NAMES, _CXX_NAMES = ("cc", "gcc", "clang"), ("c++", "g++", "clang++")
_BINUTILS = ("ar", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")

# A project's -Werror was set for its authors' compiler, and this one has other warnings.
_COMPILER = """\
case " $* " in *" -c "*) exec ccache {compiler} {flags} "$@" -Wno-error ;; esac
exec {compiler} --start-no-unused-arguments {flags} {link} --end-no-unused-arguments "$@" -Wno-error
"""
# The hook is tvmbuild's own code, so it must not get the build's Python settings.
_LINKER = """\
unset _PYTHON_SYSCONFIGDATA_NAME _PYTHON_HOST_PLATFORM PYTHONHOME
export PYTHONPATH="$TVMBUILD_PYTHONPATH" TVMBUILD_LINK_SETTINGS={settings}
case " $* " in {hooked}) exec "$TVMBUILD_PYTHON" -P -m {hook} {lld} "$@" ;; esac
exec {lld} "$@"
"""
# nvcc 13.0 does not know of clang 21, though it works with it.
_NVCC = """\
case " $* " in
  *" -arch"* | *" --gpu-architecture"* | *" -gencode"* | *" --generate-code"*) ;;
  *) set -- {gencode} "$@" ;;
esac
case " $* " in *" -ccbin"* | *" --compiler-bindir"*) ;; *) set -- -ccbin {cxx} "$@" ;; esac
case " $* " in *" -c "*) exec ccache {nvcc} -allow-unsupported-compiler "$@" ;; esac
exec {nvcc} -allow-unsupported-compiler "$@"
"""


def files(job: Job, workspace: Workspace) -> dict[str, str]:
    """Return the scripts and their settings, by their paths in the work folder."""
    toolchain, root = workspace.toolchain, workspace.root
    tools = toolchain.tools / "bin"
    link = workspace.link_flags(job)
    if job.cuda:
        link.append(f"-L{root}/cuda/lib/stubs")
    options = {"flags": shlex.join(workspace.compile_flags(job)), "link": shlex.join(link)}
    scripts = {
        **dict.fromkeys(_C_NAMES, _COMPILER.format(compiler=toolchain.cc, **options)),
        **dict.fromkeys(_CXX_NAMES, _COMPILER.format(compiler=toolchain.cxx, **options)),
        **{name: f'exec {tools}/llvm-{name} "$@"\n' for name in _BINUTILS},
    }
    scripts = {f"bin/{name}": text for name, text in scripts.items()}
    if job.cuda:
        scripts["cuda/bin/nvcc"] = _NVCC.format(
            gencode=shlex.join(cuda.gencode(workspace.cuda_architectures(job))),
            cxx=root / "bin" / "clang++",
            nvcc=cuda.install(job.cuda, toolchain) / "bin" / "nvcc",
        )
    return {name: f"#!/bin/sh\n{text}" for name, text in scripts.items()} | linker(job, workspace)


def linker(job: Job, workspace: Workspace) -> dict[str, str]:
    """Return the script that calls the link hook, and its settings."""
    target = workspace.toolchain.target
    name, hook = ("ld64.lld", macos_link_hook) if target.spec.macos else ("ld.lld", link_hook)
    script = _LINKER.format(
        settings=workspace.root / "link.json",
        hooked="*" if target.cross or job.recipe.exports else '*" -shared "* | *" @"*',
        hook=hook.__name__,
        lld=workspace.toolchain.tools / "bin" / name,
    )
    settings = msgspec.json.encode(_link_settings(job, workspace)).decode()
    return {f"bin/{name}": f"#!/bin/sh\n{script}", "link.json": settings}


def _link_settings(job: Job, workspace: Workspace) -> link_hook.LinkSettings:
    host, target = workspace.site_packages, workspace.ffi_site(job)
    tools = workspace.toolchain.tools
    archives = [f"{tools}/old-runtime/lib{name}.a" for name in ("nonshared", "newer")]
    lists = job.recipe.exports if job.wrapped else {}  # Otherwise CMake applies them.
    return link_hook.LinkSettings(
        compiler=str(workspace.toolchain.cc),
        list_runtime=[f"{tools}/bin/llvm-nm", "-gj", "--defined-only", *archives],
        lists={key: version_scripts.patterns(each) for key, each in lists.items()},
        seal=job.recipe.build.seal,
        own_folders=[str((workspace.root / name).resolve()) for name in ("source", "build", "tmp")],
        substitutes={f"{host}/tvm_ffi/lib": f"{target}/tvm_ffi/lib"},
        used_lists=str(workspace.root / USED_LISTS),
    )
