"""A seeded generator of small indexes, and of a project and requirements files that use them.

Every wheel holds a file `origin` that names its index and itself, so that two installs can be
compared file by file. Release 1.5 meets every requirement, so that nearly all can be installed.
"""

import hashlib
import platform
import random
import shutil
import sys
import tarfile
from pathlib import Path

import tomlkit

from tests.wheels import make_wheel

NAMES = ["alpha", "beta", "gamma", "delta", "omega", "sigma"]
_VERSIONS = ["1.0", "2.0", "2.0+cpu", "2.1rc1", "3.0"]
_SPECIFIERS = ["", "", "", ">=1", "<2", "<3", "!=2.0", ">=1.0rc1", "~=1.0", "<=2.1rc1"]
_MARKERS = [
    "os_name == 'nt'",
    "os_name == 'posix'",
    "python_version < '3.9'",
    "python_version > '3.9'",
]
_TAGS = [
    f"py3-none-manylinux_2_17_{platform.machine()}",
    f"cp3{sys.version_info.minor}-abi3-manylinux_2_17_{platform.machine()}",
    "py3-none-win_amd64",
]
_BUILD_SYSTEM = {"requires": [], "build-backend": "backend", "backend-path": ["."]}


class Generated:
    def __init__(self, seed, folder, servers):
        """`servers` are two empty indexes. They are reached over HTTP or as folders."""
        self.random, self.folder = random.Random(seed), folder
        self.is_served = self.chance(0.6)
        self.main, self.extra = (s.url if self.is_served else s.folder.as_uri() for s in servers)
        self.in_extra = self.random.sample(NAMES, 2)
        self.with_sdist, self.files = set(), {}
        for name in NAMES:
            requires = {version: self._requires_of(name) for version in ("1.5", *_VERSIONS)}
            for server in servers[: 1 + (name in self.in_extra)]:
                for version in ("1.5", *self.random.sample(_VERSIONS, self.random.randint(0, 3))):
                    self._publish(server, name, version, requires[version])

    def chance(self, probability):
        return self.random.random() < probability

    def requirement(self, names=NAMES):
        text = self.random.choice(names) + ("[more]" if self.chance(0.2) else "")
        text += self.random.choice(_SPECIFIERS)
        return f"{text} ; {self.random.choice(_MARKERS)}" if self.chance(0.2) else text

    def requirements(self, least, most):
        return [self.requirement() for _ in range(self.random.randint(least, most))]

    def bound(self):
        return self.random.choice(NAMES) + self.random.choice(["<2", "<3", "==1.5"])

    def project(self):
        """Write a project for `uv sync`, and return its folder and the options to give it."""
        folder, options = self.folder / "project", []
        uv = {"index": [{"name": "main", "url": self.main, "default": True}], "sources": {}}
        project = {
            "dependencies": self.requirements(1, 3),
            "optional-dependencies": {
                "cpu": self.requirements(0, 2),
                "gpu": self.requirements(0, 2),
            },
        }
        groups = {"dev": self.requirements(0, 1), "gpu_tests": self.requirements(1, 1)}
        if self.chance(0.5):
            uv["index"].insert(
                0, {"name": "extra", "url": self.extra, "explicit": self.chance(0.5)}
            )
            if self.chance(0.7):
                project["dependencies"].append(self.in_extra[0])
                uv["sources"][self.in_extra[0]] = {"index": "extra"}
        if self.chance(0.3):
            uv["conflicts"] = [[{"extra": "cpu"}, {"extra": "gpu"}]]
            project["optional-dependencies"]["cpu"].append(self.bound())
        for key, value in {
            "default-groups": ["gpu_tests"],
            "override-dependencies": [self.bound()],
            "constraint-dependencies": [self.bound()],
            "prerelease": "allow",
            "resolution": "lowest-direct",
            "index-strategy": "unsafe-best-match",
            "no-binary-package": sorted(self.with_sdist - {*self.in_extra})[:1],
        }.items():
            uv |= {key: value} if self.chance(0.2) else {}
        if self.chance(0.35):
            self._tree(folder / "member", "member", {"dependencies": self.requirements(1, 2)})
            uv["workspace"] = {"members": ["member"]}
            if self.chance(0.7):
                project["dependencies"].append("member")
                uv["sources"]["member"] = {"workspace": True}
        if self.chance(0.15):
            self._tree(self.folder / "beside", "beside", {"dependencies": self.requirements(1, 1)})
            project["dependencies"].append("beside")
            uv["sources"]["beside"] = {"path": "../beside"}
        self._tree(folder, "app", project, {"dependency-groups": groups, "tool": {"uv": uv}})
        options += ["--extra", self.random.choice(["cpu", "gpu"])] if self.chance(0.5) else []
        return folder, options + (["--group", "gpu-tests"] if self.chance(0.2) else [])

    def requirements_file(self):
        """Write a file for `pip install -r` and `uv pip install -r`, and return its folder."""
        (folder := self.folder / "files").mkdir()
        lines = [f"--index-url {self.main}"]
        lines += [f"--extra-index-url {self.extra}"] if self.chance(0.5) else []
        if self.chance(0.2):
            lines += [self._pin(name, lines[1:]) for name in NAMES]
        else:
            lines += self.requirements(1, 3)
            (folder / "base.txt").write_text("\n".join(self.requirements(1, 2)))
            (folder / "bounds.txt").write_text(self.bound())
            built = sorted(self.with_sdist - {*self.in_extra})[:1]
            optional = ["-r base.txt", "-c bounds.txt", "--pre", "--prefer-binary"]
            optional += [f"--no-binary {name}" for name in built]
            optional += [f"--only-binary {name}" for name in NAMES[:2] if name not in built]
            lines += [line for line in optional if self.chance(0.2)]
            if self.chance(0.15):
                extras = {"optional-dependencies": {"cpu": self.requirements(1, 1)}}
                self._tree(folder, "app", {"dependencies": self.requirements(1, 2), **extras})
                lines.append(self.random.choice([".", "-e .", "-e .[cpu]"]))
        (folder / "requirements.txt").write_text("\n".join(lines) + "\n")
        return folder

    def _pin(self, name, extra_indexes):
        if extra_indexes:
            return f"{name}==1.5"
        digests = (hashlib.sha256(path.read_bytes()).hexdigest() for path in self.files[name])
        return " ".join([f"{name}[more]==1.5", *(f"--hash=sha256:{digest}" for digest in digests)])

    def _requires_of(self, name):
        later = NAMES[NAMES.index(name) + 1 :]
        if not later:
            return []
        always = [self.requirement(later) for _ in range(self.random.randint(0, 2))]
        return [*always, f"{self.random.choice(later)} ; extra == 'more'"]

    def _publish(self, server, name, version, requires):
        made, attributes, files = self.folder / "made" / server.folder.name, "", []
        tags = ["py3-none-any", *([self.random.choice(_TAGS)] if self.chance(0.3) else [])]
        if version != "1.5":
            choices = ['data-yanked=""', 'data-requires-python="&gt;=3.99"', *[""] * 10]
            attributes, tags = self.random.choice(choices), [] if self.chance(0.08) else tags
        for tag in tags:
            origin = {f"{name}/origin": f"{server.folder.name} {version} {tag}"}
            files.append(
                make_wheel(made, origin, name=name, version=version, tag=tag, requires=requires)
            )
        if not tags or self.chance(0.1):
            files.append(self._sdist(made, name, version, requires))
            self.with_sdist |= {name} if version == "1.5" else set()
        for file in files:
            server.publish(name, file, attributes)
        if version == "1.5":
            self.files.setdefault(name, files)

    def _sdist(self, made, name, version, requires):
        """Half of them have metadata too old for an installer to trust without a build."""
        tree = made / f"{name}-{version}"
        metadata = _metadata(self.random.choice(["2.1", "2.2"]), name, version, requires, ["more"])
        _write_tree(tree, metadata, {})
        (tree / "PKG-INFO").write_text(metadata)
        with tarfile.open(archive := made / f"{tree.name}.tar.gz", "w:gz") as tar:
            tar.add(tree, tree.name)
        return archive

    def _tree(self, folder, name, project, tables=None):
        version = {"dynamic": ["version"]} if self.chance(0.25) else {"version": "1"}
        project = {"name": name, "requires-python": ">=3.11", **version, **project}
        extras, requires = project.get("optional-dependencies", {}), [*project["dependencies"]]
        for extra, lines in extras.items():
            requires += [
                f"{line} {'and' if ';' in line else ';'} extra == '{extra}'" for line in lines
            ]
        metadata = _metadata("2.1", name, "1", requires, extras)
        _write_tree(folder, metadata, {"project": project, **(tables or {})})


def _metadata(standard, name, version, requires, extras):
    lines = [f"Metadata-Version: {standard}", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires), ""])


def _write_tree(folder, metadata, tables):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metadata.txt").write_text(metadata)
    (folder / "pyproject.toml").write_text(tomlkit.dumps({"build-system": _BUILD_SYSTEM, **tables}))
    shutil.copy(Path(__file__).with_name("backend.py"), folder)
