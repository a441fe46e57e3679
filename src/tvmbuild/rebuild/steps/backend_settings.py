"""What each PEP 517 back end must be told, in its own terms."""

from collections.abc import Mapping

from tvmbuild.errors import ConfigError
from tvmbuild.rebuild.recipes.plans import Job
from tvmbuild.rebuild.steps.workspace import Workspace

ConfigSettings = dict[str, str | list[str]]

_MESON_CROSS = """\
[binaries]
c = '{root}/bin/clang'
cpp = '{root}/bin/clang++'
cuda = '{root}/cuda/bin/nvcc'
ar = '{root}/bin/ar'
strip = '{root}/bin/strip'
cmake = '{tools}/bin/cmake'
python = '{python}'
{emulator}

[host_machine]
system = '{system}'
cpu_family = '{arch}'
cpu = '{arch}'
endian = 'little'
"""


def config_settings(job: Job, workspace: Workspace) -> ConfigSettings:
    own: ConfigSettings = {}
    for name, setting in job.recipe.build.config_settings.items():
        if isinstance(setting, str):
            own[name] = workspace.expand(setting, job)
        else:
            own[name] = [workspace.expand(item, job) for item in setting]
    if job.backend == "scikit-build-core":
        return _scikit_build(job, workspace) | own
    if job.recipe.build.cmake and job.is_project:
        raise ConfigError(
            f"{job.name} sets `cmake` options, which only scikit-build-core is given",
            "pass them through `config-settings` or `environment`",
        )
    return _meson(workspace, own) if job.backend == "meson-python" else own


def files(job: Job, workspace: Workspace) -> dict[str, str]:
    """Return the back end's configuration files, by their names in the work folder."""
    toolchain = workspace.toolchain
    if job.backend == "other":
        # A build/ folder that came with a checkout would pass for up to date.
        return {"setuptools.cfg": f"[build]\nbuild_base = {workspace.build}\n"}
    if job.backend == "meson-python" and toolchain.target.cross:
        paths = {"root": workspace.root, "tools": toolchain.tools, "python": workspace.python}
        spec, emulator = toolchain.target.spec, list(toolchain.emulator)
        machine = {"arch": spec.arch, "system": "darwin" if spec.macos else "linux"}
        machine["emulator"] = f"exe_wrapper = {emulator}" if emulator else ""
        return {"meson-cross.ini": _MESON_CROSS.format(**paths, **machine)}
    return {}


def _scikit_build(job: Job, workspace: Workspace) -> ConfigSettings:
    defines: dict[str, str | bool] = {}
    if workspace.toolchain.target.cross:
        headers = str(workspace.toolchain.python_headers)
        defines |= {"Python_INCLUDE_DIR": headers, "Python3_INCLUDE_DIR": headers}
        if job.is_project:
            # tvm-ffi's CMake functions write Python stubs by loading the library just built.
            defines["Python3_EXECUTABLE"] = "{target-python}"
    settings: ConfigSettings = {"build-dir": str(workspace.build), "build.verbose": "false"}
    for name, text in cmake_defines(defines | job.recipe.build.cmake, job, workspace).items():
        settings[f"cmake.define.{name}"] = text
    return settings


def cmake_defines(
    options: Mapping[str, str | bool], job: Job, workspace: Workspace
) -> dict[str, str]:
    """Return CMake's spelling of each option, with the recipe's placeholders filled in."""
    return {
        name: workspace.expand(value, job) if isinstance(value, str) else ("OFF", "ON")[value]
        for name, value in options.items()
    }


def _meson(workspace: Workspace, own: ConfigSettings) -> ConfigSettings:
    given = own.get("setup-args", [])
    setup = [given] if isinstance(given, str) else given
    if workspace.toolchain.target.cross:
        setup = [f"--cross-file={workspace.root}/meson-cross.ini", *setup]
    return {"build-dir": str(workspace.build), **own, "setup-args": setup}
