import pytest

from tvmbuild.dists.load_sites import load_sites


@pytest.mark.parametrize(
    ("source", "is_global"),
    [
        ('ctypes.CDLL("lib/libx.so", ctypes.RTLD_GLOBAL)', True),
        (
            'NAME = "libx.so.1"\nMODE = os.RTLD_NOW | os.RTLD_GLOBAL\nCDLL(HERE / NAME, mode=MODE)',
            True,
        ),
        ('for name in ("libx.so", "liby.so"):\n    CDLL(name, RTLD_GLOBAL)', True),
        ('our_loader("demo", "x", "RTLD_GLOBAL")', True),
        ('load_lib_module("demo", "x")', True),
        ('\ufeffCDLL("libx.so",\r\n     RTLD_GLOBAL)\r\n', True),
        ('def find():\n    return "libx.so"\nCDLL(find(), RTLD_GLOBAL)', True),
        ('load_lib_ctypes("demo", "x", "RTLD_LOCAL")', False),
        ('"""Never RTLD_GLOBAL."""\nCDLL("libx.so")  # not RTLD_GLOBAL', False),
    ],
)
def test_mode_and_library(source, is_global):
    (site,) = load_sites({"demo/a.py": source.encode()})

    assert site.is_global == is_global
    assert site.names("demo/lib/libx.so")
    assert not site.names("demo/lib/libx_runtime.so")


def test_a_finder_in_a_sibling_module():
    sources = {
        "demo/base.py": b"path = libinfo.find()\n\nCDLL(path[0], RTLD_GLOBAL)",
        "demo/libinfo.py": b"def find():\n    return ['libx.so']",
    }
    (site,) = load_sites(sources)

    assert (str(site), site.names("libx.so")) == ("demo/base.py:3", True)


def test_source_that_does_not_parse_is_passed_over():
    assert (
        load_sites({"a.py": b"print 'RTLD_GLOBAL'", "b.py": b"CDLL\0", "c.py": b"CDLL\xff"}) == []
    )
