"""Install wheels in a throwaway environment and run the scenarios known to crash them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from tvmbuild.dists.index import venvs
from tvmbuild.errors import UsageError
from tvmbuild.running import children
from tvmbuild.running.children import Outcome, scratch_folder
from tvmbuild.verify import installed, selection, wheel_sets


def verify(
    paths: Sequence[Path],
    *,
    python: str,
    project: Path = Path(),
    requirements: Sequence[str] = (),
    only: Collection[str] = (),
    opt_in: Collection[str] = (),
    timeout: float = children.TIMEOUT,
    announce: Callable[[str], None] = lambda _: None,
) -> Iterator[Outcome]:
    """Yield each scenario's outcome. Wheels that cannot share a process are installed apart."""
    groups = wheel_sets.groups(wheel_sets.collect(paths))
    offered = [selection.applicable(group, opt_in) for group in groups]
    known = [each.name for some in offered for each in some]
    known += [wheel.test_name for group in groups for wheel in group if wheel.test]
    names = selection.matching(dict.fromkeys(known), only)
    chosen = [[each for each in some if each.name in names] for some in offered]
    if not names:
        raise UsageError("no scenario applies to these wheels, so nothing can be verified")
    if not only:
        for archive in (file for path in paths for file in sorted(path.glob(wheel_sets.ARCHIVES))):
            yield Outcome(archive.name, "a deploy archive", "skipped", 0, "it needs --target")
    for group, scenarios in zip(groups, chosen, strict=True):
        tested = [wheel for wheel in group if wheel.test and wheel.test_name in names]
        if not (scenarios or tested):
            continue
        label = " + ".join(wheel.name for wheel in group)
        with scratch_folder() as scratch:
            announce(f"install {label}")
            interpreter = venvs.create(scratch / "env", python)
            neighbours = sorted({item for scenario in scenarios for item in scenario.installs})
            wheels = [wheel.path for wheel in group]
            # A scenario's exact neighbour wins over, say, the triton that torch asks for.
            pins = [item for item in neighbours if "==" in item]
            extra = [*requirements, *(line for wheel in tested for line in wheel.test_requires)]
            venvs.install(interpreter, [*wheels, *neighbours, *extra], overrides=pins)
            for scenario in scenarios:
                announce(f"run {scenario.name}")
                yield scenario.run(interpreter, label, timeout)
            for wheel in tested:
                announce(f"run {wheel.test_name}")
                yield installed.run_test(wheel, interpreter, project, label, timeout)
