"""Verify wheels and a deploy archive on the machine that they were built for."""

import platform
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from tvmbuild.dists.index import venvs
from tvmbuild.running import children
from tvmbuild.running.children import Outcome, scratch_folder
from tvmbuild.verify import boards, deployment, installed, selection, wheel_sets
from tvmbuild.verify.boards import Board
from tvmbuild.verify.deployment import Tools
from tvmbuild.verify.selection import PROGRAMS, Scenario, matching
from tvmbuild.verify.wheel_sets import Wheel

_Check = Callable[[], Outcome]


def verify_on_target(
    paths: Sequence[Path],
    tools: Tools,
    *,
    host_wheels: Sequence[Path],
    host_python: str,
    project: Path = Path(),
    ssh: str | None = None,
    only: Collection[str] = (),
    timeout: float = children.TIMEOUT,
    announce: Callable[[str], None] = lambda _: None,
) -> Iterator[Outcome]:
    groups = wheel_sets.groups(wheel_sets.collect(wheel_sets.without_archives(paths)))
    archive = deployment.find_archive(paths)
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        board: Board = boards.LocalBoard(str(tools.python), tools.emulator, scratch)
        if ssh:
            board = stack.enter_context(boards.over_ssh(ssh, tools.target, tools.python_version))
        checks = _wheel_checks(groups, tools, board, scratch, timeout, announce)
        has_tvm = any("tvm" in wheel.modules for group in groups for wheel in group)
        # An archive that only lies beside another project's wheel was not asked for.
        if has_tvm or (archive and any(path.suffix != ".whl" for path in paths)):
            is_here = has_tvm and not tools.emulator
            default = paths if is_here else [Path("dist", f"linux-{platform.machine()}")]
            published = [] if host_wheels else deployment.published_client(archive)
            wheels = wheel_sets.without_archives(host_wheels or default)
            host = deployment.Host(wheels, published, host_python, scratch, announce)
            checks |= deployment.Deployment(archive, tools, board, host, timeout).checks()
        for group in groups:
            for wheel in (wheel for wheel in group if wheel.test):
                test = partial(_test, wheel, group, tools, board, project, timeout)
                checks.setdefault(wheel.test_name, test)
        chosen = matching(checks, only)
        for name, check in checks.items():
            if name in chosen:
                announce(f"run {name}")
                yield check()


def _test(
    wheel: Wheel, group: Sequence[Wheel], tools: Tools, board: Board, project: Path, timeout: float
) -> Outcome:
    if not isinstance(board, boards.LocalBoard):
        return Outcome(wheel.test_name, board.label, "skipped", 0, "it is not run over SSH")
    with scratch_folder() as scratch:
        wanted: list[str | Path] = [*(each.path for each in group), *wheel.test_requires]
        python = installed.environment(scratch, wanted, tools)
        return installed.run_test(wheel, python, project, board.label, timeout)


def _wheel_checks(
    groups: Sequence[Sequence[Wheel]],
    tools: Tools,
    board: Board,
    scratch: Path,
    timeout: float,
    announce: Callable[[str], None],
) -> dict[str, _Check]:
    known = selection.on_target()

    @cache
    def programs() -> str:
        return board.put(Path(shutil.copytree(PROGRAMS, scratch / "scenarios")))

    @cache
    def site(index: int) -> str:
        announce(f"install {' + '.join(wheel.name for wheel in groups[index])}")
        folder, wheels = scratch / f"site-{index}", [wheel.path for wheel in groups[index]]
        venvs.install_for(folder, wheels, tools.python_version, tools.platform, known.not_emulated)
        return board.put(folder)

    def run(scenario: Scenario, index: int) -> Outcome:
        env = {**children.SETTINGS, "PYTHONPATH": site(index), "PYTHONNOUSERSITE": "1"}
        env["PYTHONSAFEPATH"] = "1"
        program = f"{programs()}/{scenario.program}"
        command = [board.python, "-u", "-X", "faulthandler", program, *scenario.arguments]
        return scenario.outcome_of(partial(board.run, command, env, timeout), board.label)

    checks: dict[str, _Check] = {}
    for index, group in enumerate(groups):
        for wheel in group:
            loads = Scenario(f"{wheel.name}-loads", arguments=(f"load:{wheel.name}",))
            for scenario in (loads, *known.scenario):
                if wheel.modules.issuperset(scenario.needs):
                    checks.setdefault(scenario.name, partial(run, scenario, index))
    return checks
