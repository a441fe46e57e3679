"""Only the parts of a module that may use a missing name are parsed, and none of them is missed."""

import pytest

from tvmbuild.abi.tvm_ffi.python_uses import doubtful_uses

OLD = {"tvm_ffi": {"convert": "value"}}
NEW = {"tvm_ffi": {"convert": "value strict", "Dict": None}}


def uses(text):
    found = doubtful_uses({"demo.py": text.encode()}, [OLD, NEW])
    return [(use.name, use.keyword, use.line, use.at_import) for use in found]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_use_in_a_method(end):
    text = "import tvm_ffi\ndef a(): pass\nclass B:\n    def c(self):\n        tvm_ffi.Dict()\n"

    assert uses(text.replace("\n", end)) == [("tvm_ffi.Dict", None, 5, False)]


def test_a_keyword_at_the_end_of_a_long_call():
    text = f"import tvm_ffi\ndef f():\n    tvm_ffi.convert([{'0, ' * 2000}], strict=True)"

    assert uses(text) == [("tvm_ffi.convert", "strict", 3, False)]


def test_a_function_of_the_same_name_hides_the_import():
    assert uses("from tvm_ffi import convert\ndef convert(**_): pass\nconvert(strict=1)") == []


@pytest.mark.parametrize("rest", ["$ later syntax", "x = " + "0 + " * 900 + "0"])
def test_what_cannot_be_parsed_is_a_risk_and_no_proof(rest):
    assert uses(f"import tvm_ffi\ntvm_ffi.Dict()\n{rest}") == [("tvm_ffi.Dict", None, 2, False)]
