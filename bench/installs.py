"""Time first audits of real installs beside using them, and beside installing them.

python bench/installs.py [NAME...] [--lock NAME]

The installs are those of tests/corpus. Every figure is the CPU time of one run.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import timing
from timing import TVMBUILD, Sample, row
from uv import find_uv_bin

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.corpus import environments
from tests.corpus.cases import CASES

FIELDS = ("boosting-search", "geospatial", "llm-tooling", "nlp-pipeline-2024", "vision", "vllm")
ADDED = "humanize==4.11.0"


def with_empty_caches(scratch: Path) -> dict[str, str]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    caches = {"TVMBUILD_CACHE_DIR": str(folder / "tvmbuild"), "UV_CACHE_DIR": str(folder / "uv")}
    return {**os.environ, **caches, "TVMBUILD_INSTALLER": "uv"}


def compare(name: str, ours: Sample, peer: Sample, target: str) -> None:
    row(name, ours, f"times the CPU: {ours.cpu / peer.cpu:.2f} (target: {target})", memory=True)


def against_using(names: list[str], scratch: Path) -> None:
    print("A first `audit --env`, beside the install's statement")
    bytecode = {"PYTHONPYCACHEPREFIX": str(environments.root() / ".bytecode"), "HOME": str(scratch)}
    samples = []
    for case in (CASES[name] for name in names):
        environment = environments.environment_of(case)
        statement = [environment.python, "-c", case.works]
        for _ in ("to compile the bytecode", "to be timed"):
            peer = timing.once(statement, env=os.environ | bytecode, cwd=scratch)
        audit = [*TVMBUILD, "audit", "--env", environment.folder]
        ours = timing.once(audit, env=with_empty_caches(scratch), statuses=(0, 1))
        row(f"using {case.name}", peer, memory=True)
        compare("  auditing it", ours, peer, "3")
        samples.append((ours, peer))
    ours, peer = (Sample(*map(sum, zip(*side, strict=True))) for side in zip(*samples, strict=True))
    print(f"    in all: {ours.cpu / peer.cpu:.2f} (target: 1)")


def against_installing(name: str, scratch: Path) -> None:
    print(f"A first `audit -r` of {name}, beside `uv pip install`, both with empty caches")
    requirements = scratch / "requirements.txt"
    requirements.write_text("\n".join(CASES[name].pins))
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        install = ["pip", "install", "--python", sys.executable, "--target", Path(folder, "site")]
        command = [find_uv_bin(), *install, "-r", requirements]
        peer = timing.once(command, env=with_empty_caches(Path(folder)))
    audit, env = [*TVMBUILD, "audit", "-r", requirements], with_empty_caches(scratch)
    first = timing.once(audit, env=env, statuses=(0, 1))
    requirements.write_text("\n".join([*CASES[name].pins, ADDED]))
    added = timing.once(audit, env=env, statuses=(0, 1))
    row("installing", peer, memory=True)
    compare("a first audit", first, peer, "1.3")
    compare("one package added", added, peer, "0.1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=FIELDS, metavar="NAME")
    parser.add_argument("--lock", default="vllm", metavar="NAME", help="for -r; '' for none")
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Otherwise importing tvm_ffi beside torch compiles an extension.
    os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        against_using(args.names, Path(scratch))
        if args.lock:
            against_installing(args.lock, Path(scratch))


if __name__ == "__main__":
    main()
