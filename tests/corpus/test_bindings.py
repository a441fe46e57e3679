"""The bindings between packages that glibc makes in a real install, against the model's."""

import pytest

from tests.auditing import audit
from tests.corpus.cases import CASES
from tests.corpus.environments import WITHOUT_NETWORK, Unavailable, environment_of
from tests.worlds import glibc
from tvmbuild.linking.orders import Processes

pytestmark = pytest.mark.real


@pytest.mark.parametrize("name", ["deep-learning", "scientific", "serving"])
def test_every_binding_across_packages_was_foreseen(name, tmp_path):
    try:
        environment = environment_of(CASES[name])
    except Unavailable as reason:
        pytest.skip(str(reason))
    graph = audit(environment=environment.folder, with_model=True).whole_model().graph
    nodes = {node.member: node for package in graph.packages for node in package.libraries}
    code = f"import os; os.chdir({str(tmp_path)!r}); {CASES[name].works}"
    python = [*WITHOUT_NETWORK, environment.python, "-B"]
    done, real = glibc.bindings(python, environment.site, code, tmp_path)
    assert done.returncode == 0 and len(real) > 1000

    processes, by_order, unforeseen = Processes(graph), {}, []
    for user_member, symbol, definer_member in sorted(real):
        user, definer = nodes[user_member], nodes[definer_member]
        if user.package is definer.package:
            continue
        # A name that the user does not refer to was looked up by dlsym.
        if not (references := user.references({symbol}).get(symbol)):
            continue
        order = definer.package, user.package
        if order not in by_order:
            by_order[order] = processes.after(order)
        process = by_order[order]
        bound = (process.bind(user, reference) for reference in references)
        suppliers = (definition.library.package for definition in bound if definition)
        if user not in process.arrivals or definer.package not in suppliers:
            unforeseen.append((user_member, symbol, definer_member))
    assert unforeseen == []
