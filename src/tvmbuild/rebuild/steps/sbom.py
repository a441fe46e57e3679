"""A CycloneDX document that names what a wheel's binaries hold and its metadata does not show."""

import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from packaging.utils import canonicalize_name, parse_wheel_filename

from tvmbuild.errors import ConfigError
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.rebuild.recipes.plans import Job, LockedTarget
from tvmbuild.rebuild.recipes.schema import Component
from tvmbuild.rebuild.toolchain import conda

_Entry = dict[str, Any]


def components(job: Job, ffi: Job, target: LockedTarget, seen: Iterable[str] = ()) -> list[_Entry]:
    """Return the SBOM's components: the declared ones, and those `seen` in the binaries."""
    declared = {component.name.lower(): component for component in job.recipe.wheel.contains}
    for name in seen:
        declared.setdefault(name.lower(), Component(name))
    if job.cuda:
        licence = "LicenseRef-NVIDIA-CUDA-EULA"
        declared.setdefault("cudart", Component("cudart", None, "nvidia-cuda-runtime", licence))
    found = [_declared(component, job) for component in declared.values()]
    if not job.recipe.is_ffi:
        headers = _entry("tvm-ffi headers", job.ffi, "Apache-2.0", _pypi(FFI_DISTRIBUTION, job.ffi))
        found.append(headers | _hashes(*(job.published_ffi or ffi.source).values()))
    for path, sha256 in target.tools.items():
        name, version, _ = conda.split(path)
        # Inline library code, the start-up files and libgcc.a are part of every binary.
        if name == "libcxx-headers":
            licence, purl = "Apache-2.0 WITH LLVM-exception", f"pkg:conda/{name}@{version}"
            found.append(_entry("libcxx", version, licence, purl) | _hashes(sha256))
        elif name.startswith(("libstdcxx-devel", "libgcc-devel")) and not target.spec.macos:
            licence, purl = "GPL-3.0-only WITH GCC-exception-3.1", f"pkg:conda/{name}@{version}"
            found.append(_entry(name.partition("-")[0], version, licence, purl) | _hashes(sha256))
    return found


def document(name: str, version: str, tool_version: str, contained: list[_Entry]) -> bytes:
    """Return the SBOM. It has no timestamp and no serial number, so that it is reproducible."""
    wheel = _entry(name, version, None, _pypi(name, version))
    tool = {"type": "application", "name": "tvmbuild", "version": tool_version}
    bom = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"component": wheel, "tools": {"components": [tool]}},
        "components": contained,
        "dependencies": [{"ref": wheel["bom-ref"], "dependsOn": [c["bom-ref"] for c in contained]}],
    }
    return json.dumps(bom, indent=2).encode() + b"\n"


def _declared(component: Component, job: Job) -> _Entry:
    if component.package is None:
        return _entry(component.name, component.version or "unknown", component.license, None)
    for filename, sha256 in (job.sdks | job.requires | job.cuda).items():
        name, version, *_ = parse_wheel_filename(filename)
        if name == canonicalize_name(component.package):
            own = component.version or version.base_version
            entry = _entry(component.name, own, component.license, _pypi(name, str(version)))
            return entry | _hashes(sha256)
    raise ConfigError(
        f"the recipe {job.name} takes {component.name} from {component.package}, "
        "which is in neither `build.sdks` nor the build's requirements"
    )


def _entry(name: str, version: str, licence: str | None, purl: str | None) -> _Entry:
    entry: _Entry = {"type": "library", "bom-ref": f"{name}@{version}"}
    entry |= {"name": name, "version": version}
    if licence:
        entry["licenses"] = [{"expression": licence}]
    if purl:
        entry["purl"] = purl
    return entry


def _pypi(name: str, version: str) -> str:
    return f"pkg:pypi/{canonicalize_name(name)}@{quote(version)}"


def _hashes(*sha256: str) -> _Entry:
    return {"hashes": [{"alg": "SHA-256", "content": value} for value in sha256]} if sha256 else {}
