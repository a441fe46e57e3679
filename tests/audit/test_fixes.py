import shlex

from tvmbuild.audit.fixes import advice, run


def test_a_line_that_starts_with_a_command_can_be_pasted():
    fix = run(("pip", "install", "a b>=1"), ("echo", "$HOME")) | advice("or not") | run(("ls",))

    assert shlex.split(str(fix), comments=True) == [
        "pip",
        "install",
        "a b>=1",
        "&&",
        "echo",
        "$HOME",
    ]
    assert str(advice("link with", "-Wl,-rpath,$ORIGIN") | run(("ls",))) == (
        "link with '-Wl,-rpath,$ORIGIN'; or ls"
    )


def test_only_whole_arguments_are_replaced():
    fix = run(("repair", "a.whl", "--with", "data.whl")) | advice("rebuild a.whl")

    assert str(fix.with_arguments({"a.whl": "b c.whl"})) == (
        "repair 'b c.whl' --with data.whl  # or rebuild a.whl"
    )
