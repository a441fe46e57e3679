"""Which sdists are plainly pure Python, and what they require."""

import pytest

from tests.dists.source.archives import make_sdist, make_tree
from tvmbuild.dists.source import purity

HEAD = "import os, sys\nfrom setuptools import setup\n"
HATCH = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
PROJECT = '[project]\nname = "demo"\nversion = "1.0"\n'
COMMAND = "class Upload:\n    def run(self):\n        os.system('twine')"
DOWNLOADER = """from urllib.request import urlopen
v = 1
def get(): return urlopen("data")
def main(): get()
if __name__ == "__main__": main()
"""
BY_SPEC = """from importlib.util import module_from_spec, spec_from_file_location
spec = spec_from_file_location("demo", "demo.py")
spec.loader.exec_module(module := module_from_spec(spec))"""


def setup_py(arguments="", before=""):
    return {"setup.py": f"{HEAD}{before}\nsetup(name='demo', {arguments})\n"}


@pytest.mark.parametrize(
    ("files", "requires"),
    [
        (setup_py(), ()),
        (setup_py("install_requires=['six>=1']"), ("six>=1",)),
        (setup_py("install_requires=NEEDS", "NEEDS = ['six']"), ("six",)),
        (setup_py("extras_require={'x': ['six']}"), ('six; extra == "x"',)),
        (setup_py() | {"setup.cfg": "[options]\ninstall_requires =\n  six  # why\n"}, ("six",)),
        (
            setup_py("install_requires=open('r.txt').readlines()")
            | {"demo.egg-info/requires.txt": "six\n\n[:os_name == 'nt']\ncolorama\n"},
            ("six", 'colorama; os_name == "nt"'),
        ),
        (setup_py(before="if sys.argv[-1] == 'publish':\n    os.system('twine upload')"), ()),
        (setup_py(before="exec(open('demo/about.py').read())") | {"demo/about.py": "v = 1"}, ()),
        (setup_py(before="from demo import v") | {"demo/__init__.py": "import re\nv = 1"}, ()),
        (setup_py("cmdclass={'upload': Upload}", COMMAND), ()),
        (setup_py(before="from demo import v") | {"demo.py": DOWNLOADER}, ()),
        (setup_py(before="v = __import__('demo').v") | {"demo.py": DOWNLOADER}, ()),
        (setup_py(before="import runpy\nrunpy.run_path('demo.py')") | {"demo.py": "v = 1"}, ()),
        (setup_py(before=BY_SPEC) | {"demo.py": DOWNLOADER}, ()),
        (setup_py(before="getattr(sys, 'pypy_version_info', None)"), ()),
        ({"pyproject.toml": f'{HATCH}{PROJECT}dependencies = ["six"]'}, ("six",)),
        (
            {
                "pyproject.toml": f'{PROJECT}dynamic = ["dependencies"]\n'
                '[tool.setuptools.dynamic]\ndependencies = { file = "r.txt" }',
                "r.txt": "\ufeffsix\r\n",
            },
            ("six",),
        ),
    ],
)
def test_plain_python_passes(tmp_path, files, requires):
    stated, doubt = purity.of_archive(make_sdist(tmp_path, "demo", files))
    assert (doubt, stated.requires) == (None, requires)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (setup_py() | {"src/core.cpp": ""}, "code to compile, such as src/core.cpp"),
        (setup_py() | {"demo/data": b"\x7fELF" + bytes(64)}, "binary or an archive, demo/data"),
        (setup_py() | {"vendor/x.whl": ""}, "binary or an archive"),
        (setup_py("ext_modules=make()"), "uses ext_modules"),
        (setup_py("setup_requires=['cffi']"), "setup_requires"),
        (setup_py(before="from urllib.request import urlopen"), "imports urllib"),
        (setup_py(before="os.system('curl')"), "uses system"),
        (setup_py(before="from os import popen as p"), "uses popen"),
        (setup_py(before="getattr(os, 'sys' + 'tem')('curl')"), "getattr"),
        (setup_py(before="getattr(os, 'system')('curl')"), "uses system"),
        (setup_py(before="__import__('subprocess')"), "imports subprocess"),
        (setup_py("cmdclass={'install': Upload}", COMMAND), "uses system"),
        (setup_py("cmdclass={'test': Upload, 'build': Upload}", COMMAND), "uses system"),
        (setup_py(before="import demo\ndemo.main()") | {"demo.py": DOWNLOADER}, "imports urllib"),
        (setup_py(before="import demo") | {"demo.py": f"{DOWNLOADER}\nmain()"}, "imports urllib"),
        (setup_py(before=f"{BY_SPEC}\nmodule.main()") | {"demo.py": DOWNLOADER}, "imports urllib"),
        (
            setup_py(before="from pkg import go\ngo()")
            | {"pkg/__init__.py": "from .net import main as go", "pkg/net.py": DOWNLOADER},
            "pkg/net.py imports urllib",
        ),
        (setup_py(before="import demo") | {"demo.py": "print 'old'"}, "demo.py cannot be read"),
        (setup_py(before="exec(bytes.fromhex('00'))"), "code that it computes"),
        ({"setup.py": "print 'old'"}, "setup.py cannot be read"),
        (setup_py("install_requires=needs()"), "only a build would tell"),
        (
            setup_py("install_requires=N", "N = []\nif sys.platform == 'linux': N.append('x')")
            | {"demo.egg-info/requires.txt": ""},
            "only a build would tell",
        ),
        ({"pyproject.toml": '[build-system]\nbuild-backend = "wheel_stub.buildapi"'}, "wheel_stub"),
        ({"pyproject.toml": '[build-system]\nrequires = ["torch"]'}, "needs torch"),
        ({"pyproject.toml": f"{HATCH}{PROJECT}[tool.hatch.build.hooks.custom]\n"}, "hook"),
        ({"pyproject.toml": "[build-system"}, "cannot be read"),
    ],
)
def test_anything_else_is_doubted(tmp_path, files, said):
    assert said in (purity.of_archive(make_sdist(tmp_path, "demo", files))[1] or "")


def test_a_damaged_or_huge_archive_is_doubted(tmp_path, monkeypatch):
    archive = make_sdist(tmp_path, "demo", setup_py() | {"data": bytes(5000)})
    with monkeypatch.context() as patch:
        patch.setattr(purity, "MAX_SIZE", 4000)
        assert "it holds over" in purity.of_archive(archive)[1]
    archive.write_bytes(archive.read_bytes()[:150])
    assert purity.of_archive(archive) == (None, "it cannot be unpacked")


def test_a_name_that_setup_py_uses_twice(tmp_path):
    text = "NAME = 'real'\nfrom setuptools import setup\nsetup(name=NAME, packages=[NAME])"
    make_tree(tmp_path, {"setup.py": text})
    assert purity.of_tree(tmp_path)[0].name == "real"
